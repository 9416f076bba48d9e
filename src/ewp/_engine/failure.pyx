# Failures, and making sure that each is seen.

cdef Word unread_failures
cdef int forks = 0  # how many forks lie behind this process


@cython.final
@cython.internal
cdef class Failure:
    """The outcome of a job that raised. If it is dropped unread, it logs itself."""

    cdef object error
    cdef str job_name
    cdef object variables  # of the job's context, for the log; dropped once it is read
    cdef Word unread
    cdef int forks
    cdef bint discarded

    def __del__(self):
        self.log_if_unread()

    cdef bint mark_read(self) noexcept:
        if not self.unread.swap_if(1, 0):
            return False
        unread_failures.add(-1)
        return True

    cdef object read(self):
        if self.mark_read():
            self.variables = None
        return self.error

    cdef int log_if_unread(self) except -1:
        if self.mark_read() and self.forks == forks:
            context = checked(context_with(<PyObject*>self.variables))
            context.run(log_failure, self.error, self.job_name)
        return 0


cdef Failure new_failure(object error):
    cdef Failure failure = Failure.__new__(Failure)
    failure.error = error
    return failure


cdef inline bint is_failure(object outcome) noexcept:
    return type(outcome) is Failure


cdef Failure out_of_memory = new_failure(MemoryError("no memory to record the job's failure"))


def log_unread_failures():
    """Log the failures that are still unread, while logging still works."""
    if unread_failures.get():
        import gc
        for candidate in gc.get_objects():
            if is_failure(candidate):
                (<Failure>candidate).log_if_unread()


cdef void report(object host, object error, Job job) noexcept:
    """Pass on an error that has no caller to go to."""
    if job is None and defer_interrupt(error):
        return
    try:
        if host is None:
            log_failure(error, None)
        else:
            host.report(error, job)
    except BaseException as second:
        if not defer_interrupt(second):
            raise  # to sys.unraisablehook


cdef int note_duplicate(Job job, object error, bint own) except -1:
    """Only a job's own steps discard it. Any other Duplicate has cut its function short."""
    if isinstance(error, Duplicate) and not is_noted(job, error):
        reference = weakref.ref(error)  # its traceback leads back to the job
        with cython.critical_section(job):
            job.duplicate, job.duplicate_is_own = reference, own
    return 0


cdef bint is_noted(Job job, object error) noexcept:
    with cython.critical_section(job):
        reference = job.duplicate
    return reference is not None and reference() is error


cdef inline bint is_discarded_by(Job job, object error) noexcept:
    return job is not None and job.duplicate_is_own and is_noted(job, error)


cdef Ending judge(Engine engine, object error, Job job) noexcept:
    """How a job that raised `error` has ended."""
    if engine.drop_in:
        return FAILED
    if is_discarded_by(job, error):
        return DISCARDED
    if job is not None and isinstance(error, CancelledError) and job.told_to_stop():
        return CANCELLED
    return FAILED


cdef Failure record_failure(Engine engine, object error, Job job, Ending ending, bint has_reader):
    """Report the error now, or leave that to a Failure that nobody reads. Never raises."""
    cdef Failure failure
    try:
        failure = new_failure(error)
        failure.discarded = ending == DISCARDED
        if ending != FAILED or engine.drop_in:
            return failure
        if engine.reports_every_failure or not has_reader:
            report(engine.host(), error, job)
        else:
            failure.job_name = "a job" if job is None else name_of(job.fn)
            failure.variables, failure.forks = <object>current_variables(), forks
            failure.unread.set(1)
            unread_failures.add(1)
        return failure
    except BaseException as second:
        report(None, second, None)
    return out_of_memory


cdef inline bint is_left_undone(PyObject* result, bint has_reader) noexcept:
    """A coroutine has done none of its work yet, and neither has a generator that nobody gets."""
    return result != <PyObject*>None and (PyCoro_CheckExact(result) or not has_reader and (
        PyGen_Check(<object>result) or PyAsyncGen_CheckExact(result)
    ))


cdef object undone_error(object result):
    """Never raises."""
    try:
        if PyCoro_CheckExact(<PyObject*>result):
            result.close()
            why = "a thread pool cannot await; submit a function that calls asyncio.run() instead"
        else:
            why = "nobody will iterate; give the pool a function that does"
        kind = type(result).__name__
        outcome = TypeError(f"the job returned the {kind} {result.__qualname__}(), which {why}")
    except BaseException as error:
        outcome = error
    return outcome
