# Telling those who watch a future: callbacks, sleeping threads, and the stdlib's waiters.

# A bag is None, its one item, or a list of items: most futures have one watcher at most.
# These run inside critical sections, so they allocate nothing that could start a collection.

cdef inline bint bag_needs_list(object bag, object item) noexcept:
    return type(bag) is not list and (bag is not None or item is None or type(item) is list)


cdef object bag_with(object bag, object item, list spare):
    if bag_needs_list(bag, item):
        if bag is not None:
            spare.append(bag)
        bag = spare
    if bag is None:
        return item
    (<list>bag).append(item)
    return bag


cdef object bag_without(object bag, object item):
    cdef Py_ssize_t turn, index
    if type(bag) is not list:
        return None if bag is item else bag
    for turn in range(len(<list>bag)):  # from both ends, as the oldest or the newest usually goes
        index = turn // 2 if turn % 2 else len(<list>bag) - 1 - turn // 2
        if (<list>bag)[index] is item:
            del (<list>bag)[index]
            break
    return bag


@cython.final
@cython.internal
@cython.no_gc
cdef class Watch:
    cdef object waiters  # a bag of Bells, Waiters and the stdlib's waiters
    cdef unsigned long holder  # the thread that holds `_condition`, or 0
    cdef int depth
    cdef int64_t seen  # the phase when the hold began


cdef int ensure_watch(FutureCore future) except -1:
    cdef Watch watch = Watch.__new__(Watch)
    with cython.critical_section(future):
        if future.watch is None:
            future.watch = watch
    return 0


cdef bint add_watcher(FutureCore future, object watcher, bint is_callback) except -1:
    """False if the future is done already."""
    cdef list spare = None
    while True:
        with cython.critical_section(future):
            if future.state.set_bits(WATCHED) & DONE:
                return False
            bag = future.callbacks if is_callback else future.watch.waiters
            if spare is not None or not bag_needs_list(bag, watcher):
                if is_callback:
                    future.callbacks = bag_with(bag, watcher, spare)
                else:
                    future.watch.waiters = bag_with(bag, watcher, spare)
                return True
        spare = []


cdef bint add_waiter(FutureCore future, object waiter) except -1:
    ensure_watch(future)
    return add_watcher(future, waiter, False)


cdef int remove_waiter(FutureCore future, object waiter) except -1:
    with cython.critical_section(future):
        if future.watch is not None:
            future.watch.waiters = bag_without(future.watch.waiters, waiter)
    return 0


cdef bint watch_as_waiter(FutureCore future, object waiter) except -1:
    """For a wait that the pool does not make itself. False if the future is done already."""
    if phase_of(future) & DONE or not add_waiter(future, waiter):
        return False
    cdef Worker worker = waiting_worker(future.home)
    if worker is not None:
        promote(worker.engine, future, worker.children_lane)
        stall_for(worker, waiter, future)
    return True


cdef inline int leave_as_waiter(FutureCore future, object waiter) except -1:
    remove_waiter(future, waiter)
    return end_stall_for(waiter, future)


cdef inline bint is_from(object callback, str module) except -1:
    cdef PyObject* fn = <PyObject*>callback
    cdef PyObject* its_module = PyFunction_GET_MODULE(fn) if PyFunction_Check(fn) else NULL
    return its_module != NULL and <object>its_module == module


cdef inline object for_any_thread(object callback):
    """`asyncio.wait` takes whatever can be awaited for a future that calls back on its loop."""
    return asyncio_part().relay_for(callback) if is_from(callback, "asyncio.tasks") else callback


cdef int on_done(FutureCore future, object callback) except -1:
    if phase_of(future) & DONE or not add_watcher(future, callback, True):
        tell(future, callback, True)
    return 0


cdef void tell(FutureCore future, object watcher, bint is_callback) noexcept:
    if type(watcher) is Bell:
        end_stall_at(<Bell>watcher)
        (<Bell>watcher).ring()
        return
    try:
        # The engine's own watchers take no Python call, which a full stack would refuse.
        if type(watcher) is Task:
            (<Task>watcher).wake()
            return
        if type(watcher) is Delivery and type(future) is future_class:
            (<Delivery>watcher).deliver(future.outcome, phase_of(future) == WAS_CANCELLED)
            return
        if not is_callback:
            end_stall_for(watcher, future)
        if type(watcher) is Waiter:
            (<Waiter>watcher).inbox.post(watcher)
            return
        Py_EnterRecursiveCall(" in a done-callback")
        try:
            if is_callback:
                watcher(future)
            elif future.state.get() & PHASE == WAS_CANCELLED:
                watcher.add_cancelled(future)
            elif is_failure(future.outcome):
                watcher.add_exception(future)
            else:
                watcher.add_result(future)
        finally:
            Py_LeaveRecursiveCall()
    except BaseException as error:
        report(None if future.home is None else future.home.weak_host(), error, None)


cdef void tell_all(FutureCore future, object bag, bint is_callback) noexcept:
    if type(bag) is list:
        for watcher in <list>bag:
            tell(future, watcher, is_callback)
    elif bag is not None:
        tell(future, bag, is_callback)


cdef void notify(FutureCore future) noexcept:
    """Tell each watcher of a future that is done, once."""
    waiters = None
    with cython.critical_section(future):
        callbacks, future.callbacks = future.callbacks, None
        if future.watch is not None:
            waiters, future.watch.waiters = future.watch.waiters, None
    tell_all(future, waiters, False)
    if callbacks is None:
        return
    cdef Worker worker = None if type(callbacks) is Delivery else own_worker(future.home)
    if worker is not None:
        # A callback may block, and no job may wait behind it.
        worker.hub.lingering.add(1)
        summon_quietly(worker.engine)
    if worker is not None and worker.engine.drop_in and is_failure(future.outcome):
        handled = PyErr_GetHandledException()  # the stdlib calls them from its `except` block
        PyErr_SetHandledException(<PyObject*>(<Failure>future.outcome).error)
        tell_all(future, callbacks, True)
        PyErr_SetHandledException(handled)
        Py_XDECREF(handled)
    else:
        tell_all(future, callbacks, True)
    if worker is not None:
        worker.hub.lingering.add(-1)


cdef int64_t phase_seen(FutureCore future) except -1:
    cdef int64_t phase = phase_of(future)
    with cython.critical_section(future):
        if future.watch is not None and future.watch.holder == PyThread_get_thread_ident():
            return future.watch.seen
    return phase


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(8)
cdef class Peephole:
    """Serves as a future's `_condition` and `_waiters` for `wait` and `as_completed`.

    They need the state to stand still from `acquire` until their waiter is in place. It does,
    for the thread that holds the condition: if the job ends meanwhile, that thread sees it
    only when its waiter is told. So a worker never blocks on a caller that Ctrl-C interrupted.
    """

    cdef FutureCore future

    cpdef bint acquire(self) except -1:
        cdef FutureCore future = self.future
        cdef unsigned long thread = PyThread_get_thread_ident()
        if not phase_seen(future) & DONE:
            ensure_watch(future)
        while not phase_seen(future) & DONE:
            with cython.critical_section(future):
                if not future.watch.holder:
                    future.watch.holder = thread
                    future.watch.seen = future.state.get() & PHASE
                if future.watch.holder == thread:
                    future.watch.depth += 1
                    return True  # Cython leaks the object on a `break` out of its section
            pause_between_polls()
        return True

    cpdef release(self):
        with cython.critical_section(self.future):
            watch = self.future.watch
            if watch is not None and watch.holder == PyThread_get_thread_ident():
                watch.depth -= 1
                if not watch.depth:
                    watch.holder = 0

    def __enter__(self):
        return self.acquire()

    def __exit__(self, _kind, _error, _traceback):
        self.release()

    def append(self, waiter):
        if not phase_seen(self.future) & DONE and not watch_as_waiter(self.future, waiter):
            tell(self.future, waiter, False)
            raise_deferred()

    def remove(self, waiter):
        leave_as_waiter(self.future, waiter)


cdef inline Peephole peephole(FutureCore future):
    cdef Peephole view = Peephole.__new__(Peephole)
    view.future = future
    return view
