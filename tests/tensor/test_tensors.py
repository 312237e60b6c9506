import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.contracts.messages import Tensor, TensorSpec
from seqserve.contracts.tensors import DTYPES, conform, from_array, from_values, to_array, to_values
from seqserve.errors import InvalidRequest

SIGNATURE = [TensorSpec("x", "FP32", [-1, 2]), TensorSpec("n", "UINT8", [], optional=True)]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"y": [[1, 2]]}, "no input 'y'; the model takes x: FP32 [-1, 2], n: UINT8 [] (optional)"),
        ({"n": 1}, "'x' is missing"),
        ({"x": [1, 2]}, "is FP32 [2], but the model takes x: FP32 [-1, 2]"),
        ({"x": Tensor("FP64", [1, 2], bytes(16))}, "is FP64 [1, 2], but the model takes x: FP32 [-1, 2]"),
        ({"x": Tensor("FP32", [10**12, 2], bytes(8))}, "has 8 bytes of data"),
        ({"x": [[1, 2], [3]]}, "differ in length on axis 1"),
        ({"x": [[1, "2"]]}, "must be FP32"),
        ({"x": [[1, None]]}, "must be FP32"),
        ({"x": [[1, 1e39]]}, "must be FP32: numbers up to 3.4028e+38"),
        ({"x": [[1, 2]], "n": 256}, "whole numbers from 0 to 255"),
        ({"x": [[1, 2]], "n": 1.5}, "whole numbers from 0 to 255"),
        ({"x": [[1, 2]] * 5}, "over the model's max_batch_size of 4"),
    ],
)
def test_a_wrong_input_is_refused_with_what_was_expected(inputs, message):
    with pytest.raises(InvalidRequest) as error:
        conform(inputs, SIGNATURE, max_rows=4)
    assert message in str(error.value)


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_non_finite_numbers_are_valid_json_both_ways(datatype):
    values = to_values(from_array(np.array([np.nan, np.inf, -np.inf, 0.5], DTYPES[datatype])))
    assert json.dumps(values, allow_nan=False) == '["NaN", "Infinity", "-Infinity", 0.5]'
    read = to_array(from_values("x", values, datatype)).astype(float)
    np.testing.assert_array_equal(read, [np.nan, np.inf, -np.inf, 0.5])


@pytest.mark.parametrize(("values", "datatype"), [([1, 2], "INT64"), ([1, 2.5], "FP32"), ([True], "BOOL")])
def test_an_unstated_datatype_follows_the_values(values, datatype):
    assert from_values("x", values).datatype == datatype


def test_strings_are_utf8_after_their_length():
    assert from_values("x", ["é", ""], "BYTES") == Tensor("BYTES", [2], b"\2\0\0\0\xc3\xa9\0\0\0\0")


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=3)


@settings(deadline=None)
@given(st.recursive(leaves, st.lists, max_leaves=6), st.sampled_from([*DTYPES, "ANY"]))
def test_any_json_is_read_in_its_shape_or_refused(values, datatype):
    try:
        tensor = from_values("x", values, datatype)
    except InvalidRequest as error:
        assert "'x'" in str(error)
    else:
        assert to_array(tensor).shape == np.array(values, object).shape


@settings(deadline=None)
@given(st.sampled_from(list(DTYPES)), st.lists(st.integers(-1, 3), max_size=3), st.binary(max_size=12))
def test_any_bytes_are_read_in_their_shape_or_refused(datatype, shape, data):
    try:
        assert list(to_array(Tensor(datatype, shape, data), "x").shape) == shape
    except InvalidRequest as error:
        assert "'x'" in str(error)
