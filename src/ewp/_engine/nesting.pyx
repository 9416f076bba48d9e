# Jobs that wait for other jobs of their own pool. When no worker is left for the child, the
# parent runs it; where it cannot, the child goes first and the pool lends a thread for it.

cdef enum:
    DEEPEST_NESTING = 24  # far from any limit of the stack

cdef dict waiter_stalls = {}  # (stdlib waiter, future) -> the Worker that waits on it


cdef inline Worker own_worker(Home home):
    cdef PyObject* worker = role().worker
    if worker and (<Worker>worker).engine.home is home:
        return <Worker>worker
    return None


cdef inline Worker waiting_worker(Home home):
    """The worker of that pool which a wait on this thread holds up, if any."""
    cdef PyObject* task = role().task
    if task and (<Task>task).acts_for(home):
        return (<Task>task).patron
    return own_worker(home)


cdef inline bint is_own(Worker worker) noexcept:
    return <PyObject*>worker == role().worker


cdef bint run_nested(Worker worker, FutureCore future, Stream stream) except -1:
    """Run the future's job, or the stream's next item, here and now if nobody else can."""
    cdef Hub* hub = worker.hub
    cdef Frame frame
    cdef bint claimed = False
    if (not is_own(worker) or worker.engine.drop_in or worker.depth == DEEPEST_NESTING
            or worker.is_stray() or not worker.frame or not saturated(hub)):
        return False
    if worker.resource is not None:  # the child could commit its parent's transaction
        return False
    if has_running_loop():  # the child could not run one of its own
        return False
    clear_frame(&frame)
    worker.guard.acquire()
    if not hub.attention.get() & ~EXCESS:
        if stream is not None:
            claimed = claim_any_item(stream, &frame)
        elif claim_future(future, &frame):
            claimed = True
            Py_XINCREF(frame.owner)
            hub.counts.taken.add(1)
    if claimed:
        push_frame(worker, &frame)
    worker.guard.release()
    if not claimed:
        return False
    offer_room(hub)
    # Its handlers too see its context, and belong to the pool even if its parent times out.
    cdef PyObject* context = context_with(variables_for(worker, &frame, False))
    if context:
        PyContext_Enter(context)
    else:
        worker.poison = caught()
    cdef PyObject* outer_task = role().task
    cdef PyObject* before = step_inside(worker.engine)
    role().task = NULL
    worker.depth += 1
    run(worker, &frame, False)
    worker.depth -= 1
    role().task, role().inside = outer_task, before
    if context:
        PyContext_Exit(context)
        Py_XDECREF(context)
    if future is not None:
        note_stale_entry(worker.engine)
    return True


cdef bint run_child(Worker worker, FutureCore future) except -1:
    # Not a task: its time limit could leave the parent stuck beneath the call.
    return task_of(future) is None and run_nested(worker, future, None)


cdef int promote(Engine engine, FutureCore future, int lane) except -1:
    """Put a child ahead of jobs that might wait as its parent does: now, and after each wait."""
    if not engine.drop_in and not future.state.set_bits(AWAITED) & AWAITED:
        task = task_of(future)
        if task is not None:
            hasten_holders(task)
    return promote_to(engine, future, lane)


cdef int promote_to(Engine engine, FutureCore future, int lane) except -1:
    """Give a queued job a second entry."""
    cdef Task task = task_of(future)
    cdef Kind kind = WITH_FUTURE if task is None else WITH_TASK
    if engine.drop_in or phase_of(future) != PENDING:
        return 0
    if task is not None:
        with cython.critical_section(task):
            if task.phase == WAITING:
                return 0
    cdef Entry entry = entry_for(retained(<PyObject*>future), kind)
    if not publish(&engine.hub, lane, entry):
        drop_entry(entry)
        raise MemoryError
    note_stale_entry(engine)
    return 0


cdef FutureCore job_behind(Task task):
    """The future of the pooled job that the task waits for, if any, also through `offload`."""
    awaited = task.awaited
    if awaited is task.delegated:
        awaited = getattr(awaited, "_remote", awaited)
    is_pooled = isinstance(awaited, FutureCore) and (<FutureCore>awaited).home is not None
    return <FutureCore>awaited if is_pooled else None


cdef int pass_on_promotion(Task task) except -1:
    """A worker may wait for this task, now or later, and would not see what it waits for."""
    cdef FutureCore child = None if task.engine is None else job_behind(task)
    if is_needed(task):
        hasten_holders(task)
    if child is not None and child.home is task.engine.home:
        promote(task.engine, child, INNERMOST_LANE)
        summon_worker(task.engine)
    return 0


cdef bint has_running_loop() except -1:
    current = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    return current is not None and current() is not None


cdef inline void hold_up(Worker worker) noexcept:
    if worker.hold_ups.add(1) == 1:
        worker.hub.held_up.add(1)


cdef inline void end_hold_up(Worker worker) noexcept:
    if worker.hold_ups.add(-1) == 0:
        worker.hub.held_up.add(-1)


cdef void stall(Worker worker) noexcept:
    if is_own(worker):
        worker.step_aside()
    if not worker.engine.drop_in:
        worker.hub.stalled.add(1)
        hold_up(worker)
        plan_patrol(worker.engine)
    summon_quietly(worker.engine)


cdef void unstall(Worker worker) noexcept:
    if not worker.engine.drop_in:
        worker.hub.stalled.add(-1)
        end_hold_up(worker)


cdef bint wait_stalled(Worker worker, Bell bell, int64_t deadline) except -1:
    """Wait on `bell`. `worker` is the one that the wait holds up in its own pool, or None."""
    if worker is None:
        return bell.wait(deadline)
    # Or in a callback: either way it would pass for free.
    cdef bint in_finalizer = is_own(worker) and not worker.frame
    worker.hub.lingering.add(in_finalizer)
    stall(worker)
    bell.stalls.set(<intptr_t>retained(<PyObject*>worker))
    try:
        return bell.wait(deadline)
    finally:
        end_stall_at(bell)
        worker.hub.lingering.add(-in_finalizer)


cdef inline void end_stall_at(Bell bell) noexcept:
    """Whoever ends the child does this too: threads would be lent until the parent got to run."""
    cdef PyObject* worker = <PyObject*><intptr_t>bell.stalls.clear_bits(-1)
    if worker:
        unstall(<Worker>worker)
        Py_XDECREF(worker)


cdef int stall_for(Worker worker, object waiter, FutureCore future) except -1:
    stall(worker)
    try:
        waiter_stalls[waiter, future] = worker  # second, as the child's worker may take it out
    except BaseException:
        unstall(worker)
        raise
    return 0


cdef int end_stall_for(object waiter, FutureCore future) except -1:
    if waiter_stalls:
        worker = waiter_stalls.pop((waiter, future), None)
        if worker is not None:
            unstall(worker)
    return 0
