"""A worker process: it loads one model, then steps its engine for as long as the server's socket is open."""

import ctypes
import faulthandler
import gc
import importlib
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

from seqserve.contracts.frames import Frames, Message, frame
from seqserve.contracts.messages import Load, LoadFailed, Report, Work
from seqserve.engine.protocol import Engine
from seqserve.errors import SeqserveError

_PR_SET_PDEATHSIG = 1


class _Channel:
    """The worker's end of the socket. Raises EOFError or ConnectionError once the server has gone."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._chunk = memoryview(bytearray(2**18))

    def receive(self, frames: Frames[Message], wait: bool) -> list[Message]:
        """All that has begun to arrive, so that nothing is stuck behind a large job; with `wait`, at least one."""
        messages: list[Message] = []
        while True:
            blocks = frames.is_midway or (wait and not messages)
            try:
                size = self._socket.recv_into(self._chunk, 0, 0 if blocks else socket.MSG_DONTWAIT)
            except BlockingIOError:
                return messages
            if not size:
                raise EOFError
            messages += frames.feed(self._chunk[:size])

    def send(self, data: bytearray) -> None:
        self._socket.sendall(data)


def main(descriptor: int, modules: list[str]) -> None:
    """These `modules` of `runtimes` are imported while the worker waits for its turn to load."""
    for number in (signal.SIGINT, signal.SIGTERM):  # the server drains first, and then ends its workers
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # a worker that hangs would never see its socket close
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable(all_threads=False)
    logging.basicConfig(format="%(message)s")
    gc.disable()  # imports make many objects, and next to no garbage
    from seqserve.worker.loading import load

    with suppress(Exception):  # loading meets the same fault, and explains it
        for module in modules:
            importlib.import_module(f"seqserve.runtimes.{module}")
    gc.freeze()
    gc.enable()
    channel = _Channel(descriptor)
    [request] = channel.receive(Frames[Load](Load), wait=True)
    try:
        engine, loaded = load(request)
    except SeqserveError as error:
        channel.send(frame(LoadFailed(str(error))))
    except Exception as error:
        reason = f"The model cannot be loaded ({type(error).__name__}: {error}); check its files."
        channel.send(frame(LoadFailed(reason)))
    else:
        gc.collect()
        gc.freeze()
        channel.send(frame(loaded))
        _serve(engine, channel)


def _serve(engine: Engine, channel: _Channel) -> None:
    frames, alone, was_waiting = Frames[Work](Work), False, False
    while True:
        alone = _take(engine, channel.receive(frames, wait=not engine.busy), alone)
        was_waiting = _step(engine, alone, channel, was_waiting)


def _step(engine: Engine, alone: bool, channel: _Channel, was_waiting: bool) -> bool:
    """A wait is reported once, so that a pass that hangs in another thread is seen as a hang."""
    report = engine.step(alone) if engine.busy else Report(engine.capacity)
    data, is_waiting = frame(report), report.is_waiting
    del report  # or a large answer would be held twice while it is sent
    if not (was_waiting and is_waiting):
        channel.send(data)
    return is_waiting


def _take(engine: Engine, messages: list[Work], alone: bool) -> bool:
    """Nothing but the engine keeps a job, so that a large one's memory is free once it has run."""
    for work in messages:
        alone = work.alone
        for job in work.jobs:
            engine.add(job)
        for job_id in work.cancelled:
            engine.cancel(job_id)
    return alone


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # runtimes can hang or crash while the interpreter shuts down
