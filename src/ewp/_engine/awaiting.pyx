# Awaiting a future on an event loop. Jobs that end together wake the loop once, and their tasks
# go on inside one callback of it.

cdef object asyncio_module = None
cdef object running_loop, task_cancelled  # asyncio's, once it is loaded
cdef dict inboxes = {}  # id(loop) -> a weak reference: only those who wait keep a loop alive


cpdef object asyncio_part():
    """`ewp._asyncio`, on first use: asyncio is slow to import, and an import statement is too."""
    global asyncio_module, running_loop, task_cancelled
    if asyncio_module is None:
        import asyncio

        from ewp import _asyncio
        running_loop, task_cancelled = asyncio.get_running_loop, asyncio.CancelledError
        asyncio_module = _asyncio
    return asyncio_module


@cython.final
cdef class Inbox:
    """Carries news of ended jobs to one loop."""

    cdef object loop
    cdef uintptr_t key
    cdef object arrived  # a deque of Waiters and calls
    cdef Word is_due  # whether the loop is going to `collect`
    cdef Word waiters
    # The loop's own.
    cdef int64_t delivered
    cdef FutureCore newest
    cdef object __weakref__

    def __dealloc__(self):
        inboxes.pop(self.key, None)

    def relay(self, callback, future):
        """As a done-callback: makes `callback(future)` on the loop."""
        self.post(partial(callback, future))

    cpdef expect(self, FutureCore future):
        """Look in once unasked, since waking a loop costs far more than a tiny job."""
        if self.newest is None:
            self.loop.call_soon(self.collect)
            self.loop.call_soon(self.collect)  # Ctrl-C can make a loop drop one callback
            self.is_due.set_bits(1)
        self.newest = future

    cdef int post(self, object news) except -1:
        self.arrived.append(news)
        if self.is_due.swap_if(0, 1):
            call_on(self.loop, self.collect)
        return 0

    def collect(self):
        newest, self.newest = self.newest, None
        if newest is not None:
            linger_for(newest)
        self.is_due.clear_bits(1)  # first, so that nothing arrives unannounced after the last look
        if self.arrived:  # as with the stdlib, behind what their jobs have sent to the loop
            self.loop.call_soon(self.deliver, self.delivered + len(self.arrived))

    def deliver(self, int64_t total):
        if self.delivered >= total:
            return
        if self.delivered + 1 < total:  # one may raise, or run the loop inside itself
            self.loop.call_soon(self.deliver, total)
        cdef bint at_once = not self.loop.get_debug()  # which must name each slow task
        while self.delivered < total:
            self.delivered += 1
            news = self.arrived.popleft()
            if type(news) is Waiter:
                (<Waiter>news).wake(at_once)
            else:
                news()


cpdef Inbox inbox_of(object loop):
    key = <uintptr_t><PyObject*>loop
    reference = (<object>inboxes).get(key)
    cdef Inbox inbox = None if reference is None else reference()
    if inbox is None:
        inbox = Inbox.__new__(Inbox)
        inbox.loop, inbox.key, inbox.arrived = loop, key, deque()
        inboxes[key] = weakref.ref(inbox)
    return inbox


def call_on(loop, fn, /, *args):
    """From any thread. A closed loop has nobody left to tell."""
    try:
        loop.call_soon_threadsafe(fn, *args)
    except RuntimeError:
        if not loop.is_closed():
            raise


cdef inline void linger_for(FutureCore future) noexcept:
    """Give a job that may be tiny a few microseconds, if that has been paying off."""
    if future.home is not None and not is_done(<void*>future):
        spin_detached(&future.home.loop_patience, is_done, <void*>future, 0)


@cython.final
cdef class Waiter:
    """Awaits the job's value or error. Cancelling the task cancels the job, or else its token.

    It watches as `concurrent.futures.wait` does, so a job can await its own child. To the task it
    is a future, as `asyncio.isfuture` defines one.
    """

    cdef FutureCore future
    cdef object loop
    cdef bint for_run
    cdef Inbox inbox
    cdef bint is_over
    cdef tuple cancelled_with  # the arguments of the error
    cdef object resume, context  # the task's
    cdef public bint _asyncio_future_blocking

    def __cinit__(self, FutureCore future not None, run_on=None):
        """run_on: the running loop, given by `run` alone."""
        asyncio_part()
        self.future, self.loop, self.for_run = future, run_on, run_on is not None

    def __await__(self):
        if not phase_of(self.future) & DONE:
            try:
                self._asyncio_future_blocking = self.watch()
                yield self if self._asyncio_future_blocking else None
            except task_cancelled:
                self.future.interrupt()
                raise
            finally:
                self.stop_watching()
        elif self.for_run:
            yield  # a loop of quick jobs must not starve other tasks
        return self.outcome()

    cdef bint watch(self) except -1:
        """False if the job has ended meanwhile."""
        if self.loop is None:
            self.loop = running_loop()
        self.inbox = inbox_of(self.loop)
        if self.inbox.waiters.add(1) == 1:  # there are no other jobs to gather with this one
            linger_for(self.future)
        else:
            self.inbox.expect(self.future)
        return watch_as_waiter(self.future, self) and not phase_of(self.future) & DONE

    cdef int stop_watching(self) except -1:
        if self.inbox is not None:
            self.inbox.waiters.add(-1)
        return leave_as_waiter(self.future, self)

    cdef object outcome(self):
        # Taken, as the collector may not see a future, and a traceback can lead back here.
        future, self.future = self.future, None
        if phase_of(future) == WAS_CANCELLED:
            if self.for_run:  # nobody asked the task to stop; a TaskGroup would count it as done
                raise CancelledError("the pool was stopped before the job was done")
            raise task_cancelled("the job was cancelled")
        try:
            return (<object>future).result()
        except task_cancelled as error:  # would pass for the task's own, and go unseen
            raise CancelledError("the job raised CancelledError") from error
        except StopIteration as error:
            raise RuntimeError("the job raised StopIteration") from error

    cdef int wake(self, bint at_once) except -1:
        self.is_over = True
        resume, self.resume = self.resume, None
        if resume is not None and at_once and self.context is not None:
            self.context.run(resume, self)
        elif resume is not None:
            self.loop.call_soon(resume, self, context=self.context)
        return 0

    def get_loop(self):
        return self.loop

    def add_done_callback(self, fn, /, *, context=None):
        self.resume, self.context = fn, context
        if self.is_over:
            self.wake(False)

    def cancel(self, msg=None):
        """The job too, now: others that are cancelled with this task may free a worker."""
        if self.is_over:
            return False
        (<object>self.future).cancel()
        self.cancelled_with = () if msg is None else (msg,)
        self.wake(False)
        return True

    def done(self):
        return self.is_over

    def cancelled(self):
        return self.cancelled_with is not None

    def result(self):
        if self.cancelled_with is not None:
            raise task_cancelled(*self.cancelled_with)
