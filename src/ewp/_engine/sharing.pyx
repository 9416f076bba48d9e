# What is given to another thread, so that it can free it at little cost: see sharing.h.
# Containers, bar short tuples, are left to their maker: else each item would be queued for it.

cdef extern from "sharing.h" namespace "ewp":
    bint made_here(PyObject* value)
    PyObject* shared(PyObject* value)  # a new reference
    void disown(PyObject* value)
    bint is_last_shared(PyObject* value)
    bint free_number(PyObject* value)
    void await_unlocked(PyObject* locked)
    void forget_holder(PyObject* locked)

cdef enum:
    LONGEST_TUPLE_GIVEN = 8


cdef inline bint is_leaf(PyObject* value) noexcept:
    return not type_of(value).tp_traverse


cdef inline PyObject* retained_for_others(PyObject* value) noexcept:
    return shared(value) if PARALLEL and is_leaf(value) else retained(value)


cdef inline void give_away_leaf(PyObject* value) noexcept:
    """Another thread is to drop the caller's reference."""
    if made_here(value) and is_leaf(value):
        Py_XDECREF(shared(value))


cdef inline void free_numbers(PyObject** values, Py_ssize_t count) noexcept:
    """For references that are about to be dropped. Those that it has freed become NULL."""
    cdef Py_ssize_t index
    for index in range(count):
        if free_number(values[index]):
            values[index] = NULL


cdef inline void drop_given_tuple(PyObject* values) noexcept:
    if values and is_last_shared(values):
        free_numbers(items_of(values), PyTuple_GET_SIZE(values))
    Py_XDECREF(values)


cdef int give_away(PyObject* value, void* _unused) noexcept:
    """A leaf, or what steps keep in their variables: a Call, or a short tuple such as a key."""
    cdef Py_ssize_t index
    if not made_here(value):
        return 0
    if type_of(value) == <PyTypeObject*>Call:
        disown(value)
        value = <PyObject*>(<Call>value).args
    if type_of(value) != <PyTypeObject*>tuple:
        give_away_leaf(value)
    elif PyTuple_GET_SIZE(value) <= LONGEST_TUPLE_GIVEN:
        disown(value)
        for index in range(PyTuple_GET_SIZE(value)):
            give_away_leaf(items_of(value)[index])
    return 0


cdef void give_away_task(Task task) noexcept:
    """By its submitter, as its owner, just before it leaves for a worker."""
    if not made_here(<PyObject*>task):
        return
    give_away(<PyObject*>task.args, NULL)
    give_away(<PyObject*>task.step, NULL)
    Py_XDECREF(shared(<PyObject*>task.future))  # the task's reference; the submitter's stays
    disown(<PyObject*>task.context)
    disown(<PyObject*>task.awaited)
    disown(<PyObject*>task)
    if task.stack is None:
        return
    for steps in task.stack:
        if PyGen_Check(steps):
            type_of(<PyObject*>steps).tp_traverse(<PyObject*>steps, <visitproc>give_away, NULL)
        disown(<PyObject*>steps)
    disown(<PyObject*>task.stack)
