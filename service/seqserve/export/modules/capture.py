"""Records a module as a graph, and writes it as TorchScript or ONNX."""

import linecache
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn
from torch.jit._trace import TracerWarning

from seqserve.export.modules import operators, sums
from seqserve.export.modules.wrappers import Encode, Step

_LIBRARY_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


def trace(module: nn.Module, example: tuple[Tensor, ...]) -> tuple[torch.jit.ScriptModule, list[str]]:
    """Also returns the user's lines that turned a tensor into a Python value, which a trace keeps as a constant."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        traced = torch.jit.trace(module, example, check_trace=False, strict=False)
    torch._C._jit_pass_inline(traced.graph)
    if traced.graph.findNode("prim::If"):
        _settle_checks(traced, example)
    places = {
        (each.filename, each.lineno): None
        for each in caught or []
        if each.category is TracerWarning
        and not each.filename.startswith(_LIBRARY_FOLDERS)
        and "registered as constants" not in str(each.message)
    }
    return traced, [f"{Path(file).name}:{line} `{linecache.getline(file, line).strip()}`" for file, line in places]


def write_torchscript(traced: torch.jit.ScriptModule, path: Path) -> None:
    """A trace names the CPU wherever the module made a tensor. The file uses its first input's device instead."""
    graph: Any = traced.graph
    with graph.insert_point_guard(next(graph.nodes())):
        device = graph.insert("prim::device", [list(graph.inputs())[1]])
    for node in graph.findAllNodes("prim::Constant"):
        if node.output().type().kind() == "DeviceObjType":
            node.output().replaceAllUsesWith(device)
    # Only a packed sequence's lengths must be on the CPU.
    for node in graph.findAllNodes("aten::_pack_padded_sequence"):
        with graph.insert_point_guard(node):
            node.replaceInput(1, graph.insert("aten::cpu", [node.inputsAt(1)]))
    for node in graph.findAllNodes("aten::_pad_packed_sequence"):
        with graph.insert_point_guard(node):
            moved = graph.insert("aten::to", [node.outputsAt(1), device])
        moved.node().moveAfter(node)
        node.outputsAt(1).replaceAllUsesAfterNodeWith(moved.node(), moved)
    torch._C._jit_pass_dce(graph)
    torch.jit.save(traced, path)


def write_onnx(wrapper: Encode | Step, traced: torch.jit.ScriptModule, example: tuple[Tensor, ...], path: Path) -> None:
    inputs, outputs = wrapper.signature()
    # The exporter knows more of the types when it traces by itself, which it cannot do through TorchScript.
    compiled = any(isinstance(part, torch.jit.ScriptModule) for part in wrapper.modules())
    free = {each.name: [axis for axis, size in enumerate(each.shape) if size == -1] for each in inputs}
    # On failure it would print the whole graph, whatever `verbose` says.
    with operators.translations(), mock.patch.object(torch._C, "_jit_onnx_log"):
        torch.onnx.export(
            traced if compiled else wrapper,
            example,
            str(path),
            dynamo=False,  # the other exporter fixes an LSTM's length, and fails on packed sequences
            opset_version=operators.OPSET,
            input_names=list(free),
            output_names=outputs,
            dynamic_axes=free,
        )
    model = onnx.load(path, load_external_data=False)
    # The exporter drops the inputs that the module does not use, and guesses at the outputs' sizes.
    del model.graph.input[:]
    for each in inputs:
        element = onnx.TensorProto.INT64 if each.dtype == "int64" else onnx.TensorProto.FLOAT
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(each.name, element, [None if size < 0 else size for size in each.shape])
        )
    for output in model.graph.output:
        for size in output.type.tensor_type.shape.dim:
            size.Clear()
    sums.in_float64(model.graph)
    onnx.save(model, path)


def _settle_checks(traced: torch.jit.ScriptModule, example: tuple[Tensor, ...]) -> None:
    """Fix each assertion, and each branch in torch's own layers, the way it goes for the example.

    Compiled layers keep all their checks of ranks, types and fast paths, which are slow to load and have no ONNX form.
    """
    graph: Any = traced.graph
    spy = graph.copy()
    taken = spy.prependNode(spy.create("prim::ListConstruct", [])).output().setType(torch._C.ListType.ofInts())
    for number, node in enumerate(spy.findAllNodes("prim::If")):
        for side, block in enumerate(node.blocks()):
            with spy.insert_point_guard(block):
                spy.insert("aten::append", [taken, spy.insertConstant(2 * number + side)])
    spy.eraseOutput(0)
    spy.registerOutput(taken)
    with torch.enable_grad():  # which keeps nn.Transformer off its fused kernels
        seen = set(torch._C._create_function_from_graph("spy", spy)(traced._c, *example))
    settled = []
    for number, node in enumerate(graph.findAllNodes("prim::If")):
        sides = [2 * number + side in seen for side in (0, 1)]
        asserts = any(each.kind() == "prim::RaiseException" for block in node.blocks() for each in block.nodes())
        if sum(sides) == 1 and (asserts or "torch/nn/" in node.sourceRange()):
            with graph.insert_point_guard(next(graph.nodes())):
                settled.append((node.input(), graph.insertConstant(sides[0])))
    for condition, value in settled:
        condition.replaceAllUsesWith(value)
    torch._C._jit_pass_constant_propagation(graph)
