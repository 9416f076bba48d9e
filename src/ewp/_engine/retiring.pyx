# How a worker leaves the crew, and may come back.

cdef enum:
    BENCH_TIME = 50 * MILLISECOND


cdef bint leave(Worker worker, bint timed_out) noexcept:
    cdef Hub* hub = worker.hub
    if hub.attention.get() & FORKED:
        worker.retired.set(True)
        return True
    if not retire(hub, timed_out, &worker.retired):
        return False
    stop_sprinting(worker)
    if not timed_out and not finished(hub) and sit_on_bench(worker):
        return False
    try:
        strike_off(worker)
    finally:
        hand_over_search(worker)
    drop_favourite(&worker.engine.favourite, &hub.counts)
    if not hub.workers.get():
        tidy(worker.engine, False)
    return True


cdef void hand_over_search(Worker worker) noexcept:
    if worker.searching:
        worker.searching = False
        worker.hub.searching.add(-1)
    summon_quietly(worker.engine)


cdef bint sit_on_bench(Worker worker) noexcept:
    """True if it is recalled. A thread that is lent for one child is often wanted for the next."""
    cdef bint woken
    forget_stream(worker)
    worker.benched.set(True)
    worker.parker.recalled = False
    line_enter(&worker.hub.bench, worker.parker, True)
    hand_over_search(worker)
    with nogil:
        woken = park(worker.parker, 0 if finished(worker.hub) else now() + BENCH_TIME)
    if not woken:
        line_leave(&worker.hub.bench, worker.parker)
    worker.searching = worker.parker.recalled
    worker.retired.set(not worker.searching)
    worker.benched.set(False)
    return worker.searching
