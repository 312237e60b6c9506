"""Graphs whose inputs and outputs are bound once to torch tensors, for the static engine."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.runtimes.replay import Launch, Recorder

Bindings = Mapping[str, Tensor]  # contiguous, and in the graph's order

# Flash, memory-efficient and unfused. From Hopper on the default is cuDNN's, which builds a plan for each batch size.
_ATTENTION_KERNELS = 1 | 2 | 16


class BoundGraph(Protocol):
    providers: list[str]

    def bind(self, inputs: Bindings, outputs: Bindings) -> Launch:
        """A run on these tensors, queued on the recorder's stream. It keeps them alive.

        The first call may compute more than once, so no input may depend on an earlier output.
        """


def open_bound(path: Path, options: RuntimeOptions, recorder: Recorder) -> BoundGraph:
    """Raises ModelError."""
    require(options.runtime)
    return (_Onnx if options.runtime == "onnx" else _TorchScript)(path, options, recorder)


class _Onnx:
    """ONNX Runtime records and replays for itself: one CUDA graph for each id."""

    def __init__(self, path: Path, options: RuntimeOptions, recorder: Recorder) -> None:
        from seqserve.runtimes.onnx import start

        if recorder.on_cuda:
            ours = {"user_compute_stream": str(recorder.stream), "enable_cuda_graph": str(int(recorder.on))}
            cuda = {"sdpa_kernel": str(_ATTENTION_KERNELS)} | options.providers["cuda"] | ours
            options = replace(options, providers=options.providers | {"cuda": cuda})
        self._session, self.providers = start(path, options)
        self._on_cuda = recorder.on_cuda
        self._place = ("cuda", options.device) if recorder.on_cuda else ("cpu", 0)
        self._ids = itertools.count(1)  # never used again, as an id stands for its addresses

    def bind(self, inputs: Bindings, outputs: Bindings) -> Launch:
        import onnxruntime as ort

        from seqserve.runtimes.onnx import plain_errors

        session, on_cuda = self._session, self._on_cuda
        binding, settings = session.io_binding(), ort.RunOptions()
        inputs = {each.name: inputs[each.name] for each in session.get_inputs()}
        for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, tensor in tensors.items():
                assert tensor.is_contiguous(), name
                dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
                bind(name, *self._place, dtype, tuple(tensor.shape), tensor.data_ptr())
        settings.add_run_config_entry("gpu_graph_id", str(next(self._ids)))
        settings.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def run(alive: object = (inputs, outputs)) -> None:
            with plain_errors(on_cuda):
                session.run_with_iobinding(binding, settings)

        return run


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
