import signal

import pytest

from process.intrusions import INTRUSIONS, SCENARIOS


@pytest.mark.parametrize("intrusion", INTRUSIONS)
def test_a_handler_may_run_at_any_point(start, intrusion):
    script = f"""
        from process.intrusions import *
        for scenario in SCENARIOS:
            say(sweep(scenario, {intrusion!r}) > 5)
    """
    assert start(script).finish() == ["True"] * len(SCENARIOS)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_real_signals_may_arrive_at_any_moment(start):
    script = """
        from process.intrusions import *
        say(sum(shower(s, intrusion, 15) for s in SCENARIOS for intrusion in INTRUSIONS) > 0)
    """
    assert start(script).finish() == ["True"]


def test_finalizers_may_submit_whenever_the_collector_runs(start):
    script = """
        import concurrent.futures, gc

        class Litter:
            def __init__(self):
                self.cycle = self
                made.append(None)

            def __del__(self):
                futures.append(pool.submit(keyed, 0))
                futures.append(pool.submit(abs, 0))

        def drop(_argument):
            Litter()
            return Litter()

        keyed = ewp.no_overlap("key")(abs)
        pool, made, futures = make(capacity=None), [], []
        gc.set_threshold(3, 1, 1000)
        for number in range(500):
            future = pool.submit(ewp.retry()(drop) if number % 2 else drop, Litter())
            if number % 3 == 0:
                future.cancel()
            elif number % 3 == 1:
                future.result()
        del future
        while (stats := pool.stats()).processed < stats.pushed or len(futures) < 2 * len(made):
            gc.collect()
            time.sleep(0.001)
        pool.shutdown()
        say(len(futures) >= 1000, {future.result() for future in futures})
    """
    assert start(script).finish() == ["True {0}"]
