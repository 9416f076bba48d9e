# The items of a map. A ticket in the lanes stands for all of them, and workers claim them
# one at a time, so tiny items cost no entry each and slow ones still spread out.

cdef enum:
    LARGEST_FEED = 256

cdef object cancelled_item = object()


@cython.final
@cython.internal
cdef class Stream:
    """Positions run read <= done <= claimed <= admitted <= fed.

    The cell for a position holds its argument until it is claimed, then nothing, then its
    outcome. Unordered, outcomes fill the cells in the order they come.
    """

    cdef char _apart_from_reference_count[CACHE_LINE]
    cdef Engine engine
    cdef object fn
    cdef object variables  # of the context that each item runs in
    cdef bint star, ordered
    cdef bint whole_jobs  # each item is submitted, and has a Delivery
    cdef object submit  # a subclass's own, which must see every item; else None
    cdef PyObject** cells
    cdef int64_t mask, fed
    cdef char _apart_from_workers[CACHE_LINE]
    cdef Lock lock
    cdef int64_t claimed, admitted
    cdef int64_t horizon  # items before this have had their wait in NORMAL_LANE
    cdef int64_t tickets[3]  # see tickets.pyx
    cdef Lane ends  # for each TICKET but the last, the position after its items
    cdef int64_t lane_end  # of NORMAL_LANE, just after the last
    cdef bint lost_ticket  # to a lack of memory
    cdef PyObject* oldest  # of the Deliveries that are listed
    cdef PyObject* newest
    cdef PyObject* unpromoted  # the oldest that has not been promoted
    cdef Word done
    cdef Word closed
    cdef Word spent  # closed, with nothing left to claim
    cdef bint reader_waits
    cdef Bell bell
    cdef char _apart_from_reader[CACHE_LINE]
    cdef int64_t read, known_done  # the reader's own

    def __cinit__(self):
        self.bell = Bell.__new__(Bell)
        self.mask = -1

    def __dealloc__(self):
        cdef int64_t position
        for position in range(self.read, self.fed):
            Py_XDECREF(self.cells[position & self.mask])
        free(self.cells)
        lane_trim(&self.ends, NULL)


cdef traverseproc traverse_fields = (<PyTypeObject*>Stream).tp_traverse


cdef int traverse_stream(PyObject* stream, visitproc visit, void* argument) noexcept:
    """An unread error's traceback can lead back to the iterator, so the collector must see it."""
    cdef int64_t position
    cdef PyObject* cell
    cdef int stop = traverse_fields(stream, visit, argument)
    for position in range((<Stream>stream).read, (<Stream>stream).fed):
        cell = (<Stream>stream).cells[position & (<Stream>stream).mask]
        if cell and not stop:
            stop = visit(cell, argument)
    return stop


(<PyTypeObject*>Stream).tp_traverse = <traverseproc>traverse_stream


cdef int grow_cells(Stream stream) except -1:
    cdef int64_t position, before = stream.mask + 1, size = max(2 * before, <int64_t>LARGEST_FEED)
    stream.lock.acquire()
    cdef PyObject** cells = <PyObject**>realloc(stream.cells, size * sizeof(PyObject*))
    if cells:
        for position in range(max(stream.read, before), stream.fed):
            cells[position & (size - 1)] = cells[position & stream.mask]
        stream.cells, stream.mask = cells, size - 1
    stream.lock.release()
    if not cells:
        raise MemoryError
    return 0


cdef int feed(Stream stream, PyObject** items, int64_t count, int64_t deadline) except -1:
    """Add items, taking over their references if it succeeds.

    Those that find the pool full wait their turn in the stream, behind one that has a place.
    But they do not pass blocked producers, and whoever bounds a drop-in wants the input held back.
    """
    cdef Counters* counts = &stream.engine.hub.counts
    cdef int64_t index, places = count, more = count - 1
    for index in range(count):
        give_away_leaf(items[index])
    stream.lock.acquire()
    cdef Admission admission = admit_some(counts, &places, 0, False)
    if admission == NO_ROOM and stream.claimed < stream.admitted and not (
        stream.engine.drop_in or stream.engine.hub.producers.length.get()
    ):
        places = 0
    elif admission != ADMITTED:
        stream.lock.release()
        places = admit_slowly(stream.engine, deadline)
        if more and admit_some(counts, &more, CLOSED, False) == ADMITTED:
            places += more
        stream.lock.acquire()
    for index in range(count):
        stream.cells[(stream.fed + index) & stream.mask] = items[index]
    stream.admitted += places
    stream.fed += count
    queue_items_from(stream, stream.fed - count)
    stream.lock.release()
    cancel_if_ticketless(stream)
    return 0


# The next four need the stream's lock.

cdef inline void claim_next(Stream stream, Frame* frame) noexcept:
    cdef Hub* hub = &stream.engine.hub
    frame.index = stream.claimed
    frame.item = stream.cells[stream.claimed & stream.mask]
    stream.cells[stream.claimed & stream.mask] = NULL
    stream.claimed += 1
    # The next in turn takes over this item's place, or a spare one goes to a blocked producer.
    if stream.admitted < stream.fed and (
        stream.claimed == stream.admitted or not hub.producers.length.get()
    ):
        stream.admitted += 1
        hub.counts.gate.add(1 << GATE_SHIFT)
    hub.counts.taken.add(1)


cdef inline bint claim_before(Stream stream, int64_t end, Frame* frame) noexcept:
    if stream.claimed >= end:
        return False
    frame.kind = TICKET
    frame.fn = <PyObject*>stream.fn
    frame.owner = retained(<PyObject*>stream)
    claim_next(stream, frame)
    return True


cdef inline void put_outcome(Stream stream, int64_t position, PyObject* outcome) noexcept:
    cdef int64_t done = stream.done.get()
    stream.cells[(position if stream.ordered else done) & stream.mask] = outcome
    while done < stream.claimed and stream.cells[done & stream.mask]:
        done += 1
    stream.done.set(done)


cdef inline bint reader_is_due(Stream stream) noexcept:
    if stream.reader_waits and stream.done.get() > stream.read:
        stream.reader_waits = False
        return True
    return False


cdef inline bint claim_item(Stream stream, Frame* frame) noexcept:
    stream.lock.acquire()
    cdef bint claimed = claim_before(stream, stream.horizon, frame)
    stream.lock.release()
    return claimed


cdef bint claim_any_item(Stream stream, Frame* frame) noexcept:
    stream.lock.acquire()
    cdef bint claimed = claim_before(stream, stream.fed, frame)
    stream.lock.release()
    return claimed


cdef void hand_in_ticket(Stream stream, Kind kind) noexcept:
    stream.lock.acquire()
    take_ticket(stream, kind)
    stream.lock.release()


cdef inline void deposit(Stream stream, int64_t position, PyObject* outcome,
                         Ending ending) noexcept:
    """Takes over the reference to `outcome`."""
    if ending == CANCELLED:
        Py_XDECREF(outcome)
        outcome = retained(<PyObject*>cancelled_item)
    give_away_leaf(outcome)
    stream.lock.acquire()
    put_outcome(stream, position, outcome)
    cdef bint ring = reader_is_due(stream)
    stream.lock.release()
    if ring:
        stream.bell.ring()


cdef inline bint trade_for_next(Worker worker, Stream stream, Frame* frame,
                                PyObject* result) noexcept:
    """Deposit `result` and put the next item into the same frame, or do neither."""
    cdef PyObject* item = frame.item
    cdef bint traded, ring = False
    give_away_leaf(result)
    worker.guard.acquire()
    stream.lock.acquire()
    traded = stream.claimed < stream.horizon and not (
        worker.hub.attention.get() or worker.hub.in_side_lanes.get() or frame.interrupted
    )
    if traded:
        worker.hub.counts.ended[<int>COMPLETED].add(1)
        put_outcome(stream, frame.index, result)
        ring = reader_is_due(stream)
        claim_next(stream, frame)
    stream.lock.release()
    worker.guard.release()
    if ring:
        stream.bell.ring()
    if traded:
        offer_room(worker.hub)
        if keeps_numbers_apart(worker):
            free_numbers(&item, 1)
        Py_XDECREF(item)
    return traded


cdef PyObject* run_further_items(Worker worker, Frame* frame, PyObject* result) noexcept:
    """Go on with the frame's stream until its pace is due a check. Returns the last result."""
    cdef int64_t finished = 0
    while (result and worker.pace.countdown > 1 and not frame.job
           and not is_left_undone(result, True)
           and trade_for_next(worker, <Stream>frame.owner, frame, result)):
        finished += 1
        worker.pace.countdown -= 1
        result = invoke_isolated(worker, frame, False)
    worker.pace.since_rest += finished
    worker.hub.counts.released.add(finished)  # the item in hand keeps the pool from draining
    if result:
        free_returned_objects()
    return result


cdef inline void cancel_if_ticketless(Stream stream) noexcept:
    if stream.lost_ticket:
        stream.lost_ticket = False
        cancel_items(stream, None)


cdef int cancel_items(Stream stream, list unstarted) except -1:
    """Cancel the unclaimed items, and add them to `unstarted` unless that is None."""
    cdef Hub* hub = &stream.engine.hub
    cdef int64_t index
    stream.lock.acquire()
    cdef int64_t first = stream.claimed, count = stream.fed - first
    # Without memory for this the items are leaked, which is better than leaving them unsettled.
    cdef PyObject** items = <PyObject**>malloc(max(count, 1) * sizeof(PyObject*))
    hub.counts.gate.add((stream.fed - stream.admitted) << GATE_SHIFT)
    count_cancelled(hub, count)
    for index in range(count):
        if items:
            items[index] = stream.cells[(first + index) & stream.mask]
        stream.cells[(first + index) & stream.mask] = NULL
    stream.claimed = stream.admitted = stream.fed
    for index in range(count):
        put_outcome(stream, first + index, retained(<PyObject*>cancelled_item))
    cdef bint ring = reader_is_due(stream)
    stream.lock.release()
    if ring:
        stream.bell.ring()
    release(hub, count)
    if not items:
        raise MemoryError
    try:
        for index in range(count if unstarted is not None else 0):
            item = <object>items[index]
            unstarted.append(job_for(stream.fn, item if stream.star else (item,)))
    finally:
        for index in range(count):
            Py_XDECREF(items[index])
        free(items)
    return 0


cdef bint has_outcome(void* stream) noexcept nogil:
    return (<Stream>stream).done.get() > (<Stream>stream).read


cdef bint await_outcome(Stream stream, int64_t deadline) except -1:
    cdef Home home = stream.engine.home
    cdef Worker worker = waiting_worker(home)
    cdef int64_t began = begin_wait()
    if home.forked:
        raise RuntimeError("this map's jobs were left in the parent process by a fork")
    while worker is not None and deadline == NEVER and run_nested(worker, None, stream):
        if has_outcome(<void*>stream):
            return True
    if began >= deadline:
        return False
    if worker is None and let_outcomes_gather(
        &stream.engine.hub, stream.fed - stream.read, deadline
    ) and has_outcome(<void*>stream):
        return True
    cdef bint in_bulk = PARALLEL and stream.fed - stream.read > SMALLEST_BACKLOG
    if spin_detached(&home.patience, has_outcome, <void*>stream, GATHERING_PAUSE if in_bulk else 0):
        return True
    cdef bint nested = worker is not None and not stream.engine.drop_in
    cdef int lane = worker.children_lane if nested else OUTERMOST_LANE
    cdef int64_t urgent = nested and stream.whole_jobs and not promote_deliveries(stream, lane)
    stream.engine.hub.urgent.add(urgent)
    try:
        while True:
            stream.lock.acquire()
            stream.reader_waits = must_wait = not has_outcome(<void*>stream)
            if must_wait and nested:
                promote_items(stream, lane if stream.claimed == stream.done.get() else SIBLING_LANE)
            stream.lock.release()
            cancel_if_ticketless(stream)
            if not must_wait or not wait_stalled(worker, stream.bell, deadline):
                break
    finally:
        stream.engine.hub.urgent.add(-urgent)
    learn_patience(&home.patience, began)
    return has_outcome(<void*>stream)
