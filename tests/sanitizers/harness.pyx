# cython: language_level=3, cdivision=True, freethreading_compatible=True
"""A pool of native threads on the engine's Python-free parts, for ThreadSanitizer.

The loops follow intake.pyx and worker.pyx. A job's plain fields are ordered by nothing but the
engine's own synchronisation, so a gap in that shows as a race.
"""

from libc.stdint cimport int64_t, intptr_t, uintptr_t  # no-cython-lint
from libc.stdlib cimport abort, calloc, free  # no-cython-lint
from cpython.object cimport PyObject  # no-cython-lint

cdef extern from * nogil:
    """
    #include <sanitizer/tsan_interface.h>
    #include <thread>

    // CPython is not instrumented, so ThreadSanitizer does not see what its locks order.
    static int acquire_permit(void *permit, long long microseconds, int interrupt) {
        int status = PyThread_acquire_lock_timed(permit, microseconds, interrupt);
        if (status == PY_LOCK_ACQUIRED) __tsan_acquire(permit);
        return status;
    }
    static void release_permit(void *permit) {
        __tsan_release(permit);
        PyThread_release_lock(permit);
    }
    #define PyThread_acquire_lock_timed acquire_permit
    #define PyThread_release_lock release_permit

    static void start_thread(void (*body)()) { std::thread(body).detach(); }
    """
    void start_thread(void (*body)() noexcept nogil)

include "platform.pyx"
include "ring.pyx"
include "counters.pyx"
include "parking.pyx"
include "crew.pyx"
include "sweeping.pyx"  # sweep and shrink_lane, which check_races.py lifts out of the engine

cdef enum:
    GUARDS = 8
    BURST = 300  # jobs between two lulls; several times the first ring


cdef struct Job:
    Word claimed
    int64_t number, runs, cancels


cdef Hub hub
cdef Lock staffing
cdef Lock guards[<int>GUARDS]
cdef Word threads, starts, swept_entries, freed_rings, arrivals
cdef int64_t idle_timeout
cdef int64_t unguarded


cdef void launch() noexcept nogil:
    threads.add(1)
    enrol(&hub)
    start_thread(work)


cdef void summon_worker() noexcept nogil:
    if summon(&hub):
        launch()


cdef void start_first_worker() noexcept nogil:
    staffing.acquire()
    if hub.counts.gate.get() & UNSTAFFED:
        hub.idle.lock.acquire()
        reserve(&hub)
        hub.idle.lock.release()
        launch()
    staffing.release()


cdef void wait_in_line(Line* line, Word* in_flight, Condition condition, bint polls) noexcept nogil:
    """With `polls` it keeps leaving the line and coming back, as the main thread does."""
    cdef Parker* parker = parker_new()
    cdef bint at_front = False, woken
    while not condition(&hub):
        line_enter(line, parker, at_front)
        woken = not condition(&hub) and park(parker, now() + 20 * MICROSECOND if polls else NEVER)
        if (woken or not line_leave(line, parker)) and in_flight:
            in_flight.add(-1)
        at_front = True
    parker_free(parker)


cdef bint has_room(void* _hub) noexcept nogil:
    return room(&hub.counts) > 0 or hub.closing.get()


cdef bint is_drained(void* _hub) noexcept nogil:
    return drained(&hub.counts)


cdef bint has_news(void* _hub) noexcept nogil:
    return runnable(&hub) or hub.closing.get()


cdef bint is_stale(Entry entry) noexcept nogil:
    return (<Job*>entry).claimed.get()


cdef void tidy(bint shrink) noexcept nogil:
    cdef int64_t attention = hub.attention.get()
    cdef Lane swept
    cdef Ring* oldest
    cdef int index
    if attention & ~(EXCESS | PAUSED) or not hub.attention.swap_if(attention, attention | TIDYING):
        return
    lane_open(&swept)
    for index in range(<int>GUARDS):
        guards[index].acquire()
        guards[index].release()
    for index in range(<int>LANES):
        if not hub.lanes[index].tail.get():
            continue
        oldest = hub.lanes[index].oldest
        sweep(&hub, index, &swept)
        if shrink:
            shrink_lane(&hub, index, &swept)
        if hub.lanes[index].oldest != oldest:
            freed_rings.add(1)
    hub.attention.clear_bits(TIDYING)
    while lane_pop(&swept):
        swept_entries.add(1)
    lane_trim(&swept, NULL)


cdef void end_job(Ending ending) noexcept nogil:
    hub.counts.ended[<int>ending].add(1)
    release(&hub, 1)


cdef Job* take(Lock* guard, int turn) noexcept nogil:
    cdef Job* job = NULL
    cdef int unused
    guard.acquire()
    while not hub.attention.get() & ~EXCESS:
        job = <Job*>pop_fairly(&hub, turn, &unused)
        if not job or job.claimed.swap_if(0, 1):
            break
        job = NULL
    guard.release()
    if job:
        hub.counts.taken.add(1)
        offer_room(&hub)
    return job


cdef bint doze(Parker* parker, bint searching) noexcept nogil:
    """False if it timed out, and so is no searcher."""
    return (not announce(&hub, parker, searching) or park(parker, now() + idle_timeout)
            or not line_leave(&hub.idle, parker))


cdef void work() noexcept nogil:
    cdef Lock* guard = &guards[starts.add(1) % GUARDS]
    cdef Parker* parker = parker_new()
    cdef bint searching = True
    cdef int turn = 0
    cdef Word retired
    cdef Job* job
    while True:
        if (hub.attention.get() & EXCESS or finished(&hub)) and retire(&hub, False, &retired):
            break
        turn = (turn + 1) % 64
        job = take(guard, turn)
        if job:
            if searching:
                searching = False
                hub.searching.add(-1)
                summon_worker()
            job.runs += 1
            if job.number % 97 == 0:
                nap(50 * MICROSECOND)
            end_job(COMPLETED)
        elif runnable(&hub):
            yield_cpu()
        elif turn % 4 or not spin(has_news, NULL, 0):
            searching = doze(parker, searching)
            if not searching:
                if drained(&hub.counts):
                    tidy(True)
                if retire(&hub, True, &retired):
                    break
    if searching:
        hub.searching.add(-1)
    summon_worker()
    parker_free(parker)
    threads.add(-1)


cdef bint accept(Job* job, bint polls) noexcept nogil:
    cdef Admission admission = admit(&hub.counts, 0, False)
    while admission == NO_WORKER or admission == NO_ROOM:
        if admission == NO_WORKER:
            start_first_worker()
        else:
            wait_in_line(&hub.producers, &hub.producers_waking, has_room, polls)
        admission = admit(&hub.counts, 0, False)
    offer_room(&hub)
    if admission == SHUT_OUT:
        return False
    if not publish(&hub, NORMAL_LANE if job.number % 8 else job.number // 8 % LANES, <Entry>job):
        abort()
    summon_worker()
    return True


cdef void cancel(Job* job) noexcept nogil:
    if job.claimed.swap_if(0, 1):
        job.cancels += 1
        hub.counts.taken.add(1)
        offer_room(&hub)
        end_job(CANCELLED)


def open_pool(int64_t ceiling, int64_t capacity, timeout):
    """There is one pool in a process. `timeout` is the idle timeout in microseconds, or None."""
    global idle_timeout
    lane_open(&hub.lanes[<int>NORMAL_LANE])
    hub.counts.gate.set(UNSTAFFED)
    hub.counts.capacity = capacity
    hub.ceiling.set(ceiling)
    idle_timeout = NEVER if timeout is None else timeout * MICROSECOND


def produce(int64_t count, bint polls):
    """Submit and cancel jobs, then join. Returns how many were accepted, and each one's endings."""
    cdef Job* jobs = <Job*>calloc(count, sizeof(Job))  # never freed: stale entries point here
    cdef int64_t accepted = 0, index
    with nogil:
        while accepted < count:
            jobs[accepted].number = accepted
            if not accept(&jobs[accepted], polls):
                break
            accepted += 1
            if accepted % 5 == 0:
                cancel(&jobs[accepted - 2])
            if accepted % 110 == 0:
                tidy(False)
            if accepted % BURST == 0:
                wait_in_line(&hub.joiners, NULL, is_drained, polls)
                nap(MILLISECOND)
        wait_in_line(&hub.joiners, NULL, is_drained, polls)
    return accepted, [jobs[index].runs + jobs[index].cancels for index in range(count)]


def disturb(int64_t ceiling):
    """Pause, so that the rings fill and grow; then resume with a new ceiling."""
    with nogil:
        hub.attention.set_bits(PAUSED)
        nap(MILLISECOND)
        hub.idle.lock.acquire()
        hub.ceiling.set(ceiling)
        hub.idle.lock.release()
        shed_excess(&hub)
        hub.attention.clear_bits(PAUSED)
        summon_worker()
        nap(2 * MILLISECOND)


def close_pool():
    with nogil:
        close_gate(&hub, CLOSED)


def counts():
    return {
        "pushed": pushed(&hub.counts), "released": hub.counts.released.get(),
        "threads": threads.get(), "workers": hub.workers.get(), "searching": hub.searching.get(),
        "starts": starts.get(), "swept": swept_entries.get(), "trims": freed_rings.get(),
    }


cdef void meet(int64_t total) noexcept nogil:
    arrivals.add(1)
    while arrivals.get() < total:
        nap(MILLISECOND)


def race():
    """A fault, to show that the detector is awake."""
    global unguarded
    cdef int _turn
    with nogil:  # both threads stay out of the GIL meanwhile, as it would order their writes
        meet(2)
        for _turn in range(10):  # the detector can miss two writes at the very same moment
            unguarded += 1
            nap(MILLISECOND)
        meet(4)
