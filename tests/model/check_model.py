"""Searches every interleaving of the models with SPIN. Run by `make model`."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ENGINE = HERE.parents[1] / "src/ewp/_engine"
DEFAULTS = """
    THREADS=2 CEILING=2 FLOOR=0 SPARE=1 PRODUCERS=1 JOBS=2 BACKLOG=0 STUCK=0 CHILDREN=0 ALARMS=0
    NEW_CEILING=0 TIMEOUTS=0 DEADLINES=0 HAND_OFFS=0 MISSES=0 SPINS=0
"""

pytestmark = pytest.mark.timeout(600)

# Each is a model's name, and the sizes and switches that differ from the defaults.
SCENARIOS = {
    "growth": "pool TIMEOUTS=1 HAND_OFFS=1 FAILING_STARTS=1",
    "more jobs than workers": "pool JOBS=3 TIMEOUTS=1",
    "floor": "pool FLOOR=2 TIMEOUTS=1",
    "two producers": "pool PRODUCERS=2 JOBS=1",
    "two producers, last worker": "pool PRODUCERS=2 JOBS=1 THREADS=1 CEILING=1 TIMEOUTS=1",
    "close": "pool CLOSE=1",
    "close, last worker": "pool CLOSE=1 THREADS=1 CEILING=1 TIMEOUTS=1",
    "pause": "pool PAUSE=1 THREADS=1 CEILING=1 TIMEOUTS=1",
    "lower ceiling": "pool NEW_CEILING=1 BACKLOG=2 PRODUCERS=0",
    "lower ceiling, producer": "pool NEW_CEILING=1 GIL=1",
    "raise ceiling": "pool CEILING=1 NEW_CEILING=2 BACKLOG=2 PRODUCERS=0 TIMEOUTS=1",
    "three workers": "pool THREADS=3 CEILING=3 JOBS=3 TIMEOUTS=1 GIL=1",
    "batch": "pool STUCK=4 THREADS=3 CEILING=7 BACKLOG=4 PRODUCERS=0",
    "drop-in": "pool DROP_IN=1 TIMEOUTS=1",
    "sprint": "pool SPRINTS=1 MISSES=1 JOBS=3",
    "stall": "pool CHILDREN=1 CEILING=1 JOBS=1",
    "stall, backlog": "pool CHILDREN=1 CEILING=1 BACKLOG=2 PRODUCERS=0 TIMEOUTS=1",
    "stall, close": "pool CHILDREN=1 CEILING=1 BACKLOG=1 PRODUCERS=0 CLOSE=1 GIL=1",
    "two stalls": "pool CHILDREN=2 THREADS=3 BACKLOG=1 PRODUCERS=0 GIL=1",
    "two lent threads": "pool CHILDREN=2 THREADS=3 CEILING=1 BACKLOG=1 PRODUCERS=0 GIL=1",
    "alarm": "pool ALARMS=1 CEILING=1 BACKLOG=2 PRODUCERS=0 TIMEOUTS=1",
    "alarm, no spare left": "pool ALARMS=2 CEILING=1 BACKLOG=3 PRODUCERS=0 GIL=1",
    "alarm, producer": "pool ALARMS=1 CEILING=1 GIL=1",
    "alarm, close": "pool ALARMS=1 CEILING=1 BACKLOG=2 PRODUCERS=0 CLOSE=1 GIL=1",
    "alarm, stall": "pool ALARMS=1 CHILDREN=1 CEILING=1 SPARE=0 BACKLOG=1 PRODUCERS=0 GIL=1",
    "room": "room CAPACITY=2 PRODUCERS=2 SPINS=1 TIMEOUTS=1 DEADLINES=1",
    "room, turns": "room CAPACITY=1 PRODUCERS=3 JOBS=1 SPINS=1",
    "room, close": "room CAPACITY=1 PRODUCERS=3 JOBS=1 CLOSE=1",
    "join": "join JOINERS=2 TIMEOUTS=1 DEADLINES=1",
    "join, terminate": "join JOINERS=2 JOBS=1 TERMINATE=1 TIMEOUTS=1",
}

# A step to take out, a scenario that needs it, and the property that then fails.
MUTANTS = [
    ("RUNNABLE_IN_ANNOUNCE", "growth", "no_wake_up_is_lost"),
    ("SUMMON_IN_PASS_ON", "growth", "no_wake_up_is_lost"),
    ("SUMMON_IN_LEAVE", "more jobs than workers", "no_wake_up_is_lost"),
    ("SUMMON_IN_RESUME", "pause", "no_wake_up_is_lost"),
    ("SUMMON_IN_SET_BOUNDS", "raise ceiling", "no_wake_up_is_lost"),
    ("DRAINED_IN_RETIRE", "two producers, last worker", "a_worker_is_alive"),
    ("SWAP_IF_IN_RETIRE", "two producers, last worker", "a_worker_is_alive"),
    ("FINISHED_IN_ANNOUNCE", "close", "workers_have_left"),
    ("WAKE_IN_CLOSE_GATE", "close", "workers_have_left"),
    ("EXCESS_IN_DOZE", "lower ceiling", "workers_have_left"),
    ("LIMIT_IN_GROW_EAGERLY", "batch", "workers_are_bounded"),
    ("PROGRESS_IN_STAND_BY", "sprint", "no_wake_up_is_lost"),
    ("RECHECK_AFTER_WAIT_FOR_ENTRY", "sprint", "no_wake_up_is_lost"),
    ("SUMMON_IN_STALL", "stall", "no_deadlock"),
    ("PROMOTE", "stall", "no_deadlock"),
    ("SUMMON_IN_ALARM", "alarm", "no_wake_up_is_lost"),
    ("ABANDONED_IN_UNDERSTAFFED", "alarm", "no_wake_up_is_lost"),
    ("SHED_EXCESS_IN_CALL_ON", "alarm", "workers_have_left"),
    ("STALL_OF_A_STRAY", "alarm, stall", "no_deadlock"),
    ("ONCE_IN_HOLD_UP", "alarm, stall", "each_counts_once"),
    ("RECHECK_IN_WAIT_IN_LINE", "room", "no_wake_up_is_lost"),
    ("OFFER_ROOM_IN_TAKE", "room", "no_wake_up_is_lost"),
    ("OFFER_ROOM_IN_ADMIT_SLOWLY", "room", "no_wake_up_is_lost"),
    ("OFFER_ROOM_AFTER_SPIN", "room", "no_wake_up_is_lost"),
    ("WAKE_IN_CLOSE_GATE", "room, close", "no_wake_up_is_lost"),
    ("RECHECK_IN_WAIT_IN_LINE", "join", "no_wake_up_is_lost"),
    ("WAKE_IN_RELEASE", "join", "no_wake_up_is_lost"),
    ("ONE_LOCK_HOLD_IN_WAKE_ALL", "join", "no_wake_up_is_lost"),
    ("WAKE_IN_STOP_WAITING", "join, terminate", "no_wake_up_is_lost"),
]


def search(folder, scenario, *mutation):
    """The verifier's report, and the source line that failed, if any."""

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    model, *settings = SCENARIOS[scenario].split()
    settings = dict(setting.split("=") for setting in [*DEFAULTS.split(), *settings, *mutation])
    spin = ["spin", *(f"-D{name}={value}" for name, value in settings.items())]
    for source in HERE.glob("*.pml"):
        shutil.copy(source, folder)
    run(*spin, "-a", f"{model}.pml")
    # At these sizes the optimizer costs more time than it saves.
    run("cc", "-O0", "-w", "-DSAFETY", "-DNOFAIR", "-DMEMLIM=3000", "pan.c", "-o", "pan")
    report = run("./pan", "-n", "-m20000", "-w18" if mutation else "-w22")
    if "errors: 0" in report:
        return report, None
    trail = run(*spin, "-t", f"{model}.pml")
    failure = re.search(r"(\w+\.pml):(\d+), Error: assertion violated", trail)
    assert failure, report
    return report, (HERE / failure[1]).read_text().splitlines()[int(failure[2]) - 1]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_interleaving_breaks_a_property(tmp_path, scenario):
    report, failure = search(tmp_path, scenario)
    assert failure is None, report
    assert not re.search("not completed|too small|MEMLIM", report), report


@pytest.mark.parametrize(("step", "scenario", "broken"), MUTANTS)
def test_the_search_finds_a_missing_step(tmp_path, step, scenario, broken):
    report, failure = search(tmp_path, scenario, f"WITHOUT_{step}=1")
    assert failure is not None, report
    assert f"assert({broken})" in failure


def in_models(pattern):
    return {name for model in HERE.glob("*.pml") for name in re.findall(pattern, model.read_text())}


def test_every_switch_has_a_mutant():
    assert in_models(r"WITHOUT_(\w+)") == {step for step, _, _ in MUTANTS}


def test_steps_carry_the_names_of_the_code():
    code = "".join(part.read_text() for part in ENGINE.glob("*.pyx"))
    steps = in_models(r"inline (\w+)") | in_models(r"\n(\w+):\s")
    unknown = {step for step in steps if not re.search(rf"\b{step}\(", code)}
    shorthands = {"park_until_woken", "reserve_and_unlock", "stop_searching"}
    shorthands |= {"begin_call", "submit_and_wait", "wait_for_bell"}
    assert {step for step in unknown if not step.startswith("end")} <= shorthands
