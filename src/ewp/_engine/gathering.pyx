# Waiting a little longer than needed, so that jobs or outcomes are taken in batches. A thread
# that came for each would take the GIL, a CPU or a cache line from the one that supplies them.

cdef enum:
    GATHERING_PAUSE = 8 * MICROSECOND
    LONGEST_GATHERING = 400 * MICROSECOND  # ends in time for the hand-over at the end of a slice
    LONG_LEAD = 1024  # about as many tiny items as run during the shortest sleep


cdef inline int64_t polling_pause(Worker worker) noexcept:
    """A sprinter right behind a producer would fight it for every cache line."""
    cdef bint in_burst = worker.pace.since_rest > 1
    worker.pace.since_rest = 0
    return GATHERING_PAUSE if PARALLEL and in_burst else 0


cdef bint let_outcomes_gather(Hub* hub, int64_t backlog, int64_t deadline) noexcept:
    """Nap through up to half of a backlog of short jobs. False if that would not pay."""
    cdef int64_t job_time = hub.job_time.get()
    if job_time > SHORT_WAIT or backlog < SMALLEST_BACKLOG:
        return False
    cdef int64_t half = backlog * job_time // max(2 * running_workers(hub), 2)
    cdef int64_t pause = min(half, <int64_t>LONGEST_GATHERING)
    if not PARALLEL and running_workers(hub) <= 1:  # each visit stops all work
        pause = max(pause, min(half // 4, <int64_t>UNFORCED_SLICE))
    if pause < NAP_OVERRUN or now() + 2 * pause > deadline:
        return False
    nap_detached(pause - NAP_OVERRUN)
    return True


cdef inline bint let_futures_gather(Home home, int64_t deadline) except -1:
    """Only for one who made many futures before waiting for any."""
    if home.made.get():
        home.batch.set(home.made.get())
        home.made.set(0)
    if home.batch.get() < SMALLEST_BACKLOG:
        return False
    cdef Engine engine = home.weak_engine()
    return engine is not None and let_outcomes_gather(
        &engine.hub, ready(&engine.hub.counts), deadline
    )


cdef void keep_off_heels(Stream stream) noexcept:
    """A reader right behind a sprinter would fight it for every cache line."""
    cdef int64_t until, backlog = stream.fed - stream.read, lead = stream.done.get() - stream.read
    if not stream.engine.hub.sprinter.get() or not lead:
        return
    if backlog > 2 * LONG_LEAD and lead < LONG_LEAD:
        nap_detached(GATHERING_PAUSE)
    elif backlog > 2 * LONGEST_STRIDE and lead < LONGEST_STRIDE:
        until = now() + GATHERING_PAUSE
        while now() < until:
            relax()
