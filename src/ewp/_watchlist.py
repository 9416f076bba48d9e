"""The pools that a dashboard or a collector looks at."""

import weakref
from collections.abc import Iterator, Mapping

from ewp import Pool, Stats, ThreadPoolExecutor

type Watchable = Pool | Mapping[str, Pool | ThreadPoolExecutor]
"""A pool, under its own name, or a mapping of names to pools and drop-in executors."""


class Watchlist:
    """Pools by name, held weakly: looking at a pool must not stop it from shutting down."""

    def __init__(self) -> None:
        self._pools: weakref.WeakValueDictionary[str, Pool | ThreadPoolExecutor]
        self._pools = weakref.WeakValueDictionary()

    def add(self, *pools: Watchable) -> None:
        added: dict[str, Pool | ThreadPoolExecutor] = {}
        for given, pool in _named(pools):
            name = given.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates
            if added.setdefault(name, self._pools.get(name, pool)) is not pool:
                raise ValueError(f"pools must have distinct names, but two are called {name!r}")
        self._pools.update(added)

    def stats(self) -> dict[str, Stats]:
        """A snapshot of each pool that still exists, in the order of their adding."""
        # Through the list of references, as another thread may add a pool meanwhile.
        return {
            ref.key: pool.stats() for ref in self._pools.valuerefs() if (pool := ref()) is not None
        }


def _named(pools: tuple[Watchable, ...]) -> Iterator[tuple[str, Pool | ThreadPoolExecutor]]:
    for entry in pools:
        if isinstance(entry, Pool):
            yield entry.name, entry
        elif isinstance(entry, Mapping):
            for name, pool in entry.items():
                if not isinstance(name, str) or not name:
                    error = ValueError if isinstance(name, str) else TypeError
                    raise error(f"a name in pools must be a string that is not empty, not {name!r}")
                if not isinstance(pool, Pool | ThreadPoolExecutor):
                    raise TypeError(
                        f"pools[{name!r}] must be an ewp.Pool or an ewp.ThreadPoolExecutor, "
                        f"not {type(pool).__module__}.{type(pool).__name__}"
                    )
                yield name, pool
        else:
            raise TypeError(
                "each of pools must be an ewp.Pool, or a mapping such as {'name': executor}, "
                f"not {type(entry).__name__}"
            )
