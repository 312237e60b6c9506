"""Work that is queued on a device: recorded once as a CUDA graph, replayed, and read back later."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from seqserve.runtimes.graph import OutOfMemory, failure

Launch = Callable[[], None]

_CAPTURE_FAILED = "A recording failed, and this worker can no longer use its GPU: {}"


class GraphPool:
    """The working memory of recordings that run in turn and leave no result in it. It is freed with the last of them.

    A block that it holds can be split but never joined to another, so the largest recording must come first.
    """

    def __init__(self, device: torch.device) -> None:
        self.id = torch.cuda.graph_pool_handle()
        torch.zeros(1, device=device)
        self._anchor = _capture(lambda: torch.zeros(1, device=device), self.id)  # torch drops a pool that has no graph


class Recorder:
    """Everything runs in order on one stream. With `on` false, as on a CPU, functions run as they are."""

    def __init__(self, device: str, on: bool = False) -> None:
        self.device = torch.device(device)
        self.on = on
        self.on_cuda = self.device.type == "cuda"
        if self.on_cuda:
            torch.cuda.set_device(self.device)
            torch.cuda.set_stream(_stream(self.device))
        self._pool = self.new_pool()

    @property
    def stream(self) -> int:
        """The handle of the CUDA stream."""
        return int(_stream(self.device).cuda_stream)

    def record(self, function: Launch) -> Launch:
        """`function` must touch only tensors whose addresses never change, and have no effect on the host.

        Its first call runs it and then records it, which runs nothing; later calls replay.
        """
        return _Recording(function, self._pool) if self._pool else function

    def new_pool(self) -> GraphPool | None:
        """None where nothing is recorded on a GPU."""
        return GraphPool(self.device) if self.on and self.on_cuda else None

    @contextmanager
    def using(self, pool: GraphPool | None) -> Iterator[None]:
        """What is given to `record` meanwhile works in this pool, and not in the recorder's own."""
        own, self._pool = self._pool, pool
        try:
            yield
        finally:
            self._pool = own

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

    def wait(self) -> None:
        """Until all that is queued has run."""
        if self.on_cuda:
            _stream(self.device).synchronize()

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
                fault = SystemExit(_CAPTURE_FAILED.format(error))
            raise fault from error


class _Recording:
    def __init__(self, function: Launch, pool: GraphPool) -> None:
        self._function = function  # a CUDA graph holds addresses and keeps no tensor alive; this does
        self._pool = pool
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            # In the pool, or the allocator would cache as much again. torch reads only the `id`; a real `MemPool`
            # must die after its graphs, which the garbage collector does not promise.
            with torch.cuda.use_mem_pool(cast(torch.cuda.MemPool, self._pool)):
                self._function()  # cuBLAS and cuDNN also set themselves up here, which a recording would refuse
            self._graph = _capture(self._function, self._pool.id)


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
            raise SystemExit(_CAPTURE_FAILED.format(error)) from error
    return graph


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded."""
    return torch.cuda.Stream(device)
