"""Joining a Ray cluster, or starting a private one that reaches nothing beyond this machine."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from seqserve.errors import InvalidRequest, Unavailable

# Ray reads these as it is imported. They hold for this process and for the nodes that it starts, not for a cluster.
_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without this, Ray finds its own address by connecting a socket to a public one, and listens on what it finds.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# Where Ray finds a TPU, it asks the cloud's metadata service about it.
PRIVATE_NODE: dict[str, Any] = {"include_dashboard": False, "object_store_memory": 256 << 20, "resources": {"TPU": 0}}


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """Gives the module `ray`. The address `local` starts a cluster of this machine alone."""
    ray = _import()
    quietly = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # or Ray would store one in the home folder
            with private():
                ray.init("local", **PRIVATE_NODE, **quietly)
        else:
            ray.init(address, **quietly)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        advice = "start one with `ray start`, or give --ray local"
        raise Unavailable(f"No Ray cluster answers at {address!r} ({str(error)[:200]}); {advice}.") from None
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def private() -> Iterator[None]:
    """Nodes that start within this, with `PRIVATE_NODE`, stay on loopback and have no dashboard process.

    Even with the dashboard and usage reporting off, Ray starts that process, and it asks three clouds' metadata
    addresses where it runs. Ray has no setting against that. With a Ray that lacks this method, nothing starts.
    """
    _import()
    os.environ.setdefault("RAY_worker_niceness", "0")  # or any other program would starve the models
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


def _import() -> Any:
    os.environ.update(_VARIABLES)
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # it logs an error for every actor of Ray Data
    try:
        import ray
    except ImportError:
        raise InvalidRequest("--ray needs Ray; install seqserve with its extra `ray`.") from None
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # in case the program had imported Ray before
    return ray
