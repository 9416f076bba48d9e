import math
from datetime import timedelta

import pytest

from support import throw


def test_it_moves_only_when_told(clock):
    assert clock.now() == 0
    clock.advance(1.5)
    clock.advance(timedelta(minutes=1))
    assert clock.now() == 61.5


def test_timers_fire_in_order_each_at_its_own_time(clock):
    fired = []
    for name, delay in ("c", 3), ("a", 1), ("b", 1), ("late", 11):
        clock.call_later(delay, lambda name=name: fired.append((name, clock.now())))
    clock.call_later(2, lambda: fired.append("cancelled")).cancel()
    clock.advance(10)
    assert (fired, clock.pending) == ([("a", 1), ("b", 1), ("c", 3)], 1)


def test_a_timer_set_on_the_way_fires_in_the_same_step(clock):
    fired = []
    clock.call_later(1, lambda: clock.call_later(1, lambda: fired.append(clock.now())))
    clock.advance(5)
    assert fired == [2]


def test_small_steps_add_up_exactly(clock):
    fired = []
    clock.call_later(2.9, lambda: fired.append(True))
    for _ in range(29):
        assert not fired
        clock.advance(0.1)
    assert fired


def test_a_failing_timer_is_logged_and_the_next_fires(clock, logged):
    error, fired = ValueError("no"), []
    clock.call_later(1, lambda: throw(error))
    clock.call_later(2, lambda: fired.append(True))
    clock.advance(2)
    assert (logged(), fired) == ([error], [True])


@pytest.mark.parametrize(
    ("step", "error"), [(-1, ValueError), (math.nan, ValueError), ("1", TypeError)]
)
def test_a_bad_step_changes_nothing(clock, step, error):
    with pytest.raises(error, match="duration"):
        clock.advance(step)
    assert clock.now() == 0


def test_other_threads_see_the_end_of_an_advance_at_once(clock, pool):
    seen = []
    clock.call_later(1, lambda: seen.extend([clock.now(), pool.submit(clock.now).result()]))
    clock.advance(5)
    assert seen == [1, 5]
