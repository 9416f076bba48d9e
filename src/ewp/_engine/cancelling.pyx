# Cancelling queued jobs, and clearing away the entries that they leave in the lanes.

cdef enum:
    STALE_ENTRIES_TOLERATED = 1024

cdef object VACANT = object()


cdef void count_cancelled(Hub* hub, int64_t jobs) noexcept:
    hub.counts.taken.add(jobs)
    hub.counts.ended[<int>CANCELLED].add(jobs)
    offer_room(hub)


cdef void finish_cancelling(Engine engine, FutureCore future) noexcept:
    cdef PyObject* before = step_inside(engine)
    cdef Packed* packed = future.packed
    future.packed = NULL
    discard(packed)
    notify(future)
    role().inside = before
    release(&engine.hub, 1)


cdef int quiesce(Engine engine) except -1:
    """Return once every worker that is taking a job has seen `attention` as it is now."""
    if PARALLEL:
        for worker in list(engine.roster):
            (<Worker>worker).guard.acquire()
            (<Worker>worker).guard.release()
    return 0


cdef tuple cancel_all(Engine engine, bint interrupt, list unclaimed):
    cdef Hub* hub = &engine.hub
    cdef list unstarted = [], running, claimed = [VACANT], spared = [VACANT]
    # First claim everything while no job can start; only then run callbacks and finalizers.
    cdef PyObject* before = step_inside(engine)
    hub.attention.add(ONE_DRAIN)
    try:
        while hub.attention.get() & TIDYING:
            nap_detached(MICROSECOND)
        quiesce(engine)
        running = running_jobs(engine, NULL, interrupt, False)
        try:
            claim_all(engine, interrupt, unstarted, running, claimed, spared)
        finally:
            if unclaimed is not None:
                unclaimed.append(unstarted)
    finally:
        hub.attention.add(-ONE_DRAIN)
        for thing in claimed:
            if thing is None:
                release(hub, 1)
            elif type(thing) is Task:
                finish_withdrawal(<Task>thing)
            elif thing is not VACANT:
                finish_cancelling(engine, thing)
        for thing in spared:
            if thing is not VACANT:
                (<Task>thing).wake()
        role().inside = before
        summon_quietly(engine)
    if interrupt:
        for job in running:
            (<Job>job).signal()
    raise_deferred()
    return unstarted, list(dict.fromkeys(running))


cdef inline int keep_vacancy(list things) except -1:
    """A job is claimed only once there is a place to note it, as that may take memory."""
    if things[-1] is not VACANT:
        things.append(VACANT)
    return 0


cdef int claim_all(Engine engine, bint interrupt, list unstarted, list running,
                   list claimed, list spared) except -1:
    cdef Hub* hub = &engine.hub
    cdef Entry entry
    cdef Task task
    cdef Withdrawal withdrawal
    cdef set seen = set()
    cdef bint all_listed
    cdef int unused
    while True:
        keep_vacancy(claimed)
        keep_vacancy(spared)
        entry = pop_fairly(hub, 0, &unused)
        if entry:
            try:
                claim_for_cancelling(engine, entry, unstarted, claimed, spared)
            finally:
                drop_entry(entry)
            continue
        all_listed = ready(&hub.counts) <= 0
        for task in listed_tasks(&engine.tasks):
            if task not in seen:
                seen.add(task)
                began = began_elsewhere(task)
                if began and not interrupt:
                    running.append(task)
                    continue
                keep_vacancy(claimed)
                withdrawal = withdraw(task, True, interrupt)
                if withdrawal == WITHDRAWN:
                    claimed[-1] = task
                if withdrawal != GONE:
                    (running if began or withdrawal == IN_PROGRESS else unstarted).append(task)
        if (all_listed and ready(&hub.counts) <= 0) or hub.attention.get() & FORKED:
            return 0
        nap_detached(MICROSECOND)  # a job has been admitted and is about to appear


cdef int claim_for_cancelling(Engine engine, Entry entry, list unstarted,
                              list claimed, list spared) except -1:
    cdef PyObject* target = target_of(entry)
    cdef Kind kind = kind_of(entry)
    cdef Task task
    if is_ticket(entry):
        hand_in_ticket(<Stream>target, kind)
        return cancel_items(<Stream>target, unstarted)
    if kind == WITH_TASK:
        task = task_of(<FutureCore>target)
        if task is not None and delegation_of(task) is not None:
            task.unqueue()  # it may have begun, which the caller finds out
            spared[-1] = task
        elif task is not None and withdraw(task, False, False) == WITHDRAWN:
            claimed[-1] = task
            unstarted.append(task)
        return 0
    if kind == WITH_FUTURE and not move_phase(<FutureCore>target, PENDING, WAS_CANCELLED):
        return 0
    count_cancelled(&engine.hub, 1)
    if kind == WITH_FUTURE:
        claimed[-1] = <object>target
        unstarted.append(job_from((<FutureCore>target).packed))
    else:
        claimed[-1] = None
        job = job_from(<Packed*>target) if kind == PACKED else job_for(<object>target, ())
        unstarted.append(job)
    return 0


cdef void note_stale_entry(Engine engine) noexcept:
    """Workers drop stale entries as they pass, but blocked or paused workers never pass."""
    if engine.stale.add(1) > max(<int64_t>STALE_ENTRIES_TOLERATED, ready(&engine.hub.counts)):
        tidy(engine, False)


cdef bint is_stale(Entry entry) noexcept nogil:
    cdef PyObject* target = target_of(entry)
    if kind_of(entry) == WITH_FUTURE:
        return (<FutureCore>target).state.get() & PHASE != PENDING
    if kind_of(entry) == WITH_TASK:
        return is_done(target)
    return is_ticket(entry) and (<Stream>target).spent.get()


cdef void tidy(Engine engine, bint shrink) noexcept:
    """Sweep stale entries out of the lanes and, if asked and idle, give their memory back."""
    cdef Hub* hub = &engine.hub
    cdef int64_t attention = hub.attention.get()
    cdef Lane swept
    cdef int index
    if attention & ~(EXCESS | PAUSED) or not lane_open(&swept):
        return
    if hub.attention.swap_if(attention, attention | TIDYING):
        try:
            quiesce(engine)
            engine.stale.set(0)
            for index in range(<int>LANES):
                sweep(hub, index, &swept)
                if shrink:
                    shrink_lane(hub, index, &swept)
        finally:
            hub.attention.clear_bits(TIDYING)
    cdef Entry entry = lane_pop(&swept)
    while entry:
        drop_entry(entry)
        entry = lane_pop(&swept)
    lane_trim(&swept, NULL)


cdef void sweep(Hub* hub, int index, Lane* swept) noexcept:
    cdef Ring* ring = ring_at(&hub.lanes[index].head)
    cdef int64_t _stale
    while ring:
        for _stale in range(ring_gather(ring, is_stale)):
            lane_push(swept, ring_pop(ring))  # out of memory, this leaks a finished future
            count_entries(hub, index, -1)
        ring = ring_at(&ring.successor)


cdef void shrink_lane(Hub* hub, int index, Lane* swept) noexcept:
    cdef Lane* lane = &hub.lanes[index]
    cdef Ring* last = ring_at(&lane.tail)
    cdef Ring* keep
    if not last or (last == lane.oldest and last.shift == FIRST_RING_SHIFT):
        return
    # Whoever pushes holds an unreleased job or is abandoned. So if there is neither after the
    # move, every later push starts from the new ring, and the old ones hold only stale entries.
    if (lane_extend(lane, last, FIRST_RING_SHIFT) and drained(&hub.counts)
            and not hub.abandoned.get()):
        sweep(hub, index, swept)
        keep = ring_at(&last.successor)
        while lane.oldest != keep and ring_is_spent(lane.oldest):
            lane_trim(lane, ring_at(&lane.oldest.successor))
