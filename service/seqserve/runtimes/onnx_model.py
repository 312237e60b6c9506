"""A bare `model.onnx`."""

import ctypes
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from seqserve.contracts.tensors import DTYPES, Arrays
from seqserve.errors import ModelError
from seqserve.runtimes import zipmap
from seqserve.runtimes.native import WEIGHTS, Kernels
from seqserve.runtimes.native.image import Image
from seqserve.runtimes.onnx import plain_errors, spec_of, start
from seqserve.runtimes.options import RuntimeOptions

_ONNX_BFLOAT16 = 16
_LARGE_OUTPUT_BYTES = 32 << 20


class OnnxModel:
    """A `TensorModel`."""

    warm_runs = 0

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._path, self._on_cuda = path, options.on_cuda
        self._has_arena = options.arena and options.provider == "cpu"
        model: Path | bytes = path
        self._weights: Arrays = {}
        if options.native:
            image = Image(path.parent, {path.name: "products"}, Kernels(options.native))
            model, self._weights = image.graphs[path.name], {WEIGHTS: image.weights}
            options = replace(options, weights_folder=path.parent)
        self._session, self.providers = start(model, options)
        inputs = [spec_of(argument) for argument in self._session.get_inputs() if argument.name != WEIGHTS]
        inputs += [spec_of(argument, optional=True) for argument in self._session.get_overridable_initializers()]
        outputs = [spec_of(argument) for argument in self._session.get_outputs()]
        has_maps = any(spec.datatype.startswith("SEQ(MAP(") for spec in outputs)
        self._classes = zipmap.classes(self._graph()) if has_maps else {}
        for spec in outputs:
            if spec.name in self._classes:
                spec.datatype, spec.shape = "FP32", [-1, len(self._classes[spec.name])]
        self.inputs = [spec for spec in inputs if spec.datatype in DTYPES]
        self.outputs = [spec for spec in outputs if spec.datatype in DTYPES]
        self.warnings = []
        for spec in inputs + outputs:
            if spec.datatype not in DTYPES:
                fault = f"{spec.name!r} has the type {spec.datatype.lower()}, which is not a tensor that can be served"
                if not self.outputs or (spec in inputs and not spec.optional):
                    raise ModelError(f"{fault}; export the model with tensors of {', '.join(DTYPES)}.")
                self.warnings.append(f"{fault}, so it is left out.")
        if shapeless := [spec for spec in self.inputs + self.outputs if spec.shape == []]:
            unranked = self._unranked()
            for spec in shapeless:
                spec.shape = None if spec.name in unranked else []
        self._names = [spec.name for spec in self.outputs]
        # ONNX Runtime converts bfloat16 neither to nor from numpy, and strings only so.
        self._takes_bfloat16 = any(spec.datatype == "BF16" for spec in self.inputs)
        self._gives_bfloat16 = any(spec.datatype == "BF16" for spec in self.outputs)
        if self._gives_bfloat16 and any(spec.datatype == "BYTES" for spec in self.inputs):
            raise ModelError("ONNX Runtime cannot take strings and give bfloat16; cast the outputs to float32.")

    def run(self, inputs: Arrays, timeout: float | None = None) -> Arrays:
        if timeout is None:
            return self._run(inputs, None)
        options = ort.RunOptions()
        timer = threading.Timer(timeout, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._run(inputs, options)
        except Exception as error:
            if options.terminate:
                raise TimeoutError from error
            raise
        finally:
            timer.cancel()

    def is_low_precision(self) -> bool:
        from onnx import TensorProto

        graph, halves = self._graph(), (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        return (
            any(tensor.data_type in halves for tensor in graph.initializer)
            or any(word in node.op_type for node in graph.node for word in ("uantize", "QLinear", "NBits"))
            or any(each.name == "to" and each.i in halves for node in graph.node for each in node.attribute)
        )

    def likely_shapes(self) -> list[list[int]]:
        return []

    def _run(self, inputs: Arrays, options: ort.RunOptions | None) -> Arrays:
        inputs = inputs | self._weights
        with plain_errors(self._on_cuda):
            if self._gives_bfloat16:
                values = {name: _to_value(array) for name, array in inputs.items()}
                arrays = list(map(_from_value, self._session.run_with_ort_values(self._names, values, options)))
            else:
                if self._takes_bfloat16:
                    inputs = {
                        name: array if array.dtype == object else _to_value(array) for name, array in inputs.items()
                    }
                arrays = self._session.run(self._names, inputs, options)
        outputs = {name: array for name, array in zip(self._names, arrays, strict=True) if array is not None}
        for name, classes in self._classes.items():
            outputs[name] = zipmap.to_array(outputs[name], classes)
        if self._has_arena and sum(array.nbytes for array in outputs.values()) > _LARGE_OUTPUT_BYTES:
            outputs, arrays = {name: array.copy() for name, array in outputs.items()}, []  # out of the arena
            self._shrink_arena(inputs)
        return outputs

    def _shrink_arena(self, inputs: Arrays) -> None:
        """ONNX Runtime does that only at the end of a run, so this makes one that ends at once."""
        options = ort.RunOptions()
        options.terminate = True
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        with suppress(Exception):
            self._session.run(self._names, inputs, options)

    def _unranked(self) -> set[str]:
        """ONNX Runtime gives the shape [] both for a scalar and for a tensor of any rank."""
        graph = self._graph()
        tensors = {
            value.name: (value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type)
            for value in (*graph.input, *graph.output)
        }
        return {name for name, kind in tensors.items() if not kind.tensor_type.HasField("shape")}

    def _graph(self) -> Any:
        import onnx

        return onnx.load(self._path, load_external_data=False).graph


def _to_value(array: np.ndarray) -> ort.OrtValue:
    if array.dtype == DTYPES["BF16"]:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _ONNX_BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _from_value(value: ort.OrtValue) -> np.ndarray | None:
    if not value.has_value():
        return None
    if value.element_type() != _ONNX_BFLOAT16:
        return np.asarray(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, DTYPES["BF16"]).reshape(value.shape())
