"""Interpreters that exit with jobs in flight: none may crash, hang or lose a job."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor

from process.child import Child
from process.scene import WORDS

SCRIPT = """
import itertools, random

rng = random.Random(int(sys.argv[2]))
sys.setswitchinterval(rng.choice([1e-6, 1e-4, 5e-3]))

def spin():
    while True:
        pass

def feed():
    keyed = ewp.no_overlap("feed")(ewp.timeout(60)(int))
    try:
        while True:
            fed.submit(int)
            fed.submit(keyed).result()
    except RuntimeError:  # refused
        pass

def abandon_running_jobs():
    for job in (forever, spin, ewp.timeout(0.02)(spin), ewp.no_overlap("stuck")(forever)):
        abandoned.submit(job)
    abandoned.map(time.sleep, [0.001] * 100)
    time.sleep(rng.random() * 0.003)
    abandoned.terminate()

class Finalizer:
    def __del__(self):
        self.pool.terminate()

pool = make(rng.choice([1, 2, 8]), capacity=rng.choice([1, 3, None]),
            idle_timeout=rng.choice([0, 0.001, None]))
abandoned = ewp.Pool(on_error=lambda error, job: None)  # its timed job may run out of time
fed, finalizer = make(), Finalizer()
finalizer.pool = abandoned
if rng.random() < 0.5:
    threading.Thread(target=feed, daemon=True).start()
if rng.random() < 0.5:
    abandon_running_jobs()
if rng.random() < 0.5:
    ewp.Pool().every(1e-4, int)
    ewp.CancelToken(rng.random() * 0.05).on_cancel(int)
launch(pool, rng.random() * 0.005)
for _ in range(50):
    pool.submit(say, "small")
pool.map(say, ["item"] * 50)
"""
EXPECTED = sorted(WORDS + ["small", "item"] * 50)


def exit_once(seed):
    try:
        kind = "drop-in" if seed % 4 == 3 else "Pool"
        assert Child.of_source(SCRIPT, kind, str(seed)).finish() == EXPECTED
    except AssertionError as error:
        error.add_note(f"seed {seed}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first exit")
    parser.add_argument("--exits", type=int, default=1000)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as runners:
        list(runners.map(exit_once, range(arguments.seed, arguments.seed + arguments.exits)))
    print(f"{arguments.exits:,} exits: no crash, no hang, no job lost")


if __name__ == "__main__":
    main()
