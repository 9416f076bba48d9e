# Leaving jobs to one worker, the sprinter, where a second would only slow it down. The searcher
# stands by meanwhile, and steps in when jobs no longer end as often as they did.

cdef enum:
    FIRST_GLANCE = 12 * MICROSECOND
    STAND_BY_TIME = 200 * MICROSECOND
    LENIENCE = 3  # how many times less often jobs may end
    MOST_EXCUSES = 8  # looks in a row at which a producer had the GIL
    SLOWEST_BRISK_JOB = 40 * MICROSECOND  # a pace that no job which sleeps can keep


cdef inline bint is_sprinter(Worker worker) noexcept:
    return worker.hub.sprinter.get() == <intptr_t><PyObject*>worker


cdef inline bint claim_sprint(Worker worker, int64_t pace) noexcept:
    cdef Word* sprinter = &worker.hub.sprinter
    update_hint(&worker.hub.sprint_pace, pace)
    # Under a GIL, the one that is running has it to itself anyway.
    return is_sprinter(worker) or sprinter.swap_if(
        0 if PARALLEL else sprinter.get(), <intptr_t><PyObject*>worker
    )


cdef inline void stop_sprinting(Worker worker) noexcept:
    worker.hub.sprinter.swap_if(<intptr_t><PyObject*>worker, 0)


cdef void give_way(Worker worker) noexcept:
    forget_stream(worker)
    if worker.hub.searching.get() > worker.searching:
        doze(worker)
    else:
        start_searching(worker)
        wait_until_needed(worker)


cdef int64_t pace_to_expect(Worker worker) noexcept nogil:
    """How often a job must end for this worker to be of no use. 0: it is needed."""
    cdef Hub* hub = worker.hub
    cdef int64_t sprinter = hub.sprinter.get()
    worker.pace.watched = sprinter
    if hub.attention.get() or sprinter == <intptr_t><PyObject*>worker:
        return 0
    if sprinter:
        return LENIENCE * hub.sprint_pace.get()
    cdef int64_t brisk = hub.brisk.get(), running = running_workers(hub)
    if not brisk or running < cpus.get():
        return 0
    return min(SLOWEST_BRISK_JOB // running + 1, LENIENCE * brisk)


cdef bint stand_by(Worker worker) noexcept nogil:
    """As the searcher, detached, stay out of the others' way. True if they lost their speed."""
    cdef Hub* hub = worker.hub
    cdef int64_t ran, offered, expected, pace = pace_to_expect(worker)
    cdef int excuses = 0
    # Where one job in a hundred blocks, no sprint lasts long. So the first looks come soon.
    cdef int64_t interval = FIRST_GLANCE
    while pace:
        interval = max(interval, 2 * pace)
        ran, offered = jobs_run(&hub.counts), pushed(&hub.counts)
        expected = max(min(interval // pace - 1, ready(&hub.counts)), 1)
        if interval < NAP_OVERRUN:
            yield_for(interval)
        else:
            nap(interval)
        if jobs_run(&hub.counts) - ran >= expected:
            excuses = 0
        elif not PARALLEL and excuses < MOST_EXCUSES and (
            pushed(&hub.counts) - offered >= interval // FIRST_GLANCE
        ):
            excuses += 1
        else:
            return True
        interval, pace = min(3 * interval, <int64_t>STAND_BY_TIME), pace_to_expect(worker)
    return False


cdef inline void end_stand_by(Worker worker, bint let_down) noexcept:
    if let_down:
        worker.hub.sprinter.swap_if(worker.pace.watched, 0)  # another may have begun since
        worker.hub.brisk.set(0)
    begin_slice(worker)


cdef void wait_until_needed(Worker worker) noexcept:
    cdef bint let_down
    with nogil:
        let_down = stand_by(worker)
    end_stand_by(worker, let_down)
