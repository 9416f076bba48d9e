# A function with its arguments: packed for the ring, and as the objects that users see.

cdef struct Packed:
    PyObject* variables  # of the submitter's context; NULL if it had none
    PyObject* kwnames  # NULL without keywords
    int nargs
    bint borrows  # the function and the variables belong to the pool's favourite
    PyObject* items[1]  # fn, the positional arguments, the keywords' values: as in a vectorcall


cdef inline Py_ssize_t item_count(Py_ssize_t nargs, PyObject* kwnames) noexcept:
    return 1 + nargs + (PyTuple_GET_SIZE(kwnames) if kwnames else 0)


cdef inline Packed* pack(
    PyObject* fn, PyObject** args, Py_ssize_t nargs, PyObject* kwnames, bint borrows
) noexcept:
    """NULL if out of memory. Runs no Python code."""
    cdef Py_ssize_t index, count = item_count(nargs, kwnames)
    cdef Packed* packed = <Packed*>PyMem_Malloc(sizeof(Packed) + (count - 1) * sizeof(PyObject*))
    cdef PyObject** items
    if packed:
        packed.variables = NULL
        packed.kwnames = shared(kwnames)
        packed.nargs, packed.borrows = <int>nargs, borrows
        items = packed.items
        items[0] = fn if borrows else shared(fn)
        for index in range(1, count):
            items[index] = retained_for_others(args[index - 1])
    return packed


cdef inline PyObject** arguments(Packed* packed) noexcept:
    return <PyObject**>packed.items + 1


cdef inline void discard(Packed* packed) noexcept:
    cdef Py_ssize_t index
    cdef PyObject** items
    if packed:
        items = packed.items
        for index in range(packed.borrows, item_count(packed.nargs, packed.kwnames)):
            Py_XDECREF(items[index])
        Py_XDECREF(packed.kwnames)
        if not packed.borrows:
            Py_XDECREF(packed.variables)
        PyMem_Free(packed)


cdef str name_of(object fn):
    """A label for logs. Never a repr, which may show arguments, be huge, or raise."""
    while type(fn) is partial_type or type(fn) is Wrapped:
        fn = fn.func if type(fn) is partial_type else (<Wrapped>fn).fn
    try:
        name = fn.__qualname__
    except Exception:
        name = None
    return name if type(name) is str else type(fn).__qualname__


@cython.freelist(8)
cdef class Call:
    """`Call(fn, *args, **kwargs)`: a call that has not been made yet."""

    cdef readonly object fn
    cdef readonly tuple args
    cdef dict keywords  # may be None if there are none

    def __init__(self, fn, /, *args, **kwargs):
        if self.args is not None:
            raise TypeError("a Call cannot be changed")
        self.fn, self.args, self.keywords = fn, args, kwargs or None

    @property
    def kwargs(self):
        cdef dict none = {}
        with cython.critical_section(self):
            if self.keywords is None:
                self.keywords = none
            return self.keywords

    @property
    def name(self):
        """The function's qualified name, for logs."""
        return name_of(self.fn)

    def to(self, fn):
        """The same arguments, for another function."""
        return new_call(fn, self.args, self.keywords)

    def _on(self, fn):
        """`fn(*args, **kwargs)`, without building a dict."""
        if self.args is None:
            raise TypeError("the Call was never initialised")
        return checked(call_with(<PyObject*>fn, self))

    def within(self, duration):
        """This call as a step that fails with JobTimeout `duration` after it starts.

        With None, only `Scope.expire` ends it early.
        """
        if duration is None:
            return new_scope(self, NEVER)
        return new_scope(self, nanoseconds(as_seconds(duration, "duration")))

    def until(self, when):
        """This call as a step that fails with JobTimeout at the datetime `when`."""
        return self._until(when, timestamp_of(when))

    def _until(self, when, double timestamp):
        cdef Scope scope = new_scope(self, NEVER)
        scope.moment, scope.timestamp = when, timestamp
        return scope

    def __repr__(self):
        return f"<ewp.{type(self).__name__} {name_of(self.fn)}>"

    cdef int fill(self, PyObject* fn, PyObject** args, Py_ssize_t nargs,
                  PyObject* kwnames) except -1:
        cdef Py_ssize_t index
        self.fn = <object>fn
        items = PyTuple_New(nargs)
        for index in range(nargs):
            PyTuple_SET_ITEM(items, index, retained(args[index]))
        self.args = <tuple>items
        if kwnames:
            self.keywords = {}
            for index in range(PyTuple_GET_SIZE(kwnames)):
                self.keywords[(<tuple>kwnames)[index]] = <object>args[nargs + index]
        return 0


cdef inline PyObject* call_with(PyObject* fn, Call call) noexcept:
    cdef PyObject* args = <PyObject*>call.args
    if call.keywords is not None:
        return PyObject_Call(fn, args, <PyObject*>call.keywords)
    return vectorcall(fn, items_of(args), PyTuple_GET_SIZE(args), NULL)


cdef inline Call new_call(object fn, tuple args, dict keywords):
    if args is None:
        raise TypeError("the Call was never initialised")
    cdef Call call = Call.__new__(Call)
    call.fn = fn
    call.args = args
    call.keywords = keywords
    return call


cdef class Job(Call):
    """An accepted job, as `current_job()`, `on_error` and `Leftovers` show it."""

    cdef public Py_ssize_t attempt
    cdef readonly object resource
    cdef readonly bint started  # whether a call has been made for it
    cdef double due_at  # seconds since the epoch, or 0 if it was not delayed
    cdef CancelToken own_token  # made on first use
    cdef object duplicate  # a weak reference to the last Duplicate that it met
    cdef bint duplicate_is_own
    cdef bint interrupted
    cdef bint timed_out  # of the current call only

    def __cinit__(self):
        self.attempt = 1

    @property
    def due(self):
        """The moment for which the job was delayed, or None."""
        return moment_at(self.due_at) if self.due_at else None

    def __reduce__(self):
        return _restore_job, (self.fn, self.args, self.keywords, self.attempt, self.started,
                              self.due_at)

    @property
    def token(self):
        """Fires when the job should stop: on a timeout, an interrupt or `terminate()`."""
        cdef CancelToken token
        cdef bint fired
        with cython.critical_section(self):
            token = self.own_token
        if token is None:
            token = self.new_token()
            with cython.critical_section(self):
                if self.own_token is None:
                    self.own_token = token
                token = self.own_token
                fired = self.interrupted or self.timed_out
            if fired:
                token.fire()
        self.note_reader()
        return token

    cdef void note_reader(self) noexcept:
        pass

    cdef CancelToken new_token(self):
        return CancelToken()

    cdef int signal(self) except -1:
        cdef CancelToken token
        with cython.critical_section(self):
            self.interrupted = True
            token = self.own_token
        if token is not None:
            token.fire()
        return 0

    cdef bint told_to_stop(self) noexcept:
        with cython.critical_section(self):
            return self.interrupted or (
                self.own_token is not None and not self.timed_out and self.own_token.has_fired()
            )


def _restore_job(fn, tuple args not None, dict keywords, attempt, started, due_at):
    cdef Job job = job_for(fn, args)
    job.keywords, job.attempt, job.started, job.due_at = keywords, attempt, started, due_at
    return job


cdef Job job_from(Packed* packed):
    cdef Job job = Job.__new__(Job)
    job.fill(packed.items[0], arguments(packed), packed.nargs, packed.kwnames)
    return job


cdef Job job_for(object fn, tuple args):
    cdef Job job = Job.__new__(Job)
    job.fn = fn
    job.args = args
    return job
