# The interpreter of wrappers' steps, for pooled and direct calls alike. It never waits:
# it says what the task needs next, and task.pyx or direct.pyx sees to that.

cdef extern from "Python.h":
    object PyList_New(Py_ssize_t size)
    void Py_SET_SIZE(PyObject* items, Py_ssize_t size)

cdef enum:
    USUAL_DEPTH = 4

cdef enum Need:
    TO_WAIT  # for `awaited`
    A_WORKER
    TO_END  # with `value` or `error`
    TO_ABORT
    NO_MORE  # the call timed out, and another thread has taken the task over


@cython.final
@cython.internal
cdef class Nap(Timer):
    cdef Word over

    cdef int fire(self) except -1:
        self.over.set_bits(1)
        return (<Task>self.target).wake()


@cython.final
@cython.internal
@cython.no_gc
cdef class Waker:
    """A done-callback. A bound method would cost the collector time for each waiting job."""

    cdef Task task

    def __call__(self, _future):
        task, self.task = self.task, None  # the future keeps its callbacks, and the task keeps it
        task.wake()


cdef Need advance(Task task, Worker worker) noexcept:
    """Take steps until one cannot be taken here. `worker` is None off the pool's threads."""
    cdef bint may_call = worker is not None or task.engine is None
    cdef Need need
    while True:
        try:
            while True:
                if task.alarmed:
                    unwind_to_expired(task)
                if task.awaited is not None:
                    # A job waits for its call on a spare thread, as for one on its worker.
                    if task.interrupted and (task.awaited is not task.aside or task.patron is None):
                        return TO_ABORT
                    if not collect(task):
                        arm_scopes(task)
                        if task.hooks_to_start and task.stack:
                            give_back_rates(task)
                        pass_on_promotion(task)
                        return TO_WAIT
                if task.step is not None:
                    if task.interrupted or (task.own_token is not None and task.told_to_stop()):
                        return TO_ABORT
                    if not take_step(task, worker, may_call, &need):
                        return need
                elif task.stack:
                    resume_innermost(task)
                else:
                    return TO_END
        except BaseException as error:  # a step that cannot be taken fails where it was yielded
            stop_waiting(task)
            task.step, task.value, task.error = None, None, error


cdef int resume_innermost(Task task) except -1:
    cdef PyObject* result
    cdef int status
    top = <object>items_of(<PyObject*>task.stack)[len(task.stack) - 1]
    if type(top) is Scope:
        close_scope(task, pop_step(task))
        return 0
    if not PyGen_Check(top):
        end_hook(task, pop_step(task))
        return 0
    if task.error is not None:
        note_duplicate(task, task.error, False)
    task.stepper, task.layer = role(), len(task.stack) - 1
    if task.error is None:
        value, task.value = task.value, None
        status = PyIter_Send(top, value, &result)
        if status == PYGEN_ERROR:
            task.error = caught()
        elif status == PYGEN_NEXT:
            task.step = checked(result)
        else:
            task.value = checked(result)
    else:
        status = throw_into(task, top)
    task.stepper = NULL
    if status != PYGEN_NEXT:
        pop_step(task)
        if task.error is not None:
            note_duplicate(task, task.error, True)
    elif task.step is None:
        raise TypeError("a step must be a Call, a Scope, a Future or a duration, not None")
    return 0


cdef int throw_into(Task task, object generator) except -2:
    thrown, task.error = task.error, None
    cdef PyObject* result = PyObject_CallMethodOneArg(generator, "throw", thrown)
    if result:
        task.step = checked(result)
        if task.windows is not None and not isinstance(thrown, Duplicate):
            waive_windows(task, generator)
        return PYGEN_NEXT
    error = caught()
    if type(error) is StopIteration and error is not thrown:
        task.value = error.value
    elif isinstance(thrown, StopIteration) and type(error) is RuntimeError and (
        error.__cause__ is thrown
    ):
        task.error = thrown  # the job's own, which generators disguise
    else:
        task.error = error
    return PYGEN_ERROR


cdef bint take_step(Task task, Worker worker, bint may_call, Need* need) except -1:
    """False, with `need` set, if the task cannot go on here."""
    step = task.step
    if task.hooks_to_start and task.stack and isinstance(step, (Scope, Call)):
        if not regain_rates(task):
            return True
    if type(step) is Scope:
        open_scope(task, step)
    elif isinstance(step, Call) and (<Call>step).args is not None:
        return take_call(task, worker, may_call, need)
    else:
        task.step = None
        if type(step) is not float and isinstance(step, stdlib_future):
            wait_for(task, step)
        else:
            sleep_for(task, nanoseconds(as_seconds(step, "a step that is not a Call or a Future")))
    return True


cdef bint take_call(Task task, Worker worker, bint may_call, Need* need) except -1:
    cdef Call call = task.step
    if task.stray is not None:
        if not task.stray.done():
            wait_for(task, task.stray)
            return True
        task.stray = None
    if task.had_scope and (task.token_is_used or task.timed_out):
        task.renew_token()
    cdef Wrapped wrapped = wrapped_in(<PyObject*>call.fn)
    if not may_call and not (wrapped is not None and wrapped.at_submit):
        need[0] = A_WORKER
        return False
    if may_call and task.scopes:
        arm_scopes(task)
    if task.alarmed:
        return True
    if wrapped is not None:
        steps = wrapped.steps(task, inner_call(call, wrapped))
        if not PyGen_Check(steps):
            raise TypeError(f"the steps of {name_of(wrapped)} must be a generator function")
        push_step(task, steps)
        task.step = None
        return True
    if task.hooks_to_start and not start_hooks(task):
        return True
    if task.engine is None:
        return call_here(task, call)
    need[0] = NO_MORE
    return task.call_on(worker, call)


cdef inline int push_step(Task task, object steps) except -1:
    if task.stack is None:
        stack = PyList_New(USUAL_DEPTH)
        items_of(<PyObject*>stack)[0] = retained(<PyObject*>steps)
        Py_SET_SIZE(<PyObject*>stack, 1)
        PyObject_GC_UnTrack(<void*>stack)  # it is empty by the time its task can be garbage
        task.stack = <list>stack
    else:
        task.stack.append(steps)
    return 0


cdef inline void drop_stack(Task task) noexcept:
    """Now, as its maker, and not as whoever drops the task."""
    if made_here(<PyObject*>task.stack):
        with cython.critical_section(task):
            task.stack = None  # it is empty


cdef list copy_of_stack(Task task):
    """For a thread that may not own the task."""
    with cython.critical_section(task):
        stack = task.stack
    return [] if stack is None else list(stack)


cdef inline object pop_step(Task task):
    """Unlike `list.pop`, this never reallocates."""
    cdef list stack = task.stack
    cdef Py_ssize_t last = len(stack) - 1
    cdef PyObject* top
    with cython.critical_section(stack):
        top = items_of(<PyObject*>stack)[last]
        items_of(<PyObject*>stack)[last] = NULL
        Py_SET_SIZE(<PyObject*>stack, last)
    if task.windows is not None:
        task.windows.pop(<object>top, None)
    if task.hid_steps and PyGen_Check(<object>top) and not PyObject_GC_IsTracked(top):
        PyObject_GC_Track(top)  # freeing a generator takes that for granted
    return checked(top)


cdef void hide_steps(Task task) noexcept:
    """Passes of the collector over waiting jobs' generators would make long lines slow."""
    if not PARALLEL and task.stack:
        task.hid_steps = True
        for steps in task.stack:
            if PyGen_Check(steps):
                PyObject_GC_UnTrack(<void*>steps)


cdef inline void take_result(Task task, PyObject* result) noexcept:
    if not result:
        task.error = caught()
    elif is_left_undone(result, True):
        task.error = undone_error(checked(result))
    else:
        task.value = checked(result)


cdef int sleep_for(Task task, int64_t duration) except -1:
    if not duration:
        return 0
    cdef Nap timer = Nap.__new__(Nap)
    PyObject_GC_UnTrack(<void*>timer)  # only its clock and its waiting task ever hold it
    timer.target = task
    task.clock.arm(timer, min(task.clock.read() + duration, NEVER))
    task.awaited = timer
    return 0


cdef int wait_for(Task task, object future) except -1:
    task.awaited = future
    if type(future) is future_class:
        if not phase_of(future) & DONE:
            on_done(future, task)
    elif not future.done():
        waker = Waker.__new__(Waker)
        (<Waker>waker).task = task
        future.add_done_callback(waker)
    return 0


cdef bint collect(Task task) except -1:
    """Whether the wait is over. A wake-up is only a hint."""
    cdef int64_t phase
    awaited = task.awaited
    if type(awaited) is Nap:
        if not (<Nap>awaited).over.get():
            return False
    elif type(awaited) is future_class:  # as below, without the calls of methods
        phase = phase_of(awaited)
        if not phase & DONE:
            return False
        if task.step is None:
            outcome = (<FutureCore>awaited).outcome
            if phase == WAS_CANCELLED:
                task.error = CancelledError()
            elif is_failure(outcome):
                task.error = (<Failure>outcome).read()
            else:
                task.value = outcome
    elif not awaited.done():
        return False
    elif task.step is None:  # otherwise it only held up that step
        if awaited.cancelled():
            task.error = CancelledError()
        else:
            task.error = awaited.exception()
            task.value = awaited.result() if task.error is None else None
    task.awaited = None
    if awaited is task.aside:
        adopt_inner_strays(task)
    return True


cdef void stop_waiting(Task task) noexcept:
    awaited, task.awaited = task.awaited, None
    if type(awaited) is Nap:
        (<Nap>awaited).disarm()
    elif awaited is not None and awaited is not task.stray:
        give_up_on(task, awaited)


cdef void give_up_on(Task task, object future) noexcept:
    try:
        if future.cancel():
            return
        if future is task.aside:
            give_up_aside(task)
        elif not future.done():
            add_stray(task, future)
    except BaseException as error:
        task.report_error(error)


cdef void unwind(Task task, Py_ssize_t depth) noexcept:
    """Abandon the wait, and close the steps above `depth`, innermost first."""
    stop_waiting(task)
    task.step = task.value = task.error = None
    while task.stack is not None and len(task.stack) > depth:
        top = pop_step(task)
        if type(top) is Scope:
            close_scope(task, top)
        elif not PyGen_Check(top):
            end_hook(task, top)
        else:
            try:
                top.close()
            except BaseException as error:
                task.report_error(error)
