"""Too deep and too large: each must give an error, and never a crash or a hang."""

import os
import sys

import pytest

needs_memory_cap = pytest.mark.skipif(
    sys.platform != "linux"
    or "san" in os.environ.get("LD_PRELOAD", "")
    or "COVERAGE_RCFILE" in os.environ,
    reason="needs RLIMIT_AS, under which sanitizers and coverage's tracer cannot run",
)

CAP = """
import resource

def cap_memory(megabytes):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), resource.RLIM_INFINITY))

def lift_cap():
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
"""

DEEP = {
    "results": """
        last = None
        for _ in range(DEPTH):
            last = pool.submit(lambda earlier: earlier, last)
        last.result()
        del last
    """,
    "errors": """
        def fail(earlier):
            raise ValueError(earlier)

        last = None
        for _ in range(DEPTH):
            last = pool.submit(fail, last)
            last.exception()
        del last
    """,
    "callbacks": """
        last = ewp.Future()
        for _ in range(DEPTH):
            earlier, last = last, ewp.Future()
            last.add_done_callback(earlier.set_result)
        del earlier, last
    """,
    "maps": """
        last = [None]
        for _ in range(DEPTH // 10):
            last = pool.map(id, last, buffersize=1)
        del last
    """,
    "wrappers": """
        fn, retry = int, ewp.retry()
        for _ in range(DEPTH // 2):
            fn = retry(fn)
        assert pool.submit(fn).result() == fn() == 0
        del fn
    """,
    "tokens": """
        first = last = ewp.CancelToken()
        for _ in range(DEPTH):
            earlier, last = last, ewp.CancelToken()
            earlier.on_cancel(last.cancel)
        del first, earlier, last
    """,
    "calls": """
        call = None
        for _ in range(DEPTH):
            call = ewp.Call(id, call)
        del call
    """,
    "resubmissions": """
        def again(left):
            pool.submit(again, left - 1) if left else done.set()

        done = threading.Event()
        again(DEPTH)
        done.wait()
    """,
    "keys": """
        gate, keyed = threading.Event(), ewp.no_overlap("key")
        pool.submit(keyed(gate.wait))
        queue = list(map(pool.submit, [keyed(int)] * (DEPTH // 2)))
        pool.shutdown(wait=False, cancel_futures=True)
        gate.set()
    """,
}


@pytest.mark.parametrize("chain", DEEP)
def test_a_deep_chain_is_run_and_freed_on_a_small_stack(start_pool, chain):
    script = f"""
threading.stack_size(1 << 21)
DEPTH, pool = 40_000, make(capacity=None)
def build():{DEEP[chain]}
ewp.Pool().submit(build).result()
say("freed")
"""
    assert start_pool(script).finish() == ["freed"]


@pytest.mark.parametrize("link", ["set_result", "cancel"])
def test_callbacks_that_nest_too_deep_give_an_error(start_pool, link):
    child = start_pool(f"""
        import logging
        logging.getLogger("ewp").addHandler(logging.NullHandler())
        sys.unraisablehook = id  # there may be no stack left for a report
        chain = [ewp.Future() for _ in range(50_000)]
        for earlier, future in zip(chain, chain[1:]):
            cancel = lambda _, future=future: future.cancel()
            earlier.add_done_callback(cancel if {link == "cancel"} else future.set_result)
        make().submit(chain[0].set_result, None).result()
        say(chain[50].done())
    """)
    assert child.finish(quiet=False) == ["True"]


@pytest.mark.parametrize("wrapper", ["", "ewp.retry(1)", "ewp.no_overlap(id)"])
def test_endless_recursion_fails_only_its_job(start, wrapper):
    script = f"""
        fall = {wrapper}(lambda depth: fall(depth + 1000))
        pool = make(1)
        say(type(pool.submit(fall, 0).exception()).__name__, pool.submit(abs, -7).result())
    """
    assert start(script).finish() == ["RecursionError 7"]


def test_calls_on_a_full_stack_are_refused_or_carried_out(start):
    script = """
        def descend(call):
            try:
                descend(call)
            except RecursionError:
                call()  # raises again, until there is stack enough

        def submit(fn):
            futures.append(pool.submit(fn, 0))

        keyed, futures = ewp.no_overlap("key")(abs), []
        for fn in (abs, keyed, later(0.001, abs)):
            pool = make()
            descend(lambda: submit(fn))
            descend(lambda: (submit(fn), futures[-1].cancel()))
            descend(lambda: list(pool.map(fn, range(3))))
            descend(pool.shutdown)
            assert pool.stats().pushed == pool.stats().processed and pool.stats().workers == 0
        say(all(future.done() for future in futures), keyed(-7))
    """
    assert start(script).finish(quiet=False) == ["True 7"]


@needs_memory_cap
def test_absurd_sizes_are_refused_or_cost_nothing(start_pool):
    script = """
cap_memory(200)
for option in ("max_workers", "min_workers", "capacity"):
    for size in (10**10, 10**100):
        try:
            ewp.Pool(**{option: size})
        except ValueError as error:
            say(option in str(error))
pool = ewp.Pool(32_768, capacity=1_000_000_000)
say(list(pool.imap(abs, [-7], window=10**30)) == list(pool.map(abs, [7], buffersize=10**30)))
say(ewp.ThreadPoolExecutor(10**100).submit(abs, -7).result() == 7)
"""
    assert start_pool(CAP + script).finish() == ["True"] * 8


@needs_memory_cap
def test_a_pool_makes_do_with_the_threads_that_fit(start):
    script = """
threading.stack_size(64 << 20)
pool, gate = make(1000), threading.Event()
pool.submit(int).result()
cap_memory(250)
futures = [pool.submit(gate.wait) for _ in range(100)]
gate.set()
say(all(future.result() for future in futures), pool.stats().workers < 10)
"""
    assert start(CAP + script).finish() == ["True True"]


FORMS = [
    "enqueue(tick)",
    "submit(tick)",
    "submit_after(60, tick)",
    "submit(ewp.no_overlap('key')(tick))",
]


@needs_memory_cap
@pytest.mark.parametrize("form", FORMS)
def test_a_queue_that_outgrows_memory_raises_and_stays_in_balance(start_pool, form, monkeypatch):
    """Each cap makes a different allocation the first to fail."""
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "0")  # or a gigabyte is taken ahead of the cap
    script = f"""
import itertools

def outgrow(megabytes):
    counter = itertools.count()
    tick = counter.__next__
    pool = make(1, capacity=None, on_error=lambda error, job: None)
    pool.submit_after(3600, int)
    pool.pause()
    ewp.no_overlap
    ballast = bytes(4 << 20)  # the handler below needs memory too
    cap_memory(megabytes)
    try:
        while True:
            future = pool.{form}
            if future and future.done():  # accepted, but it could not be set to wait
                future.result()
    except MemoryError:
        del ballast
        lift_cap()
    pool.resume()
    while pool.stats().queued + pool.stats().running:
        time.sleep(0.001)
    pool.terminate()
    pool.join()
    stats = pool.stats()
    say(stats.pushed == stats.processed > 100, next(counter) == stats.completed)

for tenths in range(10, 70, 6):
    if not os.fork():
        outgrow(tenths / 10)
        os._exit(0)
    say(os.wait()[1])
"""
    assert start_pool(CAP + script).finish(quiet=False) == ["0"] * 10 + ["True True"] * 10
