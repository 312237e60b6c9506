"""A handle on a null device that any number of processes share: its settings, counts and faults.

A process is on the card when it has `Card.env`. One that has only the LD_PRELOAD gets a card of its own, of the
architecture NULL_CUDA_ARCH with NULL_CUDA_MIB of memory, and writes its faults to the standard error.
"""

import ctypes
import mmap
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.cuda.build import preload

BUILT = Path(__file__).parents[2] / "build" / "null-cuda"
ARCHITECTURES = {"T4": 75, "A10": 86, "H100": 90}

# The values of cudaError_t after which a context is of no more use.
FATAL_ERRORS = {
    "ECC": 214,
    "illegal address": 700,
    "timeout": 702,
    "assert": 710,
    "illegal instruction": 715,
    "misaligned address": 716,
    "launch failure": 719,
}

_COUNTS = (
    "launches",  # kernels and copies within the device, queued one by one
    "replays",  # of CUDA graphs
    "replayed",  # the kernels and copies in those
    "captures",
    "waits",  # of the host, until the device has nothing left to do
    "allocations",
    "refusals",  # allocations that found no room
    "uploads",
    "downloads",
    "graphs",  # made and not yet destroyed
)


class _Shared(ctypes.Structure):
    """`Card` in device/card.h."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in ("architecture", "memory", "error", "tracing", *_COUNTS, "peak")),
        ("tenants", ctypes.c_int64 * 2 * 256),
    ]


class Card:
    """`state` can be set while processes run. Its `error` breaks the context of the next that does any work."""

    def __init__(self, folder: Path, model: str = "H100", mib: int = 80 << 10) -> None:
        """Opens the card in `folder`, and makes one with these settings if there is none."""
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "card").exists():
            (folder / "card").write_bytes(_Shared(ARCHITECTURES[model], mib << 20))
        with (folder / "card").open("r+b") as file:
            self.state = _Shared.from_buffer(mmap.mmap(file.fileno(), 0))

    @classmethod
    def current(cls) -> "Card":
        """The one that this process is on."""
        return cls(Path(os.environ["NULL_CUDA_CARD"]))

    @property
    def env(self) -> dict[str, str]:
        return {"LD_PRELOAD": preload(BUILT), "NULL_CUDA_CARD": str(self.folder)}

    @property
    def tenants(self) -> dict[int, int]:
        """The bytes that each living process holds, by its id."""
        return {pid: size for pid, size in self.state.tenants if pid and psutil.pid_exists(pid)}

    @property
    def used(self) -> int:
        return sum(self.tenants.values())

    def faults(self) -> list[str]:
        """The breaches of CUDA's rules since the last call."""
        return self._take("faults").splitlines()

    @contextmanager
    def counting(self, names: bool = False) -> Iterator[SimpleNamespace]:
        """After the block, the result has each count's increase, and with `names` the `kernels` that ran."""
        before, result = {name: getattr(self.state, name) for name in _COUNTS}, SimpleNamespace()
        self.state.tracing = names
        try:
            yield result
        finally:
            self.state.tracing = False
        vars(result).update({name: getattr(self.state, name) - count for name, count in before.items()})
        if names:
            result.kernels = subprocess.check_output("c++filt", input=self._take("trace"), text=True).splitlines()

    def _take(self, name: str) -> str:
        path = self.folder / name
        text = path.read_text() if path.exists() else ""
        path.unlink(missing_ok=True)
        return text
