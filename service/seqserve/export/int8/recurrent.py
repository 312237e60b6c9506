"""ONNX's LSTM, GRU and RNN as int8 products: one for all inputs at once, and one in each step of a `Scan`."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, shape_inference

from seqserve.export.int8.editor import Constants, Editor
from seqserve.export.int8.products import Floats, product
from seqserve.runtimes.onnx_graphs import attributes

_ACTIVATIONS = {name.lower(): name for name in ("Sigmoid", "Tanh", "Relu")}


class _Cell(NamedTuple):
    """One direction's recurrent half."""

    weight: Floats  # [hidden, gates * hidden]
    bias: Floats
    activations: list[str]
    linear_before_reset: bool


def _lstm(editor: Editor, cell: _Cell, x: str, states: list[str]) -> list[str]:
    op, (gate, candidate, squash), (h, c) = editor.op, cell.activations, states
    entering, leaving, kept, new = editor.split(op("Add", x, product(editor, h, cell.weight, cell.bias)), 4)
    c = op("Add", op("Mul", op(gate, kept), c), op("Mul", op(gate, entering), op(candidate, new)))
    return [op("Mul", op(gate, leaving), op(squash, c)), c]


def _gru(editor: Editor, cell: _Cell, x: str, states: list[str]) -> list[str]:
    op, (gate, candidate), (h,) = editor.op, cell.activations, states
    x_update, x_reset, x_new = editor.split(x, 3)
    if cell.linear_before_reset:
        h_update, h_reset, h_new = editor.split(product(editor, h, cell.weight, cell.bias), 3)
        h_new = op("Mul", op(gate, op("Add", x_reset, h_reset)), h_new)
    else:
        cut = 2 * len(cell.weight)
        h_update, h_reset = editor.split(product(editor, h, cell.weight[:, :cut], cell.bias[:cut]), 2)
        reset = op("Mul", op(gate, op("Add", x_reset, h_reset)), h)
        h_new = product(editor, reset, cell.weight[:, cut:], cell.bias[cut:])
    new = op(candidate, op("Add", x_new, h_new))
    return [op("Add", new, op("Mul", op(gate, op("Add", x_update, h_update)), op("Sub", h, new)))]


def _rnn(editor: Editor, cell: _Cell, x: str, states: list[str]) -> list[str]:
    return [editor.op(cell.activations[0], editor.op("Add", x, product(editor, states[0], cell.weight, cell.bias)))]


class _Kind(NamedTuple):
    step: Callable[[Editor, _Cell, str, list[str]], list[str]]
    states: int
    activations: list[bytes]


CELLS = {
    "LSTM": _Kind(_lstm, 2, [b"Sigmoid", b"Tanh", b"Tanh"]),
    "GRU": _Kind(_gru, 1, [b"Sigmoid", b"Tanh"]),
    "RNN": _Kind(_rnn, 1, [b"Tanh"]),
}


def single_steps(model: ModelProto) -> set[str]:
    """The inputs of recurrent layers that are known to have a length of one."""
    inputs = {node.input[0] for node in model.graph.node if node.op_type in CELLS}
    found = set()
    with suppress(Exception):  # such as for a model of over 2 GB. A loop is right at any length
        for value in shape_inference.infer_shapes(model).graph.value_info if inputs else ():
            if value.name in inputs and [size.dim_value for size in value.type.tensor_type.shape.dim[:1]] == [1]:
                found.add(value.name)
    return found


def layer(editor: Editor, node: NodeProto, constants: Constants) -> list[str] | None:
    """Peepholes, clipping and rare activations, none of which PyTorch writes, leave a layer in float32."""
    op, kind, settings = editor.op, CELLS[node.op_type], attributes(node)
    x, w, r, b, lengths, *first_states, peepholes = [*node.input, *[""] * 8][:8]
    weights, recurrent = constants.floats(w, 3), constants.floats(r, 3)
    if weights is None or recurrent is None or peepholes or any(map(settings.get, ("clip", "input_forget", "layout"))):
        return None
    directions, gates, hidden = recurrent.shape
    biases = constants.floats(b, 2) if b else np.zeros((directions, 2 * gates), np.float32)
    count = len(kind.activations)
    names = settings.get("activations", kind.activations * directions)[: count * directions]
    activations = [_ACTIVATIONS.get(name.decode().lower(), "") for name in names]
    if biases is None or len(activations) != count * directions or not all(activations):
        return None

    sequence = _Sequence(editor, x, lengths)
    results, min_inputs = [], editor.min_inputs
    for index in range(directions):
        backwards = index == 1 or settings.get("direction") == b"reverse"
        editor.min_inputs = min_inputs
        inputs = product(editor, sequence.reverse(x) if backwards else x, weights[index].T, biases[index, :gates])
        editor.min_inputs = 1
        own = activations[index * count : (index + 1) * count]
        cell = _Cell(recurrent[index].T, biases[index, gates:], own, bool(settings.get("linear_before_reset")))
        zeros = op("Expand", 0.0, op("Concat", sequence.rows, [hidden], axis=0))
        states = [op("Gather", each, index) if each else zeros for each in first_states[: kind.states]]
        last, every = (_single_step if x in editor.single_steps else _scan)(editor, kind, cell, inputs, states)
        if lengths:
            last = [sequence.last(each, hidden) for each in every]
        y = sequence.masked(sequence.reverse(every[0]) if backwards else every[0])
        results.append([op("Unsqueeze", y, [1]), *(op("Unsqueeze", each, [0]) for each in last)])
    return [
        op("Concat", *parts, axis=int(place == 0)) if directions > 1 else parts[0]
        for place, parts in enumerate(zip(*results, strict=True))
    ]


def _single_step(
    editor: Editor, kind: _Kind, cell: _Cell, inputs: str, first: list[str]
) -> tuple[list[str], list[str]]:
    """As `_scan`, without the cost of a loop, for a decoder's layer."""
    after = kind.step(editor, cell, editor.op("Squeeze", inputs, [0]), first)
    return after, [editor.op("Unsqueeze", each, [0]) for each in after]


def _scan(editor: Editor, kind: _Kind, cell: _Cell, inputs: str, first: list[str]) -> tuple[list[str], list[str]]:
    """The states after the last step, and after every step as [length, rows, hidden]."""
    outer = editor.take_nodes()
    *states, x = arguments = [editor.name("argument") for _ in range(kind.states + 1)]
    after = kind.step(editor, cell, x, states)
    after += [editor.op("Identity", each) for each in after]
    body = helper.make_graph(
        editor.take_nodes(),
        editor.name("cell"),
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in arguments],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, len(cell.weight)]) for name in after],
    )
    editor.put_back(outer)
    rest = [editor.name("Scan") for _ in after[1:]]
    results = [editor.op("Scan", *first, inputs, also=rest, body=body, num_scan_inputs=1), *rest]
    return results[: kind.states], results[kind.states :]


class _Sequence:
    """Tensors of [length, rows, width] whose rows may end early. The cell runs on past a row's end, to no effect."""

    def __init__(self, editor: Editor, x: str, lengths: str) -> None:
        op = self._op = editor.op
        shape = op("Shape", x)
        self.rows = op("Gather", shape, [1])
        self._is_ragged = bool(lengths)
        self._lengths = editor.cast(lengths, "int64") if lengths else op("Expand", op("Gather", shape, 0), self.rows)
        steps = op("Unsqueeze", op("Range", 0, op("Gather", shape, 0), 1), [1, 2])
        self._inside = op("Less", steps, op("Unsqueeze", self._lengths, [1]))  # [length, rows, 1]

    def reverse(self, x: str) -> str:
        return self._op("ReverseSequence", x, self._lengths, batch_axis=1, time_axis=0)

    def masked(self, x: str) -> str:
        return self._op("Where", self._inside, x, 0.0) if self._is_ragged else x

    def last(self, x: str, width: int) -> str:
        """Each row's value at its last step, and zeros for an empty row."""
        op = self._op
        rows = op("Range", 0, op("Squeeze", self.rows), 1)
        places = op("Add", op("Mul", op("Sub", self._lengths, 1), self.rows), rows)
        return op("Where", op("Gather", self._inside, 0), op("Gather", op("Reshape", x, [-1, width]), places), 0.0)
