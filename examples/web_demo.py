"""A shop that answers each order at once, and works through them in a pool.

POST /order    takes a JSON object; 202 with the order's id, or 503 if the pool is full
GET  /metrics  is the live page
"""

import argparse
import json
import logging
import math
import random
import socket
import sys
import threading
import time
import uuid
from contextlib import suppress
from http import HTTPStatus
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import ewp
from ewp.dashboard import Dashboard

LARGEST_ORDER = 64 * 1024  # bytes

log = logging.getLogger("shop")


class PaymentError(Exception):
    pass


@ewp.retry(attempts=3, on=PaymentError, backoff=ewp.backoff.exponential(unit=0.25))
def fulfil(order_id, order):
    """Stands in for real work: one attempt in 20 is slow, and one in 3 fails."""
    time.sleep(1 if random.random() < 1 / 20 else random.uniform(0.02, 0.1))
    if random.random() < 1 / 3:
        raise PaymentError("the payment service is busy")
    log.info("order %s completed on attempt %d", order_id, ewp.current_job().attempt)


def log_failure(error, job):
    log.warning("order %s failed on attempt %d: %s", job.args[0], job.attempt, error)


class Refusal(Exception):
    """Takes the status, the reason, and any headers."""


def read_order(environ):
    length = environ.get("CONTENT_LENGTH", "")
    if not length.isdecimal():
        raise Refusal(HTTPStatus.LENGTH_REQUIRED, "Content-Length must be a number")
    if len(length) > 20 or int(length) > LARGEST_ORDER:
        raise Refusal(HTTPStatus(413), f"an order is at most {LARGEST_ORDER} bytes")
    try:
        order = json.loads(environ["wsgi.input"].read(int(length)))
    except ValueError, RecursionError:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the body is not JSON") from None
    except OSError:
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "the body did not arrive") from None
    if not isinstance(order, dict):
        raise Refusal(HTTPStatus.BAD_REQUEST, "an order is a JSON object")
    return order


class Shop:
    """The WSGI application."""

    def __init__(self):
        self.pool = ewp.Pool(
            min_workers=1, max_workers=100, capacity=1000, on_error=log_failure, name="orders"
        )
        self.dashboard = Dashboard(self.pool, allowed_hosts=["localhost"])

    def accept(self, order):
        order_id = uuid.uuid4().hex[:16]
        if not self.pool.try_enqueue(fulfil, order_id, order):
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "try again soon", ("Retry-After", "1"))
        return order_id

    def __call__(self, environ, start_response):
        path = environ["PATH_INFO"].rstrip("/")
        if path == "/metrics":
            return self.dashboard.wsgi(environ, start_response)
        try:
            if path == "":
                raise Refusal(HTTPStatus.FOUND, "see /metrics", ("Location", "/metrics"))
            if path != "/order":
                raise Refusal(HTTPStatus.NOT_FOUND, "try POST /order or GET /metrics")
            if environ["REQUEST_METHOD"] != "POST":
                raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "use POST", ("Allow", "POST"))
            reply = {"id": self.accept(read_order(environ))}
            status, headers = HTTPStatus.ACCEPTED, []
        except Refusal as refusal:
            status, reason, *headers = refusal.args
            reply = {"error": reason}
        start_response(
            f"{status} {status.phrase}", [("Content-Type", "application/json"), *headers]
        )
        return [json.dumps(reply).encode() + b"\n"]


class Handler(WSGIRequestHandler):
    timeout = 5

    def handle(self):
        with suppress(OSError):  # the client went quiet, or away
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128

    def server_bind(self):
        TCPServer.server_bind(self)  # without HTTPServer's look-up in DNS, which is slow on macOS
        self.server_name, self.server_port = self.server_address
        self.setup_environ()

    def shutdown_request(self, request):
        # Closing on an unread body resets the connection, and the client would miss its 413.
        with suppress(OSError):
            request.shutdown(socket.SHUT_WR)
            end = time.monotonic() + Handler.timeout
            while request.recv(LARGEST_ORDER) and time.monotonic() < end:
                pass
        request.close()


def simulate(shop, stop):
    """Place orders in waves, whose crests are more than the pool can keep up with."""
    began = time.monotonic()
    while not stop.wait(0.02):
        wave = math.sin((time.monotonic() - began) * math.pi / 25) ** 2
        for _ in range(round(16 * wave**2 + random.random())):
            with suppress(Refusal):
                shop.accept({"item": "tea"})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8080, help="default 8080; 0 takes a free one")
    parser.add_argument("--simulate", action="store_true", help="place orders in waves")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", stream=sys.stdout)

    shop = Shop()
    try:
        server = make_server("127.0.0.1", options.port, shop, Server, Handler)
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on --port {options.port}: {error}")
    stop = ewp.CancelToken.on_signals()
    with server:
        shop.pool.start()
        shop.dashboard.start()
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        url = f"http://localhost:{server.server_port}"
        log.info("watch %s/metrics", url)
        log.info("""try: curl -d '{"item": "tea"}' %s/order""", url)
        if options.simulate:
            simulate(shop, stop)
        stop.wait()

        # The server outlives the pool: late orders get 503, and the page shows the drain.
        shop.pool.shutdown(wait=False)
        with suppress(KeyboardInterrupt):
            log.info("draining; Ctrl-C gives up on the orders that have not started")
            shop.pool.shutdown()
        shop.pool.shutdown(cancel_futures=True)
        server.shutdown()
    stats = shop.pool.stats()
    totals = stats.pushed, stats.completed, stats.failed, stats.cancelled, stats.rejected
    log.info("stopped: %d accepted, %d completed, %d failed, %d cancelled, %d rejected", *totals)


if __name__ == "__main__":
    main()
