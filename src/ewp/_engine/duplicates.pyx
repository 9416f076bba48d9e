# Whose `Duplicate` it is. One that a job's own steps raise discards the job. One that comes from a
# call or a future inside its function has cut that function short, and is a failure like any other.

cdef enum:
    MOST_DECORATORS = 1000  # `__wrapped__` can lead in a circle


cdef int adopt_duplicate(Job job, object error) except -1:
    reference = weakref.ref(error)  # its traceback leads back to the job
    with cython.critical_section(job):
        job.duplicate = reference
    return 0


cdef bint is_discarded_by(Job job, object error) noexcept:
    if job is None or not isinstance(error, Duplicate):
        return False
    with cython.critical_section(job):
        reference = job.duplicate
    return reference is not None and reference() is error


cdef int discard_decorator_too(Wrapped wrapped, object error) except -1:
    """A direct call was discarded. So is the job around it, if that is only its decorator."""
    cdef ThreadRole* me = role()
    cdef Job job = running_job()
    if job is None or (me.task and me.task != me.calling):
        return 0
    fn = <object>me.callee if me.task else job.fn
    for _ in range(MOST_DECORATORS):
        if wrapped_in(<PyObject*>fn) is wrapped:
            return adopt_duplicate(job, error)
        fn = fn.func if type(fn) is partial_type else getattr(fn, "__wrapped__", None)
        if fn is None:
            break
    return 0
