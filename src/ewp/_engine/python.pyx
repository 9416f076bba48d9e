# The parts of CPython's C API that are used without Cython's reference counting.

cdef extern from "Python.h":
    const size_t PY_VECTORCALL_ARGUMENTS_OFFSET
    enum: METH_FASTCALL, METH_KEYWORDS
    enum: PYGEN_NEXT, PYGEN_ERROR
    ctypedef PyObject* (*PyCFunction)(PyObject*, PyObject*)
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc

    PyTypeObject* type_of "Py_TYPE"(PyObject* value) nogil
    bint PyCallable_Check(PyObject* value)
    bint PyAsyncGen_CheckExact(PyObject* value)
    bint PyCoro_CheckExact(PyObject* value)
    bint PyFunction_Check(PyObject* value)
    PyObject* PyFunction_GET_CLOSURE(PyObject* function)
    PyObject* PyFunction_GET_MODULE(PyObject* function)
    PyObject* PyFunction_GET_DEFAULTS(PyObject* function)
    PyObject* PyFunction_GET_KW_DEFAULTS(PyObject* function)
    bint PyGen_Check(object value)
    bint PyMethod_Check(PyObject* value)
    PyObject* PyMethod_GET_FUNCTION(PyObject* method)
    PyObject* PyCell_GET(PyObject* cell)
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* definition)
    void PyType_Modified(PyTypeObject* owner)
    bint PyObject_IS_GC(PyObject* value)
    bint PyObject_GC_IsTracked(PyObject* value)
    void PyObject_GC_Track(void* value)
    void PyObject_GC_UnTrack(void* value)
    PyObject* PyObject_Call(PyObject* fn, PyObject* args, PyObject* kwargs)
    Py_ssize_t PyTuple_GET_SIZE(PyObject* items)
    object PyTuple_New(Py_ssize_t size)
    void PyTuple_SET_ITEM(object items, Py_ssize_t index, PyObject* item)
    PyObject** items_of "PySequence_Fast_ITEMS"(PyObject* items)
    PyObject* PyObject_CallMethodOneArg(object target, object name, object argument)
    PyObject* PyIter_Next(object iterator)
    int PyIter_Send(object generator, object value, PyObject** result)
    PyObject* PyContext_New()
    int PyContext_Enter(PyObject* context)
    int PyContext_Exit(PyObject* context)
    PyObject* PyErr_Occurred()
    PyObject* PyErr_GetHandledException()
    void PyErr_SetHandledException(PyObject* error)
    PyObject* PyErr_GetRaisedException()
    void PyErr_SetRaisedException(PyObject* error)
    int Py_EnterRecursiveCall(const char* where) except -1
    void Py_LeaveRecursiveCall()
    object checked "(PyObject*)"(PyObject* new_reference)  # takes it over; raises on NULL


cdef extern from "platform.h" namespace "ewp":
    PyObject* vectorcall(PyObject* fn, PyObject** args, size_t nargsf, PyObject* kwnames)
    void** vectorcall_of(PyObject* function)
    PyObject** variables_in(PyObject* context)
    PyObject* current_context()


cdef extern from "reserve.h" namespace "ewp":
    bint keep_reserve()  # False if there is no memory for it
    void spend_reserve_on_memory_error()


cdef inline PyObject* retained(PyObject* value) noexcept:
    Py_XINCREF(value)
    return value


cdef object caught():
    """Take the pending exception, without the traceback entry that `except` would add."""
    spend_reserve_on_memory_error()
    return checked(PyErr_GetRaisedException())


cdef int raise_as_it_is(object error) except -1:
    """Inside an `except` block, `raise` would replace the context that the error has."""
    if error.__context__ is None:
        raise error
    PyErr_SetRaisedException(retained(<PyObject*>error))
    return -1


cdef object bytecode_noop = eval("lambda: None", {})


cdef inline int free_returned_objects() except -1:
    """Without a GIL, what another thread drops is freed only when its maker next runs bytecode."""
    if PARALLEL:
        bytecode_noop()
    return 0


cdef object empty_context = checked(PyContext_New())
cdef PyObject* no_variables = variables_in(<PyObject*>empty_context)[0]


cdef inline PyObject* current_variables() noexcept:
    """Borrowed: a snapshot of this thread's context variables."""
    cdef PyObject* context = current_context()
    return variables_in(context)[0] if context else no_variables


cdef PyObject* context_with(PyObject* variables) noexcept:
    """A new context, as `copy_context()` would have made when the snapshot was taken."""
    cdef PyObject* context = PyContext_New()
    if context:
        Py_XDECREF(variables_in(context)[0])
        variables_in(context)[0] = retained(variables)
    return context
