"""Policies for the size of a pool: stats in, a number of workers out."""

from ewp.controllers._adaptive import AdaptiveController
from ewp.controllers._levels import AgileController, LoadLevel, RigidController
from ewp.controllers._protocol import PoolController
from ewp.controllers._resource import ResourceController

__all__ = [
    "AdaptiveController",
    "AgileController",
    "LoadLevel",
    "PoolController",
    "ResourceController",
    "RigidController",
]
