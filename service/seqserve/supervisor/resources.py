"""The cores and memory that this server may use, which in a container are not the machine's, and their division."""

import ctypes
import gc
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """The CPU quota in whole cores, rounded down since a worker that is throttled stalls its whole batch."""
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _groups("cpu", cgroups, membership):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(quota) == 2 and min(quota) > 0:
            limits.append(quota[0] / quota[1])
    return max(1, math.floor(min(limits)))


def memory_limit(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    limits = [psutil.virtual_memory().total]
    for folder in _groups("memory", cgroups, membership):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def memory_of(process_ids: Iterable[int]) -> int:
    """Proportional set size, where the system tells it: pages that workers share count once."""
    total = 0
    for process_id in process_ids:
        with suppress(psutil.Error):
            process = psutil.Process(process_id)
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def release_memory() -> None:
    """Return what a dropped tokenizer held to the system, which glibc would otherwise keep for the next one."""
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def divide(total: int, wishes: Mapping[str, int | None]) -> dict[str, int]:
    """Grant the stated wishes and share out the rest evenly, at least one each."""
    shares = {name: wish for name, wish in wishes.items() if wish}
    others = sorted(wishes.keys() - shares.keys())
    each, extra = divmod(max(total - sum(shares.values()), 0), len(others) or 1)
    return shares | {name: max(1, each + (place < extra)) for place, name in enumerate(others)}


def _groups(controller: str, cgroups: Path, membership: Path) -> Iterator[Path]:
    """This process's control groups, in either version, and their ancestors, whose limits hold too."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (cgroups / (controllers and controller) / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """None where a file is absent or says `max`."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
