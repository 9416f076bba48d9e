"""What a controller is."""

from typing import Protocol, runtime_checkable

from ewp import _checks
from ewp._stats import Stats


@runtime_checkable
class PoolController(Protocol):
    """Decides how many workers a pool has.

    A controller may also define `for_pool(stats)`, which returns the controller that one pool
    is to use, or raises to refuse the pool. It is called when the pool is created, and again
    in the child of a fork.
    """

    def desired_workers(self, stats: Stats, /) -> int:
        """The size that the pool should have now. The pool clamps it to its range."""
        ...


def check_controller(controller: object, name: str) -> None:
    if isinstance(controller, type):
        raise TypeError(f"{name} must be an instance, not the class {controller.__name__}")
    if not callable(method := getattr(controller, "desired_workers", None)):
        raise TypeError(
            f"{name} must have a method desired_workers(stats), "
            f"which {type(controller).__name__} lacks"
        )
    _checks.plain_function(method, f"{name}.desired_workers")


def for_pool(controller: PoolController, stats: Stats) -> PoolController:
    # Looked up on the class, or a mock or proxy would seem to have it.
    if (method := getattr(type(controller), "for_pool", None)) is not None:
        controller = method(controller, stats)
        check_controller(controller, "the result of for_pool")
    return controller
