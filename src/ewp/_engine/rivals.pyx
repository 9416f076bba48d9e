# A busy thread that is handed the GIL keeps it for a whole switch interval, eight times a slice.
# The pool then earns as long a turn of its own, or it would get a ninth of the time.

cdef enum:
    LONGEST_CREDIT = 8 * MILLISECOND
    MOST_CONTENDERS = 2  # each one more takes from the rival's share


cdef struct Rivalry:
    int64_t handed_off_at  # or 0, once a worker has run again
    int64_t credit  # CPU time for which the workers need not hand the GIL off


cdef inline void earn_credit(Rivalry* rivalry, int64_t waited) noexcept:
    if waited >= UNFORCED_SLICE:
        rivalry.credit = min(waited + SLICE, <int64_t>LONGEST_CREDIT)


cdef inline void note_return(Rivalry* rivalry, int64_t moment) noexcept:
    if rivalry.handed_off_at:
        earn_credit(rivalry, moment - rivalry.handed_off_at)
        rivalry.handed_off_at = 0


cdef bint spends_credit(Worker worker, int64_t elapsed, int64_t used) noexcept:
    """Whether to go on after a slice. CPython may have given the rival its turn during it."""
    cdef Rivalry* rivalry = &worker.engine.rivalry
    if rivalry.credit <= 0:
        return False
    rivalry.credit -= used
    earn_credit(rivalry, elapsed - used)
    return rivalry.credit > 0 and running_workers(worker.hub) <= MOST_CONTENDERS
