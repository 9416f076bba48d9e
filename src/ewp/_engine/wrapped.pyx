# A function with steps around it. Pools know it by its exact type, which no decorator copies.

@cython.final
@cython.trashcan(True)
cdef class Wrapped:
    """A function under a wrapper: see `ewp.wrap`."""

    cdef object fn
    cdef object steps
    cdef bint at_submit
    cdef int lane
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, fn, steps, *, at_submit=False, priority=None):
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

    def __call__(self, /, *args, **kwargs):
        return call_directly(self, args, kwargs or None)

    def __get__(self, instance, owner):
        return self if instance is None else PyMethod_New(self, instance)

    def __reduce__(self):
        return self.__qualname__  # by name, as functions are

    def __repr__(self):
        return f"<wrapped {name_of(self)}>"


cdef object call_wrapped(Wrapped wrapped, tuple args, PyObject* kwargs):
    """`__call__`, without the dict that Cython makes even where there are no keywords."""
    return call_directly(wrapped, args, dict(<object>kwargs) or None if kwargs else None)


(<PyTypeObject*>Wrapped).tp_call = <ternaryfunc>call_wrapped


cdef inline Wrapped wrapped_in(PyObject* fn):
    """The Wrapped that `fn` is, or that it only binds arguments to; else None."""
    target = <object>fn
    while True:
        if type(target) is Wrapped:
            return <Wrapped>target
        if PyMethod_Check(<PyObject*>target):
            target = <object>PyMethod_GET_FUNCTION(<PyObject*>target)
        elif type(target) is partial_type:
            target = target.func
        else:
            return None


cdef Call inner_call(Call call, Wrapped wrapped):
    """The call that `wrapped` makes when `call` is made."""
    fn, args, keywords = call.fn, call.args, call.keywords
    while fn is not wrapped:
        if type(fn) is partial_type:
            fn, args, keywords = fn.func, fn.args + args, {**fn.keywords, **(keywords or {})}
        else:
            fn, args = fn.__func__, (fn.__self__, *args)
    return new_call(wrapped.fn, args, keywords or None)
