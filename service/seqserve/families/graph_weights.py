"""A checkpoint's tensors, recovered from the ONNX graphs that Optimum made of it.

The exporter renames, transposes and merges weights, but names each node after the module that it came from, such as
`/model/decoder/layers.0/fc1/MatMul`. So a weight is named by the node that uses it.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from seqserve.errors import ExportError
from seqserve.families.files import Readers

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_ADDED = {("Add", 0), ("Add", 1), ("LayerNormalization", 2), ("Conv", 2)}  # operators, and the input that is a bias
_QUANTISED = ("MatMulInteger", "MatMulNBits", "MatMulBnb4", "DequantizeLinear")
_ADVICE = "name the checkpoint that it was made from, or an Optimum export without"
# Tensors that no module of their own applies.
_OTHER_NAMES = {"encoder.bias": "encoder.embed_positions.weight", "bias": "final_logits_bias"}
_OTHER_NAMES |= {f"{side}.shared.weight": f"{side}.embed_tokens.weight" for side in ("encoder", "decoder")}


def readers(encoder: Path, decoder: Path) -> Readers:
    """A function that reads each tensor, by its name in the checkpoint. Raises ExportError."""
    return _readers(encoder, "encoder") | _readers(decoder, "")


def _readers(path: Path, root: str) -> Readers:
    try:
        graphs = list(_graphs(onnx.load(path, load_external_data=False).graph))
    except (OSError, DecodeError) as error:
        raise ExportError(f"{path.name} cannot be read ({error}); fetch or export it again.") from error
    # Each constant, and whether it has been transposed on its way.
    values = {each.name: (each, False) for graph in graphs for each in graph.initializer if each.data_type in _FLOATS}
    found: Readers = {}
    for node in (node for graph in graphs for node in graph.node):
        if node.op_type in _QUANTISED:
            raise ExportError(f"{path.name} is quantised, which cannot be undone; {_ADVICE} quantisation.")
        if node.domain == "com.microsoft":
            raise ExportError(f"{path.name} has fused operators, which hide its layers; {_ADVICE} --optimize.")
        for place, (tensor, is_transposed) in ((n, values[x]) for n, x in enumerate(node.input) if x in values):
            if node.op_type in ("Identity", "Cast", "Transpose"):
                values[node.output[0]] = tensor, is_transposed != (node.op_type == "Transpose")
            elif tensor.dims:
                read = partial(_read, path, tensor, is_transposed != (node.op_type == "MatMul"))
                found.setdefault(_name(node, place, root), read)
    return found


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """A merged decoder has its two passes as the branches of an `If`."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _name(node: NodeProto, place: int, root: str) -> str:
    modules = [part for part in node.name.split("/")[:-1] if part not in ("", "model", root)]
    name = ".".join(filter(None, [root, *modules, "bias" if (node.op_type, place) in _ADDED else "weight"]))
    return _OTHER_NAMES.get(name, name)


def _read(path: Path, tensor: TensorProto, transpose: bool) -> Any:
    place = {entry.key: entry.value for entry in tensor.external_data}
    try:
        if tensor.data_location == TensorProto.EXTERNAL:  # onnx's own reader refuses the links of the hub's cache
            file, dtype = path.with_name(place["location"]), helper.tensor_dtype_to_np_dtype(tensor.data_type)
            array = np.asarray(np.memmap(file, dtype, "r", int(place.get("offset", 0)), tuple(tensor.dims)))
        else:
            array = numpy_helper.to_array(tensor)
    except (OSError, ValueError, KeyError) as error:
        raise ExportError(f"The weights of {path.name} cannot be read ({error}); copy the whole folder.") from error
    return array.T if transpose else array
