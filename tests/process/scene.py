"""What the scripts of these tests share. It runs in the child process."""

import os
import sys
import threading
import time

import ewp

KIND = sys.argv[1] if len(sys.argv) > 1 else "Pool"


def make(max_workers=2, **options):
    """The kind of pool that the test is for. The drop-in takes no options."""
    if KIND == "Pool":
        return ewp.Pool(max_workers, **options)
    return ewp.ThreadPoolExecutor(max_workers)


def say(*words):
    """One write, so that the words of threads and processes do not mix."""
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def say_after(seconds, word):
    time.sleep(seconds)
    say(word)


def forever():
    threading.Event().wait()


def wait_for_exit():
    """Return once the main thread has run out of script."""
    while not ewp._process.exiting:
        time.sleep(0.001)


def fail_once(tries, word):
    tries.append(word)
    if len(tries) == 1:
        raise ConnectionError
    say(word)


def later(seconds, fn):
    """For both kinds of pool, as the drop-in has no `submit_after`."""

    def steps(job, call):
        yield seconds
        return (yield call)

    return ewp.wrap(fn, steps)


def launch(pool, seconds=0.03):
    """Put a job of each kind in flight for about that long. Each says its word of `WORDS`."""
    keyed = ewp.no_overlap("key")(say_after)
    if KIND == "Pool":
        delayed = pool.submit_after(seconds, say, "delayed")
    else:
        delayed = pool.submit(later(seconds, say), "delayed")
    return [
        delayed,
        pool.submit(ewp.retry(backoff=seconds)(fail_once), [], "retried"),
        pool.submit(keyed, seconds, "holder"),
        pool.submit(keyed, 0, "keyed"),
        pool.submit(ewp.timeout(60)(say_after), seconds, "timed"),
        pool.submit(say, "queued"),
    ]


WORDS = ["delayed", "holder", "keyed", "queued", "retried", "timed"]


def occupy_one(pool, gate):
    arrived = threading.Event()
    pool.submit(lambda: (arrived.set(), gate.wait()))
    arrived.wait()


def clog(pool, gate):
    """Fill a pool of two workers with jobs in every state, which only cancelling gets rid of.

    Returns the futures of the two that run, until `gate` opens, and those of the others.
    """
    arrived = threading.Semaphore(0)

    def hold():
        arrived.release()
        gate.wait()
        say("held")

    others = [
        pool.submit(later(3600, say), "delayed"),
        pool.submit(ewp.retry(backoff=3600)(fail_once), [], "retried"),
    ]
    running = [pool.submit(ewp.no_overlap("key")(hold))]
    arrived.acquire()
    others.append(pool.submit(ewp.no_overlap("key")(say), "keyed"))
    while pool.stats().waiting < 3:
        time.sleep(0.001)
    running.append(pool.submit(hold))
    arrived.acquire()
    return running, [*others, pool.submit(say, "queued")]


def wait_until_blocked():
    """Return once the main thread has stayed at one instruction for a while."""
    places = []
    while len(places) < 10 or len(set(places[-10:])) > 1:
        time.sleep(0.005)
        frame = sys._current_frames()[threading.main_thread().ident]
        while frame.f_back:
            frame = frame.f_back
        places.append((frame.f_code, frame.f_lasti))
