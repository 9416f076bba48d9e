"""Draws the loads and the workers over time."""

from loads import NATIVE, PYTHON, SERVICE, SLEEP
from matplotlib.figure import Figure

TITLES = {
    SLEEP: "Sleeping I/O",
    PYTHON: "Pure Python",
    NATIVE: "CPU, without the GIL",
    SERVICE: "A service with a peak",
}
OURS, BEST, SHADE = "#1f5fbf", "#c2410c", "#f1f3f5"
BIN = 0.25


def draw(outcomes, path):
    """`outcomes` maps each load to its `Outcome`, in the order in which they ran."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    workers, speed = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    zero = min(outcome.adaptive.began for outcome in outcomes.values())
    sizes = [point for outcome in outcomes.values() for point in outcome.adaptive.sizes]
    workers.step(
        [moment - zero for moment, _ in sizes],
        [size for _, size in sizes],
        where="post",
        color=OURS,
        label="AdaptiveController",
    )
    for load, outcome in outcomes.items():
        run = outcome.adaptive
        span = run.began - zero, run.ended - zero
        starts = [n * BIN for n in range(round((run.ended - run.began) / BIN))]
        speed.stairs(
            [100 * run.rate(start, start + BIN) / outcome.best_rate for start in starts],
            [span[0] + edge for edge in [*starts, starts[-1] + BIN]],
            color=OURS,
            linewidth=1.5,
        )
        for axes, level in (workers, outcome.best_size), (speed, 100):
            axes.axvspan(*span, color=SHADE, zorder=0)
            best = axes.hlines(level, *span, color=BEST, linestyle="--", zorder=3)
        workers.text(sum(span) / 2, 400, TITLES[load], ha="center", va="center")
    best.set_label("best fixed size, in hindsight")
    ticks = [1, 4, 16, 64, 256]
    workers.set_yscale("log", base=2)
    workers.set_yticks(ticks, map(str, ticks))
    workers.set(ylabel="workers", ylim=(0.7, 600))
    speed.set(ylabel="throughput, % of best", xlabel="seconds", ylim=(0, None))
    for axes in workers, speed:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
