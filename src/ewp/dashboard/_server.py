"""A small server for programs that have no web application of their own."""

from __future__ import annotations

import logging
import os
import socket
import sys
import threading
from collections.abc import Iterable
from ipaddress import ip_address
from socketserver import TCPServer, ThreadingMixIn
from typing import TYPE_CHECKING, Any, Self
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from ewp import _checks
from ewp._core import holding, holds_up_threads, stand_in
from ewp._watchlist import Watchable
from ewp.dashboard._app import Dashboard
from ewp.dashboard._hosts import is_loopback

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIEnvironment

    from ewp._checks import Duration

CLOSING_POLL = 0.2  # seconds

logger = logging.getLogger("ewp.dashboard")
_open_servers: set[Server] = set()


class _Handler(WSGIRequestHandler):
    timeout = 10  # browsers open spare connections, and each holds a thread

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug("%s %r", self.client_address[0], format % args)


class _Listener(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64
    allow_reuse_address = sys.platform != "win32"  # there it would share a port that is in use

    def __init__(self, family: socket.AddressFamily, address: Any) -> None:
        self.address_family = family
        super().__init__(address, _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own looks the address up in DNS, which can hang
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def handle_error(self, request: object, client_address: Any) -> None:
        level = logging.DEBUG if isinstance(sys.exception(), OSError) else logging.ERROR
        logger.log(level, "a request from %s failed", client_address[0], exc_info=True)


class Server:
    """A dashboard that `serve` has started. It runs until it is closed or the process ends."""

    def __init__(self, dashboard: Dashboard, listener: _Listener) -> None:
        self.dashboard = dashboard
        self.port = listener.server_port
        address = ip_address(listener.server_name)
        if address.is_unspecified:
            address = ip_address("127.0.0.1" if address.version == 4 else "::1")
        host = address if address.version == 4 else f"[{address}]"
        self.url = f"http://{host}:{self.port}/"
        self._listener = listener
        self._thread = threading.Thread(
            target=listener.serve_forever, args=(CLOSING_POLL,), name="ewp-dashboard", daemon=True
        )
        self._answering = threading.Lock()
        self._closed = False
        listener.set_app(self._answer)
        dashboard.start()
        self._thread.start()
        _open_servers.add(self)

    def close(self) -> None:
        """Stop serving, and free the port. The pools are not touched."""
        if holds_up_threads():
            stand_in(self.close)
        elif self in _open_servers:
            self._listener.shutdown()
            self._thread.join()
            self._forsake()
            holding(self._answering, setattr, self, "_closed", True)
            self.dashboard.stop()

    def _answer(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        with self._answering:
            if not self._closed:
                return self.dashboard.wsgi(environ, start_response)
        # On a connection from before the close. A visit would begin a new recording.
        start_response("503 Service Unavailable", [])
        return []

    def _forsake(self) -> None:
        self._listener.server_close()
        _open_servers.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ewp.dashboard.Server {self.url}>"


def serve(
    *pools: Watchable,
    host: str = "127.0.0.1",
    port: int = 0,
    interval: Duration = 1.0,
    allowed_hosts: Iterable[str] | None = None,
) -> Server:
    """Serve a `Dashboard` of the pools in the background, and return at once.

    host: where to listen. There is no login, so whoever can reach it can read the page.
    port: 0 takes a free one, which the server's `url` then shows.
    allowed_hosts: as for `Dashboard`, but on loopback the check is always made.
    """
    if not isinstance(host, str):
        raise TypeError(f"host must be a string, not {type(host).__name__}")
    if not host:
        raise ValueError("host must not be empty; '0.0.0.0' listens on every interface")
    port = _checks.count(port, "port", 0, 65_535)
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if allowed_hosts is None and is_loopback(str(address[0])):
        allowed_hosts = () if is_loopback(host) else [host]
    dashboard = Dashboard(*pools, interval=interval, allowed_hosts=allowed_hosts)
    listener = _Listener(family, address)
    try:
        server = Server(dashboard, listener)
    except BaseException:
        listener.server_close()
        raise
    logger.info("the dashboard is at %s", server.url)
    return server


def _after_fork() -> None:
    """The child has no thread to answer with, and must not keep the parent's port open."""
    for server in list(_open_servers):
        server._forsake()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
