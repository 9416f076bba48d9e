"""Seeded rounds: one pool, from creation to its end, under random calls from many threads.

A seed fixes the pool's options and each thread's calls. The interleaving is the scheduler's.
"""

import argparse
import faulthandler
import os
import random
import sys
import threading
import time
from contextlib import contextmanager

import ewp
from stress.actor import CALLS, DROP_IN_CALLS, UNCOUNTED_CALLS, WRAPPERS, Actor, moment
from stress.ledger import TIME_LIMITS, Ledger
from support import PATIENCE, assert_balanced, eventually, ewp_threads

CAPACITIES = [1, 2, 3, 10_000, None]


class Erratic:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def desired_workers(self, stats):
        return self.rng.randint(0, 10)


class Round:
    def __init__(self, seed):
        self.seed = seed
        self.rng = rng = random.Random(seed)
        self.ledger = Ledger()
        self.contexts = []
        self.token = ewp.CancelToken()
        self.max_workers = rng.choice([1, 1, 2, 3, 8])
        self.is_drop_in = rng.random() < 0.15
        self.closed_error = RuntimeError if self.is_drop_in else ewp.PoolClosed
        # Few kinds of call at a time reach states that a mix of all of them never does.
        calls = DROP_IN_CALLS if self.is_drop_in else CALLS
        self.calls = ["do_submit", *rng.sample(calls, rng.randint(1, len(calls)))]
        self.wrappers = rng.sample(sorted(WRAPPERS), rng.randint(0, len(WRAPPERS)))
        self.options = {} if self.is_drop_in else self.choose_options()
        kind = ewp.ThreadPoolExecutor if self.is_drop_in else ewp.Pool
        self.pool = kind(self.max_workers, **self.options)

    def choose_options(self):
        rng = self.rng
        return {
            "min_workers": rng.choice([0, 0, 1, self.max_workers]),
            "capacity": rng.choice(CAPACITIES),
            # Mostly off: a worker that times out would make up for a lost wake-up.
            "idle_timeout": rng.choice([None, None, None, 0, 1e-4]),
            "controller": Erratic(self.seed) if rng.random() < 0.2 else None,
            "control_interval": 1e-3,
            "worker_context": self.worker_context if rng.random() < 0.2 else None,
            "on_error": self.ledger.on_error,
            "stop_on": self.token,
        }

    @contextmanager
    def worker_context(self):
        self.contexts.append(threading.get_ident())
        yield
        self.contexts.remove(threading.get_ident())

    def play(self, steps):
        rng = self.rng
        actors = [Actor(self, rng.random()) for _ in range(rng.randint(1, 6))]
        threads = [self.spawn(actor.act, steps) for actor in actors]
        if rng.random() < 0.5:
            time.sleep(rng.random() * steps * 2e-4)
            threads += [self.spawn(self.stop, rng.random()) for _ in range(rng.randint(1, 2))]
        for thread in threads:
            thread.join(1.5 * PATIENCE)
            assert not thread.is_alive(), "a caller hangs"
        self.stop(rng.random())
        self.ledger.hand_back(self.pool.shutdown())
        self.check()

    def spawn(self, target, argument):
        def guarded():
            try:
                target(argument)
            except BaseException as error:
                self.ledger.faults.append(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def stop(self, seed):
        rng, pool = random.Random(seed), self.pool
        ways = [
            pool.shutdown,
            lambda: pool.shutdown(wait=False),
            lambda: pool.shutdown(rng.random() < 0.5, cancel_futures=True),
        ]
        if not self.is_drop_in:
            ways += [pool.terminate, self.token.cancel, lambda: pool.shutdown(timeout=moment(rng))]
        self.ledger.hand_back(rng.choice(ways)())

    def check(self):
        pool, ledger = self.pool, self.ledger
        name = pool._supervisor.name + "_"
        eventually(lambda: not any(thread.name.startswith(name) for thread in ewp_threads()))
        eventually(lambda: pool._supervisor.engine.drained)
        if ledger.faults:
            raise ledger.faults[0]
        assert_balanced(pool)
        assert not self.contexts and not ledger.running
        for ticket in ledger.tickets:
            ticket.check(has_reports=not self.is_drop_in)
        accepted = sum(bool(ticket.accepted) for ticket in ledger.tickets)
        if UNCOUNTED_CALLS.isdisjoint(self.calls):
            assert pool.stats().pushed == accepted
            assert pool.stats().rejected == len(ledger.tickets) - accepted
        assert pool.stats().pushed >= accepted
        if "do_nest" not in self.calls:  # a parent that waits for its child counts as running
            replaced = TIME_LIMITS & set(self.wrappers)
            assert ledger.peak <= self.max_workers * (2 if replaced else 1), ledger.peak

    def __str__(self):
        return (
            f"seed {self.seed}: {self.pool!r}, at most {self.max_workers} workers, {self.options}\n"
            f"calls {self.calls}\nwrappers {self.wrappers}\n{self.pool.stats()}"
        )


def play(seed, steps):
    """Play one round, and return how many jobs its pool accepted."""
    current = Round(seed)
    faulthandler.dump_traceback_later(4 * PATIENCE, exit=True)
    try:
        current.play(steps)
    except BaseException as error:
        error.add_note(str(current))
        faulthandler.dump_traceback()
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
    return current.pool.stats().pushed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=40, help="calls by each thread in a round")
    parser.add_argument("--one-cpu", action="store_true")
    arguments = parser.parse_args()
    if arguments.one_cpu:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    sys.setswitchinterval(1e-6)
    seeds = range(arguments.seed, arguments.seed + arguments.rounds)
    jobs = sum(play(seed, arguments.steps) for seed in seeds)
    eventually(lambda: not ewp_threads())
    print(f"{len(seeds):,} rounds, {jobs:,} jobs, no fault")


if __name__ == "__main__":
    main()
