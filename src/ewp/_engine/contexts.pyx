# Putting a job into its submitter's context, and out of it.

cdef inline PyObject* variables_for(Worker worker, Frame* frame, bint bare) noexcept:
    cdef PyObject* variables = NULL
    if not bare:
        variables = frame.packed.variables if frame.packed else (
            <PyObject*>(<Stream>frame.owner).variables
        )
    elif PARALLEL and frame.kind == BORROWED:
        variables = object_at(&worker.engine.favourite.variables)
    return variables if variables else no_variables


cdef inline PyObject* invoke_isolated(Worker worker, Frame* frame, bint bare) noexcept:
    """Make the call in its submitter's context. One that is still the same is used again."""
    if not bare and unlikely(frame.outer != NULL):
        return invoke(frame, False)  # `run_nested` has seen to it
    cdef PyObject* variables = variables_for(worker, frame, bare)
    if unlikely(not worker.scratch or variables_in(worker.scratch)[0] != variables):
        if not worker.engine.drop_in:
            drop_scratch(worker)
            worker.scratch = context_with(variables)
            if not worker.scratch or PyContext_Enter(worker.scratch):
                return NULL
    return invoke(frame, bare)


cdef void drop_scratch(Worker worker) noexcept:
    cdef PyObject* scratch = worker.scratch
    if scratch:
        worker.scratch = NULL
        PyContext_Exit(scratch)
        Py_XDECREF(scratch)


cdef inline void leave_context(object context) noexcept:
    if context is not None:
        PyContext_Exit(<PyObject*>context)


cdef inline void switch_context(object source, object target) noexcept:
    """The variables come along."""
    cdef PyObject* former
    if source is not target:
        PyContext_Exit(<PyObject*>source)
        former = variables_in(<PyObject*>target)[0]
        variables_in(<PyObject*>target)[0] = retained(variables_in(<PyObject*>source)[0])
        PyContext_Enter(<PyObject*>target)
        Py_XDECREF(former)
