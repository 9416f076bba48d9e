# How a task ends: by its own outcome, or withdrawn while it is queued or waiting.

cdef enum Withdrawal:
    WITHDRAWN  # the caller must finish_withdrawal()
    DOOMED  # its owner, which is no worker, will cancel it; only one caller is told so
    IN_PROGRESS
    GONE


cdef int stop_task(Task task) except -1:
    if task.engine is not None and withdraw(task, True, True) == WITHDRAWN:
        finish_withdrawal(task)
        return 0
    return task.signal()


cdef Withdrawal withdraw(Task task, bint doom_aside, bint doom_running) noexcept:
    """Cancel the task if nobody owns it."""
    with cython.critical_section(task):
        if task.phase == ENDED or task.doomed:
            return GONE
        if task.phase == STEPPING or task.phase == CALLING:
            if doom_running if task.seat == ON_WORKER else doom_aside:
                task.interrupted, task.doomed = True, task.seat != ON_WORKER
            return IN_PROGRESS if task.seat == ON_WORKER else DOOMED
        task.left_entry = task.phase == QUEUED
        task.phase = ENDED
        task.move(ON_WORKER)
        task.engine.hub.counts.ended[<int>CANCELLED].add(1)
        store_outcome(task.future, None, CANCELLED)
    return WITHDRAWN


cdef void finish_withdrawal(Task task) noexcept:
    cdef PyObject* before = step_inside(task.engine)
    context = task.enter_context() if task.stack else None
    try:
        if task.stack:
            task.signal()
    except BaseException as error:
        task.report_error(error)
    unwind(task, 0)
    leave_context(context)
    notify(part_from_future(task))
    role().inside = before
    release(&task.engine.hub, 1)
    if task.left_entry:
        note_stale_entry(task.engine)


cdef void finish_task(Task task, bint aborted) noexcept:
    with cython.critical_section(task):
        task.phase = ENDED
    cdef Ending ending = CANCELLED if aborted or task.doomed else COMPLETED
    outcome, error = task.value, task.error
    task.value = task.error = None
    if not task.has_reader and is_left_undone(<PyObject*>outcome, False):
        error = undone_error(outcome)
    if error is not None:
        if (task.seat != ON_WORKER and defer_interrupt(error)) or task.doomed:
            ending = CANCELLED
        else:
            ending = judge(task.engine, error, task)
            outcome = record_failure(task.engine, error, task, ending, task.has_reader)
    with cython.critical_section(task):
        task.move(ON_WORKER)
        # Without its task, a pending future would pass for a plain job's.
        move_phase(task.future, PENDING, SETTLING)
    conclude(task.engine, part_from_future(task), outcome, ending)


cdef FutureCore part_from_future(Task task):
    cdef FutureCore future = task.future
    strike_out(&task.engine.tasks, &task.listing)
    with cython.critical_section(future):
        future.task = None
    task.future = task.context = task.variables = None
    drop_stack(task)
    if task.stray is not None:
        note_stray(future, task.stray)
    PyObject_GC_Track(<void*>task)
    return future


cdef void note_stray(object future, object stray) noexcept:
    future._stray = stray
