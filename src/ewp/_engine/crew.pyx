# Who works and who sleeps: the wake-up protocol of README.md. Nothing here touches Python.

cdef enum:
    # Jobs that a worker waits for, by how deeply it is nested. Served in the order they came,
    # a parent's children would each stall before any of their own children ran.
    OUTERMOST_LANE = 0
    INNERMOST_LANE = 23
    SIBLING_LANE  # the other jobs of their groups and maps
    HIGH_LANE
    RESUMED_LANE  # jobs back from a wait
    STREAM_LANE  # maps that have reached the front of NORMAL_LANE
    NORMAL_LANE
    LOW_LANE
    LANES

cdef enum:
    MOST_LENT_FOR_SIBLINGS = 4  # each sibling may stall in turn

cdef enum:  # Hub.attention: why a worker must not simply take the next job
    EXCESS = 1  # there may be too many workers
    TIDYING = 2
    PAUSED = 4
    FORKED = 8
    ONE_DRAIN = 16  # the bits from here up count threads that are emptying the lanes
    HALTED = ~(EXCESS | TIDYING)


cdef struct Hub:
    Counters counts
    Lane lanes[<int>LANES]  # all but NORMAL_LANE are opened for their first entry
    Lock opening
    Word attention
    Word in_stream_lane, in_side_lanes  # entries outside NORMAL_LANE: of maps, and the rest
    Word awaited, siblings  # of the rest, those up to INNERMOST_LANE and those in SIBLING_LANE
    char _apart_from_crew[CACHE_LINE]
    Line idle  # newest first, so that the others can time out; its lock guards `workers`
    Word searching  # workers that are awake and will pass the wake-up on
    Word workers  # threads, the starting and the abandoned included
    Word starting  # threads that may yet fail to start
    Word abandoned  # workers in a call that has timed out
    Word stalled  # waits of workers for a job of this pool
    Word held_up  # workers that are stalled, abandoned or both
    Word urgent  # waits for a subclass's own futures, which may stand for any queued job
    Word lingering  # workers in the callbacks of a job that has ended
    Word sprinter  # the worker, if any, that gets through the jobs best alone
    Word sprint_pace  # the time per job that is expected of it
    Word last_to_run  # the worker that last looked at the clock, under a GIL
    Word job_time  # roughly what some worker's last jobs took
    Word brisk  # the same while it is so short that one worker for each CPU is enough; else 0
    Word floor, ceiling
    Word spare  # how many abandoned workers may be replaced
    char _apart_from_lines[CACHE_LINE]
    Line producers  # waiting for room
    Word producers_waking
    Line joiners
    Line bench  # workers that have just retired, and can be recalled
    Word terminated  # shutdown no longer waits
    Word closing  # mirrors CLOSED, away from the producers' cache line


cdef inline void count_entries(Hub* hub, int lane, int64_t change) noexcept nogil:
    if lane == STREAM_LANE:
        hub.in_stream_lane.add(change)
    elif lane != NORMAL_LANE:
        hub.in_side_lanes.add(change)
        if lane <= SIBLING_LANE:
            (&hub.siblings if lane == SIBLING_LANE else &hub.awaited).add(change)


cdef bint open_once(Hub* hub, Lane* lane) noexcept nogil:
    hub.opening.acquire()
    cdef bint is_open = lane.tail.get() or lane_open(lane)
    hub.opening.release()
    return is_open


cdef inline bint publish(Hub* hub, int lane, Entry entry) noexcept nogil:
    if lane != NORMAL_LANE and not (hub.lanes[lane].tail.get() or open_once(hub, &hub.lanes[lane])):
        return False
    count_entries(hub, lane, 1)
    if likely(lane_push(&hub.lanes[lane], entry)):
        return True
    count_entries(hub, lane, -1)
    return False


cdef inline Entry pop_from(Hub* hub, int lane) noexcept nogil:
    cdef Entry entry = lane_pop(&hub.lanes[lane]) if hub.lanes[lane].tail.get() else 0
    if entry:
        count_entries(hub, lane, -1)
    return entry


cdef Entry pop_fairly(Hub* hub, int turn, int* children_lane) noexcept nogil:
    """Serve by priority, with turns at which the lower lanes go first so that none starves.

    For a promoted job, it sets the lane to which that job promotes its own children.
    """
    cdef int order[5]
    cdef int lane
    cdef Entry entry = 0
    # A thread that has been lent for a promoted job must not take another that may stall.
    if turn % 32 < 28 or hub.attention.get() & EXCESS:
        entry = pop_promoted(hub, children_lane)
    if entry:
        return entry
    if turn % 64 == 63:
        order = [LOW_LANE, HIGH_LANE, STREAM_LANE, NORMAL_LANE, RESUMED_LANE]
    elif turn % 32 == 30:
        order = [STREAM_LANE, NORMAL_LANE, HIGH_LANE, RESUMED_LANE, LOW_LANE]
    elif turn % 32 == 29:
        order = [RESUMED_LANE, HIGH_LANE, STREAM_LANE, NORMAL_LANE, LOW_LANE]
    elif turn % 2:
        order = [HIGH_LANE, STREAM_LANE, NORMAL_LANE, RESUMED_LANE, LOW_LANE]
    else:
        order = [HIGH_LANE, RESUMED_LANE, STREAM_LANE, NORMAL_LANE, LOW_LANE]
    for lane in order:
        entry = pop_from(hub, lane)
        if entry:
            return entry
    return pop_promoted(hub, children_lane)


cdef inline Entry pop_promoted(Hub* hub, int* children_lane) noexcept nogil:
    cdef Entry entry
    cdef int lane = INNERMOST_LANE if hub.awaited.get() else -1
    while lane >= 0:
        entry = pop_from(hub, lane)
        if entry:
            children_lane[0] = min(lane + 1, <int>INNERMOST_LANE)
            return entry
        lane -= 1
    entry = pop_from(hub, SIBLING_LANE) if hub.siblings.get() else 0
    if entry:
        children_lane[0] = OUTERMOST_LANE + 1
    return entry


cdef inline bint runnable(Hub* hub) noexcept nogil:
    return ready(&hub.counts) > 0 and not hub.attention.get() & HALTED


cdef inline bint finished(Hub* hub) noexcept nogil:
    """No job will ever need a worker again."""
    cdef int64_t gate = hub.counts.gate.get()
    if gate & SEALED:
        return ready(&hub.counts) <= 0 and hub.counts.waiting.get() == 0
    return gate & CLOSED and drained(&hub.counts)


cdef inline int64_t worker_limit(Hub* hub) noexcept nogil:
    return hub.ceiling.get() + min(hub.abandoned.get(), hub.spare.get())


cdef inline bint deadlocked(Hub* hub, int64_t workers) noexcept nogil:
    """All of these workers wait, perhaps for a job that needs one more."""
    if not hub.stalled.get() or hub.held_up.get() < workers:
        return False
    return hub.awaited.get() or hub.urgent.get() or (
        hub.siblings.get() and workers < worker_limit(hub) + MOST_LENT_FOR_SIBLINGS
    )


cdef bint understaffed(Hub* hub) noexcept nogil:
    cdef int64_t busy = ready_or_running(&hub.counts) + hub.lingering.get() + hub.abandoned.get()
    return busy > hub.workers.get()


cdef inline bint may_grow(Hub* hub) noexcept nogil:
    cdef int64_t workers = hub.workers.get()
    return (workers < worker_limit(hub) or deadlocked(hub, workers)) and understaffed(hub)


cdef inline int64_t running_workers(Hub* hub) noexcept nogil:
    return hub.workers.get() - hub.idle.length.get() - hub.searching.get()


cdef inline bint saturated(Hub* hub) noexcept nogil:
    return (not hub.searching.get() and not hub.idle.length.get()
            and hub.workers.get() >= worker_limit(hub))


cdef inline void reserve(Hub* hub) noexcept nogil:
    """Count a thread that the caller is about to start. Needs the idle line's lock."""
    hub.starting.add(1)
    hub.workers.add(1)


cdef bint summon(Hub* hub) noexcept nogil:
    """See that a ready job gets a searcher. True if the caller must start a reserved thread."""
    cdef Parker* sleeper = NULL
    cdef bint grow = False
    if hub.searching.get() or not (hub.idle.length.get() or may_grow(hub)) or not runnable(hub):
        return False
    hub.idle.lock.acquire()
    if not hub.searching.get():
        sleeper = line_pop(&hub.idle)
        if sleeper:
            hub.searching.add(1)
        elif not hub.starting.get() and may_grow(hub):
            reserve(hub)
            grow = True
    hub.idle.lock.release()
    unpark(sleeper)
    return grow


cdef void enrol(Hub* hub) noexcept nogil:
    """A reserved thread has started, and begins as a searcher."""
    hub.idle.lock.acquire()
    hub.searching.add(1)
    hub.starting.add(-1)
    hub.counts.gate.clear_bits(UNSTAFFED)
    if hub.workers.get() > worker_limit(hub):
        hub.attention.set_bits(EXCESS)
    hub.idle.lock.release()


cdef bint recall(Hub* hub) noexcept nogil:
    """Enrol a worker from the bench, in place of the thread that was reserved."""
    hub.bench.lock.acquire()
    cdef Parker* parker = line_pop(&hub.bench)
    hub.bench.lock.release()
    if parker:
        parker.recalled = True
        enrol(hub)
        unpark(parker)
    return parker != NULL


cdef void unreserve(Hub* hub) noexcept nogil:
    hub.idle.lock.acquire()
    hub.workers.add(-1)
    hub.starting.add(-1)
    hub.idle.lock.release()


cdef bint announce(Hub* hub, Parker* parker, bint searching) noexcept nogil:
    """Join the idle line, then recheck. True to park; False to go on, as a searcher."""
    line_enter(&hub.idle, parker, True)
    if searching:
        hub.searching.add(-1)
    if finished(hub) or (runnable(hub) and not hub.searching.get()):
        rouse(hub, parker)
        return False
    return True


cdef void rouse(Hub* hub, Parker* parker) noexcept nogil:
    """Leave the idle line unasked, as a searcher."""
    if line_leave(&hub.idle, parker):
        hub.searching.add(1)


cdef bint retire(Hub* hub, bint timed_out, Word* retired) noexcept nogil:
    """Leave the crew if it can do without this worker. The caller summons afterwards."""
    cdef bint leaving
    cdef int64_t gate
    hub.idle.lock.acquire()
    cdef int64_t live = hub.workers.get() - hub.starting.get()
    cdef int64_t able = live - hub.abandoned.get()
    cdef bint over = finished(hub)
    if over:
        leaving = True
    elif timed_out and not runnable(hub):
        leaving = able > hub.floor.get() and (able > 1 or drained(&hub.counts))
    else:
        leaving = live > worker_limit(hub) and not deadlocked(hub, live - 1)
    if leaving and live == 1:
        # The last worker leaves only if no job slips in; from then on a producer starts one first.
        gate = hub.counts.gate.get()
        leaving = (over or drained(&hub.counts)) and hub.counts.gate.swap_if(gate, gate | UNSTAFFED)
    if leaving:
        retired.set(True)  # first, so that whoever takes its place can wait for its thread
        hub.workers.add(-1)
    if hub.workers.get() <= worker_limit(hub):
        hub.attention.clear_bits(EXCESS)
    hub.idle.lock.release()
    # One by one: a crowd that waits for the GIL takes quadratic time.
    if leaving and (over or hub.attention.get() & EXCESS):
        line_wake(&hub.idle, &hub.searching)
    if leaving and over:
        line_wake_all(&hub.bench, NULL)
    return leaving


cdef void shed_excess(Hub* hub) noexcept nogil:
    """Call after the limit has fallen."""
    hub.idle.lock.acquire()
    cdef bint excess = hub.workers.get() > worker_limit(hub)
    if excess:
        hub.attention.set_bits(EXCESS)
    hub.idle.lock.release()
    if excess:
        line_wake(&hub.idle, &hub.searching)


cdef inline void offer_room(Hub* hub) noexcept nogil:
    """Wake one blocked producer beside a free place. It offers again once it has been served."""
    if unlikely(hub.producers.length.get() and not hub.producers_waking.get()):
        if room(&hub.counts) > 0:
            line_wake(&hub.producers, &hub.producers_waking)


cdef inline void release(Hub* hub, int64_t jobs) noexcept nogil:
    """The last step of every job."""
    hub.counts.released.add(jobs)
    if unlikely(hub.joiners.length.get() | hub.closing.get() != 0) and drained(&hub.counts):
        line_wake_all(&hub.joiners, NULL)
        if hub.closing.get():
            line_wake(&hub.idle, &hub.searching)


cdef void close_gate(Hub* hub, int64_t flags) noexcept nogil:
    hub.closing.set_bits(1)
    hub.counts.gate.set_bits(flags)
    line_wake_all(&hub.producers, &hub.producers_waking)
    if finished(hub):
        line_wake(&hub.idle, &hub.searching)
        line_wake_all(&hub.bench, NULL)
