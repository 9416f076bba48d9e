# A direct call that timed out inside a job goes on, on a spare thread, with the worker's resource.
# Once its job is over the worker waits for it, and counts as abandoned as if it were in that call.

cdef int leave_late_call(Task task, FutureCore aside) except -1:
    """At the end of a direct call in a job."""
    cdef Worker worker = task.patron
    stray = task.stray
    if stray is not None and not stray.done():
        decorator = decorating_job(task, unwrapped(task))  # it may wrap anew for each call
        if type(decorator) is Task:  # its keys and its retry wait too
            earlier = [other for other in (<Task>decorator).inner_strays or () if not other.done()]
            (<Task>decorator).inner_strays = [*earlier, stray]
        # Not `stray`, which may go on to stand for a call on another executor.
        if (aside is not None and not is_done(<void*>aside) and worker is not None
                and running_job() is not None):
            worker.late_calls[task] = over = running_future()
            forget = partial(worker.late_calls.pop, task, None)
            aside.add_done_callback(partial(_call_then_settle, task, forget, over))
    if is_own(worker) and worker.late_calls:
        worker.pace.countdown = 0  # so that other jobs pay for no look at them
    return 0


cdef inline int adopt_inner_strays(Task task) except -1:
    """After a call that has returned in time."""
    if unlikely(task.inner_strays is not None) and task.inner_strays:
        over = running_future()  # one for all: a chain of them would settle by recursion
        end_late_call(task, over)
        add_stray(task, over)
    return 0


cdef int end_late_call(Task task, FutureCore over) except -1:
    """A late call is over only when those that it left behind are."""
    while task.inner_strays:
        if not (stray := task.inner_strays.pop()).done():
            stray.add_done_callback(partial(_end_late_call, task, over))
            return 0
    settle_quietly(over)
    return 0


def _end_late_call(Task task, FutureCore over, _returned):
    end_late_call(task, over)


cdef int return_late(Task task, Worker worker) except -1:
    """The worker is back from a call whose task was taken from it."""
    if task.inner_strays:
        await_late_calls(worker)
    over = checked(<PyObject*><intptr_t>worker.stray.clear_bits(-1))
    try:
        end_late_call(task, over)
    finally:
        end_abandonment(worker)
    return 0


cdef int give_up_aside(Task task) except -1:
    cdef FutureCore over = running_future()
    task.aside.add_done_callback(partial(_end_late_call, task, over))
    return add_stray(task, over)


cdef int await_late_calls(Worker worker) except -1:
    while worker.late_calls and not worker.hub.attention.get() & FORKED:
        for over in worker.late_calls.copy().values():
            await_done(over, NEVER)
    return 0


cdef int sit_out_late_calls(Worker worker) except -1:
    forget_stream(worker)
    stop_sprinting(worker)
    count_abandoned(worker)
    try:
        worker.step_aside()
        summon_quietly(worker.engine)
        await_late_calls(worker)
    finally:
        end_abandonment(worker)
    return 0


cdef inline void count_abandoned(Worker worker) noexcept:
    worker.hub.abandoned.add(1)
    hold_up(worker)


cdef void end_abandonment(Worker worker) noexcept:
    end_hold_up(worker)
    worker.hub.abandoned.add(-1)
    shed_excess(worker.hub)
