# The Engine: one pool's state, and the controls that the Python layer has over it.

cdef enum Kind:  # the low bits of an Entry; the rest is a pointer that the entry owns
    BARE = 0  # a function to call with no arguments and no context
    BORROWED = 1  # the same, or with the favourite's context; owned by the favourite
    PACKED = 2
    WITH_FUTURE = 3
    WITH_TASK = 4  # also points at a future
    TICKET = 5  # stands for the unclaimed items of a Stream
    FRONT_TICKET = 6  # the same, for those that have had their wait in NORMAL_LANE
    URGENT_TICKET = 7  # the same, for those that a worker waits for


cdef enum:
    KIND = 7


cdef inline Entry entry_for(void* pointer, Kind kind) noexcept nogil:
    return <Entry>pointer | <Entry>kind


cdef inline Kind kind_of(Entry entry) noexcept nogil:
    return <Kind>(entry & <Entry>KIND)


cdef inline bint is_ticket(Entry entry) noexcept nogil:
    return kind_of(entry) >= TICKET


cdef inline PyObject* target_of(Entry entry) noexcept nogil:
    return <PyObject*>(entry & ~<Entry>KIND)


cdef void drop_entry(Entry entry) noexcept:
    if kind_of(entry) == PACKED:
        discard(<Packed*>target_of(entry))
    elif kind_of(entry) != BORROWED:
        Py_XDECREF(target_of(entry))


@cython.final
cdef class Engine:
    """Queue, counters and workers. `host` supplies policy; the engine holds it weakly."""

    cdef Hub hub
    cdef Home home
    cdef object host
    cdef str name
    cdef readonly Clock clock
    cdef int64_t idle_timeout
    cdef bint drop_in  # behave as the stdlib's executor does
    cdef bint reports_every_failure
    cdef dict roster  # the Workers, as keys
    cdef Favourite favourite
    cdef Register tasks
    cdef Contest contest
    cdef list free_numbers  # for thread names
    cdef Word numbers
    cdef set departed  # threads of retired workers that may not have ended yet
    cdef Py_ssize_t sweep_at  # the size at which those that have are dropped
    cdef object staffing
    cdef Word stale  # about how many entries stand for jobs that are gone
    cdef Word has_locks, patrols, pollers  # see holders.pyx
    cdef Patience for_jobs, for_room
    cdef Word turn_began  # when the producer that may spin for room took over
    cdef object __weakref__

    def __cinit__(self, host, str name, int64_t ceiling, capacity, idle_timeout, *,
                  Clock clock=None, bint reports_every_failure=False, bint drop_in=False):
        keep_reserve()
        if not lane_open(&self.hub.lanes[<int>NORMAL_LANE]):
            raise MemoryError
        self.hub.counts.gate.set(UNSTAFFED)
        self.hub.counts.capacity = NEVER if capacity is None else capacity
        self.hub.ceiling.set(ceiling)
        self.hub.spare.set(ceiling)
        self.idle_timeout = NEVER if idle_timeout is None else nanoseconds(idle_timeout)
        self.host = weakref.ref(host)
        self.name = name
        self.clock = real_clock if clock is None else clock
        self.reports_every_failure = reports_every_failure
        self.drop_in = drop_in
        self.roster, self.free_numbers, self.departed = {}, [], set()
        open_register(&self.tasks)
        self.staffing = threading.RLock()
        self.home = Home.__new__(Home)
        self.home.engine = <PyObject*>self
        self.home.weak_engine = weakref.ref(self)
        self.home.weak_host = self.host
        cpus.set(os.process_cpu_count() or 1)

    def __dealloc__(self):
        cdef Lane* lane
        cdef Entry entry
        cdef int index
        for index in range(<int>LANES):
            lane = &self.hub.lanes[index]
            while lane.oldest:
                entry = lane_pop(lane)
                if entry:
                    drop_entry(entry)
                else:
                    lane_trim(lane, NULL)
        free_favourite(&self.favourite)

    def counts(self):
        """The engine's fields of `Stats`."""
        cdef Counters* counts = &self.hub.counts
        # Read against the flow of jobs, so that no stage shows more than the one before it.
        cdef int64_t completed = counts.ended[<int>COMPLETED].get()
        cdef int64_t failed = counts.ended[<int>FAILED].get()
        cdef int64_t cancelled = counts.ended[<int>CANCELLED].get()
        cdef int64_t discarded = counts.ended[<int>DISCARDED].get()
        cdef int64_t ended = completed + failed + cancelled + discarded
        cdef int64_t waiting = counts.waiting.get(), taken = counts.taken.get()
        cdef int64_t total = pushed(counts), abandoned = self.hub.abandoned.get()
        cdef int64_t workers = max(self.hub.workers.get() - abandoned, 0)
        cdef int64_t running = min(max(taken - waiting - ended, 0), workers)
        return {
            "workers": workers, "idle_workers": workers - running, "abandoned_workers": abandoned,
            "queued": total - taken, "waiting": waiting, "running": running,
            "pushed": total, "processed": ended, "completed": completed, "failed": failed,
            "cancelled": cancelled, "discarded": discarded, "rejected": counts.rejected.get(),
        }

    @property
    def closed(self):
        return self.hub.closing.get() != 0

    @property
    def paused(self):
        return self.hub.attention.get() & PAUSED != 0

    @property
    def drained(self):
        return drained(&self.hub.counts)

    @property
    def inside(self):
        """Whether the pool cannot drain, or its workers end, until this thread returns."""
        return is_inside(self) or (role().crew == <PyObject*>self and not role().worker)

    def set_bounds(self, int64_t floor, int64_t ceiling, int64_t spare):
        """Keep `floor` workers once any has started, allow `ceiling`, replace `spare`."""
        cdef Hub* hub = &self.hub
        hub.idle.lock.acquire()
        cdef bint lowered = floor < hub.floor.get()
        hub.floor.set(floor)
        hub.ceiling.set(max(ceiling, 1))
        hub.spare.set(spare)
        hub.idle.lock.release()
        if lowered:  # those parked for good need a timeout again
            line_wake_all(&hub.idle, &hub.searching)
        shed_excess(hub)
        if self.numbers.get():  # a worker has been started at some time
            fill_to_floor(self, True)
        summon_worker(self)

    def set_capacity(self, capacity):
        """For a pool that has no jobs yet."""
        self.hub.counts.capacity = NEVER if capacity is None else capacity
        self.hub.counts.admit_until.set(0)

    def start(self):
        fill_to_floor(self, False)

    def pause(self):
        self.hub.attention.set_bits(PAUSED)
        if self.hub.closing.get():
            self.resume()
        quiesce(self)

    def resume(self):
        self.hub.attention.clear_bits(PAUSED)
        summon_worker(self)

    def close(self, bint seal=False):
        """Refuse jobs: from outside, or with `seal`, from the pool's own jobs too."""
        close_gate(&self.hub, CLOSED | SEALED if seal else CLOSED)

    def refuse_daemons(self):
        """Refuse jobs from daemon threads other than ewp's own."""
        self.hub.counts.gate.set_bits(SCREENED)

    def stop_waiting(self):
        """End every `join(for_shutdown=True)`, now and from now on."""
        self.hub.terminated.set_bits(1)
        line_wake_all(&self.hub.joiners, NULL)

    def join(self, timeout=None, bint for_shutdown=False):
        cdef int64_t deadline = deadline_in(timeout, "timeout", False)
        cdef Condition over = hub_is_done_with if for_shutdown else hub_is_drained
        if drained(&self.hub.counts):
            return True
        summon_worker(self)  # in case a thread could not be started earlier
        return wait_in_line(&self.hub.joiners, NULL, over, &self.hub, deadline)

    def offer(self, fn, tuple args, dict kwargs):
        """As `submit`, but None if the pool is full, which does not count as a refusal."""
        return accept_call(self, fn, args, kwargs, UNCOUNTED_TRY, NO_DELAY)

    def schedule(self, double delay, fn, tuple args, dict kwargs):
        """As `submit`, `delay` seconds from now."""
        return accept_call(self, fn, args, kwargs, NEVER, nanoseconds(delay))

    def begin_turn(self, fn, tuple args, dict kwargs):
        """As `submit`, but over the bound, and a failure is reported as if it had no future."""
        return accept_call(self, fn, args, kwargs, FOR_A_TURN, 0)

    def cancel_all(self, bint interrupt, list unclaimed=None):
        """Cancel what is not running and, with `interrupt`, the tokens of what is.

        Returns the lists of both. The first joins `unclaimed` before any callback runs.
        """
        return cancel_all(self, interrupt, unclaimed)

    def await_cancelling(self):
        """Wait until what other threads are cancelling has been listed."""
        while self.hub.attention.get() >= ONE_DRAIN and not (
            role().inside != NULL or self.home.forked or is_finalizing()
        ):
            pause_between_polls()

    def strays(self):
        """Jobs whose call has timed out and not yet returned."""
        return running_jobs(self, NULL, False, True)

    def await_launches(self, timeout=None):
        """Wait for the threads that others are starting. A finished pool begins no more."""
        cdef int64_t starting, deadline = deadline_in(timeout, "timeout", False)
        while not (role().launching or self.home.forked or is_finalizing()):
            self.hub.idle.lock.acquire()
            starting = self.hub.starting.get()
            self.hub.idle.lock.release()
            if not starting or now() >= deadline:
                return
            pause_between_polls()

    def threads(self, bint departed=False):
        """The threads of workers that are not abandoned; with `departed`, the retired ones too."""
        threads = [
            (<Worker>worker).thread for worker in list(self.roster)
            if (<Worker>worker).birth == ENROLLED and not (<Worker>worker).is_stray()
            and not (<Worker>worker).late_calls and (departed or not (<Worker>worker).retired.get())
        ]
        return threads + list(self.departed) if departed else threads

    def forsake(self):
        """In the child of a fork: these jobs and threads are the parent's."""
        self.home.forked = True
        self.hub.attention.set_bits(FORKED)
        self.hub.counts.gate.set_bits(CLOSED | SEALED)
        self.hub.closing.set_bits(1)
        self.hub.terminated.set_bits(1)
        Py_XINCREF(<PyObject*>self)  # so that nothing of the parent's is finalized here


cdef bint hub_is_drained(void* hub) noexcept nogil:
    return drained(&(<Hub*>hub).counts)


cdef bint hub_is_done_with(void* hub) noexcept nogil:
    return hub_is_drained(hub) or (<Hub*>hub).terminated.get()


cdef bint is_inside(Engine engine) noexcept:
    cdef ThreadRole* me = role()
    if me.inside == <PyObject*>engine:
        return True
    if me.task and (<Task>me.task).acts_for(engine.home) and not is_left_behind(<Task>me.task):
        return True
    return me.worker and (<Worker>me.worker).engine is engine and not (<Worker>me.worker).is_stray()


cdef inline PyObject* step_inside(Engine engine) noexcept:
    """Returns what to put back in `role().inside`."""
    cdef PyObject* before = role().inside
    role().inside = <PyObject*>engine
    return before


cdef inline void conclude(Engine engine, FutureCore future, object outcome, Ending ending) noexcept:
    # Counted first: whoever sees the result and submits again finds this worker free.
    engine.hub.counts.ended[<int>ending].add(1)
    if store_outcome(future, outcome, ending):
        notify(future)
    release(&engine.hub, 1)


def leave_job():
    """In a forked process that will never return into the job which started it."""
    role()[0] = ThreadRole(NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0)


def after_fork():
    """Reset the module's own state in the child."""
    global forks, main_thread, last_in_relay
    last_in_relay = NULL
    forks += 1
    main_thread = PyThread_get_thread_ident()
    real_clock.forget_parent()
    backstage.forget_parent()
