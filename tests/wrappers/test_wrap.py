"""What all wrappers share, and the mechanism that users build their own on."""

import concurrent.futures
import contextvars
import functools
import gc
import inspect
import math
import pickle
import threading
import weakref
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest

import ewp
from ewp import backoff, retry, wrap
from support import FREE_THREADED, PATIENCE, eventually, identity, noop, once_collected, throw

WRAPPERS = {
    "retry": retry(),
    "timeout": ewp.timeout(PATIENCE),
    "deadline": ewp.deadline(datetime(2999, 1, 1)),
    "no_overlap": ewp.no_overlap(),
    "unique": ewp.unique(),
    "limit": ewp.limit(concurrency=2),
    "circuit_breaker": ewp.circuit_breaker(),
    "on_result": ewp.on_result(),
    "priority": ewp.priority(ewp.Priority.HIGH),
}
each_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)


@retry()
def documented(number: int, *, unit: str = "m") -> str:
    """Its own words."""
    return f"{number} {unit}"


@each_wrapper
def test_a_function_keeps_its_face(wrapper):
    fn = wrapper(documented)
    assert (fn.__name__, fn.__doc__, fn.__module__) == ("documented", "Its own words.", __name__)
    assert str(inspect.signature(fn)) == "(number: int, *, unit: str = 'm') -> str"


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(documented)) is documented


def test_a_copy_by_value_keeps_its_wrappers(call):
    cloudpickle = pytest.importorskip("cloudpickle")
    fn = retry(backoff=0)(lambda: 10 // (ewp.current_job().attempt - 1))
    assert call(pickle.loads(cloudpickle.dumps(fn))) == 10


@each_wrapper
def test_it_is_a_function_to_those_who_ask(wrapper):
    class Thing:
        @wrapper
        def method(self, value):
            pass

    assert inspect.isfunction(Thing.method)
    with mock.patch.object(Thing, "method", autospec=True) as method:
        (thing := Thing()).method(1)
        with pytest.raises(TypeError):
            thing.method()
    method.assert_called_once_with(thing, value=1)


def test_the_job_shows_the_function_that_was_called(call):
    fn = retry()(lambda: ewp.current_job().fn)
    assert call(fn) is fn


def test_endless_recursion_is_an_error(call):
    fn = ewp.priority(ewp.Priority.HIGH)(lambda: fn())
    with pytest.raises(RecursionError):
        call(fn)


@pytest.mark.parametrize("kind", [staticmethod, classmethod])
def test_a_wrapper_goes_below_the_kind_of_method(kind):
    with pytest.raises(TypeError, match=f"`@{kind.__name__}`"):
        retry()(kind(identity))


def test_an_unhashable_callable_is_its_own_key(call):
    class Unhashable:
        __hash__ = None

        def __call__(self):
            with pytest.raises(ewp.Duplicate):
                ewp.unique()(self)()
            return "done"

    assert call(ewp.unique()(Unhashable())) == "done"


@each_wrapper
def test_methods_and_partials(call, wrapper):
    class Thing:
        @wrapper
        def method(self, value):
            return self, value

        @classmethod
        @wrapper
        def of_class(cls, value):
            return cls, value

        @staticmethod
        @wrapper
        def static(value):
            return value

    thing = Thing()
    assert call(thing.method, 1) == call(Thing.method, thing, value=1) == (thing, 1)
    assert call(thing.of_class, 2) == (Thing, 2)
    assert call(thing.static, 3) == 3
    assert call(functools.partial(thing.method, value=4)) == (thing, 4)
    assert call(wrapper(functools.partial(identity, 5))) == 5


def test_a_partials_placeholders_are_filled(call):
    fn = functools.partial(retry(1)(lambda *args: args), functools.Placeholder, 2)
    assert call(fn, 1, 3) == call(retry(1)(fn), 1, 3) == (1, 2, 3)
    with pytest.raises(TypeError, match="missing positional"):
        call(fn)


def test_a_bound_method_waits_without_a_worker(timed_pool, settle):
    class Thing:
        @retry()
        def fail(self, error):
            raise error

    timed_pool.submit(functools.partial(Thing().fail, OSError()))
    settle(timed_pool, 1)


def generator():
    yield


async def coroutine():
    pass


async def async_generator():
    yield


class AsyncCallable:
    async def __call__(self):
        pass


@pytest.mark.parametrize(
    "fn",
    [
        generator,
        coroutine,
        async_generator,
        functools.partial(coroutine),
        AsyncCallable(),
        AsyncCallable().__call__,
        staticmethod(coroutine),
        None,
    ],
)
def test_only_plain_functions_are_wrapped(fn):
    for wrapper in [*WRAPPERS.values(), ewp.chain, functools.partial(ewp.pipeline, noop)]:
        with pytest.raises(TypeError, match=r"(fn|step \d) must be"):
            wrapper(fn)


def test_a_function_that_returns_a_coroutine_fails(call):
    for wrapper in (retry(1), ewp.timeout(PATIENCE)):
        with pytest.raises(TypeError, match="coroutine"):
            call(wrapper(lambda: coroutine()))


BAD_ARGUMENTS = [
    (retry, "attempts", [0, -1], [1.5, True, noop]),
    (retry, "on", [], [int, (OSError, 1), "OSError", OSError(), None, coroutine]),
    (retry, "backoff", [-1, math.nan], ["1", None, coroutine, backoff.jitter]),
    (retry, "retry_after", [], [1, coroutine]),
    (ewp.timeout, "duration", [0, -1, math.nan], ["1", None]),
    (ewp.deadline, "when", [], [5, None]),
    (ewp.no_overlap, "key", [], [[], ([],), coroutine, generator]),
    (ewp.no_overlap, "locker", [], [object(), ewp.MemoryLocker]),
    (ewp.unique, "window", [-1, math.nan], ["1"]),
    (ewp.limit, "concurrency", [0, None, 10**30], [1.5]),
    (ewp.limit, "rate", [0, None], [0.5]),
    (functools.partial(ewp.limit, rate=1), "per", [0, -1], [None]),
    (ewp.circuit_breaker, "failures", [0], [None]),
    (ewp.circuit_breaker, "cooldown", [-1], [None]),
    (ewp.on_result, "success", [], [1, coroutine]),
    (ewp.on_result, "failure", [], [1]),
    (ewp.priority, "level", [], [1, "high"]),
    (backoff.exponential, "unit", [-1, math.inf], [None]),
    (backoff.fibonacci, "cap", [math.nan, math.inf], [None]),
    (backoff.jitter(), "n", [0], [1.5]),
    (functools.partial(wrap, noop), "steps", [], [noop, None]),
    (functools.partial(wrap, noop, generator), "at_submit", [], [1]),
    (functools.partial(wrap, noop, generator), "priority", [], [1]),
]


@pytest.mark.parametrize(("make", "name", "bad_values", "bad_types"), BAD_ARGUMENTS)
def test_a_bad_argument_is_named(make, name, bad_values, bad_types):
    for kind, values in [(ValueError, bad_values), (TypeError, bad_types)]:
        for value in values:
            with pytest.raises(kind, match=rf"\b{name}\b"):
                make(**{name: value})


@pytest.mark.parametrize("bare", [ewp.no_overlap, ewp.unique, ewp.on_result])
def test_a_decorator_without_its_parentheses_says_so(bare):
    for args, kwargs in [((), {}), ((1,), {}), ((noop, 2), {}), ((), {"value": 1})]:
        with pytest.raises(TypeError, match="parentheses"):
            bare(identity)(*args, **kwargs)


def test_a_plain_decorator_is_never_bypassed(call, scripted):
    seen = []

    def noted(fn):
        @functools.wraps(fn)
        def inner():
            seen.append("in")
            return fn()

        return inner

    def fn():
        seen.append(ewp.current_job().attempt)
        return script()

    script = scripted(OSError(), "done")
    assert call(noted(retry(backoff=0.001)(noted(ewp.no_overlap()(fn))))) == "done"
    assert seen == ["in", "in", 1, "in", 2]


@each_wrapper
@pytest.mark.parametrize("fails", [False, True])
def test_arguments_are_freed_without_the_collector(call, wrapper, fails):
    class Argument:
        pass

    def fn(argument):
        if fails:
            raise ewp.Duplicate

    argument = Argument()
    gone = weakref.ref(argument)
    gc.disable()
    try:
        try:
            call(wrapper(fn), argument)
        except ewp.Duplicate as error:
            error.__traceback__ = None
        del argument
        (once_collected if FREE_THREADED else eventually)(lambda: gone() is None)
    finally:
        gc.enable()


def test_steps_yield_calls_durations_and_futures(call):
    def steps(job, call):
        first = yield call
        yield 0.001
        with concurrent.futures.ThreadPoolExecutor(1) as other:
            second = yield other.submit(identity, 2)
            try:
                yield other.submit(int, "x")
            except ValueError:
                third = yield ewp.Call(retry()(identity), value=3)
        return first, second, third

    assert call(wrap(identity, steps), 1) == (1, 2, 3)


@pytest.mark.parametrize("step", [None, "soon", -1, noop])
def test_a_bad_step_raises_where_it_was_yielded(call, step):
    def steps(job, call):
        try:
            yield step
        except (TypeError, ValueError) as error:
            return str(error)

    assert "a step" in call(wrap(noop, steps))


@pytest.mark.parametrize(
    ("at_submit", "inner", "here"),
    [
        (True, identity, True),
        (False, ewp.unique(), False),
        (None, identity, False),
        (None, ewp.unique(), True),
    ],
)
def test_where_steps_start(pool, at_submit, inner, here):
    def steps(job, call):
        return threading.get_ident(), (yield call)

    fn = wrap(inner(threading.get_ident), steps, at_submit=at_submit)
    began, called = pool.submit(fn).result(PATIENCE)
    assert (began == threading.get_ident()) == here
    assert called != threading.get_ident()


def test_cancelling_closes_the_steps_and_their_future(pool, settle):
    events, awaited = [], concurrent.futures.Future()

    def steps(job, call):
        job.at_exit(lambda: events.append("exit"))
        try:
            yield awaited
        finally:
            events.append(("finally", job.stopping, job.token.cancelled))

    future = pool.submit(wrap(noop, steps))
    settle(pool, 1)
    assert future.cancel()
    assert awaited.cancelled()
    assert events == [("finally", True, True), "exit"]


@pytest.mark.parametrize("given", [{}, {"size": 1}])
def test_steps_can_add_a_keyword(call, given):
    def steps(job, inner):
        inner.kwargs["user"] = "u"
        return (yield inner)

    assert call(wrap(dict, steps), **given) == {**given, "user": "u"}


def test_exits_wait_for_every_call_that_is_left_running(timed_pool, clock, gate, stuck):
    exits, other = [], concurrent.futures.Future()
    other.set_running_or_notify_cancel()

    def steps(job, call):
        job.at_exit(lambda: exits.append("exit"))
        try:
            yield call.within(1)
        except ewp.JobTimeout:
            job.after_call(lambda: exits.append("call"))
            yield other

    future = timed_pool.submit(wrap(stuck, steps))
    stuck.arrived()
    clock.advance(1)
    eventually(future.cancel)
    other.set_result(None)
    assert not exits
    gate.set()
    eventually(lambda: exits == ["call", "exit"])


def test_before_call_can_turn_the_call_down(call, scripted):
    def steps(job, call):
        job.before_call(lambda: 1 / 0)
        try:
            yield call
        except ZeroDivisionError:
            return "refused", (yield call)

    fn = scripted("made")
    assert call(wrap(retry(backoff=1000)(ewp.unique()(fn)), steps)) == ("refused", "made")
    assert len(fn.calls) == 1


def test_hooks_are_only_for_steps(call):
    with pytest.raises(RuntimeError, match="steps"):
        call(retry(1)(lambda: ewp.current_job().at_exit(noop)))


def test_errors_in_cleaning_up_are_reported(call, logged):
    def steps(job, call):
        job.at_exit(lambda: 1 / 0)
        return (yield call)

    assert call(wrap(identity, steps), 1) == 1
    assert [type(error) for error in logged()] == [ZeroDivisionError]


def test_a_scope_is_yielded_once(call):
    def steps(job, call):
        scope = call.within(PATIENCE)
        yield scope
        yield scope

    with pytest.raises(RuntimeError, match="once"):
        call(wrap(noop, steps))


def test_a_tall_stack_needs_no_recursion(call):
    fn = identity
    for _ in range(3000):
        fn = retry()(fn)
    assert call(fn, 1) == 1


def test_the_drop_in_runs_wrappers_too(scripted):
    with ewp.ThreadPoolExecutor(1) as executor:
        fn = ewp.no_overlap()(retry(backoff=0.001)(scripted(OSError(), "done")))
        assert executor.submit(fn).result(PATIENCE) == "done"


@pytest.mark.timeout(300)
def test_types_survive_wrapping(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(Path(ewp.__file__).parents[1]))
    examples = Path(__file__).with_name("typing_examples.py")
    exports = tmp_path / "exports.py"
    exports.write_text(f"from ewp import {', '.join(ewp.__all__)}")
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    output, errors, status = api.run([*options, str(examples), str(exports)])
    assert status == 0, output + errors


def test_a_direct_call_in_an_except_block_keeps_the_chain_of_errors():
    @ewp.no_overlap()
    @ewp.retry(2, backoff=0)
    def load():
        try:
            throw(KeyError())
        except KeyError:
            throw(ValueError())

    try:
        throw(OSError())
    except OSError:
        with pytest.raises(ValueError) as caught:
            load()
    assert type(caught.value.__context__) is KeyError
    assert type(caught.value.__context__.__context__) is OSError
    assert "load" in [entry.name for entry in caught.traceback]


def test_steps_keep_their_context_when_a_call_times_out(timed_pool, clock, stuck, gate):
    span = contextvars.ContextVar("span", default=None)

    def traced(job, call):
        token = span.set("traced")
        try:
            return (yield call), span.get()
        finally:
            span.reset(token)

    def attempt():
        seen = span.get()
        span.set("set by the call")
        return stuck(seen)

    future = timed_pool.submit(ewp.wrap(ewp.retry(backoff=0)(ewp.timeout(1)(attempt)), traced))
    stuck.arrived()
    clock.advance(1)
    eventually(lambda: timed_pool.stats().abandoned_workers)
    gate.set()
    assert future.result(PATIENCE) == ("traced", "set by the call")


@pytest.mark.parametrize("stop", ["timeout", "interrupt"])
@pytest.mark.parametrize("order", [1, -1], ids=["timeout outside", "timeout inside"])
def test_a_token_that_steps_hand_on_fires(timed_pool, clock, stuck, order, stop):
    def with_token(job, call):
        yield ewp.Call(lambda: ewp.current_job().token)
        return (yield ewp.Call(call.fn, job.token))

    def fn(token):
        tokens.append(token)
        stuck()

    tokens = []
    for wrapper in [lambda fn: ewp.wrap(fn, with_token), ewp.timeout(5)][::order]:
        fn = wrapper(fn)
    future = timed_pool.submit(fn)
    stuck.arrived()
    assert tokens[0].remaining == 5
    clock.advance(5) if stop == "timeout" else future.interrupt()
    assert tokens[0].wait(PATIENCE)
    assert stop == "interrupt" or isinstance(future.exception(PATIENCE), ewp.JobTimeout)


def test_only_a_future_can_stand_for_a_call(call):
    def steps(job, call):
        job.delegate(threading.Event())
        yield call

    with pytest.raises(TypeError, match="future must be"):
        call(ewp.wrap(int, steps))
