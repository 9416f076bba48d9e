"""A live, read-only page of one or more pools: `serve` it, or mount a `Dashboard` in an app."""

from ewp.dashboard._app import Dashboard
from ewp.dashboard._server import Server, serve

__all__ = ["Dashboard", "Server", "serve"]
