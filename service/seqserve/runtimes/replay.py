"""Work that is queued on a device: recorded once as a CUDA graph, replayed, and read back later."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from seqserve.runtimes.graph import OutOfMemory, failure

Launch = Callable[[], None]

_SPOILT = "A recording failed, and this worker can no longer use its GPU: {}"


class Recorder:
    """Everything runs in order on one stream. With `on` false, as on a CPU, functions run as they are."""

    def __init__(self, device: str, on: bool = False) -> None:
        self.device = torch.device(device)
        self.on = on
        self.on_cuda = self.device.type == "cuda"
        if self.on_cuda:
            torch.cuda.set_device(self.device)
            torch.cuda.set_stream(_stream(self.device))

    @property
    def stream(self) -> int:
        """The handle of the CUDA stream."""
        return int(_stream(self.device).cuda_stream)

    def record(self, function: Launch) -> Launch:
        """`function` must touch only tensors whose addresses never change, and have no effect on the host.

        Its first call runs it and then records it, which runs nothing; later calls replay.
        """
        return _Recording(function, self.device) if self.on else function

    def upload(self, values: NDArray[Any]) -> Tensor:
        """From pinned memory, since a copy from any other waits for the stream."""
        tensor = torch.from_numpy(values)
        return (tensor.pin_memory() if self.on_cuda else tensor).to(self.device, non_blocking=True)

    def download(self, tensors: list[Tensor]) -> Callable[[], list[NDArray[Any]]]:
        """Queue a copy to the host. The result waits for that copy alone, and not for what was queued after it."""
        copies = [each.contiguous().to("cpu", non_blocking=True, copy=True) for each in tensors]  # pinned, from a GPU
        event = torch.cuda.current_stream(self.device).record_event() if self.on_cuda else None

        def wait() -> list[NDArray[Any]]:
            if event:
                event.synchronize()
            return [copy.numpy() for copy in copies]

        return wait

    def release(self) -> None:
        """Give the memory of dead tensors back to the driver, where ONNX Runtime can have it."""
        if self.on_cuda:
            gc.collect()
            torch.cuda.empty_cache()

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Raises what `graph.failure` gives. A recording that was left open forbids all else, and ends the worker."""
        try:
            with torch.no_grad():
                yield
        except (RuntimeError, OutOfMemory) as error:
            fault = failure(str(error), self.on_cuda)
            if self.on_cuda and not isinstance(fault, SystemExit) and torch.cuda.is_current_stream_capturing():
                fault = SystemExit(_SPOILT.format(error))
            raise fault from error


class _Recording:
    def __init__(self, function: Launch, device: torch.device) -> None:
        self._function = function  # a CUDA graph holds addresses and keeps no tensor alive; this does
        self._device = device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self._function()  # cuBLAS and cuDNN also set themselves up here, which a recording would refuse
            self._graph = _capture(self._function, _memory_pool(self._device)[0])


def _capture(function: Callable[[], object], pool: Any) -> torch.cuda.CUDAGraph:
    """Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache for every graph."""
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # to destroy an old graph during a recording would spoil it
    graph.capture_begin(pool)
    try:
        function()
    finally:
        if collecting:
            gc.enable()
        try:
            graph.capture_end()
        except RuntimeError as error:  # torch's allocator would go on as if the recording were open
            raise SystemExit(_SPOILT.format(error)) from error
    return graph


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded."""
    return torch.cuda.Stream(device)


@cache
def _memory_pool(device: torch.device) -> tuple[Any, torch.cuda.CUDAGraph]:
    """All graphs share one, since none leaves a result in it. It lives as long as a graph of it does: this one."""
    pool = torch.cuda.graph_pool_handle()
    torch.zeros(1, device=device)
    return pool, _capture(lambda: torch.zeros(1, device=device), pool)
