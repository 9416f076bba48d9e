# Under a GIL, threads that are woken together would all find it held, and have to be woken again.
# So each is woken by the one before it, just before that one asks for the GIL. No step of this
# relay needs the GIL, so a thread that keeps it cannot slow the relay down.

cdef enum:
    PASSED = 1  # in place of a successor

cdef Parker* last_in_relay = NULL


cdef inline void join_relay(Parker* parker) noexcept:
    parker.successor.store(0)
    parker.relay = 1 + forks  # a thread that a fork has left behind would never pass it on


cdef void wake_in_turn(Parker* parker) noexcept:
    global last_in_relay
    cdef Parker* before = last_in_relay
    cdef intptr_t nobody = 0
    if not PARALLEL and parker.relay == 1 + forks:
        last_in_relay = parker
        if before:
            parker.is_relayed = before.successor.compare_exchange_strong(nobody, <intptr_t>parker)
    if not parker.is_relayed:
        unpark(parker)


cdef inline void pass_relay(Parker* parker) noexcept nogil:
    unpark(<Parker*>parker.successor.exchange(PASSED))


cdef inline bint leave_relay(Parker* parker, bint woken) noexcept:
    """Returns whether it has been woken after all."""
    global last_in_relay
    if parker.is_relayed and not woken:  # the parker must outlast the unpark that is on its way
        woken = park(parker, NEVER)
    parker.relay = parker.is_relayed = 0
    if last_in_relay == parker:
        last_in_relay = NULL
    return woken
