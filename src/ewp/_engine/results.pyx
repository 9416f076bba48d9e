# The iterator that map and imap return. It reads the input, on the caller's thread.

cdef enum:
    ITEMS_BETWEEN_BREATHS = 1 << 14
    SLOW_INPUT = 1 * MILLISECOND
    LONGEST_GRACE = 5 * MILLISECOND

# Iterators that run no user code, so that items may be held back to fill a batch.
cdef frozenset NEVER_BLOCKING = frozenset([
    type(iter(sample)) for sample in ([], (), range(0), "", b"", set(), {}, {}.values(), {}.items())
])
cdef object builtin_method = type(len)


def start_map(Submitter pool not None, fn, tuple iterables not None, *, window=None, timeout=None,
              bint lazy=False, bint ordered=True, bint return_exceptions=False):
    """Map `fn` on `pool`. Unless `lazy`, the first `window` items are submitted now."""
    cdef Stream stream = new_stream(pool, fn)
    stream.star = len(iterables) != 1
    stream.ordered = ordered
    cdef int64_t deadline = deadline_in(timeout, "timeout", True)
    cdef int64_t total = -1 if stream.engine.drop_in else shortest_length(iterables)
    cdef Results results = Results(stream) if total < 0 else SizedResults(stream)
    results.pool, results.total, results.deadline = pool, total, deadline
    results.lazy, results.return_exceptions = lazy, return_exceptions
    results.window = NEVER if window is None else min(window, NEVER)
    results.slack = min(results.window // 16, <int64_t>LARGEST_FEED) if lazy else 0
    results.next_breath = ITEMS_BETWEEN_BREATHS
    sources = [iter(iterable) for iterable in iterables]
    results.source = zip(*sources) if stream.star else sources[0]
    in_bulk = not stream.whole_jobs and all([type(source) in NEVER_BLOCKING for source in sources])
    results.batch = LARGEST_FEED if in_bulk else 1
    if not lazy:
        try:
            results.fill()
        except KeyboardInterrupt:
            results.close()
            raise
        results.window += 1  # the stdlib submits one more before it yields each result
    return results


cdef Stream new_stream(Submitter pool, object fn):
    cdef Stream stream = Stream.__new__(Stream)
    stream.engine = <Engine>engine_of(<PyObject*>pool)
    if not callable(fn) and not stream.engine.drop_in:
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    stream.fn = fn
    stream.variables = <object>(no_variables if stream.engine.drop_in else current_variables())
    submit = (<object>pool).submit
    if type(submit) is not builtin_method or submit.__self__ is not pool:
        stream.submit = submit
    stream.whole_jobs = stream.submit is not None or wrapped_in(<PyObject*>fn) is not None
    return stream


cdef int64_t shortest_length(tuple iterables) except -2:
    try:
        return min([len(iterable) for iterable in iterables], default=0)
    except Exception:  # the length is only a courtesy, and data loaders refuse it in many ways
        pass
    return -1


cdef class Results:
    """The outcomes of a map. Closing it cancels the items that have not started."""

    cdef Stream stream
    cdef object source  # None once it is exhausted
    cdef object source_error  # comes out after the results that precede it
    cdef object pool  # kept from being collected, and so shut down, while input remains
    cdef int64_t window, deadline, total, next_breath
    cdef int64_t slack  # vacancies that may build up while results are at hand
    cdef int64_t batch  # items read before any is handed over
    cdef bint lazy, return_exceptions, started, input_is_slow, cut_short
    cdef Word busy
    cdef object __weakref__

    def __cinit__(self, Stream stream not None):
        self.stream = stream

    def __del__(self):
        # As with the stdlib, a map whose results nobody asks for still runs.
        if self.started:
            self.close()

    def __iter__(self):
        return self

    def __length_hint__(self):
        return self.stream.fed - self.stream.read if self.source is None else NotImplemented

    def __enter__(self):
        return self

    def __exit__(self, _kind, _error, _traceback):
        self.close()

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    def __next__(self):
        if not self.busy.swap_if(0, 1):
            raise ValueError("the iterator is already executing")
        if (self.stream.read == self.stream.known_done or self.stream.closed.get()
                or (self.source is not None and self.vacancies() > self.slack)):
            self.prepare_or_close()
        outcome = self.pop_outcome()
        self.busy.set(0)
        if is_failure(outcome) or outcome is cancelled_item:
            return self.return_or_raise(outcome)
        return outcome

    def close(self):
        """Cancel the items that have not started, and the tokens of those that are running."""
        cdef Stream stream = self.stream
        if self.source is not None or stream.read < stream.fed:
            self.cut_short = True
        stream.closed.set_bits(1)
        if stream.engine.home.forked:
            return
        cancel_items(stream, None)
        if stream.whole_jobs:
            stop_whole_jobs(stream)
        elif stream.done.get() < stream.fed:
            interrupt_running(stream.engine, <PyObject*>stream)
        if self.busy.swap_if(0, 1):  # otherwise the reader does this, once it notices
            cancel_items(stream, None)  # any that the reader fed in the meantime
            tickets = stream.tickets[0] + stream.tickets[1] + stream.tickets[2]
            if not stream.spent.set_bits(1) and tickets:
                stream.engine.stale.add(tickets - 1)
                note_stale_entry(stream.engine)
            self.source = self.source_error = self.pool = None
            while has_outcome(<void*>stream):
                self.pop_outcome()
            self.busy.set(0)
        else:  # it may be waiting for room
            wake_called_off(&stream.engine.hub, &stream.closed)
        raise_deferred()

    @cython.final
    cdef inline object pop_outcome(self):
        cdef PyObject* outcome = self.stream.cells[self.stream.read & self.stream.mask]
        self.stream.read += 1
        return checked(outcome)

    @cython.final
    cdef inline int64_t vacancies(self) noexcept:
        return self.window - (self.stream.fed - self.stream.read)

    cdef object return_or_raise(self, object outcome):
        error = CancelledError() if outcome is cancelled_item else (<Failure>outcome).read()
        if self.return_exceptions and isinstance(error, Exception):
            return error
        self.close()
        if isinstance(error, StopIteration):
            raise RuntimeError("the mapped function raised StopIteration") from error
        raise error

    cdef int prepare_or_close(self) except -1:
        self.started = True
        try:
            self.prepare()
        except BaseException:
            self.busy.set(0)
            self.close()
            raise
        return 0

    cdef int prepare(self) except -1:
        """Top the window up, and see that an outcome is at hand."""
        cdef Stream stream = self.stream
        if not (self.input_is_slow and has_outcome(<void*>stream)):
            try:
                self.fill()
            except Exception as error:
                may_be_refusal = stream.submit is not None or isinstance(error, RuntimeError)
                if self.source is not None and not may_be_refusal:
                    raise  # neither the input's nor a refusal, so a signal handler's
                self.source, self.source_error = None, error
        if stream.read == stream.known_done and not stream.closed.get():
            if stream.read == stream.fed:
                raise StopIteration if self.source_error is None else self.source_error
            if PARALLEL:
                keep_off_heels(stream)
            if not has_outcome(<void*>stream) and not await_outcome(stream, self.deadline):
                raise TimeoutError
            stream.known_done = stream.done.get()
        if stream.closed.get():
            if self.cut_short and (job := running_job()) is not None:
                job.token.check()  # or a part of the results would pass for all of them
            raise StopIteration
        return 0

    cdef int fill(self) except -1:
        cdef Stream stream = self.stream
        cdef bint may_block = self.lazy and self.batch == 1
        cdef int64_t began = now() if may_block else 0
        self.input_is_slow = False
        free_returned_objects()
        while self.source is not None and self.vacancies() > 0 and not stream.closed.get():
            self.feed_some(min(self.batch, self.vacancies()))
            if stream.fed >= self.next_breath:  # native input would never let go
                self.next_breath = stream.fed + ITEMS_BETWEEN_BREATHS
                with nogil:
                    pass
                PyErr_CheckSignals()
            if may_block and self.result_is_overdue(&began):
                self.input_is_slow = True
                break
        return 0

    cdef bint result_is_overdue(self, int64_t* since) except -1:
        """Whether a result should go out before more of a slow input is read."""
        cdef int64_t moment = now(), spent = moment - since[0]
        if spent < SLOW_INPUT or self.stream.read == self.stream.fed:
            return False
        # The next read may take as long, so a quick job is worth a short wait.
        cdef int64_t grace = min(spent // 16, <int64_t>LONGEST_GRACE)
        if has_outcome(<void*>self.stream) or await_outcome(self.stream, moment + grace):
            return True
        since[0] = now()
        return False

    cdef int feed_some(self, int64_t most) except -1:
        cdef Stream stream = self.stream
        cdef PyObject* items[<int>LARGEST_FEED]
        cdef int64_t count = 0
        error = None
        if stream.fed - stream.read + most > stream.mask + 1:
            grow_cells(stream)
        while count < most:
            items[count] = PyIter_Next(self.source)
            if not items[count]:
                error = caught() if PyErr_Occurred() else StopIteration
                break
            count += 1
        if count:
            self.hand_over(items, count)
        if error is not None:
            self.source = self.pool = None
            if error is not StopIteration:
                raise error
        return 0

    cdef int hand_over(self, PyObject** items, int64_t count) except -1:
        """Takes over the references to the items."""
        cdef Stream stream = self.stream
        cdef int64_t index
        cdef Word* watched = watch_for(&stream.closed)
        try:
            if stream.whole_jobs:
                return feed_as_job(stream, <object>items[0], self.deadline)
            feed(stream, items, count, self.deadline)
            count = 0
        except QueueFull:
            if now() < self.deadline:
                raise  # a subclass's own
            self.source, self.source_error = None, TimeoutError()
        except CancelledError:
            if not stream.closed.get():
                raise
        finally:
            watch_for(watched)
            for index in range(count):
                Py_XDECREF(items[index])
        return summon_worker(stream.engine)


@cython.final
@cython.internal
cdef class SizedResults(Results):
    """Results whose number is known, for progress bars. Others must not look `Sized`."""

    def __len__(self):
        return 0 if self.stream.closed.get() else max(self.total - self.stream.read, 0)

    def __bool__(self):
        return True
