"""The page, in a real browser."""

import pytest

import ewp
from ewp.dashboard import Dashboard, serve
from observing.browser import chromium
from observing.web import HOSTILE_NAMES, asgi_server, wsgi_server
from support import eventually, noop, occupy, throw

QUICK = 0.05  # seconds between samples
TALLIES = ["accepted", "completed", "failed", "cancelled", "discarded", "rejected"]


@pytest.fixture(scope="module")
def shared_tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as tab:
        yield tab


@pytest.fixture
def tab(shared_tab):
    shared_tab.resize(1200, 800)
    yield shared_tab
    shared_tab.leave()


class Scripted:
    """Samples at chosen times, in place of a dashboard's own."""

    def __init__(self, monkeypatch, pool):
        self.now = 0
        clock = type("Time", (), {"time": lambda: 0, "monotonic": lambda: self.now})
        monkeypatch.setattr("ewp.dashboard._history.time", clock)
        monkeypatch.setattr("ewp.dashboard._history._keep_sampling", lambda *arguments: None)
        self.dashboard = Dashboard(pool)
        self.dashboard.start()

    def sample_after(self, seconds):
        self.now += seconds
        self.dashboard._history().sample()


def test_the_page_follows_a_pool_and_asks_only_its_own_address(tab, make_pool, gate):
    pool = make_pool(3, capacity=5, name="mail", idle_timeout=None)
    with serve(pool, interval=QUICK) as server:
        tab.visit(server.url)
        tab.shows("h2, .state", "mail", "idle")
        tab.shows(".note", "of 5 places", "min 0, max 3", "jobs a second")

        occupy(pool, gate, 3)
        later = pool.submit_after(3600, noop)
        failing = pool.submit(throw, ValueError("a secret"))
        for _ in range(5):
            pool.try_enqueue(len, "a secret")
        tab.shows("[data-chart=backlog] :is(.headline, dt, b)", "5", "waiting", "1", "queued", "4")
        tab.shows("[data-chart=workers] .legend :not([hidden]) > dd b", "3", "0")
        tab.shows(".state", "full")

        later.cancel()
        gate.set()
        assert failing.exception()
        tab.shows(".tallies dt", *TALLIES)
        tab.shows(".tallies b", "8", "6", "1", "1", "0", "2")
        tab.shows("[data-chart=workers] .legend :not([hidden]) > dd b", "0", "3")
        tab.shows("#connection, .state", "live", "idle")

        assert "secret" not in tab.evaluate("document.documentElement.outerHTML")
        assert all(url.startswith(server.url + "?") for url in tab.requests()[1:])
        assert tab.complaints() == []


def test_charts_show_what_happened_before_the_page_opened(tab, pool, monkeypatch):
    script = Scripted(monkeypatch, pool)
    pool.pause()
    for _ in range(150):
        pool.enqueue(noop)
    script.sample_after(30)
    pool.resume()
    pool.join()
    script.sample_after(15)

    def backlog_peak():
        box = "(({x, y, width}) => [x, y, width])(element.getBBox())"
        return tab.each("g[data-series=queued] .area", box)[0]

    with wsgi_server(script.dashboard.wsgi) as origin:
        tab.visit(origin)
        tab.shows("[data-chart=throughput] .headline", "10")
        tab.shows(".tallies [data-series=completed] dd > *", "150", "+10/s")
        tab.shows("[data-chart=backlog] .y-axis span", "160", "80", "0")
        assert backlog_peak() == pytest.approx([250, 100 * 10 / 160, 750], abs=0.1)

        (plot,) = tab.each("[data-chart=workers] svg", "element.getBoundingClientRect().toJSON()")
        at_peak = {"x": plot["x"] + plot["width"] * 0.75, "y": plot["y"] + 50}
        tab.call("Input.dispatchMouseEvent", type="mouseMoved", **at_peak)
        tab.shows("[data-chart=backlog] .headline", "150")
        tab.call("Input.dispatchMouseEvent", type="mouseMoved", x=0, y=0)
        tab.shows("[data-chart=backlog] .headline", "0")

        tab.each("button[value='300']", "element.click()")
        tab.shows("[aria-pressed=true]", "5 min")
        assert backlog_peak() == pytest.approx([850, 100 * 10 / 160, 150], abs=0.1)
        assert tab.complaints() == []


def test_hostile_names_are_text_and_fit_any_screen(tab, make_pool):
    with serve(*[make_pool(name=name) for name in HOSTILE_NAMES]) as server:
        tab.visit(server.url)
        tab.shows("h2", *HOSTILE_NAMES)
        assert tab.each("h2 *, main img, main script") == []
        assert tab.evaluate("document.title") == "ewp dashboard"
        for width in (1200, 770, 360):
            tab.resize(width, 800)
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.complaints() == []


def test_the_browser_enforces_the_policy(tab, pool):
    with serve(pool) as server:
        tab.visit(server.url)
        attempt = "try { document.body.innerHTML = '<b>'; 'allowed' } catch (error) { error.name }"
        assert tab.evaluate(attempt) == "TypeError"


def test_the_page_outlives_a_restart_and_a_dropped_pool(tab, make_pool):
    with serve(make_pool(name="before"), interval=QUICK) as server:
        tab.visit(server.url)
        tab.shows("#connection, h2", "live", "before")
    tab.shows("#connection, h2", "disconnected", "before")

    executor = ewp.ThreadPoolExecutor()
    with serve({"after": executor}, port=server.port, interval=QUICK):
        tab.shows("#connection, h2", "live", "after")
        tab.shows("[data-chart=backlog] .note", "no bound")
        del executor
        tab.shows(".state", "dropped")
    assert tab.events("Runtime.exceptionThrown") == []


def test_a_page_without_pools_says_so(tab):
    with serve() as server:
        tab.visit(server.url)
        eventually(lambda: tab.each("#no-pools", "element.checkVisibility()") == [True])


def in_flask(dashboard):
    app = pytest.importorskip("flask").Flask(__name__)
    dispatcher = pytest.importorskip("werkzeug.middleware.dispatcher").DispatcherMiddleware
    app.wsgi_app = dispatcher(app.wsgi_app, {"/ops/my pools": dashboard.wsgi})
    return wsgi_server(app)


def as_flask_view(dashboard):
    app = pytest.importorskip("flask").Flask(__name__)
    app.add_url_rule("/ops/my pools/", "pools", lambda: dashboard.wsgi, strict_slashes=False)
    return wsgi_server(app)


def in_starlette(dashboard):
    app = pytest.importorskip("starlette.applications").Starlette()
    app.mount("/ops/my pools", dashboard.asgi)
    return asgi_server(app)


def as_starlette_route(dashboard):
    app = pytest.importorskip("starlette.applications").Starlette()
    app.add_route("/ops/my pools", dashboard.asgi)
    return asgi_server(app)


@pytest.mark.parametrize("mount", [in_flask, as_flask_view, in_starlette, as_starlette_route])
def test_mounted_under_a_prefix_with_or_without_a_slash(tab, pool, mount):
    with mount(Dashboard(pool)) as origin:
        for path in ("/ops/my%20pools", "/ops/my%20pools/"):
            tab.visit(origin + path)
            tab.shows("#connection, h2", "live", pool.name)
            assert tab.each("main", "getComputedStyle(element).display") == ["grid"]
            assert all(url.startswith(origin + "/ops/my%20pools") for url in tab.requests())
            assert tab.complaints() == []
