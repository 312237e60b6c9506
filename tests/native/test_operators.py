"""Each native operator against numpy, on every path that this processor can run, at sizes that fill no vector."""

import math

import numpy as np
import pytest
from onnx import helper

from seqserve.runtimes import native
from seqserve.runtimes.onnx import start
from seqserve.runtimes.options import RuntimeOptions

ACTIVATIONS = [
    lambda x: x,
    lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    lambda x: x / (1 + np.exp(-x)),
]
HEADS = [(1, 1), (3, 7), (2, 64), (3, 80)]  # how many, and their size


@pytest.fixture(params=native.PATHS)
def path(request):
    assert native.paths(), "the native operators are not built; run service/seqserve/runtimes/native/build.py"
    if request.param not in native.paths():
        pytest.skip(f"this processor lacks {request.param}")
    return request.param


def run(path, operator, *inputs, threads=1, **attributes):
    """An input that is None is left out."""
    given = {f"input{i}": each for i, each in enumerate(inputs) if each is not None}
    pairs = {"QuantizeColumns": {"bytes": 3, "scales": 1}, "Top": {"values": 1, "columns": 7}}
    results = pairs.get(operator, {"result": 1})
    names = ["" if each is None else f"input{i}" for i, each in enumerate(inputs)]
    node = helper.make_node(operator, names, results, domain="seqserve", path=native.PATHS.index(path), **attributes)
    types = {name: helper.np_dtype_to_tensor_dtype(each.dtype) for name, each in given.items()}
    sides = [[helper.make_tensor_value_info(*each, None) for each in side.items()] for side in (types, results)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("seqserve", 1)]
    model = helper.make_model(helper.make_graph([node], "test", *sides), opset_imports=opsets, ir_version=10)
    # With no arena each output is an allocation of its own, whose ends a sanitizer can watch.
    session, _ = start(model.SerializeToString(), RuntimeOptions(native=path, threads=threads, arena=False))
    outputs = session.run(None, given)
    return outputs if len(outputs) > 1 else outputs[0]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def levels(*shape):
    return np.clip(np.rint(20 * normal(*shape)), -64, 64).astype(np.int8)


def linear(path, x, weights, *inputs, rectified=False, scales=None, bias=None, **attributes):
    kernels, in_bytes = native.Kernels(path), weights.dtype == np.int8
    packed = np.empty(kernels.packed_size(weights, rectified), np.uint8)
    kernels.pack(weights, rectified, scales, bias, packed)
    attributes = {"columns": weights.shape[in_bytes], "in_bytes": in_bytes, "rectified": rectified} | attributes
    return run(path, "Linear", x, packed, *inputs, **attributes)


SIZES = [(1, 1, 1), (2, 7, 3), (3, 33, 17), (4, 64, 64), (5, 95, 65), (13, 130, 259), (91, 4099, 35)]


@pytest.mark.parametrize("rectified", [False, True])
def test_float_products(path, rectified):
    for rows, inputs, outputs in SIZES:
        x, weights, bias = normal(rows, inputs), normal(outputs, inputs, seed=1), normal(outputs)
        wanted = (np.maximum(x, 0) if rectified else x).astype(float) @ weights.T + bias
        found = linear(path, x, weights, rectified=rectified, bias=bias)
        np.testing.assert_allclose(found, wanted, atol=2e-5 * inputs**0.5)


@pytest.mark.parametrize("rectified", [False, True])
def test_byte_products(path, rectified):
    for rows, inputs, outputs in SIZES:
        top, steps = 255 if rectified else 127, 2.0 ** np.arange(rows)[:, None] ** 0.5
        whole = np.clip(np.rint(40 * normal(rows, inputs)), -top, top)
        whole[:, -1] = top
        x = (whole + 0.4 * np.sign(normal(rows, inputs, seed=1)) * (np.abs(whole) < top)) * steps
        weights, scales, bias = levels(inputs, outputs), np.abs(normal(outputs)), normal(outputs, seed=1)
        wanted = (np.maximum(whole, 0) if rectified else whole).astype(float) @ weights * steps * scales + bias
        found = linear(path, x.astype(np.float32), weights, rectified=rectified, scales=scales, bias=bias)
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


def test_sums_of_bytes_are_exact_where_they_would_overflow_16_bits(path):
    """Equal bytes are the worst case, and these products lie on both sides of every limit."""
    ones = np.ones(65, np.float32)
    for size in range(0, 128, 3):
        x = np.full((7, 288), size, np.float32) * np.float32([1, -1, 1, 0, 0, -1, 1])[:, None]
        x[:, 0] = 127
        for weight in (7, 16, 33, 64):
            weights = (np.full((288, 65), weight) * np.resize([1, -1, 0], 65)).astype(np.int8)
            if abs(math.log2(max(size, 1) * weight / 1500)) < 1.3 or size == 126:
                np.testing.assert_allclose(linear(path, x, weights, scales=ones), x @ weights, rtol=3e-7)


@pytest.mark.parametrize("activation", range(len(ACTIVATIONS)))
@pytest.mark.parametrize("centred", [False, True])
def test_a_product_with_all_that_surrounds_it(path, activation, centred):
    x, weights, gate, residual = 3 + normal(8, 37), normal(21, 37), normal(8, 21), normal(8, 21, seed=1)
    scale, shift = normal(37), normal(37, seed=1) if centred else None
    moved = x.astype(float) - centred * x.mean(1, keepdims=True)
    normed = moved / np.sqrt((moved**2).mean(1, keepdims=True) + 0.25) * scale + (shift if centred else 0)
    found = linear(path, x, weights, scale, shift, gate, residual, epsilon=0.25, activation=activation)
    np.testing.assert_allclose(found, ACTIVATIONS[activation](normed @ weights.T) * gate + residual, atol=2e-5)


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_a_row_is_the_same_to_the_bit_in_any_batch_and_nan_stays_in_its_own(path, in_bytes, rectified):
    x, weights = normal(20, 300), levels(300, 700) if in_bytes else normal(700, 300)
    x[3, 5], x[4], x[9] = np.nan, 0, np.sign(x[9])
    options = {"rectified": rectified, "scales": np.ones(700, np.float32) if in_bytes else None}
    together = linear(path, x, weights, threads=2, **options)
    assert np.isnan(together).all(1).tolist() == np.isnan(together).any(1).tolist() == [i == 3 for i in range(20)]
    for part in (slice(0, 1), slice(4, 6), slice(5, 8), slice(10, 14), slice(15, 20)):
        np.testing.assert_array_equal(linear(path, x[part], weights, **options), together[part])


def attend(query, keys, values, heads, position, bias=None):
    """One query, with scores scaled by 0.3."""
    query, keys, values = (each.astype(float).reshape(*each.shape[:-1], heads, -1) for each in (query, keys, values))
    scores = 0.3 * np.einsum("hd,thd->ht", query, keys)
    if bias is not None:
        reach = bias.shape[1] // 2
        scores += bias[:, np.clip(np.arange(len(keys)) - position, -reach, reach) + reach]
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return np.einsum("ht,thd->hd", weights / weights.sum(1, keepdims=True), values).ravel()


def cells_for(lengths):
    """A table in which no two positions share a cell, with -1 past each row's end."""
    table = np.full((len(lengths), max(lengths)), -1, np.int32)
    table[np.arange(max(lengths)) < np.array(lengths)[:, None]] = np.random.default_rng(0).permutation(sum(lengths))
    return table


@pytest.mark.parametrize("lengths", [[19], [1, 8, 9, 4, 35]])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_self_attention_writes_its_cell_and_reads_its_rows(path, dtype, lengths):
    for heads, size in HEADS:
        table, x, bias = cells_for(lengths), normal(len(lengths), 3, heads * size), normal(heads, 11)
        keys, values = (normal(sum(lengths), heads * size, seed=seed).astype(dtype) for seed in (1, 2))
        wanted_keys, wanted_values, wanted = keys.copy(), values.copy(), []
        for (query, key, value), cells, length in zip(x, table, lengths, strict=True):
            cells = cells[:length]
            wanted_keys[cells[-1]], wanted_values[cells[-1]] = key, value
            wanted.append(attend(query, wanted_keys[cells], wanted_values[cells], heads, length - 1, bias))
        caches = [each.view(np.uint16) if dtype is np.float16 else each for each in (keys, values)]
        inputs = x.reshape(len(x), -1), *caches, table, np.array(lengths) - 1, bias
        np.testing.assert_allclose(run(path, "SelfAttention", *inputs, heads=heads, scale=0.3), wanted, atol=1e-5)
        np.testing.assert_array_equal([keys, values], [wanted_keys, wanted_values])


@pytest.mark.parametrize(("beams", "lengths"), [(1, [1, 7, 16, 33]), (2, [150]), (3, [9, 2]), (4, [41]), (5, [5, 64])])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_cross_attention_shares_a_source_between_beams(path, in_bytes, beams, lengths):
    for heads, size in HEADS:
        table, x = cells_for(lengths), normal(len(lengths), beams, heads * size)
        keys, values = (normal(sum(lengths), heads * size, seed=seed) for seed in (1, 2))
        if in_bytes:
            x, keys, values = x / 40, *(np.clip(40 * each, -127, 127).astype(np.int8) for each in (keys, values))
        wanted = [
            [attend(query, keys[cells[:length]], values[cells[:length]], heads, 0) for query in queries]
            for queries, cells, length in zip(x, table, lengths, strict=True)
        ]
        found = run(path, "CrossAttention", x, keys, values, table, np.array(lengths), heads=heads, scale=0.3)
        np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(values).max())


@pytest.mark.parametrize("biased", [False, True])
def test_encoder_attention_keeps_inputs_apart(path, biased):
    lengths = [1, 67, 5, 16]
    for heads, size in HEADS:
        x, bias = normal(sum(lengths), 3, heads * size), normal(heads, 21) if biased else None
        wanted = [
            attend(query, each[:, 1], each[:, 2], heads, position, bias)
            for each in np.split(x, np.cumsum(lengths)[:-1])
            for position, query in enumerate(each[:, 0])
        ]
        inputs = x.reshape(len(x), -1), np.array(lengths), bias
        np.testing.assert_allclose(run(path, "EncoderAttention", *inputs, heads=heads, scale=0.3), wanted, atol=1e-5)


def test_each_input_and_column_gets_a_scale(path):
    x = normal(9, 37)
    x[:, 3] = 0
    rounded, scales = run(path, "QuantizeColumns", x, np.array([1, 8]))
    np.testing.assert_allclose(scales[:, 0], [np.abs(x[0]) / 127, np.abs(x[1:]).max(0) / 127], rtol=1e-6, atol=1e-12)
    np.testing.assert_array_equal(rounded, np.rint(x / scales[[0, *[1] * 8], 0]))


@pytest.mark.parametrize("size", [1, 5, 64, 1003])
def test_log_softmax_and_top(path, size):
    kernels, logits = native.Kernels(path), np.round(30 * normal(4, size))  # rounded, so that some are equal
    logits[1, 1::2] = -np.inf
    for count in {1, min(size, 8), min(size, 70)}:
        values, columns = kernels.top(logits, count)
        np.testing.assert_array_equal(columns, np.argsort(-logits, kind="stable")[:, :count])
        np.testing.assert_array_equal(values, np.take_along_axis(logits, columns, 1))
    logits[2, size // 2] = np.nan
    assert np.isnan(kernels.top(logits, 1)[0][:, 0]).tolist() == [False, False, True, False]
    wanted = logits - np.log(np.exp(logits.astype(float)).sum(1, keepdims=True))
    kernels.log_softmax(logits)
    np.testing.assert_allclose(logits, wanted, rtol=1e-6, atol=1e-6)


def step(x=(2, 24), keys=(5, 8), values=(5, 8), table=((0, 1), (2, -1)), positions=(1, 0), bias=(2, 3)):
    return [normal(*x), normal(*keys), normal(*values), np.int32(table), np.array(positions), normal(*bias)]


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("SelfAttention", step(positions=(1, 1)), "cell is out of range"),
        ("SelfAttention", step(table=((0, 5), (2, 3))), "cell is out of range"),
        ("SelfAttention", step(positions=(2, 0)), "length is out of range"),
        ("SelfAttention", step(positions=(-1, 0)), "length is out of range"),
        ("SelfAttention", step(positions=(1,)), "table does not match"),
        ("SelfAttention", step(x=(4, 24)), "table does not match"),
        ("SelfAttention", step(x=(2, 25)), "does not match the heads"),
        ("SelfAttention", step(values=(4, 8)), "cells do not match"),
        ("SelfAttention", step(keys=(5, 4)), "cells do not match"),
        ("SelfAttention", step(bias=(1, 3)), "bias does not match"),
        ("SelfAttention", step()[:3], "table does not match"),
        ("CrossAttention", step(x=(2, 8))[:5], "length is out of range"),
        ("CrossAttention", step(x=(3, 8), positions=(1, 1))[:5], "table does not match"),
        ("EncoderAttention", [normal(5, 24), np.array([2, 4])], "length is out of range"),
        ("EncoderAttention", [normal(5, 24), np.int32([2, 3])], "must be int64"),
        ("QuantizeColumns", [normal(5, 24), np.array([2, 2])], "do not add up"),
        ("Linear", [normal(2, 8), np.zeros(100, np.uint8)], "not within the weights"),
        ("Linear", [levels(2, 8), np.zeros(9000, np.uint8)], "out of range"),
        ("Linear", [normal(2, 8), np.zeros(9000, np.uint8), normal(7)], "does not match"),
        ("Linear", [normal(2, 8), np.zeros(9000, np.uint8), None, None, None, normal(1, 4)], "does not match"),
    ],
)
def test_shapes_and_indices_are_checked(operator, inputs, message):
    with pytest.raises(Exception, match=message):
        run(native.paths()[0], operator, *inputs, heads=2, scale=1.0, columns=4)


def test_weights_that_could_overflow_are_refused(path):
    with pytest.raises(ValueError, match="beyond ±64"):
        linear(path, normal(1, 4), np.full((4, 4), -65, np.int8), scales=normal(4))


@pytest.mark.parametrize("size", [3, 33, 1001])
def test_top_in_a_graph(path, size):
    logits, wanted = normal(3, size), np.array([[3, 0], [2, 1], [0, 0]])
    expected = logits - [[0], [np.log(np.exp(logits[1].astype(float)).sum())], [0]]
    values, columns = run(path, "Top", logits.copy(), wanted, columns=5, threads=2)
    for row, (count, _) in enumerate(wanted):
        np.testing.assert_array_equal(columns[row, :count], np.argsort(-expected[row])[:count])
        np.testing.assert_allclose(values[row, :count], -np.sort(-expected[row])[:count], atol=1e-5)
    for wrong in ([[6, 0]] * 3, [[-1, 0]] * 3, [[1, 0]] * 2):
        with pytest.raises(Exception, match=r"out of range|do not match"):
            run(path, "Top", logits, np.array(wrong), columns=5)
