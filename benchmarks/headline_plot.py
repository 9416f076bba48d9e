"""The README's chart. With EWP_HEADLINE_PLOT=<path>, a run that has these rows draws it."""

from matplotlib.figure import Figure

# The label, the row's title, and the peer.
BARS = [
    ("map, 1,000,000 tiny items", "Pool map, 1,000,000 tiny items", "stdlib"),
    ("enqueue", "enqueue from 1 threads", "stdlib"),
    ("submit, then read all results", "submit 100,000, read all", "stdlib"),
    ("submit and wait, one at a time", "submit(...).result(), one at a time", "stdlib"),
    (
        "jobs that back off (stdlib with tenacity)",
        "2,000 jobs of 1 ms on 8 workers, a fifth backing off 100 ms",
        "tenacity",
    ),
    (
        "jobs behind a busy key",
        "500 jobs of 2 ms on distinct keys, behind 500 on one key",
        "stdlib",
    ),
    ("await from 100 tasks", "await run from 100 tasks, on asyncio", "stdlib"),
    ("sleeps of 1 ms on 256 workers", "20,000 sleeps of 1 ms, max 256 workers", "stdlib"),
]


def draw(figures, build, path):
    bars = sorted((figures[row][peer] / figures[row]["ewp"], label) for label, row, peer in BARS)
    ratios, labels = zip(*bars, strict=True)
    figure = Figure(figsize=(8, 3.3), dpi=110, layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(labels, ratios, color="#2a6fb0")
    axes.bar_label(drawn, [f"{ratio:.{0 if ratio >= 10 else 1}f}x" for ratio in ratios], padding=4)
    axes.set_title(f"Times faster than ThreadPoolExecutor, on CPython {build}", loc="left")
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.margins(x=0.08)
    figure.savefig(path)
