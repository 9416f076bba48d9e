"""The dashboard's replies, its history, its own server, and what it keeps alive."""

import concurrent.futures
import dataclasses
import json
import socket
import threading
import weakref
from datetime import timedelta

import pytest

import ewp
from ewp.dashboard import Dashboard, _history, _server, serve
from observing.web import asgi_server, call, fetch, last_sample, wsgi_server
from support import PATIENCE, eventually, needs_fork, noop, occupy, once_collected, run_script


def dashboard_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("ewp-dashboard")}


def samples(dashboard, cursor=""):
    return json.loads(call(dashboard, f"samples={cursor}").body)


def test_samples_hold_every_field_and_nothing_of_the_jobs(make_pool, gate):
    pool = make_pool(1, name="mail")
    occupy(pool, gate, 1)
    pool.submit(len, "a secret")
    reply = call(Dashboard(pool), "samples")
    assert last_sample(reply) == {"mail": dataclasses.asdict(pool.stats())}
    assert b"secret" not in reply.body


def test_a_mapping_names_pools_and_executors_and_more_can_be_added(make_pool):
    first, second = make_pool(name="first"), make_pool()
    with ewp.ThreadPoolExecutor(3) as executor:
        dashboard = Dashboard(first, {"drop-in": executor}, interval=timedelta(seconds=0.01))
        assert last_sample(call(dashboard, "samples"))["drop-in"]["capacity"] is None
        dashboard.add({"\udc80": second}, first)
        names = ["first", "drop-in", "\\udc80"]
        eventually(lambda: list(last_sample(call(dashboard, "samples"))) == names)


def test_a_clash_of_names_adds_nothing(make_pool):
    first, other, clashing = make_pool(name="a"), make_pool(name="b"), make_pool(name="a")
    dashboard = Dashboard(first)
    with pytest.raises(ValueError, match="two are called 'a'"):
        dashboard.add(other, clashing)
    assert list(last_sample(call(dashboard, "samples"))) == ["a"]
    with pytest.raises(ValueError, match="two are called 'a'"):
        Dashboard(first, clashing)


@pytest.mark.parametrize(
    ("pools", "error"),
    [
        (None, TypeError),
        ([], TypeError),
        (ewp.ThreadPoolExecutor(), TypeError),
        ({"stdlib": concurrent.futures.ThreadPoolExecutor()}, TypeError),
        ({1: ewp.Pool()}, TypeError),
        ({"": ewp.Pool()}, ValueError),
    ],
)
def test_bad_pools_are_refused(pools, error):
    with pytest.raises(error, match="pools"):
        Dashboard(pools)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *[("interval", value, ValueError) for value in (0, -1, 1e-9, float("nan"), float("inf"))],
        ("interval", "1", TypeError),
        ("port", 65_536, ValueError),
        ("port", "80", TypeError),
        ("host", None, TypeError),
        ("host", "", ValueError),
        *[("allowed_hosts", value, TypeError) for value in ("a.test", 1, [1])],
        *[("allowed_hosts", [host], ValueError) for host in ("*", ".a.test", "a.test:80", "")],
        ("allowed_hosts", ["::2"], ValueError),
    ],
)
def test_bad_options_are_refused_and_start_nothing(pool, name, value, error):
    before = dashboard_threads()
    with pytest.raises(error, match=name):
        serve(pool, **{name: value})
    assert dashboard_threads() <= before


def test_a_cursor_gets_each_sample_once_and_the_history_is_bounded(pool):
    dashboard = Dashboard(pool, interval=3600)
    first = samples(dashboard)
    assert (first["continues"], len(first["samples"])) == (False, 1)
    assert samples(dashboard, first["cursor"])["samples"] == []

    history = dashboard._history()
    for _ in range(_history.LENGTH):
        history.sample()
    just_in_time = samples(dashboard, first["cursor"])
    assert (just_in_time["continues"], len(just_in_time["samples"])) == (True, _history.LENGTH)
    history.sample()
    too_late = samples(dashboard, first["cursor"])
    assert (too_late["continues"], len(too_late["samples"])) == (False, _history.LENGTH)
    assert samples(dashboard, just_in_time["cursor"])["samples"] == too_late["samples"][-1:]


def test_any_other_cursor_starts_afresh(pool):
    dashboard = Dashboard(pool, interval=3600)
    own = samples(dashboard)["cursor"].partition("-")[0]
    foreign = samples(Dashboard(pool))["cursor"]
    for cursor in (foreign, "-", f"{own}-", f"{own}--1", f"{own}-²", f"{own}-{'9' * 5000}"):
        reply = samples(dashboard, cursor)
        assert (reply["continues"], len(reply["samples"])) == (False, 1)


def test_one_thread_samples_from_the_first_visit_until_the_dashboard_is_dropped(make_pool):
    before = dashboard_threads()
    visitors = make_pool(8)
    dashboard = Dashboard(visitors, interval=0.01)
    assert dashboard_threads() <= before
    together = threading.Barrier(8)

    def visit(dashboard):
        together.wait(PATIENCE)
        return samples(dashboard)["cursor"].partition("-")[0]

    assert len(set(visitors.map(visit, [dashboard] * 8))) == 1
    (sampler,) = dashboard_threads() - before
    visitors.shutdown()
    del dashboard
    once_collected(lambda: not sampler.is_alive())


def test_a_watched_pool_can_be_dropped_and_its_name_used_again():
    pool = ewp.Pool(min_workers=1, name="brief")
    worker = pool.submit(threading.current_thread).result()
    with serve(pool, interval=0.01) as server:
        watched = weakref.ref(pool)
        del pool
        eventually(lambda: watched() is None and not worker.is_alive())
        eventually(lambda: last_sample(fetch(server.url + "?samples")) == {})
        server.dashboard.add(successor := ewp.Pool(name="brief"))
        eventually(lambda: successor.name in last_sample(fetch(server.url + "?samples")))


@pytest.fixture(params=["own", "wsgi", "asgi"])
def url(request, pool):
    """A dashboard that checks hosts, behind each kind of server."""
    options = {"allowed_hosts": ["Ops.Example"]}
    if request.param == "own":
        with serve(pool, **options) as server:
            yield server.url
    elif request.param == "wsgi":
        with wsgi_server(Dashboard(pool, **options).wsgi) as origin:
            yield origin + "/"
    else:
        with asgi_server(Dashboard(pool, **options).asgi) as origin:
            yield origin + "/"


def test_every_server_gives_the_same_guarded_replies(url, pool):
    page, head = fetch(url + "?utm=1"), fetch(url, "HEAD")
    assert page.body.startswith(b"<!doctype html>")
    assert (head.status, head.headers["Content-Length"]) == (200, str(len(page.body)))
    assert list(last_sample(fetch(url + "?samples"))) == [pool.name]
    assert fetch(url, Host="ops.example:8443").status == 200

    refusals = [
        *[(405, fetch(url, method)) for method in ("POST", "PUT", "DELETE", "OPTIONS")],
        *[(404, fetch(f"{url}?file={name}")) for name in ("", "../_app.py", "%2e%2e/_app.py")],
        (403, fetch(url + "?samples", Host="other.example")),
    ]
    for status, reply in [(200, page), *refusals]:
        assert reply.status == status
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';")
        assert "unsafe" not in policy
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert pool.name.encode() not in reply.body


def test_head_has_no_body(pool):
    assert call(Dashboard(pool), method="HEAD").body == b""


def test_a_websocket_is_turned_away(pool):
    client = pytest.importorskip("websockets.sync.client")
    refusal = pytest.importorskip("websockets.exceptions").InvalidStatus
    with (
        asgi_server(Dashboard(pool).asgi) as origin,
        pytest.raises(refusal, match="403"),
        client.connect(origin.replace("http", "ws"), proxy=None),
    ):
        pass


def test_on_loopback_only_loopback_names_are_answered(pool):
    local = ["localhost", "LOCALHOST.:9", "127.0.0.1:1", "127.9.9.9", "[::1]:80"]
    foreign = ["a.test", "localhost.a.test", "127.0.0.1.a.test", "a.test:80@localhost", "", "[::2]"]
    with serve(pool) as server:
        assert server.url == f"http://127.0.0.1:{server.port}/"
        assert {fetch(server.url, Host=host).status for host in local} == {200}
        assert {fetch(server.url, Host=host).status for host in foreign} == {403}


def test_a_mounted_dashboard_leaves_hosts_to_its_application(pool):
    assert call(Dashboard(pool), host="ops.example").status == 200


def test_it_serves_and_checks_hosts_on_ipv6(pool):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with serve(pool, host="::1") as server:
        assert server.url.startswith("http://[::1]:")
        assert fetch(server.url).status == 200
        assert fetch(server.url, Host="a.test").status == 403


def test_closing_frees_the_port_and_the_threads_but_not_the_pool(pool):
    before = dashboard_threads()
    with serve(pool) as server:
        assert fetch(server.url).status == 200
        with pytest.raises(OSError, match=r"in use|10048"):
            serve(pool, port=server.port)
    server.close()
    assert dashboard_threads() <= before
    serve(pool, port=server.port).close()
    assert pool.submit(noop).result() is None


def test_a_connection_from_before_the_close_starts_no_recording(pool):
    before = dashboard_threads()
    with serve(pool) as server:
        spare = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        assert fetch(server.url).status == 200  # so the spare one has been accepted
    with spare, spare.makefile("rb") as reply:
        spare.sendall(b"GET /?samples= HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert reply.read().split()[1] == b"503"
    assert dashboard_threads() <= before


def test_silent_and_garbled_clients_hold_nobody_up_and_print_nothing(pool, capfd, monkeypatch):
    with serve(pool) as server, socket.create_connection(("127.0.0.1", server.port)):
        assert fetch(server.url).status == 200
        for request, timeout in [(b"\x00\xff nonsense\r\n\r\n", PATIENCE), (b"", 0.01)]:
            monkeypatch.setattr(_server._Handler, "timeout", timeout)
            with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as client:
                if request:
                    client.sendall(request)
                while client.recv(4096):  # until the server hangs up
                    pass
    assert capfd.readouterr() == ("", "")


def test_an_open_server_lets_the_process_end():
    result = run_script("""
        import http.client, socket, sys
        import ewp
        assert "ewp.dashboard" not in sys.modules
        from ewp.dashboard import serve

        pool = ewp.Pool()
        port = serve(pool, interval=0.01).port  # the server itself is dropped
        silent = socket.create_connection(("127.0.0.1", port))
        visitor = http.client.HTTPConnection("127.0.0.1", port)
        visitor.request("GET", "/")
        pool.enqueue(print, visitor.getresponse().status)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "200\n", "")


@needs_fork
def test_a_forked_child_records_for_itself_and_lets_go_of_the_port():
    result = run_script("""
        import json, os, time, warnings
        import ewp
        from ewp.dashboard import serve

        def samples(cursor=""):
            environ = {"REQUEST_METHOD": "GET", "HTTP_HOST": "localhost"}
            environ["QUERY_STRING"] = "samples=" + cursor
            return json.loads(server.dashboard.wsgi(environ, lambda *head: None)[0])

        warnings.simplefilter("ignore", DeprecationWarning)
        pool = ewp.Pool()
        server = serve(pool, interval=0.01)
        parents = samples()["cursor"]
        (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(to_child)
            own = samples(parents)
            while not samples(own["cursor"])["samples"]:
                time.sleep(0.001)
            os.write(to_parent, b"1")
            os.read(from_parent, 1)
            server.close()
            os._exit(own["continues"] or own["process"] != os.getpid())
        os.read(from_child, 1)
        assert samples()["cursor"].partition("-")[0] == parents.partition("-")[0]
        server.close()
        serve(pool, port=server.port).close()
        os.close(to_child)
        print(os.wait()[1])
    """)
    assert (result.stdout, result.stderr) == ("0\n", "")
