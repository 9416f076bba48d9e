# How a worker keeps time: it looks at the clock after each stride of jobs, to learn how long they
# take and to hand the GIL over when its slice is up.

cdef enum:
    SLICE = 600 * MICROSECOND
    UNFORCED_SLICE = 4 * MILLISECOND  # after 5, CPython takes the GIL from a job that keeps it
    SLICES_UNWATCHED = 3  # reading the CPU clock takes a system call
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
    int slices_to_skip


cdef object gil_is_enabled = getattr(sys, "_is_gil_enabled", None)


cdef inline void begin_slice(Worker worker) noexcept:
    cdef Pace* pace = &worker.pace
    cdef int64_t moment = now()
    if moment - pace.checked_at > 4 * SLICE:  # the jobs may be of another kind by now
        pace.stride = pace.countdown = 1
    pace.slice_began = pace.checked_at = moment
    if not PARALLEL:
        worker.hub.last_to_run.set(<intptr_t><PyObject*>worker)
        pace.took_turns = False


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
    if PARALLEL and pace.stride >= 4:
        update_hint(&worker.hub.brisk, job_time)
    if not PARALLEL and worker.hub.last_to_run.get() != <intptr_t><PyObject*>worker:
        worker.hub.last_to_run.set(<intptr_t><PyObject*>worker)
        pace.took_turns = True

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
    cdef bint jobs_let_go = pace.took_turns and moment - pace.slice_began < UNFORCED_SLICE
    pace.slice_began, pace.took_turns = moment, False
    forget_stream(worker)  # other lanes get their turn
    if PARALLEL and not gil_is_enabled():
        offer_cpu(worker, moment)
        return
    if jobs_let_go:
        return
    # A worker that mostly sleeps in its jobs has also been letting go of the GIL all along.
    if pace.slices_to_skip:
        pace.slices_to_skip -= 1
        return
    cdef int64_t cpu = thread_cpu_time(), used = cpu - pace.cpu_at_look
    pace.cpu_at_look = cpu
    if used < SLICE // 2:
        pace.slices_to_skip = SLICES_UNWATCHED
    elif runnable(worker.hub):
        hand_off(worker)


cdef void offer_cpu(Worker worker, int64_t moment) noexcept:
    """Without a GIL, let a thread that waits for this CPU, or a stop-the-world pause, through."""
    cdef bint may_be_surplus = worker.hub.brisk.get() and running_workers(worker.hub) > cpus.get()
    with nogil:
        if may_be_surplus:
            yield_cpu()
        else:
            yield_unless_crowded(moment)
    cdef bint was_taken = now() - moment > SLICE // 2
    free_returned_objects()
    if may_be_surplus and was_taken:  # and not merely counted beside workers that are blocked
        give_way(worker)


cdef void hand_off(Worker worker) noexcept:
    """Release the GIL for long enough that a thread which waits for it really gets it."""
    if worker.hub.searching.get() > worker.searching and not is_sprinter(worker):
        doze(worker)  # one worker waiting for the GIL is enough
    else:
        start_searching(worker)
        nap_detached(MICROSECOND)
        begin_slice(worker)
