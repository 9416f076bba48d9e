# A job that can wait without a worker. One thread at a time owns it: the one that
# moved its phase to STEPPING, under its critical section.

cdef enum TaskPhase:
    STEPPING
    CALLING  # in the job's own function; a time limit may take the task from its worker
    QUEUED
    WAITING
    ENDED

cdef enum Seat:  # how the counters see it
    ON_WORKER
    IN_LANE
    ASIDE


@cython.final
cdef class Task(Job):
    """The `job` that a wrapper's steps are given."""

    cdef Engine engine  # None in a direct call
    cdef readonly Clock clock
    cdef FutureCore future
    cdef int lane
    cdef bint has_reader
    # The owner's.
    cdef list stack  # generators, Scopes and Hooks, outermost first
    cdef ThreadRole* stepper  # the thread that is running a generator of the stack, if any
    cdef Py_ssize_t layer  # that generator's index
    cdef object step, value, error, awaited
    cdef object stray  # a future for a call that has timed out and is still running
    cdef object variables, context
    cdef object identity  # stands for it in the keys that it has tried, and keeps nothing alive
    cdef dict windows  # generator -> its file of Windows
    cdef int scopes
    cdef bint had_scope, hooks_to_start, hid_steps
    cdef bint token_is_used  # a call has had it
    cdef bint token_is_from_steps  # they have read it
    # Its call's, until that has returned.
    cdef list inner_strays  # like `stray`, left by a function that its own decorates
    # Guarded by the critical section.
    cdef TaskPhase phase
    cdef Seat seat
    cdef Listing listing
    cdef bint woken  # while it was not yet waiting
    cdef bint alarmed  # a scope has expired, and the steps have not heard
    cdef bint doomed  # cancelled while a thread that is no worker owned it
    cdef bint left_entry  # withdrawn while it was in a lane
    cdef Worker worker  # while CALLING
    cdef object delegated  # the future of a call that is made elsewhere
    # Direct calls.
    cdef Bell bell
    cdef Word holds_needed_key
    cdef Job outer  # until this call has been linked to its token
    cdef Task caller
    cdef bint from_call  # made by its caller's function, and not by its steps
    cdef FutureCore aside  # for its last call on a spare thread
    cdef Worker patron  # whose job made the call, and waits for it
    cdef object unlink

    def __init__(self):
        raise TypeError("jobs are made by pools and wrapped functions")

    @property
    def stopping(self):
        """Whether the job has been told to stop, so that it will take no further step."""
        return self.told_to_stop()

    def before_call(self, callback):
        """Call `callback()` once, as the function itself is about to start. It may raise."""
        cdef Hook hook = StartHook.__new__(StartHook)
        hook.target = callback
        add_hook(self, hook, True)

    def at_exit(self, callback):
        """Call `callback()` when these steps have ended, however, and their call has returned."""
        cdef Hook hook = ExitHook.__new__(ExitHook)
        hook.target = callback
        add_hook(self, hook, False)
        if self.engine is not None:
            expect_locks(self.engine)

    def delegate(self, future):
        """Until these steps end, `future` stands for the job's call, which is made elsewhere.

        Once it is running, so is the job. If it outlasts the steps, it is cancelled or, failing
        that, treated as a call that has timed out.
        """
        if not isinstance(future, stdlib_future):
            raise TypeError(f"future must be a concurrent.futures.Future, not {future!r}")
        delegate(self, future)

    def report(self, BaseException error not None):
        """Pass an error that is not the job's outcome to `on_error`, or to the log."""
        self.report_error(error)

    def after_call(self, callback):
        """Call `callback()` now or, if a call has timed out, once that has really returned."""
        if self.stray is None:
            callback()
        else:
            after_stray(self, callback)

    def _is_discarded_by(self, error):
        return is_discarded_by(self, error)

    def _stop(self):
        stop_task(self)

    def _resume_aside(self):
        self.drive_aside()

    def _make_aside(self, Call call):
        cdef PyObject* outer = enter_task(self)
        try:
            return checked(make_call(self, call))
        finally:
            leave_task(outer)

    cdef CancelToken new_token(self):
        cdef CancelToken token = CancelToken()
        token.clock = self.clock
        token.deadline = self.time_limit()
        if self.engine is None:
            link_to_outer(self)
        return token

    cdef void note_reader(self) noexcept:
        if self.stepper == role():
            self.token_is_from_steps = True

    cdef int64_t time_limit(self) except -1:
        cdef int64_t when = earliest_limit(self)
        return when if self.caller is None else min(when, self.caller.time_limit())

    cdef void renew_token(self) noexcept:
        """A token belongs to its call's limits. One that steps may hand on lasts until it fires."""
        self.token_is_used = False
        with cython.critical_section(self):
            spent = self.own_token  # outlives the critical section
            if self.timed_out or not self.token_is_from_steps:
                self.own_token, self.timed_out, self.token_is_from_steps = None, False, False
        del spent

    cdef inline int date_token(self) except -1:
        """It may have been made before the limits of the coming call were set."""
        token = self.own_token if self.had_scope else None
        if token is not None:
            (<CancelToken>token).deadline = self.time_limit()
        return 0

    cdef int signal(self) except -1:
        Job.signal(self)
        if self.engine is None:
            self.wake()
        return 0

    cdef inline bint acts_for(self, Home home) noexcept:
        """Whether this is a direct call that a job of that pool has left to another thread."""
        return (self.patron is not None and self.patron.engine.home is home
                and <PyObject*>self.patron != role().worker)

    cdef void report_error(self, object error) noexcept:
        report(None if self.engine is None else self.engine.host(), error, None)

    cdef void move(self, Seat seat) noexcept:
        cdef Hub* hub = &self.engine.hub
        if seat == self.seat:
            return
        if not self.listing.task:  # before the counters stop showing it as ready
            enlist(&self.engine.tasks, &self.listing, <PyObject*>self)
        if seat == ASIDE:
            count_waiting(&hub.counts)
        if seat == IN_LANE or self.seat == IN_LANE:
            hub.counts.taken.add(-1 if seat == IN_LANE else 1)
        if self.seat == ASIDE:
            hub.counts.waiting.add(-1)
        self.seat = seat
        offer_room(hub)

    cdef int begin(self, Wrapped wrapped, int64_t delay) except -1:
        """Set off a task that has just been admitted. With any delay, it starts on a worker."""
        self.lane = NORMAL_LANE if wrapped is None else wrapped.lane
        self.seat = IN_LANE
        self.step = self
        PyObject_GC_UnTrack(<void*>self)  # it cannot be garbage until it has ended
        self.future.task = self
        if not delay or (delay < 0 and wrapped is not None and not wrapped.at_submit):
            give_away_task(self)
            if self.queue():
                return 0
        with cython.critical_section(self):
            self.move(ASIDE)
        return 0 if delay > 0 and self.set_aside_for(delay) else self.drive_aside()

    cdef bint set_aside_for(self, int64_t delay) noexcept:
        """False if it has failed or been stopped meanwhile."""
        cdef PyObject* before = step_inside(self.engine)  # a timer thread may have to be started
        cdef bint armed = False
        try:
            armed = sleep_for(self, delay) == 0
        except BaseException as error:
            self.step, self.error = None, error
        role().inside = before
        return armed and (self.park() or self.queue())

    cdef int drive_aside(self) except -1:
        cdef PyObject* before = step_inside(self.engine)
        self.drive(None)
        role().inside = before
        return 0

    cdef void drive(self, Worker worker) noexcept:
        """As the owner, take steps until the task ends or belongs to somebody else."""
        cdef PyObject* outer = enter_task(self)
        cdef Need need
        cdef bint is_owner = True
        while is_owner:
            context = self.enter_context()
            need = advance(self, worker)
            if need == TO_ABORT:
                unwind(self, 0)
            if need == TO_END or need == TO_ABORT:
                # Handlers see the job's context variables, but are not part of the job.
                role().task = outer
                finish_task(self, need == TO_ABORT)
                role().task = <PyObject*>self
            if need != NO_MORE:
                leave_context(context)
            if worker is None and (need == TO_WAIT or need == A_WORKER):
                give_away_task(self)
            if need == TO_WAIT:
                is_owner = not self.park()
            elif need == A_WORKER:
                is_owner = not self.queue()
            else:
                is_owner = False
        leave_task(outer)

    cdef object enter_context(self):
        """The context that was entered, or None. Never raises."""
        if self.engine.drop_in:
            return None
        try:
            if self.context is None:
                self.context = checked(context_with(<PyObject*>self.variables))
        except MemoryError as error:
            unwind(self, 0)
            self.error = error
        else:
            PyContext_Enter(<PyObject*>self.context)
        return self.context

    cdef bint park(self) noexcept:
        hide_steps(self)
        with cython.critical_section(self):
            if self.woken or self.alarmed or self.interrupted:
                self.woken = False
                return False
            move_phase(self.future, RUNNING, PENDING)  # first: what the stats show, `cancel` finds
            self.move(ASIDE)
            self.phase = WAITING
        return True

    cdef bint queue(self) noexcept:
        cdef Engine engine = self.engine
        with cython.critical_section(self):
            if self.alarmed or self.interrupted:
                return False
            fresh = not self.started and self.lane == NORMAL_LANE
            if not self.enter_lane(NORMAL_LANE if fresh else self.resumed_lane()):
                return False
        try:
            call_for_worker(engine)
        except BaseException as error:
            report(None, error, None)
        return True

    cdef inline int resumed_lane(self) noexcept:
        return RESUMED_LANE if self.lane == NORMAL_LANE else self.lane

    cdef bint enter_lane(self, int lane) noexcept:
        """Needs the critical section. False, with the task failed, if out of memory."""
        cdef Entry entry = entry_for(shared(<PyObject*>self.future), WITH_TASK)
        move_phase(self.future, RUNNING, PENDING)
        self.move(IN_LANE)
        if self.future.state.get() & AWAITED:  # after the phase, which `promote` reads second
            lane = INNERMOST_LANE
        if not publish(&self.engine.hub, lane, entry):
            drop_entry(entry)
            self.move(ASIDE)
            self.phase = STEPPING
            self.step, self.error = None, out_of_memory.error
            return False
        self.phase = QUEUED
        return True

    cdef int wake(self) except -1:
        with cython.critical_section(self):
            if self.phase != WAITING:
                self.woken = True
                if self.bell is not None:
                    self.bell.ring()
                return 0
            if self.engine.home.forked:
                return 0
            queued = self.enter_lane(self.resumed_lane())
        return summon_worker(self.engine) if queued else self.drive_aside()

    cdef bint claim(self) noexcept:
        with cython.critical_section(self):
            if self.phase != QUEUED:
                return False
            self.phase = STEPPING
            move_phase(self.future, PENDING, RUNNING)
            self.move(ON_WORKER)
        return True

    cdef void unqueue(self) noexcept:
        """Its entry has been taken from the lane, and not by a worker. `wake` puts it back."""
        with cython.critical_section(self):
            if self.phase == QUEUED:
                self.phase = WAITING
                self.move(ASIDE)

    cdef inline bint may_begin_call(self) noexcept:
        """Needs the critical section."""
        if self.alarmed or self.interrupted:
            return False
        self.started = self.token_is_used = True
        self.step = None
        return True

    cdef bint call_on(self, Worker worker, Call call) except -1:
        """False if the task was taken from this worker meanwhile."""
        self.date_token()
        # If the call times out, the steps go on in their context, on another thread.
        context = own = self.context
        if self.scopes and context is not None:
            own = checked(context_with(variables_in(<PyObject*>context)[0]))
            switch_context(context, own)
        with cython.critical_section(self):
            begins = self.may_begin_call()
            if begins:
                self.phase, self.worker = CALLING, worker
        if not begins:
            switch_context(own, context)
            return True
        if self.resource is not worker.resource:
            self.resource = worker.resource
        cdef PyObject* result = make_call(self, call)
        late_error = None if result else caught()
        if worker.hub.attention.get() & FORKED:
            leave_context(own)
            return False
        with cython.critical_section(self):
            kept = self.worker is worker
            if kept:
                self.phase, self.worker = STEPPING, None
        if kept:
            switch_context(own, context)
            if result:
                take_result(self, result)
            else:
                self.error = late_error
            adopt_inner_strays(self)
            return True
        Py_XDECREF(result)
        leave_context(own)
        return_late(self, worker)
        return False


cdef int TASK_SIZE = <int>(<PyTypeObject*>Task).tp_basicsize


cdef Task new_task(Engine engine, bint has_reader):
    if not keep_reserve():  # ending a task takes memory
        raise MemoryError
    cdef Task task = Task.__new__(Task)
    task.engine = engine
    task.clock = engine.clock
    task.has_reader = has_reader
    task.future = new_future(engine.home)
    if not engine.drop_in:
        task.variables = <object>current_variables()
    return task


cdef inline PyObject* make_call(Task task, Call call) noexcept:
    cdef ThreadRole* me = role()
    cdef PyObject* calling = me.calling
    cdef PyObject* callee = me.callee
    me.calling, me.callee = <PyObject*>task, <PyObject*>call.fn
    cdef PyObject* result = call_with(<PyObject*>call.fn, call)
    me.calling, me.callee = calling, callee
    return result


cdef inline PyObject* enter_task(Task task) noexcept:
    cdef ThreadRole* me = role()
    cdef PyObject* outer = me.task
    me.task = retained(<PyObject*>task)
    return outer


cdef inline void leave_task(PyObject* outer) noexcept:
    cdef ThreadRole* me = role()
    cdef PyObject* inner = me.task
    me.task = outer
    Py_XDECREF(inner)


cdef void run_task(Worker worker, Frame* frame) noexcept:
    cdef Task task = task_of(<FutureCore>frame.owner)
    cdef PyObject* args = NULL
    prefetch(<void*>task, TASK_SIZE)
    if task is not None and task.claim():
        frame.job = <PyObject*>task
        if keeps_numbers_apart(worker):
            args = retained(<PyObject*>task.args)
        if worker.searching:
            pass_on(worker)
        if task.stray is None:  # a call that has timed out is still using the last one
            task.resource = worker.resource
        if worker.poison is not None:
            unwind(task, 0)
            task.error, worker.poison = worker.poison, None
        task.drive(worker)
    else:
        worker.engine.stale.add(-1)
    pop_frame(worker, frame)
    Py_XDECREF(frame.owner)
    task = None
    drop_given_tuple(args)
