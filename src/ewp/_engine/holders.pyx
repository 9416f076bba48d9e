# A worker that waits for a key, itself or through a child, waits for the jobs that hold it.
# Those are promoted as a child is, or they could stay queued behind jobs that stall in turn.

cdef enum:
    LOCK_PATROL = 100 * MILLISECOND


cdef inline bint is_needed(Task task) noexcept:
    """For its owner: whether a wait of this task may hold up a worker."""
    if task.engine is not None:
        return task.future.state.get() & AWAITED
    return task.patron is not None or task.caller is not None or task.holds_needed_key.get()


cdef int hasten_holders(Task task) except -1:
    """Of the key for which a needed task is in line, and of those for which they are."""
    cdef list needed = [task]
    while needed:
        for entry in copy_of_stack(needed.pop()):
            for holder in press(entry) if type(entry) is Place else ():
                hasten(holder)
                needed.append(holder)
    return 0


cdef list press(Place place):
    """Count a needed waiter. If it is the first, returns the holders; `vacate` sees to heirs."""
    cdef list holders = []
    cdef Place holding
    if place.forks != forks:
        return holders
    with cython.critical_section(place.table):
        if place.standing == IN_LINE and not place.presses:
            place.presses = True
            place.line.pressing += 1
            holding = place.line.holding if place.line.pressing == 1 else None
            while holding is not None:
                if holding.task is not None:
                    holders.append(holding.task)
                holding = holding.behind
    return holders


cdef void hasten(Task holder) noexcept:
    cdef FutureCore future
    if holder.engine is None:
        holder.holds_needed_key.set_bits(1)
        return
    with cython.critical_section(holder):
        future = None if holder.phase == ENDED else holder.future
    if future is not None and not future.state.set_bits(AWAITED) & AWAITED:
        promote_to(holder.engine, future, INNERMOST_LANE)
        summon_quietly(holder.engine)


# Who holds a locker's lease, or a lock of a user's steps, is not known: only that such steps have
# called `at_exit`. So while all workers wait, a patrol promotes those jobs one by one.

cdef bint has_exit_hook(Task task) except -1:
    return any([type(entry) is ExitHook for entry in copy_of_stack(task)])


cdef bint may_await_lock(Task task) except -1:
    """Whether the steps that wait are themselves such steps, and not just inside some."""
    for entry in reversed(copy_of_stack(task)[:-1]):
        if type(entry) is ExitHook or not isinstance(entry, Hook):
            return type(entry) is ExitHook
    return False


cdef inline void expect_locks(Engine engine) noexcept:
    if engine.has_locks.swap_if(0, 1):
        plan_patrol(engine)


cdef int poll_stalled(Task task) except -1:
    """Wait out a nap of a direct call in a job, which may be polling for such a lock."""
    cdef Engine engine = task.patron.engine
    engine.pollers.add(1)
    try:
        expect_locks(engine)
        return wait_stalled(task.patron, task.bell, NEVER)
    finally:
        engine.pollers.add(-1)


cdef void plan_patrol(Engine engine) noexcept:
    if engine.has_locks.get() and engine.hub.stalled.get() and engine.patrols.swap_if(0, 1):
        try:
            real_clock.call_later(LOCK_PATROL / 1e9, partial(_patrol, engine))
        except BaseException as error:
            engine.patrols.set(0)
            report(None, error, None)


def _patrol(Engine engine):
    engine.patrols.clear_bits(1)
    plan_patrol(engine)
    if engine.hub.held_up.get() < engine.hub.workers.get():
        return
    cdef Task task, suspect = None
    cdef bint wanted = engine.pollers.get() > 0, awaited, is_queued = False
    for task in listed_tasks(&engine.tasks):
        with cython.critical_section(task):
            phase = task.phase
            awaited = phase != ENDED and task.future.state.get() & AWAITED
        if phase == WAITING and awaited and not wanted:
            wanted = may_await_lock(task)
        elif not awaited and phase in (QUEUED, WAITING):
            if (suspect is None or (phase == QUEUED and not is_queued)) and has_exit_hook(task):
                suspect, is_queued = task, phase == QUEUED
    if wanted and suspect is not None:
        hasten(suspect)
        hasten_holders(suspect)
