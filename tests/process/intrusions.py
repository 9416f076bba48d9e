"""Runs a signal handler's worth of mischief at every point of a pool's calls where one can run.

`sweep` tries each point of Python code in turn, by way of a profile function. `shower` uses a real
timer, which also reaches the native waits. It runs in a child process.
"""

import itertools
import random
import signal
import sys
import threading
from concurrent import futures
from contextlib import closing, suppress

import ewp
from process.scene import KIND, later, make
from support import PATIENCE, assert_balanced, eventually, in_finalizer

# Methods of `Trial`.
SCENARIOS = ["submitting", "cancelling", "mapping", "calling", "stopping"]
INTRUSIONS = ["interrupt", "shut_down", "cancel_all", "resubmit"]

CLOSED = ewp.PoolClosed if KIND == "Pool" else RuntimeError
REFUSALS = (CLOSED, futures.CancelledError, ewp.Duplicate)


class Trial:
    def __init__(self):
        self.pool = make(capacity=3)
        self.futures, self.runs, self.numbers = [], [], itertools.count()
        self.intruded = False
        self.plain = self.runs.append
        self.keyed = ewp.no_overlap("key")(self.plain)
        self.unique = ewp.unique("key")(self.plain)
        self.limited = ewp.limit("key", concurrency=1)(ewp.timeout(60)(ewp.retry()(self.plain)))
        self.delayed = later(1e-4, self.plain)

    def submit(self, fn):
        future = self.pool.submit(fn, next(self.numbers))
        self.futures.append(future)
        return future

    def submitting(self):
        for fn in (self.plain, self.keyed, self.keyed, self.unique, self.limited, self.delayed):
            self.submit(fn)
        self.submit(self.plain).result()

    def cancelling(self):
        for fn in (self.keyed, self.delayed, self.limited, self.plain, self.unique):
            future = self.submit(fn)
            future.add_done_callback(lambda _: None)
            future.cancel()

    def mapping(self):
        for fn in (self.plain, self.keyed):
            list(self.pool.map(fn, itertools.islice(self.numbers, 4)))
            with closing(self.pool.map(fn, self.numbers, buffersize=2)) as results:
                next(results)

    def calling(self):
        for fn in (self.unique, self.limited, self.delayed):
            fn(next(self.numbers))

    def stopping(self):
        with self.pool:
            self.submit(self.delayed).add_done_callback(lambda _: None)
            self.submit(self.keyed)
            self.submit(self.keyed)
            if KIND == "Pool":
                self.pool.every(60, int)
                self.pool.resize(min_workers=2)
                self.pool.pause()
            self.pool.shutdown(wait=False, cancel_futures=True)

    def interrupt(self):
        raise KeyboardInterrupt

    def shut_down(self):
        self.pool.shutdown()

    def cancel_all(self):
        self.pool.shutdown(cancel_futures=True)

    def resubmit(self):
        with suppress(*REFUSALS):
            if KIND == "Pool":  # a handler must not wait for room that its own thread holds
                self.futures += filter(None, [self.pool.try_submit(self.keyed, next(self.numbers))])
            else:
                self.submit(self.keyed)

    def intrude(self, intrusion):
        self.intruded = True
        getattr(self, intrusion)()

    def play(self, scenario, intrusion, arm, disarm):
        interrupted = False
        try:
            try:
                arm()
                getattr(self, scenario)()
            finally:
                disarm()
        except KeyboardInterrupt:
            interrupted = True
        except REFUSALS:
            pass
        assert interrupted == (self.intruded and intrusion == "interrupt"), "Ctrl-C was lost"
        self.check()

    def check(self):
        self.check_settled()
        assert KIND != "Pool" or not self.pool.stats().failed  # the drop-in counts duplicates

    def check_settled(self):
        if KIND == "Pool":
            self.pool.resume()
        assert not futures.wait(self.futures, PATIENCE / 4).not_done, self.pool.stats()
        with suppress(CLOSED):
            barrier = threading.Barrier(2)
            pair = [self.pool.submit(barrier.wait, PATIENCE / 4) for _ in range(2)]
            assert not any(future.exception() for future in pair)
        self.pool.shutdown()
        assert_balanced(self.pool)
        assert self.pool.stats().workers == 0
        assert len(set(self.runs)) == len(self.runs)
        for fn in (self.keyed, self.unique, self.limited):  # no key is left held
            eventually(lambda fn=fn: is_free(fn), PATIENCE / 4)


def is_free(fn):
    with suppress(ewp.Duplicate, ewp.JobTimeout):
        return ewp.timeout(1)(fn)(None) is None


def sweep(scenario, intrusion):
    """Returns how many points were tried."""
    Trial().play(scenario, intrusion, int, int)  # gets the imports done
    for point in itertools.count():
        trial, events = Trial(), itertools.count()

        def profile(frame, event, function, trial=trial, events=events, point=point):
            if takes_signals(frame, event, function) and next(events) == point:
                trial.intrude(intrusion)

        trial.play(scenario, intrusion, lambda: sys.setprofile(profile), stop_profiling)
        if not trial.intruded:
            break
    return point


def takes_signals(frame, event, function):
    if event == "c_return" and function.__name__ == "__enter__":
        # A `with` statement's own call is left out: no Python code is safe from an error there.
        return frame.f_code.co_name == "__enter__" and not in_finalizer(frame)
    return event in ("call", "c_return") and not in_finalizer(frame)


def stop_profiling():
    sys.setprofile(None)


def shower(scenario, intrusion, trials):
    """Returns how many of the signals arrived in time."""
    rng, hits = random.Random(0), 0
    Trial().play(scenario, intrusion, int, int)
    for _ in range(trials):
        trial = Trial()

        def handle(_number, frame, trial=trial):
            if not in_finalizer(frame):
                trial.intrude(intrusion)

        def arm(handle=handle):
            signal.signal(signal.SIGALRM, handle)
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 5e-4))

        def disarm():
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, lambda *_: None)

        trial.play(scenario, intrusion, arm, disarm)
        hits += trial.intruded
    return hits
