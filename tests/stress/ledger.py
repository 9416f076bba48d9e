"""The record of what became of each job in a round, kept apart from the pool's own counts."""

import threading
import time
from collections import Counter
from concurrent.futures import CancelledError

import ewp


class Planned(Exception):
    """The failure that a job was told to have."""


class Ticket:
    """One attempt to submit. It is the job's argument, so it also shows up in `Leftovers`."""

    def __init__(self, ledger, nap=0.0, failures=0, key=None, inside=None):
        self.ledger, self.nap, self.failures = ledger, nap, failures
        self.key, self.inside = key, inside
        self.wrappers = ()
        self.accepted = None  # stays None for the items of a map
        self.future = None
        self.runs = self.callbacks = self.reports = self.handed_back = 0
        ledger.tickets.append(self)

    def follow(self, future):
        self.future = future
        future.add_done_callback(lambda _: self.count("callbacks"))

    def count(self, what):
        with self.ledger.lock:
            setattr(self, what, getattr(self, what) + 1)

    def check(self, has_reports):
        attempts = 3 if "retry" in self.wrappers else 1
        assert self.runs <= (0 if self.accepted is False else attempts), self
        assert self.handed_back <= 1 and self.reports <= 1, self
        if self.handed_back:
            assert not self.reports and (self.wrappers or not self.runs), self
            assert self.future is None or self.future.cancelled(), self
        if self.future is not None:
            self.check_future(has_reports)
        elif self.accepted and not self.wrappers:
            assert self.runs + self.handed_back == 1, self

    def check_future(self, has_reports):
        assert self.future.done() and self.callbacks == 1, self
        if self.future.cancelled():
            assert self.wrappers or self.inside or not self.runs, self
            return
        error = self.future.exception()
        if error is None:
            assert self.future.result() is self and self.runs > self.failures, self
            assert self.runs == self.failures + 1 or TIME_LIMITS & set(self.wrappers), self
        elif isinstance(error, Planned):
            assert 0 < self.runs <= self.failures, self
        else:
            assert EXPECTED_FROM.get(type(error), set()) & set(self.wrappers), (self, error)
        if has_reports:
            assert self.reports == (error is not None and type(error) is not ewp.Duplicate), self

    def __repr__(self):
        return f"<Ticket { ({k: v for k, v in vars(self).items() if k != 'ledger'}) }>"


TIME_LIMITS = {"timeout", "deadline"}
EXPECTED_FROM = {
    ewp.JobTimeout: TIME_LIMITS,
    ewp.Duplicate: {"unique"},
    ewp.CircuitOpen: {"circuit_breaker"},
}


class Ledger:
    def __init__(self):
        self.lock = threading.Lock()
        self.tickets = []
        self.faults = []
        self.running = self.peak = 0
        self.holders = Counter()

    def on_error(self, error, job):
        if job is not None and job.args:
            job.args[0].count("reports")
        if not isinstance(error, (Planned, CancelledError, *EXPECTED_FROM)):
            self.faults.append(error)

    def hand_back(self, leftovers):
        for job in leftovers.unstarted if leftovers else ():
            if job.args:
                job.args[0].count("handed_back")


def job(ticket):
    ledger = ticket.ledger
    key = ticket.key if "no_overlap" in ticket.wrappers else None
    with ledger.lock:
        ticket.runs += 1
        ledger.running += 1
        ledger.peak = max(ledger.peak, ledger.running)
        ledger.holders[key] += 1
        if key is not None and ledger.holders[key] > 1:
            ledger.faults.append(AssertionError(f"two jobs hold the key of {ticket}"))
    try:
        if ticket.nap:
            time.sleep(ticket.nap)
        if ticket.inside:
            ticket.inside()
        if ticket.runs <= ticket.failures:
            raise Planned
        return ticket
    finally:
        with ledger.lock:
            ledger.running -= 1
            ledger.holders[key] -= 1
