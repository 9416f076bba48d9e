# The lock-free ring, and the lane that chains ever larger rings so that memory
# follows use. Nothing here touches Python. The bound is kept in counters.pyx.

ctypedef uintptr_t Entry  # opaque here; 0 means none
ctypedef bint (*EntryTest)(Entry entry) noexcept nogil

cdef enum:
    FIRST_RING_SHIFT = 6

cdef extern from *:
    const int64_t RING_CLOSED "(INT64_C(1) << 62)"


cdef struct Slot:
    Word stamp  # 2 * lap while free for that lap, plus 1 once filled; zeroed memory is ready
    Entry entry


cdef struct Ring:
    Word head  # next position to pop; position = lap << shift | index
    char _apart_from_tail[CACHE_LINE]
    Word tail  # next position to push, plus RING_CLOSED once the ring has a successor
    char _apart_from_fixed[CACHE_LINE]
    Word successor  # Ring*
    int shift
    int64_t mask
    Slot slots[1]  # and as many more as it has room for


cdef struct Lane:
    Word head  # Ring* that consumers are on
    Word tail  # Ring* that producers are on
    Ring* oldest  # a passed ring stays until lane_trim, as a slow thread may still read it


cdef inline Ring* ring_at(Word* word) noexcept nogil:
    return <Ring*><intptr_t>word.get()


cdef Ring* ring_new(int shift) noexcept nogil:
    cdef Ring* ring = <Ring*>calloc(1, sizeof(Ring) + (sizeof(Slot) << shift))
    if ring:
        ring.shift = shift
        ring.mask = (<int64_t>1 << shift) - 1
    return ring


cdef inline bint ring_push(Ring* ring, Entry entry) noexcept nogil:
    """False if the ring is full or closed."""
    cdef int64_t tail, vacant, stamp
    cdef Slot* slot
    while True:
        tail = ring.tail.get()
        if unlikely(tail & RING_CLOSED != 0):
            return False
        slot = &ring.slots[tail & ring.mask]
        vacant = (tail >> ring.shift) * 2
        stamp = slot.stamp.get()
        if unlikely(stamp < vacant):
            return False
        if likely(stamp == vacant and ring.tail.swap_if(tail, tail + 1)):
            slot.entry = entry
            slot.stamp.set(vacant + 1)
            return True


cdef inline Entry ring_pop(Ring* ring) noexcept nogil:
    """0 if the ring is empty, or its first slot is claimed but not yet stamped."""
    cdef int64_t head, filled, stamp
    cdef Slot* slot
    cdef Entry entry
    while True:
        head = ring.head.get()
        slot = &ring.slots[head & ring.mask]
        filled = (head >> ring.shift) * 2 + 1
        stamp = slot.stamp.get()
        if unlikely(stamp < filled):
            return 0
        if likely(stamp == filled and ring.head.swap_if(head, head + 1)):
            entry = slot.entry
            slot.stamp.set(filled + 1)
            return entry


cdef inline bint ring_is_spent(Ring* ring) noexcept nogil:
    cdef int64_t tail = ring.tail.get()
    return tail == ring.head.get() | RING_CLOSED


cdef int64_t ring_gather(Ring* ring, EntryTest is_stale) noexcept nogil:
    """Move stale entries to the front, keeping the others in order, and count them.

    Producers may push meanwhile; no consumer may pop.
    """
    cdef int64_t head = ring.head.get(), end = head, kept, position
    cdef Slot* here
    cdef Slot* there
    while ring.slots[end & ring.mask].stamp.get() == (end >> ring.shift) * 2 + 1:
        end += 1
    kept = end
    for position in range(end - 1, head - 1, -1):
        here = &ring.slots[position & ring.mask]
        if not is_stale(here.entry):
            kept -= 1
            there = &ring.slots[kept & ring.mask]
            here.entry, there.entry = there.entry, here.entry
    return kept - head


cdef bint lane_open(Lane* lane) noexcept nogil:
    lane.oldest = ring_new(FIRST_RING_SHIFT)
    lane.head.set(<intptr_t>lane.oldest)
    lane.tail.set(<intptr_t>lane.oldest)
    return lane.oldest != NULL


cdef bint lane_extend(Lane* lane, Ring* ring, int shift) noexcept nogil:
    """Move producers from `ring` to its successor. False if out of memory."""
    cdef Ring* fresh
    if not ring.successor.get():
        fresh = ring_new(shift)
        if not fresh:
            return False
        if not ring.successor.swap_if(0, <intptr_t>fresh):
            free(fresh)
    # Closing first keeps order: nothing enters a ring once its successor has an entry.
    ring.tail.set_bits(RING_CLOSED)
    lane.tail.swap_if(<intptr_t>ring, ring.successor.get())
    return True


cdef inline bint lane_push(Lane* lane, Entry entry) noexcept nogil:
    """False if out of memory."""
    cdef Ring* ring
    while True:
        ring = ring_at(&lane.tail)
        if likely(ring_push(ring, entry)):
            return True
        if not lane_extend(lane, ring, ring.shift + 1):
            return False


cdef inline Entry lane_pop(Lane* lane) noexcept nogil:
    cdef Ring* ring
    cdef Entry entry
    while True:
        ring = ring_at(&lane.head)
        entry = ring_pop(ring)
        if likely(entry != 0) or not ring_is_spent(ring):
            return entry
        lane.head.swap_if(<intptr_t>ring, ring.successor.get())


cdef inline int64_t lane_end(Lane* lane) noexcept nogil:
    """Changes with each push."""
    cdef Ring* ring = ring_at(&lane.tail)
    return ring.tail.get() ^ <int64_t>ring.shift << 56


cdef void lane_trim(Lane* lane, Ring* keep) noexcept nogil:
    """Free the rings before `keep`, which no other thread may still be using."""
    cdef Ring* ring
    while lane.oldest != keep:
        ring = lane.oldest
        lane.oldest = ring_at(&ring.successor)
        free(ring)
    lane.head.set(<intptr_t>keep)
