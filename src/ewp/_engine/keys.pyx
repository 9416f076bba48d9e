# Who holds each key, and who is next. Every change is one critical section of the table that
# runs no Python code: keys are hashed and compared outside it, and removed by identity.

cdef enum Standing:
    OUTSIDE
    IN_LINE
    HOLDING
    LINGERING  # released, but counted until its timer fires


@cython.final
@cython.internal
@cython.no_gc
cdef class KeyLine:
    """One key. It is in its table for as long as it has a holder."""

    cdef object key
    cdef Py_hash_t code  # its hash
    cdef KeyLine twin  # the next with the same hash
    cdef Py_ssize_t holders
    cdef object taker  # the identity of the job that opened it, if that did not mean to wait
    cdef object claim
    cdef Place holding  # the newest of the jobs' places that are HOLDING
    cdef Place first, last  # the waiters
    cdef Py_ssize_t pressing  # how many of those may hold up a worker
    cdef Place lingering  # the latest


@cython.final
cdef class Place(Hook):
    """A turn at a key. A job's place is released when the steps that took it end."""

    cdef KeyTable table
    cdef Task task  # until its steps end
    cdef Py_ssize_t limit
    cdef int forks
    cdef readonly FutureCore turn  # done when the key is held; None if it was free
    cdef readonly bint nested  # the job held the key already
    cdef bint is_retry  # within a window that the job itself has begun
    cdef int64_t started, span
    cdef bint lapses
    cdef KeyLine former_line  # while it has been given back: see rates.pyx
    # Guarded by the table's critical section.
    cdef Standing standing
    cdef KeyLine line
    cdef Place ahead, behind
    cdef bint presses
    cdef int64_t until

    def __init__(self):
        raise TypeError("places are made by a KeyTable")

    def release(self, after=0.0):
        """Free the key, `after` that long. Only the first call counts."""
        self.release_in(nanoseconds(as_seconds(after, "after")))
        raise_deferred()

    def keep(self, double seconds):
        """When the steps end, hold on until the call started that long ago."""
        self.span = nanoseconds(seconds)

    def lapse(self, double seconds):
        """Hold the key until the call started that long ago, whether or not it has ended."""
        self.span, self.lapses = nanoseconds(seconds), True

    def adopt_key(self):
        """Having waited for the key, count as the job that opened it."""
        cdef object identity = whole_job(self.task).identity
        with cython.critical_section(self.table):
            if self.standing == HOLDING:
                self.line.taker = identity

    @property
    def claim(self):
        """What the key's holder has of a shared locker. Nested places see it too."""
        with cython.critical_section(self.table):
            return None if self.line is None else self.line.claim

    @claim.setter
    def claim(self, claim):
        with cython.critical_section(self.table):
            if self.line is not None:  # the old one is dropped outside
                self.line.claim, claim = claim, self.line.claim

    @property
    def age(self):
        """Seconds since the call started."""
        return 0.0 if self.started == NEVER else (self.clock.read() - self.started) / 1e9

    cdef int start(self) except -1:
        self.started = self.clock.read()
        return self.release_in(self.span) if self.lapses else 0

    cdef int end(self) except -1:
        cdef bint is_kept = self.span and self.started != NEVER
        try:
            return self.release_in(
                max(self.started + self.span - self.clock.read(), 0) if is_kept else 0
            )
        finally:
            self.task = None

    cdef int fire(self) except -1:
        return self.table.vacate(self, True)

    cdef int release_in(self, int64_t delay) except -1:
        cdef bint lingers = False
        if delay and self.forks == forks:
            with cython.critical_section(self.table):
                lingers = self.standing == HOLDING
                if lingers:
                    leave_holding(self.line, self)
                    self.standing, self.until = LINGERING, min(self.clock.read() + delay, NEVER)
                    earlier, self.line.lingering = self.line.lingering, self
        if not lingers:
            return self.table.vacate(self, False)
        del earlier  # outlived the critical section
        try:
            self.clock.arm(self, self.until)
        except BaseException:
            self.fire()  # better early than never
            raise
        return 0


@cython.final
cdef class KeyTable:
    """Keys that a limited number may hold, each with a first-come line of those who wait."""

    cdef Index lines  # owns the newest KeyLine of each hash
    cdef Py_ssize_t size
    cdef Word forks
    cdef Lock renewal  # after a fork, in place of the critical section

    def __cinit__(self):
        self.forks.set(forks)

    def __dealloc__(self):
        if self.forks.get() == forks:
            index_free(&self.lines)

    def __len__(self):
        self.forget_parent()
        with cython.critical_section(self):
            return self.size

    def take(self, Task job not None, key, Py_ssize_t limit=1):
        """A place for the job, which must yield its `turn` if it has one."""
        cdef Place place = self.new_place(job, limit)
        self.enter(place, key, job, True)
        return place

    def try_take(self, Task job, key, bint is_retry=False):
        """A place that holds the key, or None if another job does. With no job, release it."""
        cdef Place place = self.new_place(job, 1)
        place.is_retry = is_retry
        return place if self.enter(place, key, job, False) else None

    cdef Place new_place(self, Task job, Py_ssize_t limit):
        cdef Place place = Place.__new__(Place)
        PyObject_GC_UnTrack(<void*>place)  # it is in no cycle that outlasts its turn
        place.table, place.limit, place.forks, place.started = self, limit, forks, NEVER
        place.clock = real_clock if job is None else job.clock
        if job is not None:
            add_hook(job, place, True)
            place.task = job
        return place

    cdef bint enter(self, Place place, object key, Task job, bint waits) except -1:
        cdef Task taker = None if waits or job is None else whole_job(job)
        cdef KeyLine head, line
        cdef Place stale
        cdef bint is_its_own
        cdef FutureCore turn = None
        cdef Py_hash_t code = hash(key)
        self.forget_parent()
        if taker is not None and taker.identity is None:
            taker.identity = object()
        while True:
            head = line = stale = None
            await_unlocked(<PyObject*>self)
            with cython.critical_section(self):
                head = self.newest_line(code)
                if head is None:
                    return self.open_line(place, key, code, taker)
            line = self.find(head, key)
            if line is None:
                with cython.critical_section(self):
                    if self.newest_line(code) is head:  # or else this very key may have come
                        return self.open_line(place, key, code, taker)
                continue
            if waits and holds(job, line, place.limit):
                place.nested = True
                return True
            # A job is no duplicate of its own outer wrapper, or of its own earlier attempt.
            is_its_own = taker is not None and line.taker is taker.identity and (
                place.is_retry or holds(job, line, place.limit)
            )
            await_unlocked(<PyObject*>self)
            with cython.critical_section(self):
                in_table = line.holders > 0
                place.nested = in_table and is_its_own
                if place.nested or (in_table and line.first is None and line.holders < place.limit):
                    hold(line, place)
                    return True
                if in_table and turn is not None:
                    join_line(line, place, turn)
                    return True
                stale = line.lingering
            if not in_table:  # out here, as Cython leaks the object on a jump out of its section
                continue
            if waits:
                turn = new_future(None)
                turn.state.set(PENDING | A_TURN)
            elif stale is not None and (
                stale.clock is not place.clock or stale.until <= stale.clock.read()
            ):  # its timer is late, or belongs to the clock of an earlier test
                stale.disarm()
                self.vacate(stale, True)
            else:
                return False

    cdef KeyLine find(self, KeyLine line, object key):
        cdef KeyLine twin
        while line is not None and not (line.key is key or line.key == key):
            with cython.critical_section(self):
                twin = line.twin
            line = twin
        return line

    # The next three need the critical section.

    cdef inline KeyLine newest_line(self, Py_hash_t code):
        cdef void* line = index_get(&self.lines, code)
        return <KeyLine>line if line else None

    cdef bint open_line(self, Place place, object key, Py_hash_t code, Task taker) except -1:
        cdef KeyLine line = KeyLine.__new__(KeyLine)
        line.key, line.code, line.twin = key, code, self.newest_line(code)
        if taker is not None:
            line.taker = taker.identity
        if not index_put(&self.lines, code, <void*>line):
            raise MemoryError
        Py_XINCREF(<PyObject*>line)
        if line.twin is not None:
            Py_XDECREF(<PyObject*>line.twin)
        self.size += 1
        hold(line, place)
        disown(<PyObject*>line)
        give_away(<PyObject*>key, NULL)
        return True

    cdef void close_line(self, KeyLine line) noexcept:
        cdef KeyLine before = self.newest_line(line.code)
        self.size -= 1
        if before is not line:
            while before.twin is not line:
                before = before.twin
            before.twin = line.twin
            return
        if line.twin is None:
            index_remove(&self.lines, line.code)
        else:
            index_put(&self.lines, line.code, retained(<PyObject*>line.twin))
        Py_XDECREF(<PyObject*>line)

    cdef int vacate(self, Place place, bint even_lingering) except -1:
        cdef KeyLine line
        cdef FutureCore turn
        cdef Task needed
        if place.forks != forks:
            return 0
        await_unlocked(<PyObject*>self)
        with cython.critical_section(self):
            if place.standing == OUTSIDE or (place.standing == LINGERING and not even_lingering):
                return 0
            line, place.line = place.line, None
            if place.standing == IN_LINE:
                leave_line(line, place)
            else:
                line.holders -= 1
            if place.standing == HOLDING:
                leave_holding(line, place)
            if line.lingering is place:
                line.lingering = None
            place.standing = OUTSIDE
            turn = next_turn(line)
            needed = line.holding.task if turn is not None and line.pressing else None
            if not line.holders:
                self.close_line(line)
        # An heir that was cancelled meanwhile still holds the key, and passes it on as it ends.
        while turn is not None:
            if needed is not None:
                hasten(needed)
            settle_quietly(turn)
            turn = needed = None
            with cython.critical_section(self):
                turn = next_turn(line)
                needed = line.holding.task if turn is not None and line.pressing else None
        return 0

    cdef int forget_parent(self) except -1:
        if self.forks.get() == forks:
            return 0
        self.renewal.acquire()
        if self.forks.get() != forks:
            forget_holder(<PyObject*>self)
            self.lines, self.size = Index(NULL, 0, 0), 0  # nothing of the parent's is finalized
            self.forks.set(forks)
        self.renewal.release()
        return 0


cdef inline void join_line(KeyLine line, Place place, FutureCore turn) noexcept:
    place.line, place.standing, place.turn, place.ahead = line, IN_LINE, turn, line.last
    if line.last is None:
        line.first = place
    else:
        line.last.behind = place
    line.last = place


cdef inline void leave_line(KeyLine line, Place place) noexcept:
    if place.ahead is None:
        line.first = place.behind
    else:
        place.ahead.behind = place.behind
    if place.behind is None:
        line.last = place.ahead
    else:
        place.behind.ahead = place.ahead
    place.ahead = place.behind = None
    line.pressing -= place.presses
    place.presses = False


cdef inline void hold(KeyLine line, Place place) noexcept:
    line.holders += 1
    place.line, place.standing = line, HOLDING
    if place.task is not None:
        place.behind, line.holding = line.holding, place
        if place.behind is not None:
            place.behind.ahead = place


cdef inline void leave_holding(KeyLine line, Place place) noexcept:
    if place.ahead is not None:
        place.ahead.behind = place.behind
    elif line.holding is place:
        line.holding = place.behind
    if place.behind is not None:
        place.behind.ahead = place.ahead
    place.ahead = place.behind = None


cdef inline FutureCore next_turn(KeyLine line):
    """Pass the key to the first in line, if it may hold it, who is yet to be told."""
    cdef Place heir = line.first
    if heir is None or line.holders >= heir.limit:
        return None
    leave_line(line, heir)
    hold(line, heir)
    return heir.turn


cdef bint holds(Task task, KeyLine line, Py_ssize_t limit) except -1:
    """Whether the job, or one that it was called from, has the key: it would wait for itself."""
    cdef Place place
    cdef list stack = task.stack  # its own, which no other thread changes
    while task is not None:
        for entry in stack:
            if type(entry) is not Place:
                continue
            place = <Place>entry
            if <PyObject*>place.line != <PyObject*>line or place.standing != HOLDING:
                continue
            if place.limit > limit:
                raise RuntimeError(
                    f"the job holds this key under a limit of {place.limit}, "
                    f"and cannot also wait for it under a limit of {limit}"
                )
            return True
        task = task.caller
        stack = None if task is None else copy_of_stack(task)
    return False
