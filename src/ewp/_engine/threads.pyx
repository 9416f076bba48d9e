# The kind of thread that ewp starts.

cdef object stdlib_thread = threading.Thread
cdef Patience thread_patience


cpdef int refuse_gevent() except -1:
    """A native wait for a thread that is really a greenlet would freeze the process."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        raise RuntimeError(
            "ewp needs real threads, but gevent has patched `threading`; "
            "use gevent.threadpool, or call gevent.monkey.patch_all(thread=False)"
        )
    return 0


cpdef bint holds_up_threads() except -1:
    """Whether this thread has the lock that every other needs, to begin and to end.

    A signal handler or a finalizer does, if it interrupted `Thread.start` or `threading.enumerate`.
    """
    lock = threading._active_limbo_lock
    return hasattr(lock, "_is_owned") and lock._is_owned()  # gevent's replacement has no owner


class Thread(threading.Thread):
    """A named daemon thread with an empty context. Only daemons can be left behind at exit."""

    def __init__(self, name, target, *args):
        refuse_gevent()
        context = checked(PyContext_New())
        stdlib_thread.__init__(self, None, target, name, args, daemon=True, context=context)
        self._ended = running_future()
        self._forks = forks

    @property
    def daemon(self):
        """False from the inside, so that a thread which a job starts is no daemon by default."""
        return not (self._started._flag and self._ident == PyThread_get_thread_ident())

    def start(self):
        """The stdlib's, less its two waits.

        Waiting for the thread would hand it the GIL. It would take a job and start another, and so
        on up to the limit, for jobs that one worker does faster. Waiting for `threading`'s lock,
        with one of ewp's held, would deadlock with a signal handler that holds the first.
        """
        threading._limbo[self] = self  # its readers copy it in one step
        try:
            threading._start_joinable_thread(
                self._bootstrap, handle=self._os_thread_handle, daemon=True
            )
        except Exception:
            threading._limbo.pop(self, None)
            raise

    def _bootstrap(self):
        """Jobs count on this thread already, so it serves even if `threading` cannot set it up."""
        ended = self._ended
        try:
            stdlib_thread._bootstrap(self)
        except Exception:
            pass
        try:
            run_once(self)
        finally:
            settle_quietly(ended)

    def run(self):
        run_once(self)

    def await_start(self):
        """Polls, since Ctrl-C inside `Event.wait` can leave the event locked against the thread."""
        while not (self._started._flag or has_ended(self) or is_finalizing()):
            pause_between_polls()

    def join(self, timeout=None):
        """The stdlib's would refuse a thread that has yet to run: `start` did not wait for it."""
        cdef int64_t began = now(), deadline = deadline_in(timeout, "timeout", True)
        if is_finalizing():  # other threads are frozen
            return
        if self._forks == forks and self.daemon:
            if began < deadline and not has_ended(self):
                spin_detached(&thread_patience, is_done, <void*>self._ended, 0)
            if not await_done(self._ended, deadline):
                return
        if self._started._flag:
            stdlib_thread.join(self, None if deadline == NEVER else (deadline - now()) / 1e9)

    def is_alive(self):
        return not has_ended(self) and self._forks == forks or stdlib_thread.is_alive(self)


cdef object thread_class = Thread


cdef int run_once(object thread) except -1:
    target, args = thread._target, thread._args
    thread._target = thread._args = None
    if target is not None:
        target(*args)
    return 0


cdef bint has_ended(object thread) except -1:
    return phase_of(thread._ended) & DONE


cdef bint is_failure_to_start(object error) except -1:
    """As against an error of a signal handler that ran meanwhile, which is the caller's to see."""
    if type(error) is PoolClosed or isinstance(error, (MemoryError, RecursionError)):
        return True
    return isinstance(error, RuntimeError) and (
        not on_main_thread() or str(error).startswith(("can't ", "ewp needs real threads"))
    )
