# The worker loop: take a job, pass the wake-up on, run it, and rest when there is none.

cdef enum Birth:
    UNDECIDED
    ENROLLED
    STILLBORN

cdef enum Took:
    NOTHING
    A_JOB
    A_STALE_ENTRY

cdef enum:
    RETIREMENT_RETRY = 250 * MILLISECOND


@cython.final
cdef class Worker:
    """One worker thread's side of an Engine."""

    cdef Engine engine
    cdef Hub* hub
    cdef object thread
    cdef Py_ssize_t number
    cdef Bell bell  # owns the parker
    cdef Parker* parker
    cdef Birth birth
    cdef Lock guard  # held while a frame is taken or left, and by whoever reads the frames
    cdef Frame* frame
    cdef Word stray  # PyObject*, owned: the Future that stands for its timed-out call
    cdef Word hold_ups  # its stalls, and its timed-out call
    cdef dict late_calls  # direct calls of its jobs that have timed out -> a future for their end
    cdef Word retired, benched
    # The rest is the thread's own.
    cdef bint searching
    cdef bint kept  # its last park timed out, yet it has not retired
    cdef object resource
    cdef object poison  # fails the next job, in place of running it
    cdef PyObject* scratch  # owned: the context that is entered
    cdef PyObject* stream  # owned: it claims from this Stream without a ticket
    cdef int depth, turn, misses
    cdef int children_lane  # where jobs go that its own waits for
    cdef Pace pace

    def __cinit__(self):
        self.bell = Bell.__new__(Bell)
        self.parker = self.bell.parker
        self.late_calls = {}

    @property
    def in_job(self):
        """Or waiting for a call of one, which has timed out."""
        self.guard.acquire()
        cdef bint has_frame = self.frame != NULL
        self.guard.release()
        return has_frame or len(self.late_calls) > 0

    @property
    def has_retired(self):
        return self.retired.get() != 0 and not self.benched.get()

    def serve(self, resource=None):
        """Run jobs until this worker retires."""
        self.resource = resource
        try:
            work(self)
        finally:
            self.resource = None

    cpdef void step_aside(self) noexcept:
        """Let another worker search, before doing something slow."""
        if self.searching:
            pass_on(self)

    def _live(self, host):
        if self.decide(ENROLLED) != ENROLLED:
            return
        self.searching = True
        role().crew = <PyObject*>self.engine
        try:
            while not self.retired.get():
                try:
                    host.work(self)
                except BaseException as error:
                    self.poison = error
                if self.poison is not None:
                    self.pass_failure_on(host)
        finally:
            role().crew = NULL

    cdef int pass_failure_on(self, object host) except -1:
        """The host could not set this worker up. A job gets the error, so that none is stranded."""
        work(self)
        error, self.poison = self.poison, None
        if error is not None:
            self.step_aside()
            report(host, error, None)
        while not self.retired.get() and not runnable(self.hub):
            rest(self)
        return 0

    cdef Birth decide(self, Birth verdict) noexcept:
        """The starter and the thread both give a verdict. The first stands."""
        with cython.critical_section(self):
            if self.birth == UNDECIDED:
                self.birth = verdict
                if verdict == ENROLLED:
                    enrol(self.hub)
            return self.birth

    cdef inline bint is_stray(self) noexcept:
        return self.stray.get() != 0


cdef int work(Worker worker) except -1:
    cdef Hub* hub = worker.hub
    cdef Frame frame
    cdef Took took
    cdef bint once = worker.poison is not None
    role().worker = <PyObject*>worker
    if worker.searching and pace_to_expect(worker):
        wait_until_needed(worker)
    begin_slice(worker)
    while not worker.retired.get():
        if unlikely(hub.attention.get() & (EXCESS | FORKED)) and leave(worker, False):
            break
        took = take(worker, &frame)
        if likely(took == A_JOB):
            if unlikely(frame.kind == WITH_TASK):
                run_task(worker, &frame)
                worker.pace.allowance += TASK_ALLOWANCE if PARALLEL else 0
            else:
                if unlikely(worker.searching):
                    pass_on(worker)
                if PARALLEL and worker.pace.countdown == LONGEST_STRIDE and frame.kind != TICKET:
                    consider_favourite(&worker.engine.favourite, frame.fn, frame.packed)
                if likely(frame.kind <= BORROWED):
                    run(worker, &frame, True)
                else:
                    run(worker, &frame, False)
            if unlikely(once) and worker.poison is None:
                break
            worker.pace.since_rest += 1
            worker.pace.countdown -= 1
            if unlikely(worker.pace.countdown <= 0):
                if worker.late_calls:
                    sit_out_late_calls(worker)
                check_pace(worker)
        elif took == NOTHING:
            if once:
                break
            rest(worker)
    role().worker = NULL
    forget_stream(worker)
    drop_scratch(worker)
    return 0


cdef inline Took take(Worker worker, Frame* frame) noexcept:
    """Claim the next job and make it this worker's frame."""
    cdef Hub* hub = worker.hub
    cdef Entry entry = 0
    cdef bint claimed = False
    clear_frame(frame)
    worker.children_lane = OUTERMOST_LANE
    worker.guard.acquire()
    if unlikely(hub.attention.get() & ~EXCESS):
        worker.guard.release()
        return NOTHING
    if unlikely(worker.stream != NULL) and not hub.in_side_lanes.get() and (
        claim_item(<Stream>worker.stream, frame)
    ):
        claimed = True
    else:
        if unlikely(hub.in_side_lanes.get() | hub.in_stream_lane.get() != 0):
            entry = pop_fairly(hub, worker.turn, &worker.children_lane)
            worker.turn = (worker.turn + 1) % 64
        else:
            entry = lane_pop(&hub.lanes[<int>NORMAL_LANE])
        claimed = entry and claim_entry(hub, entry, frame)
    if likely(claimed):
        push_frame(worker, frame)
    worker.guard.release()
    if unlikely(is_ticket(entry)):
        forget_stream(worker)
        worker.stream = target_of(entry)
        cancel_if_ticketless(<Stream>worker.stream)
    elif unlikely(entry and not claimed):
        worker.engine.stale.add(-1)
        drop_entry(entry)
    if likely(claimed):
        offer_room(hub)
        return A_JOB
    return A_STALE_ENTRY if entry else NOTHING


cdef inline bint claim_entry(Hub* hub, Entry entry, Frame* frame) noexcept:
    cdef PyObject* target = target_of(entry)
    frame.kind = kind_of(entry)
    if likely(frame.kind <= BORROWED):
        frame.fn = target
    elif frame.kind == PACKED:
        frame.packed = <Packed*>target
        frame.fn = frame.packed.items[0]
    elif frame.kind == WITH_FUTURE:
        if not claim_future(<FutureCore>target, frame):
            return False
    elif unlikely(frame.kind == WITH_TASK):
        frame.owner = target
        return True  # the task itself decides, and counts, outside the guard
    else:
        return redeem_ticket(<Stream>target, frame.kind, frame)
    hub.counts.taken.add(1)
    return True


cdef inline bint claim_future(FutureCore future, Frame* frame) noexcept:
    """On success the frame owns a reference that the caller supplies."""
    if not move_phase(future, PENDING, RUNNING):
        return False
    frame.kind = WITH_FUTURE
    frame.owner = <PyObject*>future
    frame.packed = future.packed
    future.packed = NULL
    frame.fn = frame.packed.items[0]
    return True


cdef void pass_on(Worker worker) noexcept:
    """Stop searching. The job in hand may block, so the next one needs a searcher first."""
    worker.searching = worker.kept = False
    worker.misses = 0
    worker.hub.searching.add(-1)
    if ready(&worker.hub.counts) > 0:
        summon_quietly(worker.engine)


cdef inline void start_searching(Worker worker) noexcept:
    if not worker.searching:
        worker.searching = True
        worker.hub.searching.add(1)


cdef bint has_news(void* hub) noexcept nogil:
    return ready(&(<Hub*>hub).counts) > 0 or (<Hub*>hub).closing.get()


cdef void rest(Worker worker) noexcept:
    cdef Hub* hub = worker.hub
    cdef int64_t began
    forget_stream(worker)
    if worker.scratch and variables_in(worker.scratch)[0] != no_variables:
        drop_scratch(worker)
    if not worker.searching:
        free_returned_objects()  # under a trickle of jobs, no slice ever ends
    worker.turn = 0
    if not PARALLEL:
        rivalry.handed_off = False
    update_hint(&hub.job_time, SLICE)  # the next jobs may be of another kind
    if hub.attention.get() & FORKED or (hub.closing.get() and finished(hub)):
        leave(worker, False)
        return
    if runnable(hub):  # a producer is between admission and its stamp, or the lanes are in repair
        worker.misses += 1
        if worker.misses > 4:
            wait_for_entry(worker)
        return
    if not hub.attention.get() and not hub.closing.get():
        start_searching(worker)
        began = now()
        if spin_detached(&worker.engine.for_jobs, has_news, hub, polling_pause(worker)):
            worker.pace.checked_at += now() - began  # the pace is that of the jobs alone
            return
    doze(worker)


cdef void wait_for_entry(Worker worker) noexcept:
    if worker.hub.searching.get() > worker.searching and not is_sprinter(worker):
        worker.misses = 0
        doze(worker)  # one worker on the lookout is enough
        return
    start_searching(worker)
    cdef int64_t began = now()
    with nogil:
        yield_cpu()
    worker.pace.checked_at += now() - began


cdef void doze(Worker worker) noexcept:
    """Park until summoned or idle for too long."""
    cdef Engine engine = worker.engine
    cdef Hub* hub = worker.hub
    cdef int64_t began = now(), timeout = engine.idle_timeout
    cdef bint woken = True, let_down = False
    stop_sprinting(worker)
    keep_reserve()
    drop_favourite(&engine.favourite, &hub.counts)
    if announce(hub, worker.parker, worker.searching):
        if worker.kept:
            if hub.workers.get() <= hub.floor.get() and drained(&hub.counts):
                timeout = NEVER
            timeout = max(timeout, <int64_t>RETIREMENT_RETRY)
        if hub.attention.get() & EXCESS and not worker.kept:
            timeout = min(timeout, <int64_t>MILLISECOND)  # shed_excess found the line empty
        with nogil:
            gil_seems_free.set(True)
            woken = park(worker.parker, began + timeout)
            let_down = woken and stand_by(worker)
        gil_seems_free.set(False)
        woken = woken or not line_leave(&hub.idle, worker.parker)
        learn_patience(&engine.for_jobs, began)
    worker.searching = woken
    worker.kept = not woken
    end_stand_by(worker, let_down)
    if not woken:
        if drained(&hub.counts):
            tidy(engine, True)
        leave(worker, True)


cdef inline void forget_stream(Worker worker) noexcept:
    cdef PyObject* stream = worker.stream
    worker.stream = NULL
    Py_XDECREF(stream)
