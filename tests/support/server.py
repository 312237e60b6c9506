"""A real `seqserve serve` process on free loopback ports, as the benchmarks run it but quicker to start."""

from benchmarks import server
from benchmarks.server import Server, wait_for
from tests.support import warm

__all__ = ["Server", "serve", "wait_for"]


def serve(store, *flags, env=None, wait=True, cold=False):
    """With one worker a model unless `flags` say otherwise. With `cold`, it does its own imports."""

    def start(arguments, variables, log):
        return warm.start(arguments, variables, log, log, cold)

    return server.serve(store, *flags, env={"SEQSERVE_WORKERS": "1", **(env or {})}, wait=wait, start=start)
