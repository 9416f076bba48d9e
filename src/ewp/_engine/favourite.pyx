# Without a GIL, counting references to one function from two cores costs more than a tiny job.
# So the pool holds one reference to the function that it runs most, and its jobs borrow that.

cdef struct Favourite:
    char _apart_from_before[CACHE_LINE]
    Word on_loan  # PyObject*, or 0 while no new job may borrow it
    Word held  # the same PyObject*, owned


cdef inline bint may_borrow(Favourite* favourite, PyObject* fn) noexcept:
    """Holds for a job only if it is true once the job has been admitted."""
    return PARALLEL and favourite.on_loan.get() == <intptr_t>fn


cdef inline void consider_favourite(Favourite* favourite, PyObject* fn) noexcept:
    # It may outlive its jobs for a while, so it must not hold their data, as a closure would.
    if not favourite.held.get() and PyFunction_Check(fn) and not PyFunction_GET_CLOSURE(fn):
        if favourite.held.swap_if(0, <intptr_t>fn):
            favourite.on_loan.set(<intptr_t>retained(fn))


cdef void drop_favourite(Favourite* favourite, Counters* counts) noexcept:
    """This ends the loan and then reads the gate; a producer does the two the other way round."""
    cdef int64_t fn = favourite.on_loan.get()
    if not (fn and drained(counts) and favourite.on_loan.swap_if(fn, 0)):
        return
    if drained(counts):
        favourite.held.set(0)
        Py_XDECREF(<PyObject*><intptr_t>fn)
    else:
        favourite.on_loan.set(fn)
