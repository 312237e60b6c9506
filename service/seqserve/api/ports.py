"""Binding the ports, for one process or for several."""

import socket
from typing import NamedTuple

from seqserve.contracts.settings import Settings
from seqserve.errors import Unavailable

_BACKLOG = 2048


class Addresses(NamedTuple):
    http: str
    grpc: str


def bind(host: str, port: int, flag: str, is_shared: bool = False) -> socket.socket:
    """A listening socket. The system spreads the connections to a shared port. Raises Unavailable."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(
            address, family=family, backlog=_BACKLOG, reuse_port=is_shared, dualstack_ipv6=address[0] == "::"
        )
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Unavailable(f"Cannot listen on {host}:{port}: {reason}. Choose another {flag} or --host.") from None


def reserve(host: str, port: int, flag: str) -> socket.socket:
    """A socket that takes no connections. It keeps a port for those that share it, and from any other server."""
    with bind(host, port, flag) as alone:
        family, address = alone.family, alone.getsockname()
    reserved = socket.socket(family)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # only to get past an earlier server's connections
    reserved.bind(address)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    return reserved


def addresses(http: socket.socket, grpc_port: int, settings: Settings) -> Addresses:
    host, port = http.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    return Addresses(f"{'https' if settings.tls_cert else 'http'}://{host}:{port}", f"{host}:{grpc_port}")
