"""The dashboard as a WSGI and an ASGI application."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple
from wsgiref.types import StartResponse, WSGIEnvironment

from ewp import _checks
from ewp._watchlist import Watchable, Watchlist
from ewp.dashboard import _hosts
from ewp.dashboard._history import History

if TYPE_CHECKING:
    from ewp._checks import Duration

SHORTEST_INTERVAL = 0.01
LONGEST_INTERVAL = 3600

# The query picks what is served, and the path is ignored. The page's links are bare queries, so
# they hold under any prefix, with or without a slash, and behind a proxy that rewrites paths.
_STATIC = {
    name: (content_type, (files("ewp.dashboard") / "static" / name).read_bytes())
    for name, content_type in {
        "index.html": "text/html; charset=utf-8",
        "page.css": "text/css; charset=utf-8",
        "chart.js": "text/javascript; charset=utf-8",
        "page.js": "text/javascript; charset=utf-8",
        "icon.svg": "image/svg+xml",
    }.items()
}

_HEADERS = [
    ("Allow", "GET, HEAD"),
    ("Cache-Control", "no-store"),
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'; "
        "require-trusted-types-for 'script'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
]


class _Reply(NamedTuple):
    status: HTTPStatus
    headers: list[tuple[str, str]]
    body: bytes


class Dashboard:
    """A live, read-only page. Mount its `wsgi` or its `asgi` in an application, at any path.

    pools: each a `Pool`, or a mapping of names to pools and drop-in executors. Held weakly.
    interval: the time between samples. The last 900 are kept.
    allowed_hosts: if given, a request must be addressed to one of these names or to loopback.
    """

    def __init__(
        self,
        *pools: Watchable,
        interval: Duration = 1.0,
        allowed_hosts: Iterable[str] | None = None,
    ) -> None:
        self._interval = _checks.positive_seconds(interval, "interval")
        if not SHORTEST_INTERVAL <= self._interval <= LONGEST_INTERVAL:
            raise ValueError(
                f"interval must be from {SHORTEST_INTERVAL} to {LONGEST_INTERVAL} seconds, "
                f"not {self._interval}"
            )
        self._allowed_hosts = None if allowed_hosts is None else _hosts.host_names(allowed_hosts)
        self._histories: dict[int, History] = {}  # by process, so that a fork starts its own
        self._watchlist = Watchlist()
        self.add(*pools)

    def add(self, *pools: Watchable) -> None:
        """Show these pools too."""
        self._watchlist.add(*pools)

    def start(self) -> None:
        """Begin to record now, and not with the first visit."""
        self._history()

    def stop(self) -> None:
        """End the recording and forget it. Another visit begins a new one."""
        if (history := self._histories.pop(os.getpid(), None)) is not None:
            history.stop()

    def wsgi(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        """The page as a WSGI application."""
        status, headers, body = self._reply(
            environ["REQUEST_METHOD"], environ.get("HTTP_HOST", ""), environ.get("QUERY_STRING", "")
        )
        start_response(f"{status.value} {status.phrase}", headers)
        return [body]

    @property
    def asgi(self) -> _Asgi:
        """The page as an ASGI application."""
        return _Asgi(self._reply)

    def _history(self) -> History:
        if (history := self._histories.get(os.getpid())) is None:
            fresh = History(self._watchlist, self._interval)
            fresh.start()
            history = self._histories.setdefault(os.getpid(), fresh)
            if history is not fresh:  # another request was first
                fresh.stop()
        return history

    def _reply(self, method: str, host: str, query: str) -> _Reply:
        status, content_type = HTTPStatus.OK, "text/plain; charset=utf-8"
        key, _, value = query.partition("=")
        if self._allowed_hosts is not None and not _hosts.is_allowed(host, self._allowed_hosts):
            status, body = HTTPStatus.FORBIDDEN, b"This host name is not in allowed_hosts.\n"
        elif method not in ("GET", "HEAD"):
            status, body = HTTPStatus.METHOD_NOT_ALLOWED, b"The dashboard is read-only.\n"
        elif key == "samples":
            content_type, body = "application/json", self._history().since(value)
        elif (name := value if key == "file" else "index.html") in _STATIC:
            content_type, body = _STATIC[name]
        else:
            status, body = HTTPStatus.NOT_FOUND, b"No such file.\n"
        headers = [("Content-Type", content_type), ("Content-Length", str(len(body))), *_HEADERS]
        return _Reply(status, headers, b"" if method == "HEAD" else body)


class _Asgi:
    """An object, because uvicorn and Starlette take a bound method for something else."""

    def __init__(self, reply: Callable[[str, str, str], _Reply]) -> None:
        self._reply = reply

    async def __call__(
        self,
        scope: Mapping[str, Any],
        receive: Callable[[], Awaitable[Mapping[str, Any]]],
        send: Callable[[dict[str, Any]], Awaitable[None]],
    ) -> None:
        if scope["type"] == "http":
            hosts = b",".join(value for name, value in scope["headers"] if name == b"host")
            status, headers, body = self._reply(
                scope["method"], hosts.decode("latin-1"), scope["query_string"].decode("latin-1")
            )
            encoded = [(name.lower().encode(), value.encode()) for name, value in headers]
            await send({"type": "http.response.start", "status": status.value, "headers": encoded})
            await send({"type": "http.response.body", "body": body})
        elif scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
        else:
            raise ValueError(f"the dashboard does not speak {scope['type']!r}")
