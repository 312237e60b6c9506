"""Graphs whose inputs and outputs are bound once to torch tensors, for the static engine."""

import gc
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from seqserve.errors import ModelError
from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.runtimes.replay import Launch, Recorder

Bindings = Mapping[str, Tensor]  # contiguous, and in the graph's order

# Flash, memory-efficient and unfused. From Hopper on the default is cuDNN's, which builds a plan for each batch size.
_ATTENTION_KERNELS = 1 | 2 | 16
_MAX_DEAD_RECORDINGS = 256  # about a dozen large pools' worth


class BoundGraph(Protocol):
    providers: list[str]

    def bind(self, inputs: Bindings, outputs: Bindings) -> Launch:
        """A run on these tensors, queued on the recorder's stream. It keeps them alive.

        The first call may compute more than once, so no input may depend on an earlier output.
        """

    def collect(self) -> None:
        """Free the recordings of runs that nothing refers to any more, if that is worth its cost."""


def open_bound(path: Path, options: RuntimeOptions, recorder: Recorder) -> BoundGraph:
    """Raises ModelError."""
    require(options.runtime)
    return (_Onnx if options.runtime == "onnx" else _TorchScript)(path, options, recorder)


@dataclass(eq=False)
class _Tensors:
    inputs: Bindings
    outputs: Bindings


class _Onnx:
    """ONNX Runtime records and replays for itself: one CUDA graph for each id."""

    def __init__(self, path: Path, options: RuntimeOptions, recorder: Recorder) -> None:
        from seqserve.runtimes.onnx import start

        if recorder.on_cuda:
            ours = {"user_compute_stream": str(recorder.stream), "enable_cuda_graph": str(int(recorder.on))}
            cuda = {"sdpa_kernel": str(_ATTENTION_KERNELS)} | options.providers["cuda"] | ours
            options = replace(options, providers=options.providers | {"cuda": cuda})
        self._path, self._options, self._recorder, self._files = path, options, recorder, _files_beside(path)
        self._session, self.providers = start(path, options)
        self._ids = itertools.count(1)  # never used again, as an id stands for its addresses
        self._bound: WeakKeyDictionary[_Tensors, tuple[Any, Any]] = WeakKeyDictionary()  # to this session
        self._recorded = 0  # by this session, for tensors that are alive or dead

    def bind(self, inputs: Bindings, outputs: Bindings) -> Launch:
        from seqserve.runtimes.onnx import plain_errors

        tensors = _Tensors(inputs, outputs)

        def run() -> None:
            with plain_errors(self._recorder.on_cuda):
                self._session.run_with_iobinding(*(self._bound.get(tensors) or self._bind(tensors)))

        return run

    def collect(self) -> None:
        """CUDA's provider frees its graphs only with their session. The runs that are left record again when called."""
        from seqserve.runtimes.onnx import start

        if self._recorded - len(self._bound) < _MAX_DEAD_RECORDINGS or _files_beside(self._path) != self._files:
            return  # files that have changed hold another model, whose workers are about to take over
        self._recorder.wait()
        self._bound.clear()
        del self._session  # first, since the weights may not fit twice
        gc.collect()
        try:
            self._session, self._recorded = start(self._path, self._options)[0], 0
        except ModelError as error:
            raise SystemExit(f"This worker cannot open its model again: {error}") from error

    def _bind(self, tensors: _Tensors) -> tuple[Any, Any]:
        import onnxruntime as ort

        binding, settings = self._session.io_binding(), ort.RunOptions()
        place = ("cuda", self._options.device) if self._recorder.on_cuda else ("cpu", 0)
        inputs = {each.name: tensors.inputs[each.name] for each in self._session.get_inputs()}
        for bind, named in ((binding.bind_input, inputs), (binding.bind_output, tensors.outputs)):
            for name, tensor in named.items():
                assert tensor.is_contiguous(), name
                dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
                bind(name, *place, dtype, tuple(tensor.shape), tensor.data_ptr())
        settings.add_run_config_entry("gpu_graph_id", str(next(self._ids)))
        settings.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._recorded += self._recorder.on
        self._bound[tensors] = binding, settings
        return binding, settings


def _files_beside(path: Path) -> set[tuple[str, int, int]]:
    """With their sizes and times; none where they cannot be read."""
    try:
        return {(each.name, (stat := each.stat()).st_size, stat.st_mtime_ns) for each in path.parent.iterdir()}
    except OSError:
        return set()


class _TorchScript:
    """It runs as it was saved, at any level: the JIT's optimiser compiles during later runs, and so in recordings."""

    def __init__(self, path: Path, options: RuntimeOptions, recorder: Recorder) -> None:
        from seqserve.runtimes.torchscript import load_module

        if recorder.on_cuda:
            torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a kernel for each shape, and there are hundreds
        self._module = load_module(path, options).to(recorder.device)
        self._recorder = recorder
        self.providers = [options.provider]

    def bind(self, inputs: Bindings, outputs: Bindings) -> Launch:
        from seqserve.runtimes.torchscript import running

        module, on_cuda = self._module, self._recorder.on_cuda

        def run() -> None:
            with running(set(), on_cuda):
                results = module(*inputs.values())
                # The caches, which follow the logits, are written in place and not returned.
                for buffer, result in zip(
                    outputs.values(), results if isinstance(results, tuple) else [results], strict=False
                ):
                    buffer.copy_(result)

        return self._recorder.record(run)

    def collect(self) -> None:
        """A recording of torch's goes with its run."""
