# Cooperative cancellation. Native, so that a signal handler can cancel at any moment.

@cython.final
@cython.internal
cdef class SignalHandler:
    cdef object token
    cdef dict previous  # the handler that it replaced, for each signal

    def __cinit__(self, token, dict previous):
        self.token, self.previous = token, previous

    def __call__(self, number, frame):
        cdef SignalHandler owned = self  # CPython only borrows a handler, which `restore` drops
        owned.restore()
        owned.token.cancel()
        if type(owned.previous[number]) is SignalHandler:  # it is the first for that token too
            owned.previous[number](number, frame)

    cdef int restore(self) except -1:
        import signal
        for number, handler in self.previous.items():
            if signal.getsignal(number) is self:
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        return 0


cdef class CancelToken:
    """Tells work that it should stop. With a `timeout`, it cancels itself that much later."""

    cdef FutureCore latch
    cdef dict listeners  # as keys; guarded by the critical section
    cdef Clock clock
    cdef int64_t deadline
    cdef bint expires  # False for a job's token, which fires when its time limit is enforced
    cdef object __weakref__

    def __cinit__(self):
        self.latch = plain_future()
        self.clock = real_clock
        self.deadline = NEVER

    def __init__(self, timeout=None):
        self.deadline = deadline_in(timeout, "timeout", False)
        self.expires = self.deadline != NEVER

    @classmethod
    def on_signals(cls, *signals):
        """A token that the first SIGINT or SIGTERM (or one of `signals`) cancels.

        The previous handlers then come back, so a second Ctrl-C interrupts as usual.
        """
        import signal
        token = cls()
        numbers = signals or (signal.SIGINT, signal.SIGTERM)
        handler = SignalHandler(token, {number: signal.getsignal(number) for number in numbers})
        try:
            for number in numbers:
                signal.signal(number, handler)
        except BaseException:
            handler.restore()
            raise
        return token

    def cancel(self):
        """Fire the token. Later calls do nothing."""
        self.fire()
        raise_deferred()

    @property
    def cancelled(self):
        """Whether the token has fired."""
        return self.has_fired()

    @property
    def remaining(self):
        """Seconds until the token fires: 0.0 if it has, None if no time is set."""
        if self.has_fired():
            return 0.0
        return None if self.deadline == NEVER else max(self.deadline - self.clock.read(), 0) / 1e9

    def wait(self, timeout=None):
        """Sleep until the token fires (True) or `timeout` passes (False)."""
        cdef int64_t deadline = deadline_in(timeout, "timeout", False)
        await_done(self.latch, min(deadline, self.deadline) if self.expires else deadline)
        return self.has_fired()

    def check(self):
        """Raise `concurrent.futures.CancelledError` if the token has fired."""
        if self.has_fired():
            raise CancelledError("the token was cancelled")

    def on_cancel(self, callback):
        """Call `callback()` when the token fires, or now if it has. It must not block.

        Returns a function that takes the callback off again.
        """
        if not callable(callback):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        cdef Timer timer = None  # a token needs one only while somebody listens

        def detach():
            with cython.critical_section(self):
                if self.listeners is not None:
                    self.listeners.pop(relay, None)
            if timer is not None:
                timer.disarm()

        def relay(_latch):
            if timer is not None:
                timer.disarm()
            outcome = callback()
            if PyCoro_CheckExact(<PyObject*>outcome):
                outcome.close()
                raise TypeError("callback must be a plain function, not an `async def` function")

        if self.expires and not self.has_fired():
            timer = real_clock.call_later(self.remaining, self.cancel)
        cdef dict none = {}
        with cython.critical_section(self):
            is_late = self.has_fired()
            if not is_late:
                self.listeners = self.listeners or none
                self.listeners[relay] = None
        if is_late:
            self.fire()
            tell(self.latch, relay, True)
            raise_deferred()
        return detach

    def __repr__(self):
        return f"<ewp.CancelToken {'cancelled' if self.has_fired() else 'live'}>"

    cdef bint has_fired(self) noexcept:
        return is_done(<void*>self.latch) or (self.expires and now() >= self.deadline)

    cdef int fire(self) except -1:
        cancel_future(self.latch)
        with cython.critical_section(self):
            listeners, self.listeners = self.listeners, None
        for relay in listeners or ():
            tell(self.latch, relay, True)
        return 0
