# A function with steps around it. It is a real function, as mocks and web frameworks ask for one.
# Pools know it by its native entry point, which no decorator copies.

@cython.final
@cython.trashcan(True)
cdef class Wrapped:
    """What a wrapper keeps in the closure of the function that it returns: see `ewp.wrap`."""

    cdef object fn
    cdef object steps
    cdef bint at_submit
    cdef int lane
    cdef object function  # a weak reference, or None in a copy

    def __cinit__(self, fn, steps, at_submit=None, priority=None):
        """`at_submit` None means "if `fn` does". `priority` is 1, 0 or -1, or None for `fn`'s."""
        cdef Wrapped inner = wrapped_in(<PyObject*>fn)
        self.fn = fn
        self.steps = steps
        if at_submit is None:
            self.at_submit = inner is not None and inner.at_submit
        else:
            self.at_submit = at_submit
        if priority is None:
            self.lane = NORMAL_LANE if inner is None else inner.lane
        else:
            self.lane = HIGH_LANE if priority > 0 else LOW_LANE if priority < 0 else NORMAL_LANE

    def adopt(self, function):
        """Make `function`, whose closure is this object alone, one that pools know."""
        self.function = weakref.ref(function)
        vectorcall_of(<PyObject*>function)[0] = <void*>call_wrapped

    def __call__(self, /, *args, **kwargs):
        """By the function's own code: in a copy, or where the interpreter inlines the call."""
        cdef Task task = Task.__new__(Task)
        function = None if self.function is None else self.function()
        task.fn, task.args, task.keywords = function or self, args, kwargs or None
        return call_directly(task)

    def __reduce__(self):
        """For libraries that send a script's functions by value."""
        return Wrapped, (self.fn, self.steps)


cdef object call_wrapped(PyObject* function, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Task task = Task.__new__(Task)
    task.fill(function, args, nargsf & ~PY_VECTORCALL_ARGUMENTS_OFFSET, kwnames)
    Py_EnterRecursiveCall(" in a wrapped function")
    try:
        return call_directly(task)
    finally:
        Py_LeaveRecursiveCall()


cdef inline bint is_wrapped(PyObject* fn) noexcept:
    return PyFunction_Check(fn) and vectorcall_of(fn)[0] == <void*>call_wrapped


cdef inline bint is_plain_function(PyObject* fn) noexcept:
    return PyFunction_Check(fn) and not is_wrapped(fn)


cdef inline Wrapped wrapped_in(PyObject* fn):
    """The Wrapped behind `fn`, or behind the function that it only binds arguments to; or None."""
    while PyMethod_Check(fn) or type_of(fn) == <PyTypeObject*>partial_type:
        bound = <object>PyMethod_GET_FUNCTION(fn) if PyMethod_Check(fn) else (<object>fn).func
        fn = <PyObject*>bound
    if is_wrapped(fn):
        fn = PyCell_GET(items_of(PyFunction_GET_CLOSURE(fn))[0])
    return <Wrapped>fn if fn and type_of(fn) == <PyTypeObject*>Wrapped else None


def unwrapped(Call call not None):
    """The function without its wrappers. A chain is a function of its own."""
    fn = call.fn
    while is_wrapped(<PyObject*>fn) and (inner := getattr(fn, "__wrapped__", None)) is not None:
        fn = inner
    # A bound method hashes as its object's identity does.
    return fn if type(fn).__hash__ is not None else fn.__call__


cdef tuple joined(tuple bound, tuple args):
    """The positional arguments that a partial passes on."""
    for argument in bound:
        if argument is placeholder:
            return partial_type(lambda *filled: filled, *bound)(*args)
    return bound + args


cdef Call inner_call(Call call, Wrapped wrapped):
    """The call that `wrapped` makes when `call` is made."""
    if PyFunction_Check(<PyObject*>call.fn):
        return new_call(wrapped.fn, call.args, call.keywords)
    fn, args, keywords = call.fn, call.args, call.keywords
    while type(fn) is partial_type or PyMethod_Check(<PyObject*>fn):
        if type(fn) is partial_type:
            fn, args, keywords = fn.func, joined(fn.args, args), {**fn.keywords, **(keywords or {})}
        else:
            fn, args = fn.__func__, (fn.__self__, *args)
    return new_call(wrapped.fn, args, keywords or None)
