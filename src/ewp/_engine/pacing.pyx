# How a worker keeps time: it looks at the clock after each stride of jobs, to learn how long they
# take and to hand the GIL over when its slice is up.

cdef enum:
    SLICE = 600 * MICROSECOND
    UNFORCED_SLICE = 4 * MILLISECOND  # after 5, CPython takes the GIL from a job that keeps it
    SLICES_UNWATCHED = 3  # reading the CPU clock takes a system call
    SHORTEST_WAKING = 400  # a system call; releasing a GIL that nobody waits for takes a tenth
    MOST_SLICES_AWAKE = 16  # in case a thread that waits for the GIL does not show
    BRISK_STRIDE = 4  # one that jobs which sleep never reach
    LONGEST_STRIDE = 32  # jobs between two looks at the clock
    STRIDE_TIME = 40 * MICROSECOND
    TINY_JOB = 1 * MICROSECOND  # below this, workers lose more to cache misses than they gain
    TASK_ALLOWANCE = 6 * MICROSECOND  # a task's own cost, which is shared state too


cdef struct Pace:
    int stride, countdown
    bint was_slow
    bint took_turns  # another worker has had the GIL during this slice
    int64_t allowance  # for the tasks of this stride
    int64_t since_rest  # jobs run since the lanes were last empty
    int64_t checked_at, slice_began
    int64_t cpu_at_look
    int slices_to_skip, slices_awake
    int64_t watched  # the sprinter, if any, for which it last stood by


cdef object gil_is_enabled = sys._is_gil_enabled


cdef inline void begin_slice(Worker worker) noexcept:
    cdef Pace* pace = &worker.pace
    cdef int64_t moment = now()
    if moment - pace.checked_at > 4 * SLICE:  # the jobs may be of another kind by now
        pace.stride = pace.countdown = 1
    pace.slice_began = pace.checked_at = moment
    if not PARALLEL:
        worker.hub.last_to_run.set(<intptr_t><PyObject*>worker)
        pace.took_turns = False
        note_running(moment)


cdef inline bint keeps_numbers_apart(Worker worker) noexcept:
    """See `free_number`. Tiny jobs run on one worker, and gain from its free list."""
    return PARALLEL and worker.pace.stride < LONGEST_STRIDE


cdef inline void update_hint(Word* hint, int64_t time) noexcept:
    """Writes only if the hint is a third off, since other cores read it."""
    if not 2 * time <= 3 * hint.get() <= 4 * time:
        hint.set(time)


cdef void check_pace(Worker worker) noexcept:
    cdef Pace* pace = &worker.pace
    cdef int64_t moment = now(), elapsed = max(moment - pace.checked_at, 0)
    cdef int64_t job_time = elapsed // max(pace.stride, 1) + 1
    elapsed -= pace.allowance
    cdef bint tiny = pace.stride == LONGEST_STRIDE and elapsed < LONGEST_STRIDE * TINY_JOB
    cdef bint slow = elapsed >= STRIDE_TIME, slow_again = slow and pace.was_slow
    pace.checked_at, pace.allowance, pace.was_slow = moment, 0, slow
    pace.stride = pace.countdown = 1 if slow else min(pace.stride * 2, <int>LONGEST_STRIDE)
    update_hint(&worker.hub.job_time, job_time)
    if pace.stride >= BRISK_STRIDE:
        update_hint(&worker.hub.brisk, job_time)
    if not PARALLEL and worker.hub.last_to_run.get() != <intptr_t><PyObject*>worker:
        worker.hub.last_to_run.set(<intptr_t><PyObject*>worker)
        pace.took_turns = True
    if not PARALLEL:
        note_running(moment)

    cdef bint in_the_way = False
    if not PARALLEL and is_solo_turn(worker, moment, job_time, tiny):
        in_the_way = not is_sprinter(worker)
    elif tiny:
        in_the_way = not claim_sprint(worker, job_time)
    elif slow_again and is_sprinter(worker):
        stop_sprinting(worker)
    if in_the_way:
        give_way(worker)
    elif moment - pace.slice_began >= SLICE:
        end_slice(worker, moment)


cdef void end_slice(Worker worker, int64_t moment) noexcept:
    cdef Pace* pace = &worker.pace
    cdef bint took_turns = pace.took_turns
    cdef int64_t elapsed = moment - pace.slice_began, cpu = pace.cpu_at_look
    cdef bint jobs_let_go = took_turns and elapsed < UNFORCED_SLICE
    pace.slice_began, pace.took_turns = moment, False
    forget_stream(worker)  # other lanes get their turn
    if PARALLEL and not gil_is_enabled():
        offer_cpu(worker, moment)
    elif jobs_let_go:
        if pace.stride >= BRISK_STRIDE and is_surplus(worker):
            give_way(worker)
    elif has_been_busy(pace) and runnable(worker.hub):
        if not PARALLEL and not took_turns:
            win_unopposed(worker, moment)
        if not spends_credit(worker.hub, min(pace.cpu_at_look - cpu, elapsed)):
            hand_off(worker)


cdef inline bint has_been_busy(Pace* pace) noexcept:
    """A worker that mostly sleeps in its jobs has been letting go of the GIL all along."""
    if pace.slices_to_skip:
        pace.slices_to_skip -= 1
        return False
    cdef int64_t cpu = thread_cpu_time(), used = cpu - pace.cpu_at_look
    pace.cpu_at_look = cpu
    pace.slices_to_skip = SLICES_UNWATCHED if used < SLICE // 2 else 0
    return not pace.slices_to_skip


cdef inline bint is_surplus(Worker worker) noexcept:
    """It may also be counted beside workers that are blocked."""
    return (worker.hub.brisk.get() and running_workers(worker.hub) > cpus.get()
            and not is_sprinter(worker))


cdef void offer_cpu(Worker worker, int64_t moment) noexcept:
    """Without a GIL, let a thread that waits for this CPU, or a stop-the-world pause, through."""
    cdef bint may_be_surplus = is_surplus(worker)
    with nogil:
        if may_be_surplus:
            yield_cpu()
        else:
            yield_unless_crowded(moment)
    cdef bint was_taken = now() - moment > SLICE // 2
    free_returned_objects()
    if may_be_surplus and was_taken:
        give_way(worker)


cdef bint offer_gil(bint in_earnest) noexcept:
    """Release the GIL for a moment, and nap if `in_earnest` and a thread was waiting for it.

    Returns whether one was. No API tells, but waking it makes the release take far longer.
    """
    cdef int64_t began = now()
    cdef bint wanted
    with nogil:
        wanted = now() - began > SHORTEST_WAKING
        if wanted and in_earnest:
            nap(MICROSECOND)
    return wanted


cdef void hand_off(Worker worker) noexcept:
    """Release the GIL for long enough that a thread which waits for it really gets it."""
    cdef Pace* pace = &worker.pace
    rivalry.handed_off = True
    if worker.hub.searching.get() > worker.searching and not is_sprinter(worker):
        doze(worker)  # one worker waiting for the GIL is enough
        return
    start_searching(worker)
    if pace.slices_awake == MOST_SLICES_AWAKE:
        nap_detached(MICROSECOND)
        pace.slices_awake = 0
    else:
        pace.slices_awake = 0 if offer_gil(True) else pace.slices_awake + 1
    begin_slice(worker)
