# A direct call that timed out inside a job goes on, on a spare thread, with the worker's resource.
# Once its job is over the worker waits for it, and counts as abandoned as if it were in that call.

cdef int leave_late_call(Task task) except -1:
    """At the end of a direct call in a job."""
    cdef Worker worker = task.patron
    stray = task.stray
    if stray is not None and not stray.done():
        decorator = decorating_job(task)
        if type(decorator) is Task:  # its keys and its retry wait too
            with cython.critical_section(decorator):
                (<Task>decorator).inner_stray = stray
        if task.is_aside and worker is not None and running_job() is not None:
            worker.late_calls[task] = over = running_future()
            forget = partial(worker.late_calls.pop, task, None)
            stray.add_done_callback(partial(_call_then_settle, task, forget, over))
    if is_own(worker) and worker.late_calls:
        worker.pace.countdown = 0  # so that other jobs pay for no look at them
    return 0


cdef int take_inner_stray(Task task) except -1:
    with cython.critical_section(task):
        stray, task.inner_stray = task.inner_stray, None
    return add_stray(task, stray)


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
