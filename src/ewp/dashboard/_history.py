"""The recent past of some pools, so that a page has charts from the moment it opens."""

import json
import os
import threading
import time
import weakref
from collections import deque
from dataclasses import fields

from ewp import Stats
from ewp._core import holds_up_threads
from ewp._watchlist import Watchlist

LENGTH = 901  # samples: 900 intervals, the page's longest view
FIELDS = [field.name for field in fields(Stats)]

_encode = json.JSONEncoder(separators=(",", ":")).encode


class History:
    """Samples the pools on a daemon thread, which ends when this is stopped or dropped."""

    def __init__(self, watchlist: Watchlist, interval: float) -> None:
        self._watchlist = watchlist
        self._interval = interval
        self._id = os.urandom(6).hex()
        # Wall time that never jumps, as rates are computed from it.
        self._epoch = time.time() - time.monotonic()
        self._samples: deque[tuple[int, str]] = deque(maxlen=LENGTH)  # numbered, and as JSON
        self._taken = 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=_keep_sampling,
            args=(weakref.ref(self), self._stopped, interval),
            name="ewp-dashboard-sampler",
            daemon=True,
        )
        self.sample()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if not holds_up_threads():
            self._thread.join()

    def sample(self) -> None:
        pools = [
            (name, [getattr(stats, field) for field in FIELDS])
            for name, stats in self._watchlist.stats().items()
        ]
        moment = round(self._epoch + time.monotonic(), 4)
        self._taken += 1
        self._samples.append((self._taken, _encode({"time": moment, "pools": pools})))

    def since(self, cursor: str) -> bytes:
        """The samples after an earlier reply's cursor, as JSON; all of them for any other text.

        After a restart, or behind a server with several processes, the cursor is another
        history's. The reply then tells the page to start afresh, and never to mix the two.
        """
        samples = self._samples.copy()
        cursor_id, _, number = cursor.partition("-")
        continues = cursor_id == self._id and number.isdecimal() and len(number) < 20
        seen = int(number) if continues else 0
        head = {
            "process": os.getpid(),
            "interval": self._interval,
            "length": LENGTH,
            "fields": FIELDS,
            "cursor": f"{self._id}-{samples[-1][0]}",
            "continues": continues and seen + 1 >= samples[0][0],
        }
        unseen = ",".join(sample for number, sample in samples if number > seen)
        return f'{_encode(head)[:-1]},"samples":[{unseen}]}}'.encode()


def _keep_sampling(ref: weakref.ref[History], stopped: threading.Event, interval: float) -> None:
    while not stopped.wait(interval) and (history := ref()) is not None:
        history.sample()
        del history
