# Without a GIL, counting references to one object from two cores costs more than a tiny job. So
# the pool holds the function and context variables of a run of jobs, and later ones borrow them.

cdef struct Favourite:
    char _apart_from_before[CACHE_LINE]
    Word on_loan  # the function, or 0 while no new job may borrow it
    Word held  # the same function, owned
    Word variables  # owned, or 0 for none


cdef inline PyObject* object_at(Word* word) noexcept:
    return <PyObject*><intptr_t>word.get()


cdef inline bint may_borrow(Favourite* favourite, PyObject* fn, PyObject* variables) noexcept:
    """Holds for a job only if it is true once the job has been admitted."""
    return (PARALLEL and object_at(&favourite.on_loan) == fn
            and object_at(&favourite.variables) == variables)


cdef inline void consider_favourite(Favourite* favourite, PyObject* fn, Packed* packed) noexcept:
    # It may outlive its jobs for a while, so it must not hold their data, as a closure would.
    if not favourite.held.get() and PyFunction_Check(fn) and not (
        PyFunction_GET_CLOSURE(fn) or PyFunction_GET_DEFAULTS(fn) or PyFunction_GET_KW_DEFAULTS(fn)
    ):
        if favourite.held.swap_if(0, <intptr_t>fn):
            favourite.variables.set(<intptr_t>retained(packed.variables) if packed else 0)
            favourite.on_loan.set(<intptr_t>retained(fn))


cdef void drop_favourite(Favourite* favourite, Counters* counts) noexcept:
    """This ends the loan and then reads the gate; a producer does the two the other way round."""
    cdef int64_t fn = favourite.on_loan.get()
    if fn and only_waiting(counts) and favourite.on_loan.swap_if(fn, 0):
        if only_waiting(counts):
            free_favourite(favourite)
        else:
            favourite.on_loan.set(fn)


cdef void free_favourite(Favourite* favourite) noexcept:
    cdef PyObject* variables = <PyObject*><intptr_t>favourite.variables.clear_bits(-1)
    Py_XDECREF(<PyObject*><intptr_t>favourite.held.clear_bits(-1))
    Py_XDECREF(variables)
