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
    """They join the last ticket if nothing has queued behind it, or if memory is short."""
    cdef Lane* lane = &stream.engine.hub.lanes[<int>NORMAL_LANE]
    if tickets_of(stream, TICKET)[0] and (lane_end(lane) == stream.lane_end or not (
        (stream.ends.oldest or lane_open(&stream.ends)) and lane_push(&stream.ends, <Entry>first)
    )):
        return
    issue_ticket(stream, NORMAL_LANE, TICKET)
    stream.lane_end = lane_end(lane)


cdef inline void take_ticket(Stream stream, Kind kind) noexcept:
    tickets_of(stream, kind)[0] -= 1
    if kind == TICKET and tickets_of(stream, kind)[0]:
        stream.horizon = max(stream.horizon, <int64_t>lane_pop(&stream.ends))
    elif kind == TICKET and not stream.closed.get():
        stream.horizon = stream.fed


cdef inline void promote_items(Stream stream) noexcept:
    """As `promote`: a worker waits for them."""
    if not stream.closed.get():
        stream.horizon = stream.fed
    if stream.claimed < stream.horizon and not tickets_of(stream, URGENT_TICKET)[0]:
        issue_ticket(stream, HIGH_LANE, URGENT_TICKET)


cdef bint redeem_ticket(Stream stream, Kind kind, Frame* frame) noexcept:
    """Claim an item, and leave a ticket for the rest before this one can block."""
    stream.lock.acquire()
    take_ticket(stream, kind)
    cdef bint claimed = claim_before(stream, stream.horizon, frame)
    if stream.claimed < stream.horizon and not tickets_of(stream, FRONT_TICKET)[0]:
        issue_ticket(stream, STREAM_LANE, FRONT_TICKET)
    # A lent thread would retire after each item if it saw no more that are waited for.
    if kind == URGENT_TICKET and (stream.reader_waits or stream.engine.hub.attention.get()):
        promote_items(stream)
    stream.lock.release()
    return claimed
