# A busy thread that is handed the GIL keeps it for a whole switch interval, eight times a slice.
# The workers then earn as long a turn, or they would get a ninth of the time.

cdef enum:
    LONGEST_CREDIT = 8 * MILLISECOND
    MOST_CONTENDERS = 2  # each one more takes from the rival's share


cdef struct Rivalry:
    int64_t looked_at  # when a worker last showed that it has the GIL
    bint handed_off  # since then
    int64_t credit, spent  # CPU time for which nobody need hand the GIL off


cdef Rivalry rivalry  # one for all pools, which would else take each other for rivals


cdef inline void note_running(int64_t moment) noexcept:
    cdef int64_t gap = moment - rivalry.looked_at
    # Late in a turn, CPython itself gives the rival the GIL.
    if gap >= UNFORCED_SLICE and (
        rivalry.handed_off or UNFORCED_SLICE <= rivalry.spent < rivalry.credit
    ):
        rivalry.credit, rivalry.spent = min(gap + SLICE, <int64_t>LONGEST_CREDIT), 0
    rivalry.looked_at, rivalry.handed_off = moment, False


cdef inline bint spends_credit(Hub* hub, int64_t used) noexcept:
    """Whether to go on after a slice that has used that much."""
    rivalry.spent += used
    return rivalry.spent < rivalry.credit and running_workers(hub) <= MOST_CONTENDERS
