# The job counters, and admission: the one step that decides whether a job is accepted.

cdef enum:  # the low bits of the gate
    UNSTAFFED = 1  # no worker is alive
    CLOSED = 2  # only the pool's own jobs may submit
    SEALED = 4  # nobody may
    SCREENED = 8  # the process is exiting, and daemon threads may not
    GATE_SHIFT = 4

cdef enum Admission:
    ADMITTED
    NO_ROOM
    NO_WORKER
    SHUT_OUT

cdef enum Ending:
    COMPLETED
    FAILED
    CANCELLED
    DISCARDED


cdef struct Counters:
    char _apart_from_before[CACHE_LINE]
    Word gate  # pushed << GATE_SHIFT | flags, so that a push cannot race a close or a retirement
    Word admit_until  # a past room_until(), which spares producers the consumers' cache line
    char _apart_from_consumers[CACHE_LINE]
    Word taken  # jobs that are no longer ready: running, waiting or ended
    Word ended[4]  # by Ending; counted before the outcome is visible
    Word released  # ended jobs whose callbacks have run too
    char _apart_from_rare[CACHE_LINE]
    Word waiting  # jobs in a delay, a backoff or the line for a key
    Word has_waited  # once set, room can shrink, and admit_until is no longer trusted
    Word rejected
    int64_t capacity  # NEVER if unbounded


cdef inline int64_t pushed(Counters* counts) noexcept nogil:
    return counts.gate.get() >> GATE_SHIFT


cdef inline int64_t jobs_run(Counters* counts) noexcept nogil:
    return counts.ended[<int>COMPLETED].get() + counts.ended[<int>FAILED].get()


cdef inline int64_t processed(Counters* counts) noexcept nogil:
    return (jobs_run(counts)
            + counts.ended[<int>CANCELLED].get() + counts.ended[<int>DISCARDED].get())


# Each difference below reads what it subtracts first, so a race can only overstate it.

cdef inline int64_t ready(Counters* counts) noexcept nogil:
    """Jobs that lack only a worker, counted from just before they enter a lane."""
    cdef int64_t taken = counts.taken.get()
    return pushed(counts) - taken


cdef inline int64_t ready_or_running(Counters* counts) noexcept nogil:
    cdef int64_t others = processed(counts)
    others += counts.waiting.get()
    return pushed(counts) - others


cdef inline bint drained(Counters* counts) noexcept nogil:
    cdef int64_t released = counts.released.get()
    return pushed(counts) == released


cdef inline bint only_waiting(Counters* counts) noexcept nogil:
    cdef int64_t others = counts.released.get()
    others += counts.waiting.get()
    return pushed(counts) == others


cdef inline int64_t room_until(Counters* counts) noexcept nogil:
    """The value of `pushed` at which the pool is full."""
    cdef int64_t waiting, taken
    while True:
        waiting = counts.waiting.get()
        taken = counts.taken.get()
        if waiting == counts.waiting.get():
            return counts.capacity + taken - waiting


cdef inline int64_t room(Counters* counts) noexcept nogil:
    cdef int64_t so_far = pushed(counts)
    return room_until(counts) - so_far


cdef inline Admission admit_some(
    Counters* counts, int64_t* jobs, int64_t waived, bint overfill
) noexcept nogil:
    """Count as many of `jobs` as fit, unless a flag that is not `waived` is up."""
    cdef int64_t gate, flags, until
    while True:
        gate = counts.gate.get()
        flags = gate & (UNSTAFFED | CLOSED | SEALED | SCREENED) & ~waived
        if unlikely(flags != 0):
            return NO_WORKER if flags == UNSTAFFED else SHUT_OUT
        if unlikely((gate >> GATE_SHIFT) + jobs[0] > counts.admit_until.get()
                    or counts.has_waited.get()):
            until = room_until(counts)
            if not overfill:
                if gate >> GATE_SHIFT >= until:
                    return NO_ROOM
                jobs[0] = min(jobs[0], until - (gate >> GATE_SHIFT))
            counts.admit_until.set(until)
        if likely(counts.gate.swap_if(gate, gate + (jobs[0] << GATE_SHIFT))):
            return ADMITTED
        back_off()


cdef inline Admission admit(Counters* counts, int64_t waived, bint overfill) noexcept nogil:
    cdef int64_t jobs = 1
    return admit_some(counts, &jobs, waived, overfill)


cdef inline void count_waiting(Counters* counts) noexcept nogil:
    if not counts.has_waited.get():
        counts.has_waited.set_bits(1)
    counts.waiting.add(1)
