"""Which Host headers to answer.

A site can point its own name at 127.0.0.1, and then read a local server through its visitor's
browser (DNS rebinding). Such a request still carries the site's name.
"""

import re
from collections.abc import Iterable
from ipaddress import ip_address

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?P<port>:[0-9]*)?")


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def host_names(allowed_hosts: Iterable[str]) -> frozenset[str]:
    if isinstance(allowed_hosts, str | bytes) or not isinstance(allowed_hosts, Iterable):
        raise TypeError(f"allowed_hosts must be a list of names, not {allowed_hosts!r}")
    names = set()
    for host in allowed_hosts:
        if not isinstance(host, str):
            raise TypeError(f"allowed_hosts must hold strings, not {host!r}")
        match = _HOST.fullmatch(host.lower())
        if match is None or match["port"] or host.startswith("."):
            raise ValueError(
                "allowed_hosts must hold plain names, with no scheme, port or wildcard, and "
                f"IPv6 addresses in brackets, not {host!r}"
            )
        names.add(_name_in(match))
    return frozenset(names)


def is_allowed(header: str, names: frozenset[str]) -> bool:
    """Any port will do, since a tunnel or a container may change it."""
    match = _HOST.fullmatch(header.lower())
    return match is not None and (_name_in(match) in names or is_loopback(_name_in(match)))


def _name_in(match: re.Match[str]) -> str:
    return match["address"] or match["name"].removesuffix(".")
