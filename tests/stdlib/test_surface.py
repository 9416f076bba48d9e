"""These fail when the stdlib grows something that would run on state that ewp lacks."""

import concurrent.futures as stdlib
import inspect

import pytest

import ewp


def methods(cls):
    return {
        name
        for base in cls.__mro__[:-1]
        for name, value in vars(base).items()
        if inspect.isroutine(value) or isinstance(value, property)
    }


def inherited(ours, theirs):
    return {
        name
        for name in methods(theirs)
        if next(base for base in ours.__mro__ if name in vars(base)) in theirs.__mro__
    }


def test_a_future_inherits_no_method_that_it_cannot_serve():
    harmless = {"__repr__", "__class_getitem__"}
    only_called_by_replaced_methods = {"_invoke_callbacks", "_Future__get_result"}
    assert inherited(ewp.Future, stdlib.Future) <= harmless | only_called_by_replaced_methods


def test_the_drop_in_inherits_no_method_that_it_cannot_serve():
    harmless = {"__enter__", "_counter"}
    only_called_by_replaced_methods = {"_initializer_failed", "prepare_context"}
    left = inherited(ewp.ThreadPoolExecutor, stdlib.ThreadPoolExecutor)
    assert left <= harmless | only_called_by_replaced_methods


def test_a_pool_inherits_no_method():
    assert inherited(ewp.Pool, stdlib.Executor) == set()


def test_no_attribute_is_missing():
    assert set(vars(stdlib.Future())) <= set(dir(ewp.Future()))
    missing = set(vars(stdlib.ThreadPoolExecutor())) - set(dir(ewp.ThreadPoolExecutor()))
    assert missing <= {"_create_worker_context", "_resolve_work_item_task"}


@pytest.mark.parametrize("name", ["ThreadPoolExecutor", "Future"])
def test_parameters_and_defaults_match(name):
    theirs, ours = getattr(stdlib, name), getattr(ewp, name)
    assert issubclass(ours, theirs)
    for method in methods(theirs):
        if not method.startswith("_") or (method, name) == ("__init__", "ThreadPoolExecutor"):
            wanted, found = (
                [
                    (parameter.name, parameter.default)
                    for parameter in inspect.signature(getattr(cls, method)).parameters.values()
                    if parameter.name not in ("self", "ctxkwargs")
                ]
                for cls in (theirs, ours)
            )
            assert found[: len(wanted)] == wanted, method
