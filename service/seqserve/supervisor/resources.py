"""The cores and memory that this server may use, which in a container are not the machine's, and their division."""

import math
import os
from collections.abc import Iterator, Mapping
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


def divide(total: int, stated: Mapping[str, int | None]) -> dict[str, int]:
    """Grant the stated numbers and share out the rest evenly, at least one each."""
    shares = {name: count for name, count in stated.items() if count}
    others = sorted(stated.keys() - shares.keys())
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
