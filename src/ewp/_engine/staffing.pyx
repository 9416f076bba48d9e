# Starting worker threads, which can fail at any time.

cdef enum:
    MOST_THREADS_AT_ONCE = 64
    MOST_ERRANDS = 1024  # threads start only while errands block, as a slow `on_error` does


cdef int launch(Engine engine) except -1:
    """Start the thread that the caller has reserved."""
    cdef Worker worker = None
    if recall(&engine.hub):
        return 0
    role().launching += 1
    try:
        host = engine.host()
        if host is None:  # a finalizer in the same garbage cycle is using the pool
            raise PoolClosed("the pool has been garbage-collected")
        worker = new_worker(engine)
        worker.thread = thread_class(f"{engine.name}_{worker.number}", worker._live, host)
        engine.roster[worker] = None
        worker.thread.start()
    except BaseException:
        # A signal handler's exception can also arrive after the thread has started.
        if worker is None or worker.decide(STILLBORN) == STILLBORN:
            unreserve(&engine.hub)
            if worker is not None:
                engine.roster.pop(worker, None)
                engine.free_numbers.append(worker.number)
        raise
    finally:
        role().launching -= 1
    worker.decide(ENROLLED)
    return 0


cdef int try_launch(Engine engine) except -1:
    """As `launch`, for when a live worker can do the job. Growth is tried again later."""
    try:
        return launch(engine) == 0
    except Exception as error:
        if not is_failure_to_start(error):
            raise
    return False


cdef inline int summon_worker(Engine engine) except -1:
    if unlikely(not engine.hub.searching.get()) and summon(&engine.hub):
        grow(engine)
    return 0


cdef int grow(Engine engine) except -1:
    """Start the reserved thread, and a few more if many are stuck in jobs already."""
    cdef int64_t more = min(max(engine.hub.workers.get() - 4, 0), <int64_t>MOST_THREADS_AT_ONCE)
    cdef bint started = try_launch(engine)
    while started and more:
        started = grow_eagerly(engine)
        more -= 1
    return 0


cdef void summon_quietly(Engine engine) noexcept:
    try:
        summon_worker(engine)
    except BaseException as error:
        report(None, error, None)


cdef int grow_eagerly(Engine engine) except -1:
    """Start a thread if a job has none, even though a worker is searching."""
    cdef Hub* hub = &engine.hub
    hub.idle.lock.acquire()
    cdef bint wanted = hub.workers.get() < worker_limit(hub) and understaffed(hub)
    if wanted:
        reserve(hub)
    hub.idle.lock.release()
    return wanted and try_launch(engine)


cdef int start_first_worker(Engine engine) except -1:
    cdef Hub* hub = &engine.hub
    cdef bint wanted
    with engine.staffing:  # re-entrant, for signal handlers and finalizers that submit
        hub.idle.lock.acquire()
        wanted = hub.counts.gate.get() & UNSTAFFED and (is_inside(engine) or not finished(hub))
        if wanted:
            reserve(hub)
        hub.idle.lock.release()
        if wanted:
            launch(engine)
    # Outside the lock: a controller takes its own first, and then this one.
    host = engine.host()
    if host is not None:
        host.staffed()
    return fill_to_floor(engine, True)


cdef int fill_to_floor(Engine engine, bint best_effort) except -1:
    cdef Hub* hub = &engine.hub
    cdef bint short = hub.floor.get() > 0
    while short:
        with engine.staffing:
            hub.idle.lock.acquire()
            short = (hub.workers.get() - hub.abandoned.get() < hub.floor.get()
                     and hub.workers.get() < worker_limit(hub) and not finished(hub))
            if short:
                reserve(hub)
            hub.idle.lock.release()
            if short and best_effort:
                short = try_launch(engine)
            elif short:
                launch(engine)
    return 0


cdef Worker new_worker(Engine engine):
    cdef Worker worker = Worker.__new__(Worker)
    worker.engine = engine
    worker.hub = &engine.hub
    try:
        worker.number = engine.free_numbers.pop()
    except IndexError:
        worker.number = engine.numbers.add(1) - 1
    return worker


cdef int strike_off(Worker worker) except -1:
    """Move a retired worker's thread to where `shutdown` can still join it."""
    cdef Engine engine = worker.engine
    if len(engine.departed) > engine.sweep_at and not engine.hub.closing.get():
        engine.departed.difference_update(
            [thread for thread in list(engine.departed) if not thread.is_alive()]
        )
        engine.sweep_at = 2 * len(engine.departed) + 16
    engine.departed.add(worker.thread)
    engine.roster.pop(worker, None)
    engine.free_numbers.append(worker.number)
    return 0


@cython.final
@cython.internal
cdef class Backstage:
    """Host of two engines that all pools share, made on first use and never waited for."""

    cdef dict engines
    cdef object __weakref__

    def __cinit__(self):
        self.engines = {}

    def staffed(self):
        pass

    def work(self, Worker worker):
        worker.serve()

    def report(self, error, job):
        if job is None:
            log_failure(error, None)

    cdef object submit(self, str name, int64_t ceiling, object fn, tuple args):
        engine = self.engines.get(name)
        if engine is None:
            engine = Engine(self, name, ceiling, None, 0.2, reports_every_failure=True)
            engine = self.engines.setdefault(name, engine)
        return accept_call(engine, fn, args, None, NEVER, NO_DELAY)

    cdef int forget_parent(self) except -1:
        for engine in self.engines.values():
            engine.forsake()
        self.engines = {}
        return 0


cdef Backstage backstage = Backstage()


def stand_in(fn, /, *args):
    """Make a blocking call on a spare thread, outside any pool. Returns its Future."""
    return backstage.submit("ewp-stand-in", NEVER, fn, args)


def errand(fn, /, *args):
    """Move a short call that may run users' code off the timer thread.

    The call must report its own errors. If no thread can be started, it is made here.
    """
    try:
        backstage.submit("ewp-errand", MOST_ERRANDS, fn, args)
    except (RuntimeError, MemoryError):
        fn(*args)
