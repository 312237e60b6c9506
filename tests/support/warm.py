"""`seqserve` commands as real processes, forked from one that has done the server's imports, which take a second.

Workers still start from nothing. A test of start-up itself, or of what a library reads as it is imported, uses
`subprocess` or `serve(cold=True)`.
"""

import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache

IMPORTS = ("seqserve.cli.serve", "seqserve.app.server", "seqserve.api.listeners")


class Forked:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, env, stdout, stderr):
        self.args, self.returncode = arguments, None
        self._news, theirs = os.pipe()
        with tempfile.TemporaryFile("w+") as order:
            json.dump([arguments, env, os.getcwd()], order)  # noqa: PTH109
            order.seek(0)
            socket.send_fds(_parent(), [b"."], [order.fileno(), stdout.fileno(), stderr.fileno(), theirs])
        os.close(theirs)
        self.pid = int(os.read(self._news, 16))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._news], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(os.read(self._news, 16))
            os.close(self._news)
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(arguments, variables, stdout, stderr, cold=False):
    """Start `seqserve ARGUMENTS` with `variables` added to the environment, and its output in open files."""
    arguments, env = [str(each) for each in arguments], {**os.environ, **variables}
    # Python reads its own variables as it starts. The PYTHONPATH that comes with FAULTS is for the workers.
    for_python = "FAULTS" not in variables and any(name.startswith("PYTHON") for name in variables)
    if cold or for_python or sys.platform != "linux" or "PYTEST_CURRENT_TEST" not in os.environ:
        return subprocess.Popen([sys.executable, "-m", "seqserve", *arguments], env=env, stdout=stdout, stderr=stderr)
    return Forked(arguments, env, stdout, stderr)


def run(*arguments, **variables):
    """Like `subprocess.run` with captured text."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = start(arguments, variables, stdout, stderr)
        try:
            process.wait(120)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout.read(), stderr.read())


@cache
def _parent():
    """A socket to the process that forks the others, which ends when this one does."""
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.run([sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.DEVNULL, check=True)
    return ours


def _next_order():
    """Returns in a new process for each order, whose own parent reports its id and then its exit status."""
    with socket.socket(fileno=os.dup(0)) as orders:
        while files := socket.recv_fds(orders, 1, 4)[1]:
            if not os.fork():
                break
            for file in files:
                os.close(file)
        else:
            os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *files, news = files
    if pid := os.fork():
        os.write(news, b"%16d" % pid)
        os.write(news, b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(news)
    return files


def _main():
    for name in IMPORTS:
        importlib.import_module(name)
    if os.fork():  # so that tests which count their own children do not find these
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    order, *outputs = _next_order()
    for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(file, number)
        os.close(file)
    with os.fdopen(order) as file:
        sys.argv[1:], variables, folder = json.load(file)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    importlib.import_module("seqserve.cli").main()


if __name__ == "__main__":
    _main()
