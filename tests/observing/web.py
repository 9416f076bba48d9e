"""A client, and real servers to mount the dashboard in."""

import http.client
import json
import socket
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

from support import PATIENCE, eventually

HOSTILE_NAMES = [
    "<img src=x onerror='document.title=1'>",
    "</script><script>document.title=1</script>",
    'a"} 1\newp_forged{pool="\\',
    "__proto__",
    "${1} {{1}} %s &amp;",
    "\u202eשלב \u2028 🐝",
    "7",
    "w" * 2000,
]


def fetch(url, method="GET", body=None, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, f"{parts.path}?{parts.query}", body, headers)
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())


def call(dashboard, query="", method="GET", host="localhost"):
    """Make one request of a dashboard, with no server, and check that it keeps to WSGI."""
    started = []
    environ = {"REQUEST_METHOD": method, "QUERY_STRING": query, "HTTP_HOST": host}
    setup_testing_defaults(environ)
    with closing(validator(dashboard.wsgi)(environ, lambda *head: started.extend(head))) as chunks:
        body = b"".join(chunks)
    return SimpleNamespace(status=int(started[0][:3]), headers=dict(started[1]), body=body)


def last_sample(reply):
    """Each pool's fields, by its name."""
    data = json.loads(reply.body)
    pools = data["samples"][-1]["pools"]
    return {name: dict(zip(data["fields"], values, strict=True)) for name, values in pools}


@contextmanager
def wsgi_server(app):
    server = pytest.importorskip("werkzeug.serving").make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()


@contextmanager
def asgi_server(app):
    uvicorn = pytest.importorskip("uvicorn")
    config = uvicorn.Config(app, lifespan="on", loop="asyncio", log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
