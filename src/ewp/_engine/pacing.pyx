# Sharing the interpreter: handing the GIL over on a time slice, and leaving tiny jobs
# to one worker, the sprinter, since a second would only slow it down.

cdef enum:
    SLICE = 600 * MICROSECOND
    SLICES_UNWATCHED = 3  # reading the CPU clock takes a system call
    LONGEST_STRIDE = 32  # jobs between two looks at the clock
    STRIDE_TIME = 40 * MICROSECOND
    TINY_JOB = 1 * MICROSECOND  # below this, workers lose more to cache misses than they gain
    FIRST_GLANCE = 8 * MICROSECOND  # too short for a nap
    STAND_BY_TIME = 200 * MICROSECOND
    SPRINT_PROGRESS = 20  # jobs in that time
    BRISK_PROGRESS = 5  # for each worker: a pace that no job which sleeps can keep
    TASK_ALLOWANCE = 6 * MICROSECOND  # a task's own cost, which is shared state too
    GATHERING_PAUSE = 8 * MICROSECOND


cdef struct Pace:
    int stride, countdown
    bint was_slow
    int64_t since_rest  # jobs run since the lanes were last empty
    int64_t checked_at, slice_began
    int64_t cpu_at_look
    int slices_to_skip


cdef object gil_is_enabled = getattr(sys, "_is_gil_enabled", None)


cdef inline void begin_slice(Worker worker) noexcept:
    cdef Pace* pace = &worker.pace
    cdef int64_t moment = now()
    if moment - pace.checked_at > 4 * SLICE:  # the jobs may be of another kind by now
        pace.stride = pace.countdown = 1
    pace.slice_began = pace.checked_at = moment


cdef void check_pace(Worker worker) noexcept:
    cdef Pace* pace = &worker.pace
    cdef int64_t moment = now(), elapsed = moment - pace.checked_at
    cdef bint tiny = pace.stride == LONGEST_STRIDE and elapsed < LONGEST_STRIDE * TINY_JOB
    pace.checked_at = moment
    pace.stride = min(pace.stride * 2, <int>LONGEST_STRIDE) if elapsed < STRIDE_TIME else 1
    pace.countdown = pace.stride
    if not tiny and is_sprinter(worker) and pace.stride == 1 and pace.was_slow:
        worker.hub.sprinter.swap_if(<intptr_t><PyObject*>worker, 0)
    pace.was_slow = pace.stride == 1
    if PARALLEL and pace.stride >= 4 and not worker.hub.brisk.get():
        worker.hub.brisk.set(True)
    if tiny and not claim_sprint(worker):
        give_way(worker)
    elif moment - pace.slice_began >= SLICE:
        pace.slice_began = moment
        end_slice(worker)


cdef void end_slice(Worker worker) noexcept:
    forget_stream(worker)  # other lanes get their turn
    if PARALLEL and not gil_is_enabled():
        with nogil:  # lets a stop-the-world pause through
            pass
        free_returned_objects()
        return
    # A worker that mostly sleeps in its jobs has been letting go of the GIL all along.
    cdef Pace* pace = &worker.pace
    if pace.slices_to_skip:
        pace.slices_to_skip -= 1
        return
    cdef int64_t cpu = thread_cpu_time(), used = cpu - pace.cpu_at_look
    pace.cpu_at_look = cpu
    if used < SLICE // 2:
        pace.slices_to_skip = SLICES_UNWATCHED
    elif runnable(worker.hub):
        hand_off(worker)


cdef void hand_off(Worker worker) noexcept:
    """Release the GIL for long enough that a thread which waits for it really gets it."""
    if worker.hub.searching.get() > worker.searching and not is_sprinter(worker):
        doze(worker)  # one worker waiting for the GIL is enough
    else:
        start_searching(worker)
        nap_detached(MICROSECOND)
        begin_slice(worker)


cdef inline bint is_sprinter(Worker worker) noexcept:
    return worker.hub.sprinter.get() == <intptr_t><PyObject*>worker


cdef inline bint claim_sprint(Worker worker) noexcept:
    cdef Word* sprinter = &worker.hub.sprinter
    # Under a GIL, the one that is running has it to itself anyway.
    return is_sprinter(worker) or sprinter.swap_if(
        0 if PARALLEL else sprinter.get(), <intptr_t><PyObject*>worker
    )


cdef void give_way(Worker worker) noexcept:
    forget_stream(worker)
    if worker.hub.searching.get() > worker.searching:
        doze(worker)
    else:
        start_searching(worker)
        wait_until_needed(worker)


cdef inline void end_stand_by(Worker worker) noexcept:
    if not is_sprinter(worker):
        worker.hub.sprinter.clear_bits(-1)
    begin_slice(worker)


cdef int64_t progress_to_expect(Worker worker) noexcept nogil:
    """How many jobs must end during a nap for this worker to be of no use. 0: it is needed."""
    cdef Hub* hub = worker.hub
    cdef int64_t sprinter = hub.sprinter.get(), running
    if hub.attention.get() or sprinter == <intptr_t><PyObject*>worker:
        return 0
    if sprinter:
        return SPRINT_PROGRESS
    if not hub.brisk.get():
        return 0
    running = hub.workers.get() - hub.idle.length.get() - hub.searching.get()
    return running * BRISK_PROGRESS if running >= cpus.get() else 0


cdef void stand_by(Worker worker) noexcept nogil:
    """As the searcher, detached, stay out of the others' way while they keep their speed."""
    cdef Hub* hub = worker.hub
    cdef int64_t ran, offered, expected = progress_to_expect(worker)
    cdef int excuses = 0
    # Where one job in a hundred blocks, no sprint lasts long. So the first looks come soon.
    cdef int64_t interval = FIRST_GLANCE
    while expected:
        ran, offered = jobs_run(&hub.counts), pushed(&hub.counts)
        if interval == FIRST_GLANCE:
            give_way_for(interval)
        else:
            nap(interval)
        expected = max(expected * interval // STAND_BY_TIME, 1)
        interval = min(3 * interval, <int64_t>STAND_BY_TIME)
        if jobs_run(&hub.counts) - ran >= expected:
            excuses = 0
        elif PARALLEL or pushed(&hub.counts) - offered < expected or excuses == 8:
            hub.brisk.set(False)
            return
        else:
            excuses += 1  # a producer has the GIL
        expected = progress_to_expect(worker)


cdef void wait_until_needed(Worker worker) noexcept:
    with nogil:
        stand_by(worker)
    end_stand_by(worker)


cdef inline int64_t polling_pause(Worker worker) noexcept:
    """A sprinter right behind a producer would fight it for every cache line."""
    cdef bint in_burst = worker.pace.since_rest > 1
    worker.pace.since_rest = 0
    return GATHERING_PAUSE if PARALLEL and in_burst else 0
