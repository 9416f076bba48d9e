# What steps leave with their job, to be done before its call and after their own end. The engine
# sees to these, because Ctrl-C can cut a `finally` short at any bytecode.

@cython.internal
cdef class Hook(Timer):
    """Lies on the task's stack, just beneath the generator that it belongs to."""

    cdef bint awaits_start

    def _end(self):
        self.end()

    cdef int start(self) except -1:
        return 0

    cdef int end(self) except -1:
        return 0


@cython.final
@cython.internal
cdef class StartHook(Hook):
    cdef int start(self) except -1:
        self.target()
        return 0


@cython.final
@cython.internal
cdef class ExitHook(Hook):
    cdef int end(self) except -1:
        self.target()
        return 0


@cython.final
@cython.internal
cdef class Delegation(Hook):
    """Its target is the future of a call that is made elsewhere."""


cdef int delegate(Task task, object future) except -1:
    cdef Hook hook = Delegation.__new__(Delegation)
    hook.target = future
    add_hook(task, hook, False)
    with cython.critical_section(task):
        task.delegated = future
    return 0


cdef inline object delegation_of(Task task):
    with cython.critical_section(task):
        return task.delegated


cdef bint began_elsewhere(Task task) except -1:
    future = delegation_of(task)
    return future is not None and (future.running() or future.done())


cdef int require_steps(Task task) except -1:
    if task.stepper != role():
        raise RuntimeError("only the steps of a wrapper can do this, and only while they run")
    return 0


cdef int add_hook(Task task, Hook hook, bint awaits_start) except -1:
    require_steps(task)
    task.stack.insert(task.layer, hook)
    task.layer += 1
    hook.awaits_start = awaits_start
    task.hooks_to_start |= awaits_start
    return 0


cdef bint start_hooks(Task task) except -1:
    """False if one raised: the steps that it belongs to then get the error."""
    cdef Py_ssize_t index = 0
    cdef Hook hook
    while index < len(task.stack):
        entry = task.stack[index]
        index += 1
        if not isinstance(entry, Hook) or not (<Hook>entry).awaits_start:
            continue
        hook = <Hook>entry
        hook.awaits_start = False
        task.layer = index
        while isinstance(task.stack[task.layer], Hook):
            task.layer += 1
        task.stepper = role()
        try:
            hook.start()
        except BaseException as error:
            task.stepper = NULL
            unwind(task, task.layer + 1)
            task.error = error
        task.stepper = NULL
        if task.step is None:
            return False
    task.hooks_to_start = False
    return True


cdef void end_hook(Task task, Hook hook) noexcept:
    if type(hook) is Delegation:
        with cython.critical_section(task):
            task.delegated = None
        give_up_on(task, hook.target)
        return
    try:
        if task.stray is None:
            hook.end()
        else:
            after_stray(task, hook._end)
    except BaseException as error:
        task.report_error(error)


cdef int after_stray(Task task, object callback) except -1:
    """The callback becomes part of the stray call, so that a retry never overtakes it."""
    cdef FutureCore over = running_future()
    stray, task.stray = task.stray, over
    stray.add_done_callback(partial(_call_then_settle, task, callback, over))
    return 0


def _call_then_settle(Task task, callback, FutureCore over, _stray):
    try:
        callback()
    except BaseException as error:
        task.report_error(error)
    settle_quietly(over)


cdef int add_stray(Task task, object future) except -1:
    if task.stray is not None and not task.stray.done():
        over = running_future()
        settle = partial(_call_then_settle, task, tuple, over)
        after_stray(task, partial(future.add_done_callback, settle))
        future = over
    task.stray = future
    return 0


cdef inline FutureCore running_future():
    cdef FutureCore future = plain_future()
    move_phase(future, PENDING, RUNNING)
    return future


cdef void settle_quietly(FutureCore future) noexcept:
    """Finish a future that only says "now", unless it has been cancelled."""
    if move_phase(future, PENDING, SETTLING) or move_phase(future, RUNNING, SETTLING):
        if store_outcome(future, None, COMPLETED):
            notify(future)
