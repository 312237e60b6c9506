"""ONNX for the operators that torch's exporter lacks or gets wrong.

torch exports a packed sequence only when it goes straight into a recurrent layer and straight out, and refuses an
LSTM's `proj_size`. Here a packed sequence's data stays padded, [length, batch, width], beside its true batch sizes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from onnx import TensorProto
from torch.onnx import symbolic_helper as helper
from torch.onnx import symbolic_opset9 as builtin
from torch.onnx import utils

OPSET = 17

Context: TypeAlias = Any  # the exporter's graph under construction
Value: TypeAlias = Any  # a value in it


@contextmanager
def translations() -> Iterator[None]:
    """Has `torch.onnx.export` use this module's operators."""
    operators: dict[str, Callable[..., Any]] = {"_pack_padded_sequence": _pack, "_pad_packed_sequence": _pad}
    operators |= {"unflatten": _unflatten, "cpu": lambda _, x: x}
    operators |= {name: partial(_recurrent, name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
    operators |= {f"{name}_cell": partial(_cell, name) for name in ("gru", "rnn_tanh", "rnn_relu")}
    for name, translate in operators.items():
        utils.register_custom_op_symbolic(f"aten::{name}", translate, OPSET)
    try:
        yield
    finally:
        for name in operators:
            utils.unregister_custom_op_symbolic(f"aten::{name}", OPSET)


def _unflatten(g: Context, x: Value, axis: Value, sizes: Value) -> Value:
    """torch's loses the result's rank, or fixes its sizes to the traced ones. nn.MultiheadAttention uses it."""
    at = helper._parse_arg(axis, "i") % helper._get_tensor_rank(x)
    return g.op(
        "Reshape", x, g.op("Concat", g.op("Shape", x, end_i=at), sizes, g.op("Shape", x, start_i=at + 1), axis_i=0)
    )


def _pack(g: Context, padded: Value, lengths: Value, batch_first: Value) -> tuple[Value, Value]:
    if helper._parse_arg(batch_first, "b"):
        padded = _swap(g, padded)
    return padded, _count_above(g, lengths)


def _pad(g: Context, data: Value, sizes: Value, batch_first: Value, fill: Value, total: Value) -> tuple[Value, Value]:
    lengths = _count_above(g, sizes)
    missing = g.op("Sub", g.op("Reshape", total, _constant(g, [1])), g.op("Shape", data, end_i=1))
    data = g.op("Pad", data, g.op("Mul", missing, _constant(g, [0, 0, 0, 1, 0, 0])))
    inside = g.op("Less", _steps(g, data), _unsqueeze(g, lengths, 0, 2))
    padded = g.op("Where", inside, data, g.op("Cast", fill, to_i=TensorProto.FLOAT))
    return _swap(g, padded) if helper._parse_arg(batch_first, "b") else padded, lengths


def _recurrent(name: str, g: Context, x: Value, *arguments: Value) -> Any:
    lengths = batch_first = None
    if helper._is_tensor_list(arguments[2]):
        lengths = g.op("Cast", _count_above(g, arguments[0]), to_i=TensorProto.INT32)
        arguments = (lengths, *arguments[1:])
        first_state, weights, _, layers, _, _, bidirectional = arguments[1:]
    else:
        first_state, weights, _, layers, _, _, bidirectional, batch_first = arguments
    weights = helper._unpack_list(weights)
    directions = 1 + helper._parse_arg(bidirectional, "b")
    per_direction = len(weights) // (helper._parse_arg(layers, "i") * directions)
    if per_direction % 2 == 0:  # weights and biases come in pairs; a projection is the odd one
        return getattr(builtin, name)(g, x, *arguments)

    swapped = batch_first is not None and helper._parse_arg(batch_first, "b")
    x = _swap(g, x) if swapped else x
    if lengths is None:
        length, rows = (g.op("Shape", x, start_i=axis, end_i=axis + 1) for axis in (0, 1))
        lengths = g.op("Cast", g.op("Expand", length, rows), to_i=TensorProto.INT32)
    cells = [weights[first : first + per_direction] for first in range(0, len(weights), per_direction)]
    results = []
    for index, cell in enumerate(cells):
        h, c = (g.op("Gather", state, _constant(g, [index])) for state in helper._unpack_list(first_state))
        results.append(_projected(g, x, lengths, h, c, cell, backwards=index % directions == 1))
        if len(results) % directions == 0:
            x = g.op("Concat", *(output for output, _, _ in results[-directions:]), axis_i=2)
    _, last_h, last_c = zip(*results, strict=True)
    return _swap(g, x) if swapped else x, g.op("Concat", *last_h, axis_i=0), g.op("Concat", *last_c, axis_i=0)


def _cell(name: str, g: Context, x: Value, h: Value, *weights: Value) -> Value:
    """A cell in TorchScript, as a layer that runs for one step."""
    given = [weight for weight in weights if not helper._is_none(weight)]
    kind, inputs = name.upper(), (_unsqueeze(g, x, 0), _unsqueeze(g, h, 0))
    _, after = builtin._generic_rnn(g, kind, *inputs, given, len(given) == 4, 1, 0, False, False, batch_first=False)
    return g.op("Squeeze", after, _constant(g, [0]))


def _projected(
    g: Context, x: Value, lengths: Value, h: Value, c: Value, cell: list[Value], backwards: bool
) -> tuple[Value, Value, Value]:
    """One layer in one direction, as a plain LSTM whose recurrent weight is W_hh @ W_hr, followed by W_hr.

    That LSTM has no place for a projected first `h`, so it starts from zeros, and `h` enters as extra input
    features that are zero except at each row's first step.
    """
    *gated, projection = cell
    size: Any = helper._get_tensor_dim_size(projection, 1)
    # torch orders the gates input, forget, cell, output; ONNX input, output, forget, cell.
    order = _constant(g, torch.arange(4 * size).view(4, size)[[0, 3, 1, 2]].flatten().tolist())
    w_ih, w_hh, *biases = (g.op("Gather", weight, order) for weight in gated)
    last = g.op("Sub", g.op("Cast", _unsqueeze(g, lengths, 0, 2), to_i=TensorProto.INT64), _constant(g, 1))
    is_first = g.op("Equal", _steps(g, x), last if backwards else _constant(g, 0))
    y, last_h, last_c = g.op(
        "LSTM",
        g.op("Concat", x, g.op("Where", is_first, h, _constant(g, 0.0)), axis_i=2),
        _unsqueeze(g, g.op("Concat", w_ih, w_hh, axis_i=1), 0),
        _unsqueeze(g, g.op("MatMul", w_hh, projection), 0),
        _unsqueeze(g, g.op("Concat", *biases, axis_i=0), 0) if biases else builtin.unused(g),
        lengths,
        builtin.unused(g),
        c,
        outputs=3,
        hidden_size_i=size,
        direction_s="reverse" if backwards else "forward",
    )
    project = g.op("Transpose", projection, perm_i=[1, 0])
    return g.op("MatMul", g.op("Squeeze", y, _constant(g, [1])), project), g.op("MatMul", last_h, project), last_c


def _count_above(g: Context, counts: Value) -> Value:
    """How many of `counts` exceed 0, 1, 2 and so on: batch sizes from sorted lengths, and lengths from batch sizes."""
    levels = g.op("Range", _constant(g, 0), g.op("ReduceMax", counts, keepdims_i=0), _constant(g, 1))
    above = g.op("Cast", g.op("Greater", counts, _unsqueeze(g, levels, 1)), to_i=TensorProto.INT64)
    return g.op("ReduceSum", above, _constant(g, [1]), keepdims_i=0)


def _steps(g: Context, x: Value) -> Value:
    """0, 1, 2 and so on along the first axis of `x`: [length, 1, 1]."""
    length = g.op("Gather", g.op("Shape", x), _constant(g, 0))
    return _unsqueeze(g, g.op("Range", _constant(g, 0), length, _constant(g, 1)), 1, 2)


def _swap(g: Context, x: Value) -> Value:
    return g.op("Transpose", x, perm_i=[1, 0, *range(2, helper._get_tensor_rank(x) or 3)])


def _unsqueeze(g: Context, x: Value, *axes: int) -> Value:
    return g.op("Unsqueeze", x, _constant(g, axes))


def _constant(g: Context, value: object) -> Value:
    return g.op("Constant", value_t=torch.tensor(value))
