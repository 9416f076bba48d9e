# A Stream's entries in the lanes. Each TICKET stands for the items that were fed between two other
# jobs, so that a map overtakes nothing. Redeeming it moves the horizon past them. Only
# `redeem_ticket` does not need the stream's lock.

cdef inline int64_t* tickets_of(Stream stream, Kind kind) noexcept:
    """How many of that kind are in the lanes."""
    return &stream.tickets[<int>kind - <int>TICKET]


cdef void issue_ticket(Stream stream, int lane, Kind kind) noexcept:
    if publish(&stream.engine.hub, lane, entry_for(retained(<PyObject*>stream), kind)):
        tickets_of(stream, kind)[0] += 1
    else:
        stream.lost_ticket = True
        Py_XDECREF(<PyObject*>stream)


cdef inline void queue_items_from(Stream stream, int64_t first) noexcept:
    cdef Lane* lane = &stream.engine.hub.lanes[<int>NORMAL_LANE]
    if tickets_of(stream, TICKET)[0] and (
        lane_end(lane) == stream.lane_end or not close_last_ticket(stream, first)
    ):
        return
    issue_ticket(stream, NORMAL_LANE, TICKET)
    stream.lane_end = lane_end(lane)


cdef bint close_last_ticket(Stream stream, int64_t end) noexcept:
    """Not for a worker's own map, which runs out of turn: its tickets might never be redeemed."""
    if not stream.engine.drop_in and waiting_worker(stream.engine.home) is not None:
        return False
    return (stream.ends.oldest or lane_open(&stream.ends)) and lane_push(&stream.ends, <Entry>end)


cdef inline void take_ticket(Stream stream, Kind kind) noexcept:
    tickets_of(stream, kind)[0] -= 1
    if kind == TICKET and tickets_of(stream, kind)[0]:
        stream.horizon = max(stream.horizon, <int64_t>lane_pop(&stream.ends))
    elif kind == TICKET and not stream.closed.get():
        stream.horizon = stream.fed


cdef inline void promote_items(Stream stream, int lane) noexcept:
    """A worker waits for the next or, with SIBLING_LANE, for one that is running."""
    if not stream.closed.get():
        stream.horizon = stream.fed
    if stream.claimed < stream.horizon and not (
        lane == SIBLING_LANE and tickets_of(stream, URGENT_TICKET)[0]
    ):
        issue_ticket(stream, lane, URGENT_TICKET)


cdef bint redeem_ticket(Stream stream, Kind kind, Frame* frame) noexcept:
    """Claim an item, and leave a ticket for the rest before this one can block."""
    stream.lock.acquire()
    take_ticket(stream, kind)
    cdef bint claimed = claim_before(stream, stream.horizon, frame)
    if stream.claimed < stream.horizon and not tickets_of(stream, FRONT_TICKET)[0]:
        issue_ticket(stream, STREAM_LANE, FRONT_TICKET)
    # A lent thread would retire after each item if it saw no more that are waited for.
    if kind == URGENT_TICKET and (stream.reader_waits or stream.engine.hub.attention.get()):
        promote_items(stream, SIBLING_LANE)
    stream.lock.release()
    return claimed
