# Waits made on behalf of Python code: they detach, and Ctrl-C interrupts them.

cdef enum:
    SIGNAL_CHECK_INTERVAL = 20 * MILLISECOND
    POLL_INTERVAL = 50 * MICROSECOND

cdef unsigned long main_thread = threading.main_thread().ident
# KeyboardInterrupt or SystemExit that hit the main thread while jobs were half settled.
cdef object deferred_interrupt = None
cdef object BEYOND_ANY_WAIT = 10**18  # seconds; a float cannot hold every larger int


cdef inline bint on_main_thread() noexcept:
    return PyThread_get_thread_ident() == main_thread


cdef bint defer_interrupt(object error) noexcept:
    global deferred_interrupt
    if isinstance(error, Exception) or not on_main_thread():
        return False
    deferred_interrupt = error
    return True


cdef int raise_deferred() except -1:
    global deferred_interrupt
    if on_main_thread() and deferred_interrupt is not None:
        error, deferred_interrupt = deferred_interrupt, None
        raise error
    return 0


def holding(lock, fn, /, *args):
    """Call `fn(*args)` with `lock` held. Ctrl-C can make Python's `with` keep a lock."""
    with lock:
        return fn(*args)


cpdef double as_seconds(object duration, str name, bint signed=False) except? -1:
    """Check a duration given as seconds or a timedelta. Errors call it `name`."""
    cdef double seconds
    if type(duration) is float:
        seconds = duration
    elif type(duration) is int:
        seconds = max(min(duration, BEYOND_ANY_WAIT), -BEYOND_ANY_WAIT)
    else:
        from datetime import timedelta
        if isinstance(duration, timedelta):
            seconds = duration.total_seconds()
        # The float of numpy's timedelta64 is in its own unit.
        elif hasattr(duration, "__float__") and type(duration).__name__ != "timedelta64":
            seconds = duration
        else:
            raise TypeError(f"{name} must be seconds or a timedelta, not {duration!r}")
    if seconds != seconds or (seconds < 0 and not signed):
        raise ValueError(f"{name} must be zero or more seconds, not {duration!r}")
    return seconds


cdef inline int64_t nanoseconds(double seconds) noexcept:
    return NEVER if seconds >= NEVER / 1e9 else <int64_t>(max(seconds, 0) * 1e9 + 0.5)


cdef int64_t deadline_in(object timeout, str name, bint signed) except -1:
    if timeout is None:
        return NEVER
    return min(now() + nanoseconds(as_seconds(timeout, name, signed)), NEVER)


cdef inline int64_t begin_wait() except -1:
    """The time now. Native code, such as `list`, may wait often and never long enough to check."""
    PyErr_CheckSignals()
    return now()


cdef bint park_detached(Parker* parker, int64_t deadline) noexcept:
    """As `park`, but the main thread comes back early, to check for signals."""
    cdef bint woken
    if on_main_thread():
        deadline = min(deadline, now() + SIGNAL_CHECK_INTERVAL)
    if not PARALLEL:
        join_relay(parker)
    with nogil:
        gil_seems_free.set(True)
        woken = park(parker, deadline)
        if not PARALLEL:
            if woken:
                queue_for_gil()
            pass_relay(parker)
    gil_seems_free.set(False)
    return woken if PARALLEL else leave_relay(parker, woken)


cdef void nap_detached(int64_t duration) noexcept:
    with nogil:
        nap(duration)


cdef int pause_between_polls() except -1:
    nap_detached(POLL_INTERVAL)
    return PyErr_CheckSignals()


cdef struct Patience:
    Word hopeless  # the last wait here was long, so the next one parks at once
    Word spinners
    int penalty, to_skip  # spins are left out for longer after each that fails; the spinner's own


cdef bint spin_detached(
    Patience* patience, Condition condition, void* subject, int64_t pause
) noexcept:
    """Spin, if it has been paying off and no other thread is at it."""
    cdef bint met = False
    if patience.hopeless.get() or not patience.spinners.swap_if(0, 1):
        return False
    if patience.to_skip:
        patience.to_skip -= 1
    else:
        with nogil:
            gil_seems_free.set(True)
            met = spin(condition, subject, pause)
        gil_seems_free.set(False)
        if met:
            patience.penalty //= 2
        else:
            patience.to_skip = patience.penalty
            patience.penalty = min(2 * patience.penalty + 1, 255)
    patience.spinners.set(0)
    return met


cdef inline void learn_patience(Patience* patience, int64_t parked_at) noexcept:
    patience.hopeless.set(now() - parked_at > SHORT_WAIT)


@cython.final
@cython.internal
cdef class Bell:
    """Wakes the one thread that waits on it. A ring before the wait is kept."""

    cdef Parker* parker
    cdef Word rung
    cdef Word stalls  # PyObject*, owned: the Worker that counts as stalled for this wait

    def __cinit__(self):
        self.parker = parker_new()
        if not self.parker:
            raise MemoryError

    def __dealloc__(self):
        parker_free(self.parker)

    cdef void ring(self) noexcept:
        if self.rung.swap_if(0, 1):
            wake_in_turn(self.parker)

    cdef bint wait(self, int64_t deadline) except -1:
        while not park_detached(self.parker, deadline):
            PyErr_CheckSignals()
            if now() >= deadline:
                return False
        self.rung.clear_bits(1)
        return True


cdef bint wait_in_line(
    Line* line, Word* in_flight, Condition condition, void* subject, int64_t deadline
) except -1:
    """Stand in `line` until `condition` holds (True) or the deadline passes."""
    cdef Bell bell = Bell.__new__(Bell)
    cdef bint at_front = False, woken
    bell.parker.called_off = role().called_off
    while True:
        line_enter(line, bell.parker, at_front)
        woken = not condition(subject) and park_detached(bell.parker, deadline)
        if (woken or not line_leave(line, bell.parker)) and in_flight:
            in_flight.add(-1)
        if condition(subject):
            return True
        if now() >= deadline:
            return False
        # Out of the line, so that a handler which uses the pool holds up nobody.
        PyErr_CheckSignals()
        at_front = True
