# Putting a thread to sleep and waking it: parkers, lines of them, and the spin that comes first.

from libcpp.atomic cimport atomic


cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_get_thread_ident()
    enum: PY_LOCK_ACQUIRED

cdef enum:
    LONGEST_PARK_MICROSECONDS = 2000000000  # within every platform's limit for one wait
    SPIN_TIME = 60 * MICROSECOND  # above the time that a parked thread takes to wake
    SHORT_WAIT = 250 * MICROSECOND  # after a wait this short, the next is worth a spin
    SELFISH_TIME = 3 * MICROSECOND
    CROWDED_TIME = 100 * MILLISECOND
    GIL_GRACE = 15 * MICROSECOND

ctypedef bint (*Condition)(void* subject) noexcept nogil


cdef struct Parker:
    PyThread_type_lock permit  # locked, except from an unpark until the park that uses it
    Parker* ahead
    Parker* behind
    bint in_line
    bint recalled  # from the bench, and not just woken
    Word* called_off  # the flag that can end its wait in a line, or NULL
    # See relay.pyx.
    int relay
    bint is_relayed
    atomic[intptr_t] successor  # no Word, as it changes while its thread is detached


cdef struct Line:
    Lock lock
    Word length  # may be read without the lock
    Parker* first
    Parker* last


cdef Parker* parker_new() noexcept nogil:
    cdef Parker* parker = <Parker*>calloc(1, sizeof(Parker))
    if not parker:
        return NULL
    parker.permit = PyThread_allocate_lock()
    if not parker.permit:
        free(parker)
        return NULL
    PyThread_acquire_lock_timed(parker.permit, 0, 0)
    return parker


cdef void parker_free(Parker* parker) noexcept nogil:
    if parker:
        PyThread_free_lock(parker.permit)
        free(parker)


cdef bint park(Parker* parker, int64_t deadline) noexcept nogil:
    """Sleep until unparked (True) or until the deadline. The caller is detached."""
    cdef int64_t microseconds
    while True:
        microseconds = min(max(deadline - now() + 999, 0) // 1000, LONGEST_PARK_MICROSECONDS)
        # Interruptible, as CPython's own retry can print an error if the time is up by then.
        if PyThread_acquire_lock_timed(parker.permit, microseconds, 1) == PY_LOCK_ACQUIRED:
            return True
        if now() >= deadline:
            return False


cdef inline void unpark(Parker* parker) noexcept nogil:
    if parker:
        PyThread_release_lock(parker.permit)


# The next three need the line's lock.

cdef void line_insert(Line* line, Parker* parker, bint at_front) noexcept nogil:
    parker.ahead = <Parker*>NULL if at_front else line.last
    parker.behind = line.first if at_front else <Parker*>NULL
    (&parker.ahead.behind if parker.ahead else &line.first)[0] = parker
    (&parker.behind.ahead if parker.behind else &line.last)[0] = parker
    parker.in_line = True
    line.length.add(1)


cdef void line_remove(Line* line, Parker* parker) noexcept nogil:
    (&parker.ahead.behind if parker.ahead else &line.first)[0] = parker.behind
    (&parker.behind.ahead if parker.behind else &line.last)[0] = parker.ahead
    parker.in_line = False
    line.length.add(-1)


cdef Parker* line_pop(Line* line) noexcept nogil:
    """The caller owes the parker one unpark, once the lock is released."""
    cdef Parker* parker = line.first
    if parker:
        line_remove(line, parker)
    return parker


cdef void line_enter(Line* line, Parker* parker, bint at_front) noexcept nogil:
    line.lock.acquire()
    line_insert(line, parker, at_front)
    line.lock.release()


cdef bint line_leave(Line* line, Parker* parker) noexcept nogil:
    """Step out without having been woken. False if a waker was quicker after all."""
    line.lock.acquire()
    cdef bint in_line = parker.in_line
    if in_line:
        line_remove(line, parker)
    line.lock.release()
    if not in_line:
        park(parker, NEVER)  # the waker is between its pop and its unpark
    return in_line


cdef bint line_wake(Line* line, Word* in_flight) noexcept nogil:
    """Wake the first in line, if any, and count it in `in_flight` before it can run."""
    line.lock.acquire()
    cdef Parker* parker = line_pop(line)
    if parker and in_flight:
        in_flight.add(1)
    line.lock.release()
    unpark(parker)
    return parker != NULL


cdef void line_wake_all(Line* line, Word* in_flight) noexcept nogil:
    """Empties the line in one step, or a thread that comes back could use another's wake-up."""
    line.lock.acquire()
    cdef Parker* parker = line.first
    cdef Parker* behind
    while line_pop(line):
        if in_flight:
            in_flight.add(1)
    line.lock.release()
    while parker:  # a popped parker keeps its link, and cannot come back before its unpark
        behind = parker.behind
        unpark(parker)
        parker = behind


cdef void line_wake_called_off(Line* line, Word* in_flight, Word* called_off) noexcept nogil:
    line.lock.acquire()
    cdef Parker* parker = line.first
    cdef Parker* behind
    while parker:
        behind = parker.behind
        if parker.called_off == called_off:
            line_remove(line, parker)
            in_flight.add(1)
            unpark(parker)
        parker = behind
    line.lock.release()


# A guess, kept by ewp's own waits, that nobody holds the GIL. Asking for it while
# it is held costs a sleep in the kernel, which is what a spin is there to avoid.
cdef Word gil_seems_free
cdef Word last_woken  # when a thread last came back from such a wait
cdef Word cpus
cdef Word crowded_until  # giving way has cost a whole time slice lately, so nobody does


cdef void yield_unless_crowded(int64_t moment) noexcept nogil:
    """Let a thread that waits for this CPU have it, unless such threads have been keeping it."""
    if moment >= crowded_until.get():
        yield_cpu()
        if now() - moment > MILLISECOND:
            crowded_until.set(moment + CROWDED_TIME)


cdef void queue_for_gil() noexcept nogil:
    """Threads that are woken in a row would each find the GIL held, and have to be woken again."""
    cdef int64_t moment = now(), end = moment + 2 * GIL_GRACE
    cdef bint in_a_row = moment - last_woken.get() < SHORT_WAIT
    last_woken.set(moment)
    while in_a_row and moment < end and not gil_seems_free.swap_if(True, False):
        yield_unless_crowded(moment)
        moment = now()


cdef bint spin(Condition condition, void* subject, int64_t pause) noexcept nogil:
    """Poll for a moment, `pause` apart. The caller is detached."""
    cdef int64_t moment = now(), end = moment + SPIN_TIME, next_poll
    cdef int64_t polite_from = moment + (SELFISH_TIME if cpus.get() > 1 else 0)
    while not condition(subject):
        if moment >= end:
            return False
        next_poll = moment + pause
        while moment <= next_poll:
            relax()
            moment = now()
        if moment > polite_from:  # the other thread may be waiting for this very CPU
            yield_unless_crowded(moment)
    end = moment + GIL_GRACE
    while not PARALLEL and not gil_seems_free.get() and now() < end:
        relax()
    return True
