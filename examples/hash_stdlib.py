"""Hash every file of the standard library, watch the pool grow and shrink, and race the stdlib."""

import hashlib
import os
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ewp


def files_under(root):
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != "site-packages"]
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def timed(executor, fn, items):
    began = time.perf_counter()
    futures = [executor.submit(fn, item) for item in items]
    results = [future.result() for future in futures]
    return results, time.perf_counter() - began


def watch(pool, finished):
    """Print the pool's size whenever it changes, until it is back to nothing."""
    began, shown, over = time.perf_counter(), 0, False
    while not over:
        time.sleep(0.01)
        no_more_jobs, stats = finished.is_set(), pool.stats()
        over = no_more_jobs and not stats.workers
        if stats.workers != shown or over:
            shown = stats.workers
            elapsed = time.perf_counter() - began
            print(f"{elapsed:6.2f} s {stats.completed:7,} done {shown:3} workers {'#' * shown}")


def race(title, fn, items):
    with ThreadPoolExecutor() as stdlib:
        expected, theirs = timed(stdlib, fn, items)
    with ewp.Pool() as pool:
        results, ours = timed(pool, fn, items)
    if results != expected:
        sys.exit(f"{title}: the results differ")
    print(f"{title}: stdlib {theirs:.3f} s, ewp {ours:.3f} s ({theirs / ours:.1f}x), same results")


def main(root):
    files = list(files_under(root))
    if not files:
        sys.exit(f"there are no files under {root}")
    print(f"Hashing {len(files):,} files")
    with ewp.Pool(idle_timeout=0.2) as pool:
        finished = threading.Event()
        watcher = threading.Thread(target=watch, args=(pool, finished))
        watcher.start()
        try:
            timed(pool, digest, files)
        finally:
            finished.set()
        watcher.join()

    print()
    race(f"SHA-256 of {len(files):,} files", digest, files)
    sources = [path for path in files if path.suffix == ".py"]
    lines = [line for path in sources[:300] for line in path.read_bytes().splitlines()]
    race(f"SHA-256 of {len(lines):,} lines", lambda line: hashlib.sha256(line).digest(), lines)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else sysconfig.get_path("stdlib"))
