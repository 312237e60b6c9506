"""What processes and GPUs hold."""

import ctypes
import gc
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of mallopt


class Gpu(NamedTuple):
    number: int
    used: int
    total: int
    utilization: float | None  # a partitioned GPU reports none


def memory(process_ids: Iterable[int]) -> int:
    """Proportional set size, where the system tells it: pages that are shared count once. It takes milliseconds."""
    total = 0
    for process_id in process_ids:
        with suppress(psutil.Error):
            process = psutil.Process(process_id)
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def private_memory(process_id: int) -> int:
    """Resident memory that no file backs. It takes microseconds."""
    with suppress(psutil.Error):
        sizes = psutil.Process(process_id).memory_info()
        return sizes.rss - getattr(sizes, "shared", 0)
    return 0


def release_memory() -> None:
    """Free what only cycles hold, such as a dropped tokenizer, and give it back."""
    gc.collect()
    trim_heap()


def bound_heap_slack() -> None:
    """By default glibc lets each thread's heap keep up to 64 MiB free at its top, which `trim_heap` does not reach."""
    with suppress(AttributeError):
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2 << 20)


def trim_heap() -> None:
    """Return to the system the free memory that glibc would keep."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def gpus() -> list[Gpu]:
    import pynvml

    found = []
    with suppress(pynvml.NVMLError):
        for number in range(pynvml.nvmlDeviceGetCount() if _has_gpus() else 0):
            with suppress(pynvml.NVMLError):
                device, utilization = pynvml.nvmlDeviceGetHandleByIndex(number), None
                sizes = pynvml.nvmlDeviceGetMemoryInfo(device)
                with suppress(pynvml.NVMLError):
                    utilization = pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100
                found.append(Gpu(number, sizes.used, sizes.total, utilization))
    return found


def visible_gpus() -> list[Gpu]:
    """Those that this process may use, in its own order."""
    found = gpus()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and not visible.startswith(("GPU-", "MIG-")):
        return [gpu for number in visible.split(",") for gpu in found if str(gpu.number) == number.strip()]
    return found


def free_gpu_memory(devices: Collection[int]) -> int | None:
    """Of the fullest of these devices, or of all that this process may use. None where there is no GPU."""
    free = (gpu.total - gpu.used for place, gpu in enumerate(visible_gpus()) if place in devices or not devices)
    return min(free, default=None)


@cache
def _has_gpus() -> bool:
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return True
    return False
