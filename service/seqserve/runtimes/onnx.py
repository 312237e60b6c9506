"""ONNX Runtime."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from seqserve.contracts.messages import TensorSpec
from seqserve.errors import ModelError
from seqserve.runtimes.graph import Array, failure
from seqserve.runtimes.native import Kernels
from seqserve.runtimes.options import CUDA_PROVIDERS, RuntimeOptions

_LEVELS = {
    "disabled": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_DATATYPES = {"float": "FP32", "double": "FP64", "float16": "FP16", "bfloat16": "BF16", "string": "BYTES"}
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/onnxruntime_src/\S+ [^(]*\(.*?\)( const)?( \[with .*?\])? ")
_FATAL_ONLY = 4  # errors come back as exceptions; logged, they would also put users' values in the log


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def available_providers() -> dict[str, str]:
    """Full names by short ones. A provider that is listed may still fail to start."""
    return {_short(name): name for name in ort.get_available_providers()}


def check_starts(options: RuntimeOptions) -> None:
    """Raises ModelError unless the provider starts."""
    from onnx import parser

    if options.on_cuda:
        ort.preload_dlls()  # CUDA and cuDNN may come from the wheels that torch depends on
    model = parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {y = Neg(x)}')
    start(model.SerializeToString(), options)


def start(model: Path | bytes, options: RuntimeOptions) -> tuple[ort.InferenceSession, list[str]]:
    """Return the session and the providers really in use. Raises ModelError."""
    settings = ort.SessionOptions()
    settings.graph_optimization_level = _LEVELS[options.optimization]
    settings.intra_op_num_threads = options.threads
    settings.inter_op_num_threads = 1
    settings.enable_cpu_mem_arena = options.arena
    settings.enable_mem_pattern = False  # it keeps a plan for every shape ever seen
    settings.log_severity_level = _FATAL_ONLY
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # threads spin during a run only
    if options.flush_denormals:  # for the calling thread, a process's first session decides
        settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    if options.native:
        settings.register_custom_ops_library(Kernels(options.native).file)
    if folder := options.weights_folder:
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder.resolve()))
    providers = []
    for name, stated in options.providers.items():
        ours = {"device_id": str(options.device)} if name in CUDA_PROVIDERS else {}
        if name == "cuda":
            ours["use_tf32"] = str(int(options.tf32))
            if options.gpu_memory:
                ours["gpu_mem_limit"] = str(options.gpu_memory)
        providers.append((available_providers()[name], ours | stated))
    disabled = set(options.disabled_optimizers)
    try:
        started = ort.InferenceSession(model, settings, providers, disabled_optimizers=disabled, enable_fallback=False)
    except Exception as error:
        cause = _NOISE.sub("", str(error)).strip()
        if isinstance(model, bytes):
            raise ModelError(f"ONNX Runtime cannot start it: {cause}") from error
        raise ModelError(f"ONNX Runtime cannot load {model.name}: {cause.replace(str(model), model.name)}") from error
    in_use = [_short(name) for name in started.get_providers()]
    if in_use[0] != options.provider:  # it only logs this, and goes on with the CPU
        raise ModelError(f"ONNX Runtime could not start {options.provider}; the log names the library that it lacks.")
    return started, in_use


def spec_of(argument: ort.NodeArg, optional: bool = False) -> TensorSpec:
    optional |= argument.type.startswith("optional(")
    element = argument.type
    for wrapper in ("optional(", "tensor("):
        element = element[len(wrapper) : -1] if element.startswith(wrapper) else element
    shape = [size if isinstance(size, int) and size >= 0 else -1 for size in argument.shape]
    return TensorSpec(argument.name, _DATATYPES.get(element, element.upper()), shape, optional)


@contextmanager
def plain_errors(on_cuda: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no base class of their own
        raise failure(_NOISE.sub("", str(error)), on_cuda) from error


class OnnxGraph:
    """A `Graph`. It keeps the arrays of its last run alive, since ONNX Runtime holds their addresses."""

    def __init__(self, model: Path | bytes, options: RuntimeOptions) -> None:
        self._usual, self.providers = start(model, options)
        self._spare, self._cores = self._usual, options.spare_cores
        if self._cores:  # a session's thread count is fixed when it starts
            self._spare, _ = start(model, replace(options, threads=self._cores.threads))
        self._use(self._usual)
        self.inputs = [spec_of(argument) for argument in self._session.get_inputs()]
        self.inputs += [spec_of(argument, optional=True) for argument in self._session.get_overridable_initializers()]
        self.outputs = [spec_of(argument) for argument in self._session.get_outputs()]
        self.device = options.torch_device
        self._place = ("cuda", options.device) if options.on_cuda else ("cpu", 0)

    def _use(self, started: ort.InferenceSession) -> None:
        self._session = started
        self._binding = started.io_binding()
        self._bound_inputs: dict[str, Array] = {}
        self._bound_outputs: dict[str, Array] = {}

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        wanted = self._spare if self._cores and self._cores.idle else self._usual
        if into is None and self.device is None:
            with plain_errors(False):
                return list(wanted.run(None, inputs))
        if wanted is not self._session:
            self._use(wanted)
        binding, into = self._binding, into or {}
        if on_cuda := self._place[0] == "cuda":
            import torch

            with plain_errors(on_cuda):
                torch.cuda.current_stream(self.device).synchronize()  # ONNX Runtime has a stream of its own
        for name, array in inputs.items():
            if self.device is not None:
                # Always: an input that a CPU node reads is copied from the GPU when it is bound.
                binding.bind_input(name, *self._pointer(array))
            elif self._bound_inputs.get(name) is not array:
                if not array.flags.c_contiguous:
                    raise ValueError(f"{name} is not contiguous")
                binding.bind_cpu_input(name, array)
            self._bound_inputs[name] = array
        for spec in self.outputs:
            buffer = into.get(spec.name)
            if buffer is None:
                binding.bind_output(spec.name, *self._place)  # or this run would overwrite the last one's result
            elif self._bound_outputs.get(spec.name) is not buffer:
                binding.bind_output(spec.name, *self._pointer(buffer))
            self._bound_outputs[spec.name] = buffer
        with plain_errors(on_cuda):
            self._session.run_with_iobinding(binding)
        results = list(self._bound_outputs.values())
        if any(result is None for result in results):
            values = binding.get_outputs()
            results = [self._array(value) if at is None else at for at, value in zip(results, values, strict=True)]
        return results

    def _pointer(self, array: Array) -> tuple[Any, ...]:
        if self.device is None:
            dtype, address, contiguous = array.dtype, array.ctypes.data, array.flags.c_contiguous
        else:
            dtype = np.dtype(str(array.dtype).removeprefix("torch."))
            address, contiguous = array.data_ptr(), array.is_contiguous()
        if not contiguous:
            raise ValueError("a buffer is not contiguous")
        # An empty torch tensor has no address. ONNX Runtime wants one, and never reads it.
        return *self._place, dtype, tuple(array.shape), address or 64

    def _array(self, value: ort.OrtValue) -> Array:
        if self.device is None:
            return value.numpy()
        from torch.utils.dlpack import from_dlpack

        return from_dlpack(value)
