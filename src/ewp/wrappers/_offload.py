"""Making a job's call on another executor: in other processes, or on a cluster."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from ewp import _core
from ewp._core import Call, Task
from ewp.wrappers._runway import Runway
from ewp.wrappers._wrap import Decorator, Steps, wrap

_ALIAS = "_ewp_offloaded"
_runways: WeakKeyDictionary[Executor, Runway] = WeakKeyDictionary()


def offload(executor: Executor) -> Decorator:
    """Make the call on `executor`. The job holds no worker while it waits for the outcome.

    Wrappers outside this one stay in this process; those inside it go along with the call.
    """
    if not isinstance(executor, Executor):
        kind = type(executor).__name__
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {kind}")

    stdlib = sys.modules.get("concurrent.futures.process")
    is_stdlibs = stdlib is not None and isinstance(executor, stdlib.ProcessPoolExecutor)
    runway = _runways.setdefault(executor, Runway()) if is_stdlibs else None

    def launch(flight: _Flight, parcel: _Parcel) -> None:
        submit = executor.submit
        # It may fork here, and its process would keep this job's context for good. A subclass's
        # own `submit` may need that context.
        if runway is not None and submit.__module__ == "concurrent.futures.process":
            runway.use(partial(Context().run, flight.launch, submit, parcel))
        else:
            flight.launch(submit, parcel)

    def decorate[**P, T](fn: Callable[P, T], /) -> Callable[P, T]:
        may_be_bare = is_stdlibs and not hasattr(fn, "__wrapped__")

        def steps(job: Task, call: Call) -> Steps:
            flight = _Flight()
            job.delegate(flight)
            # As a call, since `submit` may block, and since limits and windows count from here.
            yield Call(launch, flight, _Parcel(call, alias, may_be_bare))
            return (yield flight)

        wrapped = wrap(fn, steps, at_submit=False)
        alias = _alias(fn, wrapped)
        return wrapped

    return decorate


def _alias(fn: Callable[..., Any], wrapped: Any) -> Callable[..., Any]:
    """A function that calls `fn`, and that pickle can find although a decorator took `fn`'s name.

    It is an attribute of `wrapped`, which `functools.wraps` hands on to each further decorator.
    """

    def alias(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    alias.__module__ = getattr(fn, "__module__", __name__)
    alias.__qualname__ = f"{wrapped.__qualname__}.{_ALIAS}"
    setattr(wrapped, _ALIAS, alias)
    return alias


def _is_found_by_name(fn: Callable[..., Any]) -> bool:
    found: object = sys.modules.get(fn.__module__)
    for name in fn.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is fn


class _OnArrival:
    """Unpickles as `fn(*args)`."""

    def __init__(self, fn: Callable[..., Any], *args: object) -> None:
        self._recipe = fn, args

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._recipe


def _alias_or_bare(alias: Callable[..., Any]) -> _OnArrival:
    """After `work = offload(...)(work)` under a main guard, the other side has it bare."""
    name = alias.__qualname__.rpartition(".")[0]
    named = _OnArrival(attrgetter(name), _OnArrival(import_module, alias.__module__))
    return _OnArrival(getattr, named, _ALIAS, named)


class _Parcel:
    """A call without arguments, so that the executor takes none of them for its own."""

    def __init__(self, call: Call, alias: Callable[..., Any], may_be_bare: bool) -> None:
        self._call = call
        self._alias = alias
        self._may_be_bare = may_be_bare
        self.__name__ = call.name

    def __call__(self) -> Any:
        return self._call.fn(*self._call.args, **self._call.kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """It arrives as a `partial`, so the other side needs nothing of ewp."""
        fn: object = self._call.fn
        if _is_found_by_name(self._alias):
            fn = _alias_or_bare(self._alias) if self._may_be_bare else self._alias
        return partial, (fn,), (fn, self._call.args, self._call.kwargs, None)

    def __dask_tokenize__(self) -> str:
        """dask runs calls with equal tokens only once."""
        return os.urandom(16).hex()


class _Flight(_core.Future[Any]):
    """The call's outcome. Unlike the executor's own future, it exists before `submit` returns."""

    _remote: Future[Any] | None = None
    _unwanted = False

    def launch(self, submit: Callable[[_Parcel], Future[Any]], parcel: _Parcel) -> None:
        try:
            if not self.set_running_or_notify_cancel():
                return
            self._remote = remote = submit(parcel)
        except BaseException as error:
            self.set_exception(error)
            return
        remote.add_done_callback(self._land)
        if self._unwanted:
            self.cancel()

    def running(self) -> bool:
        remote = self._remote
        return super().running() if remote is None else remote.running() or remote.done()

    def cancel(self) -> bool:
        """Stop the call as far as the executor can. If it goes on, so does this future."""
        self._unwanted = True
        remote = self._remote
        if isinstance(remote, _core.Future):
            remote.interrupt()
        elif remote is not None:
            remote.cancel()
        if remote is not None:  # again, in case Ctrl-C cut `launch` or `_land` short
            remote.add_done_callback(self._land)
        return super().cancel()

    def _land(self, remote: Future[Any]) -> None:
        with suppress(InvalidStateError):
            if remote.cancelled():
                self.set_exception(CancelledError("the executor cancelled the call"))
            elif (error := remote.exception()) is not None:
                self.set_exception(error)
            else:
                self.set_result(remote.result())
        self._remote = None  # it refers back to this future, and the cycle would keep the result
