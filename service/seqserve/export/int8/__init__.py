"""int8 for any ONNX graph: one pass that rounds the constant weights of products, recurrent layers and embeddings.

The result is standard ONNX. `runtimes/native/products.py` puts the native operators into it when a worker loads it.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, inliner, numpy_helper, version_converter

from seqserve.export.int8 import products, recurrent
from seqserve.export.int8.editor import Constants, Editor
from seqserve.export.onnx.builder import WeightsFile
from seqserve.runtimes import onnx_graphs

Rewrite = Callable[[Editor, NodeProto, Constants], list[str] | None]  # gives a node's results, or None to leave it

_MIN_OPSET, _MIN_IR_VERSION = 13, 7
_MAX_INLINE_BYTES = 4096
_MIN_RAW_INPUTS = 64
_REWRITES: dict[str, Rewrite] = {"MatMul": products.matmul, "Gemm": products.gemm, "Gather": products.embedding}
_REWRITES |= dict.fromkeys(recurrent.CELLS, recurrent.layer)
_MIXING = {"MatMul", "Gemm", "Conv", "LayerNormalization", "BatchNormalization", "Shape", *recurrent.CELLS}


@dataclass
class Rounded:
    """What the pass changed."""

    products: int = 0
    recurrent_widths: list[int] = field(default_factory=list)  # of each recurrent layer


def quantize(graphs: Mapping[Path, Path], weights_file: Path, kept: Container[str] = ()) -> Rounded:
    """Write each graph, in int8, to the path that it maps to. Large constants go into `weights_file`, beside them.

    The nodes that are named in `kept` stay in float32.
    """
    rounded = Rounded()
    with weights_file.open("wb") as file:
        weights = WeightsFile(file, lambda: None)
        for source, target in graphs.items():
            model = _modernized(onnx.load(source, "protobuf"))
            editor = Editor(weights, _opset(model), recurrent.single_steps(model))
            _Pass(editor, _raw_values(model.graph), rounded, kept).run(
                model.graph, Constants(model.graph, editor.opset)
            )
            _finish(model.graph, editor)
            rounded.products += editor.products
            target.write_bytes(model.SerializeToString())
    return rounded


def _opset(model: ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), _MIN_OPSET)


def _modernized(model: ModelProto) -> ModelProto:
    if model.functions:
        model = inliner.inline_local_functions(model)
    if _opset(model) < _MIN_OPSET:
        model = version_converter.convert_version(model, _MIN_OPSET)
    if model.ir_version < 4:  # until then, every constant had to be listed as an input
        _drop_inputs(model.graph, {tensor.name for tensor in model.graph.initializer})
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)
    return model


def _raw_values(graph: GraphProto) -> set[str]:
    """The float inputs, and what is made of them before any layer mixes or normalises their features."""
    raw = {each.name for each in graph.input if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    raw -= {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type not in _MIXING and raw.intersection(node.input):
            raw.update(node.output)
    return raw


@dataclass
class _Pass:
    editor: Editor
    raw: set[str]
    rounded: Rounded
    kept: Container[str]

    def run(self, graph: GraphProto, constants: Constants) -> None:
        editor, nodes = self.editor, list[NodeProto]()
        for node in graph.node:
            for inner in onnx_graphs.subgraphs(node):
                self.run(inner, constants.within(inner))
            rewrite = _REWRITES.get(node.op_type) if node.domain in ("", "ai.onnx") else None
            # A few raw features, such as an age beside an income, are cheap to multiply and easily lost in rounding.
            editor.min_inputs = _MIN_RAW_INPUTS if self.raw.intersection(node.input[:1]) else 1
            if not rewrite or node.name in self.kept or (results := rewrite(editor, node, constants)) is None:
                nodes.append(node)
                continue
            nodes += editor.take_nodes(dict(zip(results, node.output, strict=False)))
            editor.frozen |= constants.origins(node.input[1:4])  # not a recurrent layer's lengths or first state
            if node.op_type in recurrent.CELLS:
                self.rounded.recurrent_widths.append(onnx_graphs.attributes(node)["hidden_size"])
        onnx_graphs.replace(graph.node, nodes)


def _finish(graph: GraphProto, editor: Editor) -> None:
    _drop_inputs(graph, editor.frozen)  # a request can no longer give other values for these
    graph.initializer.extend(editor.constants)
    onnx_graphs.prune(graph)
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.raw_data) > _MAX_INLINE_BYTES:
            tensor.CopyFrom(editor.external(numpy_helper.to_array(tensor), tensor.name))


def _drop_inputs(graph: GraphProto, names: set[str]) -> None:
    onnx_graphs.replace(graph.input, [each for each in graph.input if each.name not in names])
