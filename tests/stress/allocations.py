"""Fails each allocation of a pool's calls in turn: no job may be lost, and no key left held."""

import _testcapi
import faulthandler
import logging
import os
import time
import traceback
from contextlib import suppress

from process.intrusions import SCENARIOS, Trial
from support import PATIENCE

ALLOCATIONS = 450  # more than any scenario makes


def play(scenario, allocation):
    trial = Trial()
    # CPython also turns a failed allocation into a SystemError or a RuntimeError.
    with suppress(Exception):
        try:
            _testcapi.set_nomemory(allocation, allocation + 1)
            getattr(trial, scenario)()
        finally:
            _testcapi.remove_mem_hooks()
    trial.runs.clear()  # a job that failed after its work was done is tried again
    trial.check_settled()


def survives(scenario, allocation):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        play(scenario, allocation)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    logging.disable()
    for scenario in SCENARIOS:
        Trial().play(scenario, "nothing", int, int)  # gets the imports done
    time.sleep(1)  # the shared threads end, so that each child is forked alone
    failures = [(s, n) for s in SCENARIOS for n in range(ALLOCATIONS) if not survives(s, n)]
    print(f"{len(SCENARIOS) * ALLOCATIONS:,} trials; failed: {failures}")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
