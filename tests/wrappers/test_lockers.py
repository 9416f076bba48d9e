"""The contract of every Locker, and how jobs deal with one that is slow or loses keys.

To put another locker under the contract, import `TestContract` into a module that has its own
fixture `make_locker`, as tests/beyond/test_shared_lockers.py does.
"""

import threading
import time
from concurrent.futures import Future

import pytest

import ewp
from ewp import Duplicate, Lease, Locker, MemoryLocker, no_overlap, unique
from ewp.locks import LeaseLost
from support import PATIENCE, eventually, identity, noop


class FakeLease:
    def __init__(self, server, key):
        self.server, self.key = server, key
        self.until, self.released, self.lost = None, False, ewp.CancelToken()

    def release(self, after=0.0):
        if not self.released:
            self.released = True
            self.server.ask(lambda: self.server.free(self, after))

    def on_lost(self, callback):
        self.lost.on_cancel(callback)


class FakeLocker:
    """Answers on a thread of its own, in order, as a client of a server does."""

    def __init__(self, now=time.perf_counter):
        self.now, self.leases, self.attempts = now, {}, 0
        self.connection = ewp.Pool(1)
        self.ask = self.connection.submit
        self.before_answer = noop

    def try_acquire(self, key):
        return self.ask(self.grant, key)

    def grant(self, key):
        self.attempts += 1
        self.before_answer()
        held = self.leases.get(key)
        if held and (held.until is None or held.until > self.now()):
            return None
        self.leases[key] = FakeLease(self, key)
        return self.leases[key]

    def free(self, lease, after):
        lease.until = self.now() + after
        if not after and self.leases.get(lease.key) is lease:
            del self.leases[lease.key]

    def lose(self, key):
        self.leases.pop(key).lost.cancel()

    def held(self):
        assert self.connection.join(PATIENCE)
        return list(self.leases)


@pytest.fixture(params=["memory", "fake"])
def make_locker(request):
    """A function that makes lockers which all share their keys."""
    locker = MemoryLocker() if request.param == "memory" else FakeLocker()
    yield lambda: locker
    if request.param == "fake":
        locker.connection.shutdown()


def acquire(locker, key):
    answer = locker.try_acquire(key)
    return answer.result(PATIENCE) if isinstance(answer, Future) else answer


class TestContract:
    def test_a_key_has_one_holder(self, make_locker):
        ours, theirs = make_locker(), make_locker()
        lease = acquire(ours, "a")
        assert isinstance(ours, Locker)
        assert isinstance(lease, Lease)
        assert acquire(ours, "a") is acquire(theirs, "a") is None
        acquire(theirs, "b").release()
        lease.release()
        eventually(lambda: acquire(theirs, "a")).release()

    def test_its_own_locker_sees_a_release_at_once(self, make_locker):
        locker = make_locker()
        for _ in range(50):
            acquire(locker, "a").release()

    def test_an_old_lease_cannot_free_a_new_one(self, make_locker):
        locker = make_locker()
        old = acquire(locker, "a")
        old.release()
        new = acquire(locker, "a")
        old.release()
        assert acquire(locker, "a") is None
        new.release()

    def test_any_thread_may_release(self, make_locker, pool):
        locker = make_locker()
        pool.submit(acquire(locker, "a").release).result(PATIENCE)
        acquire(locker, "a").release()

    def test_a_release_can_take_effect_later(self, make_locker):
        locker, losses = make_locker(), []
        lease, began = acquire(locker, "a"), time.perf_counter()
        lease.on_lost(lambda: losses.append(lease))
        lease.release(0.2)
        lease.release()
        eventually(lambda: acquire(locker, "a")).release()
        assert time.perf_counter() - began >= 0.18  # Windows has clocks of 16 ms steps
        assert not losses

    def test_one_of_many_wins(self, make_locker, pool):
        barrier = threading.Barrier(8)

        def contend(locker):
            barrier.wait(PATIENCE)
            return acquire(locker, "a")

        (winner,) = filter(None, list(pool.map(contend, [make_locker() for _ in range(8)])))
        winner.release()

    def test_a_cancelled_attempt_leaves_the_key_free(self, make_locker):
        locker = make_locker()
        for _ in range(50):
            answer = locker.try_acquire("a")
            if not (isinstance(answer, Future) and answer.cancel()):
                (answer.result(PATIENCE) if isinstance(answer, Future) else answer).release()
        acquire(locker, "a").release()

    def test_no_overlap_waits_for_another_holder_in_order(self, make_locker, make_pool):
        pool, order = make_pool(1), []
        lease = acquire(make_locker(), ("no_overlap", "a"))
        fn = no_overlap("a", locker=make_locker())(order.append)
        for number in range(20):
            pool.enqueue(fn, number)
        assert pool.submit(identity, 1).result(PATIENCE) == 1
        assert not order
        lease.release()
        assert pool.join(PATIENCE)
        assert order == list(range(20))

    def test_unique_discards_while_another_holds_the_key(self, make_locker, call):
        locker = make_locker()
        fn = unique("a", locker=locker)(identity)
        lease = acquire(locker, ("unique", "a"))
        with pytest.raises(Duplicate):
            call(fn, 1)
        lease.release()
        assert [call(fn, 2), call(fn, 3)] == [2, 3]

    def test_a_window_follows_only_a_success(self, make_locker, call, scripted):
        script = scripted(OSError(), "done")
        fn = unique("a", window=PATIENCE, locker=make_locker())(script)
        with pytest.raises(OSError):
            call(fn)
        assert call(fn) == "done"
        with pytest.raises(Duplicate):
            call(unique("a", locker=make_locker())(script))

    def test_a_job_does_not_wait_for_its_own_key(self, make_locker, call):
        wrapper = no_overlap("a", locker=make_locker())
        assert call(wrapper(wrapper(identity)), 1) == 1


@pytest.fixture
def server(clock, gate):
    locker = FakeLocker(clock.now)
    with locker.connection:
        yield locker
        gate.set()


@pytest.mark.parametrize("wrapper", [no_overlap, unique])
class TestRemote:
    def test_a_slow_server_stalls_nothing(self, wrapper, server, timed_pool, gate, stuck):
        server.before_answer = stuck
        future = timed_pool.submit(wrapper("a", locker=server)(identity), 1)
        assert timed_pool.submit(identity, 2).result(PATIENCE) == 2
        gate.set()
        assert future.result(PATIENCE) == 1
        assert not server.held()

    @pytest.mark.parametrize("ending", ["cancel", "timeout", "terminate"])
    def test_an_abandoned_attempt_leaks_no_lease(
        self, wrapper, server, timed_pool, clock, gate, stuck, scripted, ending
    ):
        server.before_answer, fn = stuck, scripted("never")
        future = timed_pool.submit(ewp.timeout(1)(wrapper("a", locker=server)(fn)))
        stuck.arrived()
        endings = {"cancel": future.cancel, "terminate": timed_pool.terminate}
        endings.get(ending, lambda: clock.advance(1))()
        assert timed_pool.join(PATIENCE)
        assert future.cancelled() or isinstance(future.exception(), ewp.JobTimeout)
        gate.set()
        assert not server.held()
        assert not fn.calls

    def test_a_lease_that_came_while_paused_is_released(self, wrapper, server, timed_pool):
        timed_pool.pause()
        future = timed_pool.submit(wrapper("a", locker=server)(noop))
        assert server.held()
        assert future.cancel()
        assert not server.held()

    def test_a_lost_lease_fails_the_job_and_cancels_its_token(self, wrapper, server, call):
        tokens = ewp.Future()

        def fn():
            token = ewp.current_job().token
            server.lose((wrapper.__name__, "a"))
            tokens.set_result(token.wait(PATIENCE))

        with pytest.raises(LeaseLost, match="fn lost"):
            call(wrapper("a", locker=server)(fn))
        assert tokens.result(PATIENCE)

    def test_a_job_that_lost_its_lease_never_starts(self, wrapper, server, timed_pool, scripted):
        timed_pool.pause()
        future = timed_pool.submit(wrapper("a", locker=server)(fn := scripted("never")))
        server.lose(*server.held())
        timed_pool.resume()
        assert isinstance(future.exception(PATIENCE), LeaseLost)
        assert not fn.calls

    def test_a_lease_lost_at_once_stops_the_call(
        self, wrapper, server, call, scripted, monkeypatch
    ):
        monkeypatch.setattr(FakeLease, "on_lost", lambda _lease, callback: callback())
        with pytest.raises(LeaseLost):
            call(wrapper("a", locker=server)(fn := scripted("never")))
        assert not fn.calls

    def test_only_a_running_job_watches_its_lease(self, wrapper, server, timed_pool, monkeypatch):
        watchers = []
        monkeypatch.setattr(FakeLease, "on_lost", watchers.append)
        timed_pool.pause()
        future = timed_pool.submit(wrapper("a", locker=server)(len), watchers)
        assert server.held()
        assert not watchers
        timed_pool.resume()
        assert future.result(PATIENCE) == 1

    def test_the_lease_lasts_until_a_late_call_returns(
        self, wrapper, server, timed_pool, clock, gate, stuck
    ):
        future = timed_pool.submit(ewp.timeout(1)(wrapper("a", locker=server)(stuck)))
        stuck.arrived()
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), ewp.JobTimeout)
        assert server.held()
        gate.set()
        eventually(lambda: not server.held())

    def test_an_error_of_the_server_is_the_jobs(self, wrapper, server, call, scripted):
        server.before_answer = scripted(ConnectionError(), None)
        fn = wrapper("a", locker=server)(identity)
        with pytest.raises(ConnectionError):
            call(fn, 1)
        assert call(fn, 2) == 2

    def test_a_direct_call_stays_on_its_thread(self, wrapper, server):
        assert wrapper(locker=server)(threading.get_ident)() == threading.get_ident()


def test_only_the_first_in_line_polls(server, timed_pool, clock):
    lease = acquire(server, ("no_overlap", "a"))
    futures = [timed_pool.submit(no_overlap("a", locker=server)(identity), n) for n in range(50)]
    for attempts in range(2, 6):
        eventually(lambda: clock.pending == 1)
        assert server.attempts == attempts
        if attempts == 5:
            lease.release()
        clock.advance(0.5)
    assert [future.result(PATIENCE) for future in futures] == list(range(50))


def test_a_remote_window_counts_from_the_start(server, timed_pool, clock):
    timed_pool.submit(unique("a", window=10, locker=server)(clock.advance), 3).result(PATIENCE)
    assert server.leases[server.held()[0]].until == 10


def test_a_memory_locker_has_keys_of_its_own(pool, stuck):
    locker = MemoryLocker()
    pool.submit(no_overlap("a", locker=locker)(stuck))
    assert (len(locker), no_overlap("a")(identity)(1)) == (1, 1)
