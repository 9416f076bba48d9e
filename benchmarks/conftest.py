"""Records each contestant's figure, and ends the run with a table of ratios.

A benchmark is one test, parametrized by `peer`, with a `row` marker:

    @pytest.mark.row("enqueue, {producers} threads", stdlib=50)

The title is formatted with the test's other parameters. Each keyword is a target for that
peer's figure divided by ewp's. Figures are costs, so a ratio above 1 means ewp is ahead.
"""

import gc
import os
import platform
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest

_figures = defaultdict(dict)
_rows = {}


def pytest_configure(config):
    config.addinivalue_line("markers", "row(title, **targets): a row of the table of ratios")


@pytest.fixture
def record(request):
    """`record(cost, unit)` enters this peer's figure."""
    marker = request.node.get_closest_marker("row")
    params = request.node.callspec.params

    def record(cost, unit, *, title=marker.args[0], targets=marker.kwargs):
        title = title.format(**params)
        _rows[title] = unit, targets
        _figures[title][params["peer"]] = cost

    return record


@pytest.fixture
def race(benchmark, record, request):
    """`race(arrange, work, jobs)` enters the median time per job.

    Each round times `work(subject)` inside `with arrange() as subject`, and checks that it
    returned `expect`. Only `work` is timed: not building a pool, ending it, or the check.
    """

    def race(arrange, work, jobs, rounds=7, *, expect=None):
        params = request.node.callspec.params
        benchmark.group = request.node.get_closest_marker("row").args[0].format(**params)

        @contextmanager
        def one_round():
            outcomes = []
            with arrange() as subject:
                yield lambda: outcomes.append(work(subject))
            assert outcomes == [expect]

        with ExitStack() as stack:

            def setup():
                stack.close()
                if jobs > 1000:
                    gc.collect()
                return (stack.enter_context(one_round()),), {}

            benchmark.pedantic(lambda timed: timed(), setup=setup, rounds=rounds)
        record(benchmark.stats.stats.median / jobs * 1e9, "ns")

    return race


def _verdict(ratio, target):
    if target is None:
        return ""
    return f" (target {target:.3g}x: {'met' if ratio >= target else 'MISSED'})"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    build = platform.python_version() + getattr(sys, "abiflags", "")
    terminalreporter.section(f"ratios on CPython {build}: peer's cost / ewp's")
    for title, figures in _figures.items():
        unit, targets = _rows[title]
        ours = figures.get("ewp")
        if ours is None:
            continue
        ratios = [
            f"{peer} {cost / ours:.3g}x{_verdict(cost / ours, targets.get(peer))}"
            for peer, cost in figures.items()
            if peer != "ewp" and ours
        ]
        shown = f"{ours:,.0f}" if ours >= 100 else f"{ours:.3g}"
        terminalreporter.write_line(f"{title}: {shown} {unit}; " + ", ".join(ratios))
    if path := os.environ.get("EWP_HEADLINE_PLOT"):
        from headline_plot import draw

        draw(_figures, build, path)
