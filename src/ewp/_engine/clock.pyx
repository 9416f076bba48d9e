# Timers: a heap from which a cancelled timer leaves at once, and the one thread that serves it.

cdef enum:
    TIMER_LINGER = 200 * MILLISECOND  # how long the thread outlives the last timer


cdef struct Alarm:
    int64_t when
    int64_t order  # ties fire in the order they were set
    PyObject* timer  # owned


cdef class Timer:
    """A callback that a clock will make, unless it is cancelled first."""

    cdef Clock clock
    cdef Py_ssize_t place  # index in the heap plus 1, or 0; guarded by the clock's lock
    cdef object target

    def cancel(self):
        """Returns whether the callback was still to come."""
        return self.disarm()

    cdef bint disarm(self) noexcept:
        return self.clock is not None and self.clock.remove(self)

    cdef int fire(self) except -1:
        self.target()
        return 0


cdef object datetime_module = None  # slow to import, and so is the import statement itself


cdef object datetime_class():
    global datetime_module
    if datetime_module is None:
        import datetime
        datetime_module = datetime
    return datetime_module.datetime


cpdef double timestamp_of(object when) except? -1:
    """The system cannot convert local times near the ends of the calendar."""
    if not isinstance(when, datetime_class()):
        raise TypeError(f"when must be a datetime, not {when!r}")
    cdef int year = when.year
    return -1e12 if year < 1971 else 1e12 if year > 2999 else when.timestamp()


cdef object moment_at(double timestamp):
    return datetime_class().fromtimestamp(timestamp, datetime_module.UTC)


cdef inline bint is_before(Alarm* one, Alarm* other) noexcept:
    return one.when < other.when or (one.when == other.when and one.order < other.order)


cdef class Clock:
    """The time that delays, backoff, timeouts and control cycles go by."""

    cdef Lock lock
    cdef Alarm* heap
    cdef Py_ssize_t size, allocated
    cdef int64_t orders
    cdef readonly bint manual
    cdef Word manual_time, manual_end, advancer
    cdef double manual_epoch  # the wall time at which a manual clock read 0
    cdef bint served  # the thread is running
    cdef int64_t wake_at  # when it will look at the heap again unasked
    cdef bint sleeping_long
    cdef Bell bell
    cdef object start_lock

    def __cinit__(self):
        self.bell = Bell.__new__(Bell)
        self.start_lock = threading.RLock()

    def __init__(self, *, bint manual=False):
        self.manual = manual
        self.manual_epoch = wall_time()

    def __dealloc__(self):
        free(self.heap)  # empty: each timer holds its clock

    def now(self):
        """Monotonic seconds."""
        return self.read() / 1e9

    cpdef double until(self, when) except? -1:
        """Seconds from now to a datetime; negative if it has passed."""
        return timestamp_of(when) - self.wall()

    cdef double wall(self) except? -1:
        return self.manual_epoch + self.read() / 1e9 if self.manual else wall_time()

    def call_later(self, delay, callback):
        """Call `callback()` on the timer thread, where it must not block."""
        cdef Timer timer = Timer.__new__(Timer)
        timer.target = callback
        self.arm(timer, self.read() + nanoseconds(as_seconds(delay, "delay")))
        return timer

    @property
    def pending(self):
        """How many timers are set."""
        self.lock.acquire()
        cdef Py_ssize_t size = self.size
        self.lock.release()
        return size

    def _advance(self, duration):
        """Move a manual clock on, and fire each timer at its own time, on this thread."""
        cdef int64_t end = min(self.read() + nanoseconds(as_seconds(duration, "duration")), NEVER)
        self.advancer.set(<int64_t>PyThread_get_thread_ident())
        self.manual_end.set(max(end, self.manual_end.get()))
        try:
            while self.fire_next(end):
                raise_deferred()
        finally:
            self.manual_time.set(max(end, self.manual_time.get()))

    cdef inline int64_t read(self) noexcept:
        if not self.manual:
            return now()
        # Other threads see the end of an advance at once. A timer that a woken job sets
        # would otherwise fall within it or not, as the threads happened to run.
        if self.advancer.get() == <int64_t>PyThread_get_thread_ident():
            return self.manual_time.get()
        return self.manual_end.get()

    cdef void settle(self, Py_ssize_t index, Alarm alarm) noexcept:
        """Put `alarm` into the heap, starting from the hole at `index`."""
        cdef Py_ssize_t other
        while index and is_before(&alarm, &self.heap[(index - 1) // 2]):
            other = (index - 1) // 2
            self.put(index, self.heap[other])
            index = other
        while 2 * index + 1 < self.size:
            other = 2 * index + 1
            if other + 1 < self.size and is_before(&self.heap[other + 1], &self.heap[other]):
                other += 1
            if not is_before(&self.heap[other], &alarm):
                break
            self.put(index, self.heap[other])
            index = other
        self.put(index, alarm)

    cdef inline void put(self, Py_ssize_t index, Alarm alarm) noexcept:
        self.heap[index] = alarm
        (<Timer>alarm.timer).place = index + 1

    cdef bint resize(self, Py_ssize_t allocated) noexcept:
        cdef Alarm* heap = <Alarm*>realloc(self.heap, allocated * sizeof(Alarm))
        if heap:
            self.heap, self.allocated = heap, allocated
        return heap != NULL

    cdef PyObject* extract(self, Py_ssize_t index) noexcept:
        cdef PyObject* timer = self.heap[index].timer
        (<Timer>timer).place = 0
        self.size -= 1
        if index < self.size:
            self.settle(index, self.heap[self.size])
        if self.allocated > 64 and self.size < self.allocated // 4:
            self.resize(self.allocated // 2)
        return timer

    cdef int arm(self, Timer timer, int64_t when) except -1:
        timer.clock = self
        self.lock.acquire()
        while not (self.served or self.manual):
            self.lock.release()
            self.start_serving()
            self.lock.acquire()
        if self.size == self.allocated and not self.resize(max(64, 2 * self.allocated)):
            self.lock.release()
            raise MemoryError
        self.size += 1
        self.orders += 1
        self.settle(self.size - 1, Alarm(when, self.orders, retained(<PyObject*>timer)))
        cdef bint sooner = when < self.wake_at
        if sooner:
            self.wake_at = when
        self.lock.release()
        if sooner:
            self.bell.ring()
        return 0

    cdef bint remove(self, Timer timer) noexcept:
        self.lock.acquire()
        cdef PyObject* removed = self.extract(timer.place - 1) if timer.place else NULL
        cdef bint dismiss = self.sleeping_long and not self.size
        if dismiss:
            self.sleeping_long, self.wake_at = False, 0
        self.lock.release()
        if dismiss:
            self.bell.ring()
        Py_XDECREF(removed)
        return removed != NULL

    cdef bint fire_next(self, int64_t due) except -1:
        cdef PyObject* first = NULL
        self.lock.acquire()
        if self.size and self.heap[0].when <= due:
            if self.manual:
                self.manual_time.set(max(self.heap[0].when, self.manual_time.get()))
            first = self.extract(0)
        self.lock.release()
        if not first:
            return False
        timer = <Timer>checked(first)
        try:
            timer.fire()
        except BaseException as error:
            report(None, error, None)
        return True

    cdef int start_serving(self) except -1:
        with self.start_lock:
            if not self.served:
                claims = [None]
                thread_class("ewp-timers", self._serve, claims).start()
                self.claim_service(claims)
        return 0

    cdef bint claim_service(self, list claims) except -1:
        """Both the starter and its thread ask; the first decides whether the thread is needed."""
        with cython.critical_section(self):
            if claims[0] is None:
                self.lock.acquire()
                needed = not self.served
                self.served = True
                self.lock.release()
                claims[0] = needed
            return claims[0]

    def _serve(self, list claims):
        cdef int64_t orders_seen = -1, wake_at, moment
        cdef int _fired, generation = forks
        cdef bint quiet
        if not self.claim_service(claims):
            return
        while generation == forks:
            moment = now()
            for _fired in range(1024):
                if not self.fire_next(moment):
                    break
                orders_seen = -1  # what it set off is likely to need another timer soon
            self.lock.acquire()
            # An early wake_at stands even if its timer is gone, so that a stream of
            # short timeouts which never fire does not wake this thread for each one.
            if self.wake_at <= moment:
                quiet, orders_seen = self.orders == orders_seen, self.orders
                if quiet and not self.size:
                    self.served = False
                    self.lock.release()
                    return
                self.sleeping_long = quiet
                self.wake_at = NEVER if quiet else moment + TIMER_LINGER
            if self.size:
                self.wake_at = min(self.wake_at, self.heap[0].when)
            wake_at = self.wake_at
            self.lock.release()
            self.bell.wait(wake_at)

    cdef int forget_parent(self) except -1:
        # The timers are leaked: freeing them would run the parent's jobs' finalizers.
        while self.size:
            self.extract(self.size - 1)
        forget_holder(<PyObject*>self)
        self.served, self.wake_at = False, 0
        self.bell = Bell.__new__(Bell)
        self.start_lock = threading.RLock()
        return 0


cdef Clock real_clock = Clock()
system_clock = real_clock
