"""A polite crawler, run against a flaky site that it starts on loopback.

Every page is fetched once, with at most two requests at a time and forty a second to each host.
A page that hangs is given up and tried again, and Retry-After is obeyed. None of these waits
holds a worker.
"""

import threading
import time
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import ProxyHandler, build_opener

import ewp

PAGES = 30
opener = build_opener(ProxyHandler({}))


def host_of(url: str) -> str:
    return urlsplit(url).netloc


def is_transient(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code == 429 or error.code >= 500
    return isinstance(error, OSError)  # JobTimeout is one too


def asked_wait(error: BaseException) -> float | None:
    seconds = error.headers.get("Retry-After", "") if isinstance(error, HTTPError) else ""
    return min(int(seconds), 60) if seconds.isdecimal() else None


@ewp.retry(5, on=is_transient, backoff=ewp.backoff.jitter(0.02), retry_after=asked_wait)
@ewp.limit(host_of, concurrency=2, rate=4, per=0.1)
@ewp.timeout(0.5)
def fetch(url: str) -> str:
    # Nothing can kill a thread, so the socket gets the time that the job has left.
    try:
        with opener.open(url, timeout=ewp.current_job().token.remaining) as response:
            return str(response.read(), "utf-8")
    except HTTPError as error:
        error.close()
        raise


class Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def crawl(start: str) -> tuple[list[tuple[str, str]], dict[str, BaseException]]:
    """The pages that can be reached from `start` on its host, and the errors of the rest."""
    pages: list[tuple[str, str]] = []
    errors: dict[str, BaseException] = {}

    def note(error: BaseException, job: ewp.Job | None) -> None:
        errors[job.args[0] if job else "the pool"] = error

    def follow(page: str) -> None:
        url = ewp.current_job().args[0]
        pages.append((url, page))
        for target in Links(page).targets:
            if host_of(link := urljoin(url, target)) == host_of(start):
                pool.enqueue(visit, link)

    # As a step of a pipeline, `fetch` waits without a worker. Called by `follow`, it would block.
    once = ewp.unique(lambda url: url, window=3600, locker=ewp.MemoryLocker())
    visit = once(ewp.pipeline(fetch, follow))
    with ewp.Pool(4, on_error=note) as pool:
        pool.enqueue(visit, start)
    return pages, errors


class Site(ThreadingTCPServer):
    """Pages /0 to /29, which link to each other. The first request for some goes wrong."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Page)
        self.requests: Counter[str] = Counter()

    def finish_request(self, *args: Any) -> None:
        with suppress(ConnectionError):  # the crawler hangs up on errors and on slow pages
            super().finish_request(*args)


class Page(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        self.server.requests[self.path] += 1
        is_first, name = self.server.requests[self.path] == 1, self.path[1:]
        if not name.isdecimal():
            self.send_error(404)
        elif is_first and name == "7":
            time.sleep(0.7)
        elif is_first and name == "4":
            self.send_response(429)
            self.send_header("Retry-After", "1")
            self.end_headers()
        elif is_first and int(name) % 6 == 5:
            self.send_error(503)
        else:
            links = [0, (2 * int(name) + 1) % PAGES, (2 * int(name) + 2) % PAGES]
            body = "".join(f'<a href="/{link}">{link}</a>' for link in links)
            self.send_response(200)
            self.end_headers()
            self.wfile.write((body + '<a href="/gone">gone</a>' * (name == "9")).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        pages, errors = crawl(f"http://127.0.0.1:{site.server_address[1]}/0")
        site.shutdown()
    print(f"fetched {len(pages)} pages in {site.requests.total()} requests")
    for url, error in errors.items():
        print(f"gave up on {urlsplit(url).path}: {error}")


if __name__ == "__main__":
    main()
