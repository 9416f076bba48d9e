# The submitting methods. They are plain vectorcall methods, because Cython's `def`
# would build a tuple and a dict for *args and **kwargs on every call.

cdef class Submitter:
    """The base of both executors."""

    cdef Engine owned, previous  # a call that is being refused may still borrow the latter
    cdef PyObject* engine  # `owned`, to be read without touching its reference count

    def _attach(self, Engine engine not None):
        if self.engine and not self.owned.closed:
            raise RuntimeError("the pool has been initialised already")
        self.previous, self.owned = self.owned, engine
        self.engine = <PyObject*>engine


cdef class Intake(Submitter):
    """The base of Pool."""


cdef inline PyObject* engine_of(PyObject* front) except NULL:
    if not (<Submitter>front).engine:
        raise RuntimeError("the pool's __init__ has not been called")
    return (<Submitter>front).engine


cdef object enqueue(PyObject* self, PyObject** args, Py_ssize_t nargs, PyObject* kwnames):
    accept(<Engine>engine_of(self), args, nargs, kwnames, False, NEVER)


cdef object try_enqueue(PyObject* self, PyObject** args, Py_ssize_t nargs, PyObject* kwnames):
    return accept(<Engine>engine_of(self), args, nargs, kwnames, False, TRY) is not None


cdef object submit(PyObject* self, PyObject** args, Py_ssize_t nargs, PyObject* kwnames):
    return accept(<Engine>engine_of(self), args, nargs, kwnames, True, NEVER)


cdef object try_submit(PyObject* self, PyObject** args, Py_ssize_t nargs, PyObject* kwnames):
    return accept(<Engine>engine_of(self), args, nargs, kwnames, True, TRY)


cdef object submit_within(PyObject* self, PyObject** args, Py_ssize_t nargs, PyObject* kwnames):
    if nargs < 1:
        raise TypeError("missing the positional arguments 'seconds' and 'fn'")
    cdef int64_t deadline = deadline_in(<object>args[0], "seconds", False)
    return accept(<Engine>engine_of(self), args + 1, nargs - 1, kwnames, True, deadline)


cdef PyMethodDef fast_methods[5]
cdef int fast_method_count = 0


cdef int define(type owner, const char* name, void* function, const char* doc) except -1:
    global fast_method_count
    cdef PyMethodDef* method = &fast_methods[fast_method_count]
    fast_method_count += 1
    method[0] = PyMethodDef(name, <PyCFunction>function, METH_FASTCALL | METH_KEYWORDS, doc)
    descriptor = PyDescr_NewMethod(<PyTypeObject*>owner, method)
    (<dict>(<PyTypeObject*>owner).tp_dict)[name.decode()] = descriptor
    PyType_Modified(<PyTypeObject*>owner)
    return 0


define(
    Submitter, b"submit", <void*>submit,
    b"submit($self, fn, /, *args, **kwargs)\n--\n\n"
    b"Run fn(*args, **kwargs) and return its Future. Waits while the pool is full.",
)
define(
    Intake, b"enqueue", <void*>enqueue,
    b"enqueue($self, fn, /, *args, **kwargs)\n--\n\n"
    b"Run fn(*args, **kwargs) and drop its result. Waits while the pool is full.",
)
define(
    Intake, b"try_enqueue", <void*>try_enqueue,
    b"try_enqueue($self, fn, /, *args, **kwargs)\n--\n\n"
    b"As enqueue, but never waits: returns False if the pool is full or closed.",
)
define(
    Intake, b"try_submit", <void*>try_submit,
    b"try_submit($self, fn, /, *args, **kwargs)\n--\n\n"
    b"As submit, but never waits: returns None if the pool is full or closed.",
)
define(
    Intake, b"submit_within", <void*>submit_within,
    b"submit_within($self, seconds, fn, /, *args, **kwargs)\n--\n\n"
    b"As submit, but raises QueueFull if there is no room within that time.",
)


def specialize(cls):
    """Class decorator. CPython inlines a method call only on the method's very own class."""
    cdef int index
    if not issubclass(cls, Submitter):
        raise TypeError(f"{cls!r} is not a Submitter")
    for index in range(fast_method_count):
        name = fast_methods[index].ml_name.decode()
        if hasattr(cls, name):
            setattr(cls, name, PyDescr_NewMethod(<PyTypeObject*>cls, &fast_methods[index]))
    return cls
