# The native future. Unwatched, it completes with one atomic step and no lock.

cdef enum:  # FutureCore.state
    PENDING = 0
    RUNNING = 1
    SETTLING = 2  # set_result or set_exception is storing the outcome
    DONE = 4  # set in both of the next two
    WAS_FINISHED = 4
    WAS_CANCELLED = 5
    PHASE = 7
    WATCHED = 8  # completion must take the lock and look at `callbacks` and `watch`
    TRACKED = 16  # known to the collector
    A_TURN = 32  # at a key
    AWAITED = 64  # by a worker of its pool


@cython.final
@cython.internal
@cython.no_gc
cdef class Home:
    """What a future knows of its pool. It keeps nothing alive, so it cannot form a cycle."""

    cdef PyObject* engine  # borrowed: valid for whoever holds one of its unreleased jobs
    cdef object weak_engine
    cdef object weak_host
    cdef Word made, batch  # futures made since the last wait, and before it; both approximate
    cdef char _apart_from_producers[CACHE_LINE]
    cdef bint forked
    cdef char _apart_from_readers[CACHE_LINE]
    cdef Patience patience, loop_patience  # of threads, and of event loops


cdef class FutureCore:
    cdef Word state
    cdef Packed* packed  # belongs to the thread that moves the state on from PENDING
    cdef object outcome  # the value or a Failure; written once, before DONE
    cdef Home home  # None for a future that was made by hand
    # The rest is guarded by the future's critical section.
    cdef Task task  # in place of `packed`, for a job that can wait
    cdef object callbacks  # a bag
    cdef Watch watch

    def __cinit__(self):
        self.state.set(TRACKED)

    def __init__(self):
        pass  # the stdlib's would make a lock and two lists

    def done(self):
        """Whether the job has finished or was cancelled."""
        return phase_of(self) & DONE != 0

    def running(self):
        """Whether the job is on a worker now."""
        return phase_of(self) == RUNNING

    def cancelled(self):
        """Whether the job was cancelled."""
        return phase_of(self) == WAS_CANCELLED

    def cancel(self):
        """Cancel the job if it is queued or waiting. Returns whether it is cancelled."""
        cancel_future(self)
        raise_deferred()
        return phase_of(self) == WAS_CANCELLED

    def interrupt(self):
        """Cancel the job, or if it is running, its token. Returns whether it is cancelled."""
        interrupt_future(self)
        raise_deferred()
        return phase_of(self) == WAS_CANCELLED

    def result(self, timeout=None):
        """Wait for the job, and return its value or raise its error."""
        if self.state.get() & PHASE != WAS_FINISHED:
            await_finish(self, timeout)
        if is_failure(self.outcome):
            raise (<Failure>self.outcome).read()
        return self.outcome

    def exception(self, timeout=None):
        """Wait for the job, and return its error or None."""
        if self.state.get() & PHASE != WAS_FINISHED:
            await_finish(self, timeout)
        return (<Failure>self.outcome).read() if is_failure(self.outcome) else None

    def add_done_callback(self, fn):
        """Call `fn(future)` when the job ends, or now if it has."""
        if is_from(fn, "asyncio.futures"):
            fn = asyncio_part().by_inbox(self, fn)
        on_done(self, for_any_thread(fn))
        raise_deferred()

    def remove_done_callback(self, fn):
        """Forget a callback that has not run: the very object that was added."""
        fn = for_any_thread(fn)
        with cython.critical_section(self):
            self.callbacks = bag_without(self.callbacks, fn)

    def set_running_or_notify_cancel(self):
        refuse_if_pooled(self)
        if move_phase(self, PENDING, RUNNING):
            return True
        if phase_of(self) == WAS_CANCELLED:
            return False
        raise RuntimeError("Future in unexpected state")

    def set_result(self, result):
        settle_by_hand(self, result)

    def set_exception(self, exception):
        settle_by_hand(self, None if exception is None else new_failure(exception))

    def _wait(self):
        """Wait for the end, and leave a failure unread."""
        await_done(self, NEVER)

    def _would_stall(self):
        """Whether a wait would hold up a worker of its pool. It may run the job here instead."""
        cdef Worker worker = None if phase_of(self) & DONE else waiting_worker(self.home)
        return worker is not None and not run_child(worker, self)

    def _promote(self):
        """For a job of a group that a worker of its pool waits for."""
        cdef Engine engine = None if self.home is None else self.home.weak_engine()
        if engine is not None:
            promote_to(engine, self, SIBLING_LANE)
            summon_worker(engine)

    def _failed(self):
        """Whether the job has raised, and was not just discarded. Leaves the failure unread."""
        return (phase_of(self) & DONE != 0 and is_failure(self.outcome)
                and not (<Failure>self.outcome).discarded)

    # What the stdlib's wait(), as_completed(), repr() and asyncio read.

    @property
    def _state(self):
        return STATE_NAMES[phase_seen(self)]

    @property
    def _condition(self):
        return peephole(self)

    @property
    def _waiters(self):
        return peephole(self)

    @property
    def _result(self):
        return self.outcome if phase_of(self) & DONE and not is_failure(self.outcome) else None

    @property
    def _exception(self):
        if phase_of(self) & DONE and is_failure(self.outcome):
            return (<Failure>self.outcome).error
        return None

    @property
    def _done_callbacks(self):
        cdef list callbacks = []
        with cython.critical_section(self):
            if type(self.callbacks) is list:
                callbacks.extend(self.callbacks)
            elif self.callbacks is not None:
                callbacks.append(self.callbacks)
        return callbacks

    def _get_snapshot(self):
        cdef int64_t phase = phase_of(self)
        if phase != WAS_FINISHED:
            return phase == WAS_CANCELLED, phase == WAS_CANCELLED, None, None
        return True, False, self._result, self.exception()


class Future(FutureCore, stdlib.Future):
    """The outcome of a job: a `concurrent.futures.Future` that can also be awaited."""

    __module__ = "ewp"
    _stray = None  # a future for a call of its job that has outlasted a time limit

    def __await__(self):
        return Waiter(self).__await__()

    def __setattr__(self, name, value):
        track(self)
        object.__setattr__(self, name, value)


cdef object future_class = Future
cdef tuple STATE_NAMES = (
    stdlib.PENDING, stdlib.RUNNING, stdlib.RUNNING, None,
    stdlib.FINISHED, stdlib.CANCELLED_AND_NOTIFIED,
)


cdef inline FutureCore plain_future():
    return <FutureCore>(<PyTypeObject*>future_class).tp_new(<type>future_class, <PyObject*>(), NULL)


cdef inline FutureCore new_future(Home home):
    """Hidden from the collector, which is most of what a future costs, until it can hold a cycle.

    While it is pending its pool holds it, so it is not garbage either way.
    """
    cdef FutureCore future = plain_future()
    PyObject_GC_UnTrack(<void*>future)
    future.state.set(PENDING)
    future.home = home
    if home is not None:
        home.made.set(home.made.get() + 1)
    return future


cdef inline void track(FutureCore future) noexcept:
    if not future.state.set_bits(TRACKED) & TRACKED:
        PyObject_GC_Track(<void*>future)


cdef inline bint move_phase(FutureCore future, int64_t source, int64_t target) noexcept:
    cdef int64_t state
    while True:
        state = future.state.get()
        if state & PHASE != source:
            return False
        if future.state.swap_if(state, state - source + target):
            return True


cdef inline int64_t phase_of(FutureCore future) except -1:
    cdef int64_t phase = future.state.get() & PHASE
    if not phase & DONE and future.home is not None and future.home.forked:
        error = RuntimeError("this future's job was left in the parent process by a fork")
        store_outcome(future, new_failure(error), COMPLETED)
        return WAS_FINISHED
    return phase


cdef inline bint store_outcome(FutureCore future, object outcome, Ending ending) noexcept:
    """Make the outcome visible. True if the caller must now `notify`."""
    cdef int64_t state, phase = WAS_CANCELLED if ending == CANCELLED else WAS_FINISHED
    if ending != CANCELLED:
        future.outcome = outcome
        give_away_leaf(<PyObject*>outcome)
        if PyObject_IS_GC(<PyObject*>outcome):
            track(future)
    while True:
        state = future.state.get()
        if future.state.swap_if(state, state & ~PHASE | phase):
            return state & WATCHED


cdef int refuse_if_pooled(FutureCore future) except -1:
    if future.home is not None:
        raise stdlib.InvalidStateError("only its pool can settle the future of a submitted job")
    return 0


cdef int settle_by_hand(FutureCore future, object outcome) except -1:
    refuse_if_pooled(future)
    if not (move_phase(future, PENDING, SETTLING) or move_phase(future, RUNNING, SETTLING)):
        raise stdlib.InvalidStateError(f"{future._state}: {future!r}")
    if store_outcome(future, outcome, COMPLETED):
        notify(future)
    return raise_deferred()


cdef inline Task task_of(FutureCore future):
    with cython.critical_section(future):
        return future.task


cdef int cancel_future(FutureCore future) except -1:
    if phase_of(future) != PENDING:
        return 0
    if future.home is None:
        if move_phase(future, PENDING, WAS_CANCELLED):
            notify(future)
        return 0
    cdef Task task = task_of(future)
    if task is not None:
        if not began_elsewhere(task) and withdraw(task, False, False) == WITHDRAWN:
            finish_withdrawal(task)
    elif move_phase(future, PENDING, WAS_CANCELLED):
        engine = <Engine>future.home.engine
        count_cancelled(&engine.hub, 1)
        finish_cancelling(engine, future)
        note_stale_entry(engine)
    return 0


cdef int interrupt_future(FutureCore future) except -1:
    cdef Task task = task_of(future)
    if task is not None and not phase_of(future) & DONE:
        return stop_task(task)
    cancel_future(future)
    if phase_of(future) == RUNNING and future.home is not None:
        engine = future.home.weak_engine()
        if engine is not None:
            interrupt_running(engine, <PyObject*>future)
    return 0


cdef bint is_done(void* future) noexcept nogil:
    return (<FutureCore>future).state.get() & DONE


cdef bint await_done(FutureCore future, int64_t deadline) except -1:
    if phase_of(future) & DONE:
        return True
    cdef int64_t began = begin_wait()
    if began >= deadline:
        return False
    cdef Home home = future.home
    cdef Worker worker = waiting_worker(home)
    if worker is not None:
        if deadline == NEVER and run_child(worker, future):
            return True
        promote(worker.engine, future, worker.children_lane)
    elif home is not None and let_futures_gather(home, deadline) and is_done(<void*>future):
        return True
    if home is not None and spin_detached(&home.patience, is_done, <void*>future, 0):
        return True
    cdef Bell bell = Bell.__new__(Bell)
    if add_waiter(future, bell):
        try:
            wait_stalled(worker, bell, deadline)
        finally:
            remove_waiter(future, bell)
    if home is not None:
        learn_patience(&home.patience, began)
    return is_done(<void*>future)


cdef int await_finish(FutureCore future, object timeout) except -1:
    if not await_done(future, deadline_in(timeout, "timeout", True)):
        raise TimeoutError
    if phase_of(future) == WAS_CANCELLED:
        raise CancelledError
    return 0
