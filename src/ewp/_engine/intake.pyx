# Accepting jobs: the producer's half of the hot path.

cdef enum:  # in place of a deadline for finding room
    TRY = 0
    UNCOUNTED_TRY = -1
    FOR_A_TURN = -2  # of a schedule: it is let in over the bound, and has no reader

cdef enum:
    NO_DELAY = -1


cdef bint passes_screen(Hub* hub) except -1:
    return hub.counts.gate.get() & SCREENED and not threading.current_thread().daemon


cdef bint admit_slowly(Engine engine, int64_t deadline) except -1:
    """Admit a job that the fast path could not. False for a try that is refused."""
    cdef Hub* hub = &engine.hub
    cdef int64_t waived = 0
    cdef Admission admission
    cdef bint overfill = deadline == FOR_A_TURN
    if is_inside(engine) and not engine.drop_in:
        waived = CLOSED
    # A call that has timed out may not outlast a shutdown, but queued jobs can depend on it too.
    if deadline > TRY and not engine.drop_in:
        overfill = waived or waiting_worker(engine.home) is not None
    try:
        while True:
            admission = admit(&hub.counts, waived, overfill)
            if admission == ADMITTED:
                return True
            if admission == NO_WORKER:
                start_first_worker(engine)
            elif admission == SHUT_OUT and not waived & SCREENED and passes_screen(hub):
                waived |= SCREENED
            elif admission == NO_ROOM and deadline == UNCOUNTED_TRY:
                return False
            elif admission == SHUT_OUT or not await_room(engine, deadline):
                break
            elif is_called_off():
                raise CancelledError("the job was no longer wanted when there was room for it")
    finally:
        offer_room(hub)
    hub.counts.rejected.add(1)
    if deadline == TRY:
        return False
    if admission == SHUT_OUT:
        host = engine.host()
        raise PoolClosed("the pool is shut down") if host is None else host.refusal()
    raise QueueFull(f"no room in the pool, whose capacity is {hub.counts.capacity}")


cdef int give_up_on_admitted(Hub* hub) except -1:
    count_cancelled(hub, 1)
    release(hub, 1)
    raise MemoryError


cdef inline int call_for_worker(Engine engine) except -1:
    # The stdlib's executor starts a thread inside `submit` whenever none is free.
    if unlikely(engine.drop_in) and engine.hub.workers.get() < engine.hub.ceiling.get():
        grow_eagerly(engine)
    return summon_worker(engine)


cdef bint needs_task(Engine engine, PyObject* fn) except -1:
    if not PyCallable_Check(fn) and not engine.drop_in:
        raise TypeError(f"fn must be callable, not {type(<object>fn).__name__}")
    return wrapped_in(fn) is not None


cdef inline object accept(Engine engine, PyObject** args, Py_ssize_t nargs, PyObject* kwnames,
                          bint wants_future, int64_t deadline):
    """`args` starts with the function. Returns a Future or True, or None for a refused try."""
    if unlikely(nargs < 1):
        raise TypeError("missing the positional argument 'fn', the function to run")
    cdef PyObject* fn = args[0]
    if unlikely(not is_plain_function(fn)) and needs_task(engine, fn):
        return accept_task(engine, args, nargs, kwnames, wants_future, deadline, NO_DELAY)
    accepted = new_future(engine.home) if wants_future else True
    # Borrowed, so read last: an allocation can run a finalizer that sets a variable.
    cdef PyObject* variables = current_variables()
    if likely(variables == no_variables) or engine.drop_in:
        variables = NULL

    cdef Entry entry
    cdef Packed* packed
    cdef bint admitted = may_borrow(&engine.favourite, fn, variables) and (
        admit(&engine.hub.counts, 0, False) == ADMITTED
    )
    cdef bint borrows = admitted and may_borrow(&engine.favourite, fn, variables)
    if not wants_future and likely(nargs == 1) and likely(not kwnames) and (
        borrows or likely(not variables)
    ):
        entry = entry_for(fn, BORROWED) if borrows else entry_for(shared(fn), BARE)
    else:
        packed = pack(fn, args + 1, nargs - 1, kwnames, borrows)
        if not packed:
            if admitted:
                give_up_on_admitted(&engine.hub)
            raise MemoryError
        packed.variables = variables if borrows else shared(variables)
        if wants_future:
            (<FutureCore>accepted).packed = packed
            entry = entry_for(shared(<PyObject*>accepted), WITH_FUTURE)
        else:
            entry = entry_for(packed, PACKED)

    if not admitted and unlikely(admit(&engine.hub.counts, 0, False) != ADMITTED):
        if not admit_or_drop(engine, entry, deadline):
            return None
    # From admission to here nothing may run Python code or detach: workers wait for this entry.
    if unlikely(not publish(&engine.hub, NORMAL_LANE, entry)):
        try:
            give_up_on_admitted(&engine.hub)
        finally:
            drop_unpublished(entry)
    call_for_worker(engine)
    return accepted


cdef void drop_unpublished(Entry entry) noexcept:
    if kind_of(entry) == WITH_FUTURE:
        discard((<FutureCore>target_of(entry)).packed)
    drop_entry(entry)


cdef bint admit_or_drop(Engine engine, Entry entry, int64_t deadline) except -1:
    cdef bint admitted = False
    try:
        admitted = admit_slowly(engine, deadline)
    finally:
        if not admitted:
            drop_unpublished(entry)
    return admitted


cdef object accept_task(Engine engine, PyObject** args, Py_ssize_t nargs, PyObject* kwnames,
                        bint wants_future, int64_t deadline, int64_t delay):
    cdef int64_t asked_at
    cdef Task task = new_task(engine, wants_future and deadline != FOR_A_TURN)
    task.fill(args[0], args + 1, nargs - 1, kwnames)
    if delay > 0:
        task.due_at = engine.clock.wall() + delay / 1e9
    future, wrapped = task.future, wrapped_in(args[0])
    if admit(&engine.hub.counts, 0, False) != ADMITTED:
        asked_at = engine.clock.read()
        if not admit_slowly(engine, deadline):
            return None
        if delay > 0:  # the wait for room is part of it
            delay = max(delay - (engine.clock.read() - asked_at), 0)
    task.begin(wrapped, delay)
    raise_deferred()
    return future if wants_future else True


cdef object accept_call(Engine engine, object fn, tuple args, dict kwargs,
                        int64_t deadline, int64_t delay):
    """`accept`, for arguments that are already a tuple and a dict."""
    cdef tuple items = (fn, *args, *kwargs.values()) if kwargs else (fn, *args)
    cdef tuple names = tuple(kwargs) if kwargs else None
    cdef PyObject* kwnames = <PyObject*>names if kwargs else NULL
    cdef PyObject** vector = items_of(<PyObject*>items)
    if delay == NO_DELAY:
        return accept(engine, vector, 1 + len(args), kwnames, True, deadline)
    if not callable(fn):
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    return accept_task(engine, vector, 1 + len(args), kwnames, True, deadline, delay)
