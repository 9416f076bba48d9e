# Items of a map that must be whole jobs: those of a wrapped function, or of a subclass's `submit`.

@cython.final
@cython.internal
@cython.no_gc
cdef class Delivery:
    """An item's done-callback. Until then its stream lists it, and owns it and its future."""

    cdef Stream stream
    cdef int64_t position
    # Guarded by the stream's lock.
    cdef PyObject* future  # NULL once it is off the list
    cdef PyObject* older
    cdef PyObject* newer

    def __call__(self, future):
        """For a future that is not ewp's."""
        try:
            outcome = future.result()
        except BaseException as error:
            outcome = new_failure(error)
        self.deliver(outcome, future.cancelled())

    cdef int deliver(self, object outcome, bint cancelled) except -1:
        cdef Stream stream = self.stream
        if stream is None:
            return 0
        self.stream = None  # a stdlib future keeps its callbacks, and the collector cannot see this
        take_off_list(stream, <PyObject*>self)
        cdef Ending ending = CANCELLED if cancelled else COMPLETED
        deposit(stream, self.position, retained(<PyObject*>outcome), ending)
        return 0


cdef object submit_item(Stream stream, object item, int64_t deadline):
    cdef PyObject* call[2]
    if stream.submit is not None:
        return stream.submit(stream.fn, *item) if stream.star else stream.submit(stream.fn, item)
    if stream.star:
        return accept_call(stream.engine, stream.fn, item, None, deadline, NO_DELAY)
    call = [<PyObject*>stream.fn, <PyObject*>item]
    return accept_task(stream.engine, call, 2, NULL, True, deadline, NO_DELAY)


cdef object submit_in_context(Stream stream, object item, int64_t deadline):
    """That in which the map was made, which the reader's may have left behind."""
    if stream.engine.drop_in or current_variables() == <PyObject*>stream.variables:
        return submit_item(stream, item, deadline)
    context = checked(context_with(<PyObject*>stream.variables))
    PyContext_Enter(<PyObject*>context)
    try:
        return submit_item(stream, item, deadline)
    finally:
        leave_context(context)


cdef int feed_as_job(Stream stream, object item, int64_t deadline) except -1:
    cdef Delivery delivery = Delivery.__new__(Delivery)
    future = submit_in_context(stream, item, deadline)
    add_done_callback = None if type(future) is future_class else future.add_done_callback
    delivery.stream, delivery.position = stream, stream.fed
    delivery.future = shared(<PyObject*>future)
    disown(<PyObject*>delivery)
    stream.lock.acquire()
    stream.cells[stream.fed & stream.mask] = NULL
    stream.claimed = stream.admitted = stream.fed = stream.fed + 1
    delivery.older, stream.newest = stream.newest, retained(<PyObject*>delivery)
    (&(<Delivery>delivery.older).newer if delivery.older else &stream.oldest)[0] = stream.newest
    if not stream.unpromoted:
        stream.unpromoted = stream.newest
    stream.lock.release()
    if add_done_callback is None:
        on_done(future, delivery)
        return raise_deferred()
    add_done_callback(delivery)
    return 0


cdef object take_off_list(Stream stream, PyObject* delivery):
    """Returns its future, or None if it was not listed. NULL stands for the newest."""
    cdef PyObject* future = NULL
    cdef PyObject* older
    cdef PyObject* newer
    stream.lock.acquire()
    delivery = delivery if delivery else stream.newest
    if delivery and (<Delivery>delivery).future:
        future = (<Delivery>delivery).future
        (<Delivery>delivery).future = NULL
        older, newer = (<Delivery>delivery).older, (<Delivery>delivery).newer
        (&(<Delivery>older).newer if older else &stream.oldest)[0] = newer
        if stream.unpromoted == delivery:
            stream.unpromoted = newer
        (&(<Delivery>newer).older if newer else &stream.newest)[0] = older
    stream.lock.release()
    if not future:
        return None
    Py_XDECREF(delivery)
    return checked(future)


cdef bint promote_deliveries(Stream stream, int lane) except -1:
    """False if the oldest has a subclass's own future, which may stand for any job in the queue."""
    future = listed_future(stream, False)
    if future is not None and not is_job_of(stream.engine, future):
        return False
    if future is not None:
        promote(stream.engine, future, lane)
    while (future := listed_future(stream, True)) is not None:
        if is_job_of(stream.engine, future):
            promote_to(stream.engine, future, SIBLING_LANE)
    return True


cdef inline bint is_job_of(Engine engine, object future) noexcept:
    return isinstance(future, FutureCore) and (<FutureCore>future).home is engine.home


cdef object listed_future(Stream stream, bint for_siblings):
    """The oldest, or the next that has not been promoted as a sibling; or None."""
    stream.lock.acquire()
    cdef PyObject* delivery = stream.unpromoted if for_siblings else stream.oldest
    cdef PyObject* future = retained((<Delivery>delivery).future) if delivery else NULL
    if delivery and delivery == stream.unpromoted:
        stream.unpromoted = (<Delivery>delivery).newer
    stream.lock.release()
    return checked(future) if future else None


cdef int stop_whole_jobs(Stream stream) except -1:
    """The newest first, so that none inherits a key."""
    while (future := take_off_list(stream, NULL)) is not None:
        if isinstance(future, FutureCore):
            interrupt_future(future)
        else:
            future.cancel()
    return 0
