"""Starting a worker's process. It needs only the standard library, so a command can do it before its own imports."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import NamedTuple

USUAL = "onnx", 1  # the runtime and the threads of most workers
PACKER = "native.rewrite"  # what the first worker of such a model imports besides

# Cached scraps between large blocks keep those from being used again, which doubles what an encoder's pass takes.
_ONE_HEAP = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"


class Launched(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: socket.socket
    output: int  # the pipe from which to read what it prints


_early: list[Launched] = []


def launch_early() -> None:
    """Start a usual worker for the next `launch`. Call it from the main thread, since a worker dies with its thread."""
    with suppress(OSError):  # `launch` meets the same fault, and its caller explains it
        _early.append(launch(*USUAL, PACKER))


def launch(runtime: str, threads: int, *imports: str) -> Launched:
    """`imports` are further modules of `runtimes` to have ready. Raises OSError."""
    if _early:
        early = _early.pop()
        if (runtime, threads) == USUAL:
            return early
        early.process.kill()
        early.process.wait()
        early.channel.close()
        os.close(early.output)
    with ExitStack() as theirs, ExitStack() as ours:
        channel, their_channel = socket.socketpair()
        ours.enter_context(channel)
        theirs.enter_context(their_channel)
        reader, writer = os.pipe()
        ours.callback(os.close, reader)
        theirs.callback(os.close, writer)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "seqserve.worker.loop", str(their_channel.fileno()), runtime, *imports],
            env=_environment(threads),
            pass_fds=[their_channel.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
            process_group=0,  # out of reach of the terminal's Ctrl-C
        )
        ours.pop_all()
    return Launched(process, channel, reader)


def _environment(threads: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.upper().endswith(("_KEYS", "_TOKEN"))}
    inherited.setdefault("GLIBC_TUNABLES", _ONE_HEAP)
    inherited.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")  # torch would compile some CUDA kernels, with a C compiler
    inherited.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package's metadata
    return inherited | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
