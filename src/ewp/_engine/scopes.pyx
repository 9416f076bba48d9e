# Time limits on steps: starting their clocks, and what happens when one runs out.

@cython.final
cdef class Scope(Timer):
    """A call with a limit, to be yielded once. Made by `Call.within` and `Call.until`."""

    cdef Call call
    cdef int64_t duration, when
    cdef object moment  # the datetime of a deadline
    cdef double timestamp  # the same, in seconds
    cdef object error  # like `target`, the Task, it is guarded by the scope's critical section
    cdef bint used, armed
    cdef bint is_open, expired  # guarded by the task's critical section

    def expire(self, BaseException error not None):
        """From any thread: fail the step with `error` now, as its time limit would."""
        self.expire_with(error)
        raise_deferred()

    cdef int fire(self) except -1:
        return self.expire_with(None)

    cdef int expire_with(self, object error) except -1:
        with cython.critical_section(self):
            if self.error is None:
                self.error = error
            task = self.target
        return 0 if task is None else alarm(<Task>task, self)


cdef Scope new_scope(Call call, int64_t duration):
    cdef Scope scope = Scope.__new__(Scope)
    scope.call = new_call(call.fn, call.args, call.keywords)
    scope.duration = duration
    scope.when = NEVER
    return scope


cdef int open_scope(Task task, Scope scope) except -1:
    if scope.used or scope.call is None:
        raise RuntimeError("a Scope comes from Call.within or Call.until, and is yielded once")
    scope.used = True
    if scope.moment is not None:
        scope.duration = nanoseconds(scope.timestamp - task.clock.wall())
    push_step(task, scope)
    task.scopes += 1
    task.had_scope = scope.is_open = True
    task.step, scope.call = scope.call, None
    with cython.critical_section(scope):
        scope.target = task
        expired_early = scope.error is not None
    if expired_early:
        alarm(task, scope)
    elif scope.moment is not None:  # a deadline counts queueing too
        arm_scopes(task)
    return 0


cdef int arm_scopes(Task task) except -1:
    """Start the clock of each open scope that has not started, and catch any that is overdue."""
    if not task.scopes:
        return 0
    cdef int64_t moment = task.clock.read()
    cdef Scope scope
    cdef bint only_deadlines = task.seat != ON_WORKER and task.awaited is None
    for entry in task.stack:
        if type(entry) is not Scope:
            continue
        scope = <Scope>entry
        if not scope.armed and scope.duration != NEVER:
            if only_deadlines and scope.moment is None:
                continue
            scope.armed = True
            scope.when = min(moment + scope.duration, NEVER)
            if scope.duration:
                task.clock.arm(scope, scope.when)
        if scope.when <= moment:
            alarm(task, scope)
    return 0


cdef void close_scope(Task task, Scope scope) noexcept:
    task.scopes -= 1
    with cython.critical_section(task):
        scope.is_open = False
    with cython.critical_section(scope):
        scope.target = None
    scope.disarm()


cdef int64_t earliest_limit(Task task) except -1:
    cdef int64_t when = NEVER
    for entry in copy_of_stack(task):
        if type(entry) is Scope:
            when = min(when, (<Scope>entry).when)
    return when


cdef int alarm(Task task, Scope scope) except -1:
    """`scope` has expired. See that somebody acts on it now."""
    if task.engine is None:
        return alarm_direct(task, scope)
    cdef FutureCore stray = running_future()
    with cython.critical_section(task):
        if not scope.is_open or scope.expired:
            return 0
        scope.expired = task.alarmed = True
        if task.phase == STEPPING or task.phase == ENDED:
            return 0
        if task.phase == CALLING:
            task.worker.stray.set(<intptr_t>retained(<PyObject*>stray))
            count_abandoned(task.worker)
            task.stray, task.worker = stray, None
        was_queued = task.phase == QUEUED
        task.phase = STEPPING
        task.move(ASIDE)
    errand(task._resume_aside)
    if was_queued:
        note_stale_entry(task.engine)
    return summon_worker(task.engine)


cdef int alarm_direct(Task task, Scope scope) except -1:
    with cython.critical_section(task):
        if not scope.is_open or scope.expired:
            return 0
        scope.expired = task.alarmed = True
        in_call = task.phase == CALLING
    task.wake()
    return time_out_token(task) if in_call else 0


cdef int time_out_token(Task task) except -1:
    cdef CancelToken token
    with cython.critical_section(task):
        task.timed_out = not task.told_to_stop()
        token = task.own_token
    return 0 if token is None else token.fire()


cdef int unwind_to_expired(Task task) except -1:
    cdef Py_ssize_t depth = 0
    with cython.critical_section(task):
        task.alarmed = False
    for entry in task.stack or ():
        if type(entry) is Scope and (<Scope>entry).expired:
            break
        depth += 1
    else:
        return 0
    cdef Scope scope = <Scope>entry
    time_out_token(task)
    unwind(task, depth)
    with cython.critical_section(scope):
        task.error = scope.error
    if task.error is None:
        limit = f"its deadline, {scope.moment}" if scope.moment is not None else (
            f"its limit of {scope.duration / 1e9:g} s"
        )
        task.error = JobTimeout(f"{name_of(task.fn)} passed {limit}")
    return 0
