# Waiting for a place in a full pool.

cdef enum:
    AMPLE_ROOM = 256
    PRODUCERS_TURN = 200 * MICROSECOND


cdef inline bint is_called_off() noexcept nogil:
    return role().called_off != NULL and role().called_off.get()


cdef bint has_room(void* hub) noexcept nogil:
    """Or no more reason to wait for it."""
    return room(&(<Hub*>hub).counts) > 0 or (<Hub*>hub).closing.get() or is_called_off()


cdef bint has_ample_room(void* hub) noexcept nogil:
    cdef Counters* counts = &(<Hub*>hub).counts
    return room(counts) >= min(counts.capacity, <int64_t>AMPLE_ROOM)


cdef bint linger_for_room(Engine engine, int64_t longest) noexcept:
    cdef Hub* hub = &engine.hub
    cdef bint jobs_block = running_workers(hub) > 2 * cpus.get() + 1
    if hub.counts.capacity > 4 * LONG_LEAD and (PARALLEL or jobs_block):
        # The workers have plenty to do, so places may as well gather.
        nap_detached(min(longest, <int64_t>(SLICE if jobs_block else GATHERING_PAUSE)))
        return has_room(hub)
    return spin_detached(&engine.for_room, has_ample_room, hub, min(hub.counts.capacity, 250) * 8)


cdef bint await_room(Engine engine, int64_t deadline) except -1:
    cdef Hub* hub = &engine.hub
    cdef int64_t began = begin_wait()
    if began >= deadline:
        return False
    cdef bint found
    if hub.producers.length.get() and began - engine.turn_began.get() > PRODUCERS_TURN:
        engine.turn_began.set(began)  # the next in line gets a turn
    else:
        hub.producers_waking.add(1)  # a spinner is as good as a producer that has been woken
        found = linger_for_room(engine, deadline - began)
        hub.producers_waking.add(-1)
        if found:
            return True
    found = wait_in_line(&hub.producers, &hub.producers_waking, has_room, hub, deadline)
    # What counts is how soon room came once it was this producer's turn.
    learn_patience(&engine.for_room, max(began, engine.turn_began.get()))
    engine.turn_began.set(now())
    return found


@cython.final
cdef class Lookout:
    """Waits for room that another thread can call off."""

    cdef Engine engine
    cdef Word called_off

    def __cinit__(self, Engine engine not None):
        self.engine = engine

    def wait(self):
        """Return once a place is free, the pool is closed, or after `call_off`, once."""
        cdef Hub* hub = &self.engine.hub
        cdef Word* before = watch_for(&self.called_off)
        try:
            wait_in_line(&hub.producers, &hub.producers_waking, has_room, hub, NEVER)
        finally:
            watch_for(before)
            self.called_off.clear_bits(1)
            offer_room(hub)

    def submit(self, submit, tuple args, dict kwargs):
        """`submit(*args, **kwargs)`, whose wait raises CancelledError after `call_off`."""
        cdef Word* before = watch_for(&self.called_off)
        try:
            return submit(*args, **kwargs)
        finally:
            watch_for(before)

    def call_off(self):
        self.called_off.set_bits(1)
        wake_called_off(&self.engine.hub, &self.called_off)


cdef inline void wake_called_off(Hub* hub, Word* called_off) noexcept:
    line_wake_called_off(&hub.producers, &hub.producers_waking, called_off)


cdef inline Word* watch_for(Word* called_off) noexcept:
    """Returns what this thread watched before."""
    cdef ThreadRole* me = role()
    cdef Word* before = me.called_off
    me.called_off = called_off
    return before
