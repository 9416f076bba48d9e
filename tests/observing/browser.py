"""Headless Chromium, driven through its DevTools protocol."""

import itertools
import json
import os
import subprocess
from contextlib import contextmanager, suppress

import pytest

from support import PATIENCE, eventually, need_program

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
]


@contextmanager
def chromium(profile):
    """Yields the one tab of a new browser, which keeps its files in the folder `profile`."""
    command = [need_program("chromium"), *FLAGS, f"--user-data-dir={profile}", "about:blank"]
    connect = pytest.importorskip("websockets.sync.client").connect
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # it does not start as root otherwise
    announcement = profile / "DevToolsActivePort"

    def endpoint():
        assert process.poll() is None, "Chromium did not start"
        with suppress(FileNotFoundError, ValueError):
            port, path = announcement.read_text().split()
            return f"ws://127.0.0.1:{port}{path}"

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with connect(eventually(endpoint), max_size=None, max_queue=None, proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._numbers = itertools.count()
        self._session = {}
        self._events = []
        self.target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **self.target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._socket.send(json.dumps(message))
        while (reply := json.loads(self._socket.recv(PATIENCE))).get("id") != number:
            self._events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def evaluate(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def events(self, method):
        self.evaluate("0")  # reads what has arrived
        return [event["params"] for event in self._events if event["method"] == method]

    def visit(self, url):
        self._events.clear()
        self.call("Page.navigate", url=url)
        eventually(lambda: self.events("Page.loadEventFired"))

    def leave(self):
        """Go to a blank page, and forget what has happened."""
        self.visit("about:blank")
        self._events.clear()

    def resize(self, width, height, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def each(self, selector, expression="element.textContent"):
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(element => {expression})")

    def shows(self, selector, *texts):
        """Wait until the elements that match have just these texts."""
        with suppress(AssertionError):
            eventually(lambda: self.each(selector) == list(texts))
            return
        assert self.each(selector) == list(texts)

    def requests(self):
        return [event["request"]["url"] for event in self.events("Network.requestWillBeSent")]

    def complaints(self):
        """Uncaught exceptions, failed requests and breaches of the content security policy."""
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        errors = [entry for entry in entries if entry["level"] in ("warning", "error")]
        return errors + self.events("Runtime.exceptionThrown")
