"""A thread's worth of random calls on a pool. Each `do_` method is one kind of call."""

import asyncio
import random
import time
from concurrent import futures
from contextlib import closing, suppress
from datetime import datetime, timedelta

import ewp
from stress.ledger import EXPECTED_FROM, Planned, Ticket, job
from support import PATIENCE, noop

ENDINGS = (Planned, futures.CancelledError, ewp.PoolClosed, *EXPECTED_FROM)
PLAIN_JOBS = 0.5


def key_of(ticket):
    return ticket.key


WRAPPERS = {
    "retry": lambda rng: ewp.retry(3, on=(Planned, ewp.JobTimeout), backoff=moment(rng)),
    "timeout": lambda rng: ewp.timeout(moment(rng) + 1e-5),
    "deadline": lambda rng: ewp.deadline(datetime.now() + timedelta(seconds=3 * moment(rng))),
    "no_overlap": lambda rng: ewp.no_overlap(key_of),
    "unique": lambda rng: ewp.unique(lambda ticket: ("unique", ticket.key)),
    "limit": lambda rng: ewp.limit(lambda ticket: ("limit", ticket.key), concurrency=2),
    "circuit_breaker": lambda rng: ewp.circuit_breaker(1, cooldown=1e-4),
    "on_result": lambda rng: ewp.on_result(id, id),
    "priority": lambda rng: ewp.priority(rng.choice(list(ewp.Priority))),
}


def moment(rng):
    return rng.choice([0, 1e-6, 5e-5, 3e-4, 1e-3])


class Actor:
    def __init__(self, round, seed):
        self.round, self.pool, self.ledger = round, round.pool, round.ledger
        self.rng = random.Random(seed)
        self.futures = []

    def act(self, steps):
        for _ in range(steps):
            with suppress(self.round.closed_error):
                getattr(self, self.rng.choice(self.round.calls))()
        # Futures first, as `join` and `shutdown` would make up for a lost wake-up.
        assert not futures.wait(self.futures, PATIENCE).not_done

    def ticket(self, inside=None):
        rng = self.rng
        nap = moment(rng) if rng.random() < 0.15 else 0
        key = (self.round.seed, rng.randrange(3))
        return Ticket(self.ledger, nap, rng.choice([0, 0, 0, 0, 1, 5]), key, inside)

    def wrapped(self, *tickets):
        """The job, often under a few of this round's wrappers."""
        choices = self.round.wrappers if self.rng.random() > PLAIN_JOBS else []
        names = self.rng.sample(choices, min(len(choices), self.rng.randint(1, 3)))
        if "no_overlap" in names and "limit" in names:  # two keys, taken in any order, deadlock
            names.remove("limit")
        fn = job
        for name in names:
            fn = WRAPPERS[name](self.rng)(fn)
        for ticket in tickets:
            ticket.wrappers = names
        return fn

    def offer(self, submit, *leading, inside=None, plain=False):
        ticket = self.ticket(inside)
        try:
            answer = submit(*leading, job if plain else self.wrapped(ticket), ticket)
        except self.round.closed_error, ewp.QueueFull:
            answer = False
        ticket.accepted = bool(answer) or (answer is None and submit.__name__ == "enqueue")
        if isinstance(answer, futures.Future):
            ticket.follow(answer)
            self.futures.append(answer)
        return ticket

    def recent(self):
        return self.rng.sample(self.futures[-8:], min(len(self.futures), 3))

    def do_submit(self):
        self.offer(self.pool.submit)

    def do_enqueue(self):
        self.offer(self.pool.enqueue)

    def do_try(self):
        self.offer(self.rng.choice([self.pool.try_submit, self.pool.try_enqueue]))

    def do_submit_within(self):
        self.offer(self.pool.submit_within, moment(self.rng))

    def do_submit_after(self):
        self.offer(self.pool.submit_after, moment(self.rng))

    def do_submit_at(self):
        self.offer(self.pool.submit_at, datetime.now() + timedelta(seconds=moment(self.rng)))

    def do_follow_up(self):
        child = Actor(self.round, self.rng.random())
        self.offer(self.pool.submit, inside=child.do_submit, plain=True)

    def do_nest(self):
        child = Actor(self.round, self.rng.random())

        def wait_for_child():
            with suppress(self.round.closed_error):
                child.rng.choice([child.do_result, child.do_imap, child.do_round_trip])()

        self.offer(self.pool.submit, inside=wait_for_child, plain=True)

    def do_cancel(self):
        for future in self.recent():
            assert future.cancel() <= future.cancelled()

    def do_interrupt(self):
        self.offer(self.pool.submit, inside=lambda: ewp.current_job().token.check())
        for future in self.recent():
            future.interrupt()

    def do_result(self):
        self.do_submit()
        for future in self.recent():
            with suppress(*ENDINGS, TimeoutError):
                future.result(self.rng.choice([None, moment(self.rng)]))

    def do_round_trip(self):
        self.do_submit()
        for future in futures.as_completed(self.recent(), PATIENCE):
            assert future.done()

    def do_wait(self):
        done, _ = futures.wait(self.recent(), moment(self.rng), futures.FIRST_EXCEPTION)
        assert all(future.done() for future in done)

    def do_map(self):
        self.read_some(self.pool.map, buffersize=self.rng.choice([None, 1, 4]))

    def do_imap(self):
        self.read_some(
            self.pool.imap,
            window=self.rng.choice([None, 1, 3]),
            ordered=self.rng.random() < 0.5,
            return_exceptions=self.rng.random() < 0.7,
        )

    def read_some(self, form, **options):
        tickets = [self.ticket() for _ in range(self.rng.randint(0, 12))]
        source = self.rng.choice([list, iter])(tickets)
        with suppress(*ENDINGS), closing(form(self.wrapped(*tickets), source, **options)) as out:
            for ticket, result in zip(tickets[: self.rng.randint(0, 16)], out, strict=False):
                if isinstance(result, Ticket):
                    assert result.runs and (result is ticket or not options.get("ordered", True))

    def do_group(self):
        try:
            with self.pool.group() as group:
                tickets = [self.ticket() for _ in range(self.rng.randint(0, 4))]
                members = [group.submit(self.wrapped(ticket), ticket) for ticket in tickets]
            assert all(member.done() for member in members)
        except* ENDINGS:
            pass

    def do_run(self):
        async def run_and_cancel():
            tickets = [self.ticket() for _ in range(4)]
            tasks = [asyncio.create_task(self.pool.run(self.wrapped(t), t)) for t in tickets]
            await asyncio.sleep(0)
            self.rng.choice(tasks).cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            for ticket, outcome in zip(tickets, outcomes, strict=True):
                assert outcome is ticket or isinstance(outcome, (*ENDINGS, asyncio.CancelledError))

        if self.rng.random() < 0.3:  # a loop is slow to make
            asyncio.run(run_and_cancel())

    def do_every(self):
        schedule = self.pool.every(1e-4, noop)
        time.sleep(moment(self.rng))
        schedule.cancel()

    def do_pause(self):
        self.pool.pause()
        time.sleep(moment(self.rng))
        self.pool.resume()

    def do_resize(self):
        most = self.rng.randint(1, self.round.max_workers)
        self.pool.resize(min_workers=self.rng.randint(0, most), max_workers=most)

    def do_start(self):
        self.pool.start()

    def do_join(self):
        self.pool.join(moment(self.rng))

    def do_stats(self):
        stats = self.pool.stats()
        assert stats.processed <= stats.pushed, stats
        assert min(stats.queued, stats.waiting, stats.running, stats.idle_workers) >= 0, stats


CALLS = sorted(name for name in vars(Actor) if name.startswith("do_"))
DROP_IN_CALLS = [
    f"do_{name}" for name in ("submit", "cancel", "result", "round_trip", "wait", "map", "stats")
]
# Their jobs are not accepted or refused one by one, so the ledger cannot count them.
UNCOUNTED_CALLS = {"do_map", "do_imap", "do_nest", "do_group", "do_run", "do_every"}
