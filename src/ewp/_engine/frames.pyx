# Running one job on a worker, and looking at running jobs from other threads.

cdef struct Frame:
    Kind kind
    PyObject* fn  # owned if BARE
    Packed* packed  # owned, or NULL
    PyObject* owner  # owned: the future or the Stream, or NULL
    PyObject* item  # owned: a stream's argument, or NULL
    int64_t index  # of the item
    PyObject* job  # owned: the Job, once somebody has asked for it; or the Task
    bint interrupted
    Frame* outer  # the parent that runs this job while it waits for it


cdef inline void clear_frame(Frame* frame) noexcept:
    frame.packed = NULL
    frame.owner = NULL
    frame.item = NULL


cdef inline void push_frame(Worker worker, Frame* frame) noexcept:
    """Needs the worker's guard."""
    frame.job = NULL
    frame.interrupted = False
    frame.outer = worker.frame
    worker.frame = frame


cdef inline void pop_frame(Worker worker, Frame* frame) noexcept:
    worker.guard.acquire()
    worker.frame = frame.outer
    worker.guard.release()


cdef inline PyObject* invoke(Frame* frame, bint bare) noexcept:
    cdef Packed* packed = frame.packed
    if bare:
        return vectorcall(frame.fn, NULL, 0, NULL)
    if packed:
        return vectorcall(frame.fn, arguments(packed),
                          packed.nargs | PY_VECTORCALL_ARGUMENTS_OFFSET, packed.kwnames)
    if (<Stream>frame.owner).star:
        return PyObject_Call(frame.fn, frame.item, NULL)
    return vectorcall(frame.fn, &frame.item, 1, NULL)


cdef inline void run(Worker worker, Frame* frame, bint bare) noexcept:
    """With `bare` a constant, the compiler drops what a function without arguments never needs."""
    cdef Hub* hub = worker.hub
    cdef PyObject* result
    cdef Ending ending = COMPLETED
    result = invoke_isolated(worker, frame, bare) if likely(worker.poison is None) else NULL
    if not bare and frame.kind == TICKET and not frame.outer:
        result = run_further_items(worker, frame, result)
    pop_frame(worker, frame)
    if unlikely(not result or is_left_undone(result, not bare and frame.owner != NULL)):
        result = mishap(worker, frame, result, &ending)
    if unlikely(hub.attention.get() & FORKED):
        return  # the job forked, and this is the child: its ending belongs to the parent
    # The arguments go before the outcome shows.
    if unlikely(frame.job != NULL):
        Py_XDECREF(frame.job)
    if not bare:
        if keeps_numbers_apart(worker):
            free_numbers_of(frame)
        discard(frame.packed)
        Py_XDECREF(frame.item)
    elif not PARALLEL or frame.kind == BARE:
        Py_XDECREF(frame.fn)
    if bare or not frame.owner:
        Py_XDECREF(result)
        hub.counts.ended[<int>ending].add(1)
        release(hub, 1)
        return
    if frame.kind == WITH_FUTURE:
        conclude(worker.engine, <FutureCore>frame.owner, <object>result, ending)
        Py_XDECREF(result)
    else:
        hub.counts.ended[<int>ending].add(1)
        deposit(<Stream>frame.owner, frame.index, result, ending)
        release(hub, 1)
    Py_XDECREF(frame.owner)


cdef inline void free_numbers_of(Frame* frame) noexcept:
    cdef Packed* packed = frame.packed
    if packed:
        free_numbers(arguments(packed), item_count(packed.nargs, packed.kwnames) - 1)
    else:
        free_numbers(&frame.item, frame.item != NULL)


cdef PyObject* mishap(Worker worker, Frame* frame, PyObject* result, Ending* ending) noexcept:
    """The outcome of a job that was poisoned, raised, or left its work undone."""
    cdef Engine engine = worker.engine
    cdef Job job = None
    if result and engine.drop_in:
        return result
    if result:
        error = undone_error(checked(result))
    elif PyErr_Occurred():
        error = caught()
    else:
        error, worker.poison = worker.poison, None
    if not engine.drop_in:
        try:
            job = job_of(worker, frame)
        except BaseException as second:
            report(None, second, None)
    ending[0] = judge(engine, error, job)
    failure = record_failure(engine, error, job, ending[0], frame.owner != NULL)
    return retained(<PyObject*>failure)


cdef Packed* repack(Frame* frame) noexcept:
    """A copy of the frame's call that outlives it. NULL if out of memory."""
    if frame.packed:
        return pack(
            frame.fn, arguments(frame.packed), frame.packed.nargs, frame.packed.kwnames, False
        )
    if frame.item and (<Stream>frame.owner).star:
        return pack(frame.fn, items_of(frame.item), PyTuple_GET_SIZE(frame.item), NULL, False)
    return pack(frame.fn, &frame.item, frame.item != NULL, NULL, False)


cdef Job job_taking(Packed* packed):
    """For a job that is running."""
    cdef Job job
    if not packed:
        raise MemoryError
    try:
        job = job_from(packed)
    finally:
        discard(packed)
    job.started = True
    return job


cdef Job job_of(Worker worker, Frame* frame):
    """For the worker's own thread."""
    if frame.job:
        return <Job>frame.job
    cdef Job job = job_taking(repack(frame))
    job.resource = worker.resource
    worker.guard.acquire()
    job.interrupted = frame.interrupted
    frame.job = retained(<PyObject*>job)
    worker.guard.release()
    return job


cdef Job running_job():
    cdef ThreadRole* me = role()
    if me.task:
        return <Job>me.task
    if me.worker and (<Worker>me.worker).frame and (<Worker>me.worker).frame.kind != WITH_TASK:
        return job_of(<Worker>me.worker, (<Worker>me.worker).frame)
    return None


def current_job():
    """The job that this thread is running. Raises RuntimeError outside a job."""
    job = running_job()
    if job is None or (not role().task and (<Worker>role().worker).engine.host() is backstage):
        raise RuntimeError("current_job() was called outside a job or a wrapped function")
    return job


cdef object is_finalizing = sys.is_finalizing


cdef struct Sighting:
    PyObject* job
    Packed* packed


cdef list running_jobs(Engine engine, PyObject* owner, bint interrupt, bint strays_only):
    """The jobs on workers, or just those of `owner`. Tasks show only once they have timed out."""
    cdef list jobs = []
    cdef Worker worker
    cdef Frame* frame
    cdef Sighting sightings[<int>DEEPEST_NESTING + 1]
    cdef int count, index
    cdef Job job
    if is_finalizing():
        return jobs  # workers may have been ended in mid-job, and their frames with their stacks
    for worker in list(engine.roster):
        count = 0
        worker.guard.acquire()
        frame = worker.frame
        while frame:
            if frame.kind == WITH_TASK:
                if worker.is_stray() and not owner:
                    sightings[count] = Sighting(retained(frame.job), NULL)
                    count += 1
            elif not strays_only and (not owner or frame.owner == owner):
                frame.interrupted |= interrupt
                sightings[count] = Sighting(retained(frame.job), NULL)
                if not frame.job:
                    sightings[count].packed = repack(frame)
                count += 1
            frame = frame.outer
        worker.guard.release()
        for index in range(count):
            job = <Job>checked(sightings[index].job) if sightings[index].job else (
                job_taking(sightings[index].packed)
            )
            jobs.append(job)
        if not owner:
            jobs.extend(worker.late_calls.copy())
    return jobs


cdef int interrupt_running(Engine engine, PyObject* owner) except -1:
    for job in running_jobs(engine, owner, True, False):
        (<Job>job).signal()
    return 0
