# Calling a wrapped function outside a pool: the same steps, with waits that block.

cdef enum:
    MOST_DECORATORS = 1000  # `__wrapped__` can lead in a circle


cdef object call_directly(Task task):
    cdef ThreadRole* me = role()
    cdef Need need = TO_ABORT
    task.clock = real_clock
    task.step = task
    if me.task or me.worker:
        inherit(task, me)
    cdef PyObject* outer = enter_task(task)
    try:
        need = advance(task, None)
        while need == TO_WAIT:
            block(task)
            need = advance(task, None)
        value, error = task.value, task.error
    except BaseException:
        task.signal()
        raise
    finally:
        if need != TO_END:
            unwind(task, 0)
        aside = task.aside
        task.value = task.error = task.aside = None
        leave_task(outer)
        if task.unlink is not None:
            unlink, task.unlink = task.unlink, None
            unlink()
        if task.patron is not None or task.caller is not None:
            leave_late_call(task, aside)
    raise_deferred()
    if need == TO_ABORT:
        raise CancelledError("the job was told to stop")
    if error is not None:
        if is_discarded_by(task, error) and (decorator := decorating_job(task)) is not None:
            note_duplicate(decorator, error, True)
        raise_as_it_is(error)
    return value


cdef int inherit(Task task, ThreadRole* me) except -1:
    """The call is made inside a job, perhaps by a plain decorator between two wrappers."""
    cdef Job outer = running_job()
    task.clock = (<Task>me.task).clock if me.task else (<Worker>me.worker).engine.clock
    task.patron = None if not me.task else (<Task>me.task).patron
    if task.patron is None and me.worker:
        task.patron = <Worker>me.worker
    if outer is None:
        return 0
    task.resource, task.attempt = outer.resource, outer.attempt
    if me.task:
        task.caller, task.from_call = <Task>me.task, me.calling == me.task
        if me.calling != me.task and outer.timed_out:
            return 0  # steps that deal with a timeout are not under it
    task.outer = outer
    return 0


cdef Job decorating_job(Task task, object bare=None):
    """The job around this direct call, if its function only decorates the one called, or `bare`."""
    cdef ThreadRole* me = role()
    cdef Job job = running_job()
    if job is None or (me.task and me.task != me.calling):
        return None
    return job if decorates(<object>me.callee if me.task else job.fn, task, bare) else None


cdef bint decorates(object fn, Task task, object bare) except -1:
    wrapped = wrapped_in(<PyObject*>task.fn)
    for depth in range(MOST_DECORATORS):
        if fn is None or wrapped_in(<PyObject*>fn) is wrapped or (depth and fn is bare):
            return fn is not None
        method = getattr(type(fn), "__call__", None)
        if isinstance(fn, partial_type):
            fn = fn.func
        else:
            fn = method if is_wrapped(<PyObject*>method) else getattr(fn, "__wrapped__", None)
    return False


cdef bint is_left_behind(Task task) noexcept:
    """Whether this thread is under a direct call that its caller no longer waits for."""
    cdef bint in_call = role().calling == <PyObject*>task
    while task is not None and task.engine is None:
        if in_call and task.stray is not None:
            return True
        in_call, task = task.from_call, task.caller
    return False


cdef int link_to_outer(Task task) except -1:
    """A direct call inside a job stops when that job is told to."""
    cdef Job outer
    with cython.critical_section(task):
        outer, task.outer = task.outer, None
    if outer is not None:
        task.unlink = outer.token.on_cancel(task._stop)
    return 0


cdef int block(Task task) except -1:
    cdef Bell bell
    if task.bell is None:  # the caller looks again, as nothing could ring until now
        bell = Bell.__new__(Bell)
        with cython.critical_section(task):
            task.bell = bell
        return link_to_outer(task)
    if type(task.awaited) is Nap and task.patron is not None and may_await_lock(task):
        return poll_stalled(task)
    cdef Worker worker = None
    cdef FutureCore future = task.awaited if isinstance(task.awaited, FutureCore) else None
    cdef FutureCore child = job_behind(task)
    if child is not None:
        worker = waiting_worker(child.home)
        if worker is not None:
            promote(worker.engine, child, worker.children_lane)
    if future is not None and future.home is not None:
        if spin_detached(&future.home.patience, is_done, <void*>future, 0):
            return 0
    elif future is not None and future.state.get() & A_TURN:
        worker = task.patron  # the key may be held by a job in this worker's queue
    cdef int64_t began = now()
    wait_stalled(worker, task.bell, NEVER)
    if future is not None and future.home is not None:
        learn_patience(&future.home.patience, began)
    return 0


cdef bint call_here(Task task, Call call) except -1:
    if task.started or task.scopes:
        link_to_outer(task)
    # Only another thread's call can be left behind on time.
    cdef bint aside = task.scopes and earliest_limit(task) != NEVER
    task.date_token()
    with cython.critical_section(task):
        if not task.may_begin_call():
            return True
        if not aside:
            task.phase = CALLING
    if aside:
        task.aside = future = <FutureCore>stand_in(task._make_aside, call)
        # A quick call then needs no watcher, and no waking.
        spin_detached(&future.home.patience, is_done, <void*>future, 0)
        wait_for(task, future)
        return True
    take_result(task, make_call(task, call))
    with cython.critical_section(task):
        task.phase = STEPPING
    adopt_inner_strays(task)
    return True
