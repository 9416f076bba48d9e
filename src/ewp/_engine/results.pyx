# The iterator that map and imap return. It reads the input, on the caller's thread.

cdef enum:
    ITEMS_BETWEEN_BREATHS = 1 << 14
    SLOW_INPUT = 1 * MILLISECOND


cdef int64_t shortest_length(tuple iterables) except -2:
    try:
        return min([len(iterable) for iterable in iterables], default=0)
    except (TypeError, OverflowError):
        return -1


cdef class Results:
    """The outcomes of a map. Closing it cancels the items that have not started."""

    cdef Stream stream
    cdef object source  # None once it is exhausted
    cdef object source_error  # comes out after the results that precede it
    cdef object pool  # kept from being collected, and so shut down, while input remains
    cdef int64_t window, deadline, total, slack, next_breath
    cdef int64_t batch  # items read before any is handed over
    cdef bint lazy, return_exceptions, started
    cdef Word busy, closed

    def __cinit__(self, Submitter pool not None, fn, tuple iterables not None, *, window=None,
                  timeout=None, bint lazy=False, bint ordered=True, bint return_exceptions=False):
        cdef Stream stream = Stream.__new__(Stream)
        stream.engine = <Engine>engine_of(<PyObject*>pool)
        if not callable(fn) and not stream.engine.drop_in:
            raise TypeError(f"fn must be callable, not {type(fn).__name__}")
        stream.fn = fn
        stream.variables = <object>(no_variables if stream.engine.drop_in else current_variables())
        stream.star = len(iterables) != 1
        stream.ordered = ordered
        if wrapped_in(<PyObject*>fn) is not None:
            stream.futures = {}
        self.stream = stream
        self.pool = pool
        self.total = shortest_length(iterables)
        self.source = zip(*iterables) if stream.star else iter(iterables[0])
        self.window = NEVER if window is None else min(window, NEVER)
        self.slack = min(self.window // 16, <int64_t>LARGEST_FEED) if lazy else 0
        self.next_breath = ITEMS_BETWEEN_BREATHS
        never_blocks = all([type(iterable) in (list, tuple, range) for iterable in iterables])
        self.batch = LARGEST_FEED if never_blocks and stream.futures is None else 1
        self.deadline = deadline_in(timeout, "timeout", True)
        self.lazy = lazy
        self.return_exceptions = return_exceptions
        if not lazy:
            self.fill()
            self.window += 1  # the stdlib submits one more before it yields each result

    def __del__(self):
        # As with the stdlib, a map whose results nobody asks for still runs.
        if self.started:
            self.close()

    def __iter__(self):
        return self

    def __len__(self):
        """How many results are to come, if the input has a length. Progress bars ask."""
        if self.total < 0:
            raise TypeError("the input of this map has no len()")
        return 0 if self.closed.get() else max(self.total - self.stream.read, 0)

    def __bool__(self):
        return True

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    def __next__(self):
        if not self.busy.swap_if(0, 1):
            raise ValueError("the iterator is already executing")
        self.started = True
        try:
            outcome = self.next_outcome()
        except BaseException:
            self.busy.set(0)
            self.close()
            raise
        self.busy.set(0)
        if is_failure(outcome):
            outcome = (<Failure>outcome).read()
        elif outcome is cancelled_item:
            outcome = CancelledError()
        else:
            return outcome
        if self.return_exceptions and isinstance(outcome, Exception):
            return outcome
        self.close()
        if isinstance(outcome, StopIteration):
            raise RuntimeError("the mapped function raised StopIteration") from outcome
        raise outcome

    def close(self):
        """Cancel the items that have not started, and the tokens of those that are running."""
        cdef Stream stream = self.stream
        if stream.engine.home.forked:
            return
        self.closed.set_bits(1)
        cancel_items(stream, None, False)
        if stream.futures:
            futures = list(stream.futures.values())
            for future in reversed(futures):  # last first, so that none inherits a key
                interrupt_future(future)
        elif stream.done.get() < stream.fed:
            interrupt_running(stream.engine, <PyObject*>stream)
        if self.busy.swap_if(0, 1):
            if not stream.spent.set_bits(1) and stream.ticket != NO_TICKET:
                note_stale_entry(stream.engine)
            self.source = self.source_error = self.pool = None
            while has_outcome(<void*>stream):
                self.pop_outcome()
            self.busy.set(0)
        raise_deferred()

    cdef inline object pop_outcome(self):
        cdef Stream stream = self.stream
        cdef PyObject* outcome = stream.cells[stream.read & stream.mask]
        stream.read += 1
        return checked(outcome)

    cdef inline object next_outcome(self):
        cdef Stream stream = self.stream
        cdef bint is_ready = stream.read < stream.known_done
        if self.closed.get():
            raise StopIteration
        # While results are at hand, a wide window is topped up in batches.
        if self.source is not None and self.vacancies() > (self.slack if is_ready else 0):
            try:
                self.fill()
            except Exception as error:
                self.source, self.source_error = None, error
        if not is_ready:
            if stream.read == stream.fed:
                raise StopIteration if self.source_error is None else self.source_error
            if not has_outcome(<void*>stream) and not await_outcome(stream, self.deadline):
                raise TimeoutError
            stream.known_done = stream.done.get()
        return self.pop_outcome()

    cdef inline int64_t vacancies(self) noexcept:
        return self.window - (self.stream.fed - self.stream.read)

    cdef int fill(self) except -1:
        cdef Stream stream = self.stream
        cdef int64_t began = 0
        while self.source is not None and self.vacancies() > 0 and not self.closed.get():
            self.feed_some(min(self.batch, self.vacancies()))
            if stream.fed >= self.next_breath:  # native input would never let go
                self.next_breath = stream.fed + ITEMS_BETWEEN_BREATHS
                with nogil:
                    pass
                PyErr_CheckSignals()
            if self.lazy and self.vacancies() and has_outcome(<void*>stream):
                if not began:
                    began = now()
                elif now() - began > SLOW_INPUT:
                    break  # a result is ready, and must not wait for a whole window of input
        return 0

    cdef int feed_some(self, int64_t most) except -1:
        cdef Stream stream = self.stream
        cdef PyObject* items[<int>LARGEST_FEED]
        cdef int64_t count = 0, index
        error = None
        if stream.fed - stream.read + most > stream.mask + 1:
            grow_cells(stream)
        while count < most:
            items[count] = PyIter_Next(self.source)
            if not items[count]:
                error = caught() if PyErr_Occurred() else StopIteration
                break
            count += 1
        if count and stream.futures is not None:
            feed_as_job(stream, checked(items[0]))
        elif count:
            try:
                feed(stream, items, count)
            except BaseException:
                for index in range(count):
                    Py_XDECREF(items[index])
                raise
            call_for_worker(stream.engine)
        if error is not None:
            self.source = self.pool = None
            if error is not StopIteration:
                raise error
        return 0
