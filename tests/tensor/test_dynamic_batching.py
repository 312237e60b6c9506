"""Requests share a batch only where that changes no answer."""

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from seqserve.contracts.messages import PredictJob
from seqserve.contracts.tensors import DTYPES, from_array
from seqserve.engine.tensor.batcher import TensorEngine
from seqserve.errors import ModelError
from seqserve.runtimes import open_model
from seqserve.runtimes.graph import OutOfMemory
from seqserve.runtimes.options import RuntimeOptions
from tests.tensor.models import exported_model, onnx_model, predict, script_model, started

SOFTMAX = "(float[n, m] x) => (float[n, m] y) { y = Softmax<axis = 1>(x) }"
LOOKUP = "(int64[n] ids) => (float[n] y) <float[6] table = {0, 10, 20, 30, 40, 50}> { y = Gather(table, ids) }"
random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape).astype(np.float32)


def batches(folder, *requests):
    """The rows in each step, once every answer has been found equal to the reference's for that request alone."""
    results, sizes = predict(started(folder)[0], *requests)
    reference = ReferenceEvaluator(str(folder / "model.onnx"))
    for request, result in zip(requests, results, strict=True):
        for name, expected in zip(reference.output_names, reference.run(None, request), strict=True):
            np.testing.assert_allclose(result[name], expected, atol=1e-5, strict=True)
    return sizes


def test_requests_of_one_shape_share_a_batch(tmp_path):
    shapes = [(1, 3), (2, 4), (2, 3), (1, 4), (0, 3), (1, 3)]
    results, sizes = predict(
        started(onnx_model(tmp_path, SOFTMAX))[0], *({"x": np.zeros(s, np.float32)} for s in shapes)
    )
    assert ([result["y"].shape for result in results], sizes) == (shapes, [4, 3, 1])
    assert batches(tmp_path / "1", {"x": floats(1, 3)}, {"x": floats(2, 3)}) == [3]


@pytest.mark.parametrize(("limit", "sizes"), [(4, [4, 2]), (0, [1, 1, 1])])
def test_max_batch_size_bounds_a_batch(tmp_path, limit, sizes):
    assert batches(onnx_model(tmp_path, SOFTMAX, max_batch_size=limit), *[{"x": floats(2, 3)}] * 3) == sizes


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "m = ReduceMean(x)\n y = Sub(x, m)",
        "axis = Constant<value_int = 0>()\n y = CumSum(x, axis)",
        "f = Cast<to = 1>(k)\n m = ReduceMax(f)\n y = Mul(x, m)",
        "f = Cast<to = 1>(k)\n m = ReduceMin(f)\n y = Mul(x, m)",
        "q, scale, zero = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, scale, zero)",
        "size = Shape<end = 1>(x)\n f = Cast<to = 1>(size)\n y = Div(x, f)",
    ],
)
def test_rows_that_affect_each_other_are_never_batched(tmp_path, body):
    folder = onnx_model(tmp_path, f"(float[n, 3] x, int64[n, 9] k) => (float[n, 3] y) {{ {body} }}", opset=19)
    assert started(folder)[1].max_batch_size == 0
    assert batches(folder, *({"x": floats(1, 3), "k": np.full((1, 9), n)} for n in (2, 7))) == [1, 1]


def test_only_requests_with_the_same_scalar_share_a_batch(tmp_path):
    folder = onnx_model(tmp_path, "(float[n, 2] x, float gain) => (float[n, 2] y) { y = Mul(x, gain) }")
    requests = [{"x": floats(1, 2), "gain": np.array(gain, np.float32)} for gain in (2, 3, 2)]
    assert batches(folder, *requests) == [2, 1]


def test_a_rank_that_was_not_shown_independent_runs_alone(tmp_path):
    folder = onnx_model(tmp_path, "(float[] x) => (float[] y) { y = Softmax<axis = -1>(x) }")
    assert batches(folder, {"x": floats(3)}, {"x": floats(3)}, {"x": floats(1, 3)}, {"x": floats(1, 3)}) == [1, 1, 2]


def test_only_the_guilty_request_of_a_failed_batch_fails(tmp_path):
    engine, _ = started(onnx_model(tmp_path, LOOKUP))
    (first, guilty, last), sizes = predict(engine, *({"ids": np.array([n])} for n in (1, 99, 5)))
    assert (first["y"], last["y"], sizes) == ([10], [50], [3, 1, 1, 1])
    assert guilty.code == "invalid_request" and "idx=99" in guilty.message
    assert predict(engine, *({"ids": np.array([n])} for n in (1, 2)))[1] == [2]


def test_running_out_of_memory_shrinks_the_batch_and_fails_only_what_never_fits(tmp_path):
    folder = onnx_model(tmp_path, LOOKUP)
    model = open_model(folder / "model.onnx", RuntimeOptions())
    run = model.run

    def small_device(inputs):
        if len(inputs["ids"]) > 2:
            raise OutOfMemory
        return run(inputs)

    model.run = small_device
    engine = TensorEngine(model, started(folder)[1].verified.batching, 64, None)
    results, sizes = predict(engine, *({"ids": np.array([n])} for n in range(4)))
    assert ([result["y"] for result in results], sizes) == ([0, 10, 20, 30], [4, 2, 2])
    assert predict(engine, {"ids": np.arange(3)})[0][0].code == "too_large"


def test_a_real_allocation_failure_is_too_large_and_the_engine_goes_on(tmp_path):
    engine, _ = started(onnx_model(tmp_path, "(int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }"))
    (huge, small), _ = predict(engine, {"size": np.array([2**50])}, {"size": np.array([2])})
    assert (huge.code, small["y"].tolist()) == ("too_large", [0, 0])


def test_a_cancelled_request_is_not_run(tmp_path):
    engine, _ = started(onnx_model(tmp_path, LOOKUP))
    for number in range(3):
        engine.add(PredictJob(number, {"ids": from_array(np.array([number]))}))
    engine.cancel(1)
    assert [answer.id for answer in engine.step().answers] == [0, 2] and not engine.busy


class Tagger(nn.Module):
    def __init__(self, packed):
        super().__init__()
        self.lstm, self.packed = nn.LSTM(3, 4, batch_first=True, bidirectional=True), packed

    def forward(self, x, lengths):
        if not self.packed:
            output, (state, _) = self.lstm(x)
            return output + 0 * lengths[:, None, None], state
        packed, (state, _) = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1])[0], state


@pytest.mark.parametrize(
    ("runtime", "packed", "declared", "sizes"),
    [
        ("onnx", True, True, [4]),
        ("torchscript", True, True, [4]),
        ("onnx", False, True, [2, 1, 1]),
        ("onnx", True, False, [2, 1, 1]),
    ],
)
def test_lengths_are_padded_only_where_declared_and_harmless(tmp_path, runtime, packed, declared, sizes):
    torch.manual_seed(0)
    module = Tagger(packed).eval()
    settings = {"padding": {"inputs": {"x": 0}, "outputs": ["tags"]}} if declared else {}
    if runtime == "onnx":
        axes = {"x": {0: "n", 1: "t"}, "lengths": {0: "n"}, "tags": {0: "n", 1: "t"}, "state": {1: "n"}}
        folder = exported_model(tmp_path, module, (torch.ones(2, 3, 3), torch.tensor([3, 2])), axes, **settings)
    else:
        outputs = [{"name": name, "datatype": "FP32", "shape": [-1, -1, -1]} for name in ("tags", "state")]
        folder = script_model(tmp_path, module, outputs=outputs, **settings)
    engine, loaded = started(folder)
    requests = [{"x": floats(1, length, 3), "lengths": np.array([length])} for length in (4, 9, 4, 1)]
    results, steps = predict(engine, *requests)
    assert steps == sizes
    assert any("`padding` is not used" in warning for warning in loaded.warnings) == (declared and not packed)
    for request, result in zip(requests, results, strict=True):
        expected = module(*map(torch.from_numpy, request.values()))
        for got, want in zip(result.values(), expected, strict=True):
            np.testing.assert_allclose(got, want.detach().numpy(), atol=1e-5, strict=True)


def test_a_bilstm_that_ignores_its_lengths_does_not_pass_the_padding_probe(tmp_path, shared_data):
    folder = onnx_model(tmp_path, SOFTMAX, padding={"inputs": {"x": 0}, "outputs": ["fetch_name_0"]})
    (folder / "model.onnx").write_bytes((shared_data / "cases/models/paddle_bilstm/model.onnx").read_bytes())
    engine, loaded = started(folder)
    assert "`padding` is not used" in loaded.warnings[0]
    assert predict(engine, *({"x": floats(1, n, 8), "lengths": np.array([n])} for n in (3, 5, 3)))[1] == [2, 1]


ONNX_TYPES = {"FP16": "float16", "BF16": "bfloat16", "FP32": "float", "FP64": "double", "BYTES": "string"}


@pytest.mark.parametrize("datatype", DTYPES)
def test_every_datatype_passes_through_a_batch(tmp_path, datatype):
    kind = ONNX_TYPES.get(datatype, datatype.lower())
    engine, loaded = started(onnx_model(tmp_path, f"({kind}[n, 2] x) => ({kind}[n, 2] y) {{ y = Identity(x) }}"))
    values = [[["é\0", ""]], [["a", "b"]]] if datatype == "BYTES" else [[[1, 0]], [[0, 1]]]
    results, sizes = predict(engine, *({"x": np.array(each, DTYPES[datatype])} for each in values))
    assert ([result["y"].tolist() for result in results], sizes) == (values, [2])
    assert results[0]["y"].dtype == DTYPES[loaded.outputs[0].datatype] == DTYPES[datatype]


def test_strings_and_bfloat16_mix_wherever_the_runtime_can(tmp_path):
    graph = "(string[n] s, bfloat16[n] x) => ({}[n] y) {{ y = Identity({}) }}"
    engine, _ = started(onnx_model(tmp_path, graph.format("string", "s")))
    assert predict(engine, {"s": np.array(["a"], object), "x": np.ones(1, DTYPES["BF16"])})[0] == [{"y": "a"}]
    with pytest.raises(ModelError, match="cannot take strings and give bfloat16"):
        started(onnx_model(tmp_path, graph.format("bfloat16", "x")))


def test_an_optional_input_may_be_given_or_left_out(tmp_path):
    graph = """(float[n] x, optional(float[n]) extra) => (float[n] y) {
        given = OptionalHasElement(extra)
        y = If(given) <
            then_branch = add () => (float[n] sum) { e = OptionalGetElement(extra)
                                                     sum = Add(x, e) },
            else_branch = keep () => (float[n] same) { same = Identity(x) }>
    }"""
    engine, loaded = started(onnx_model(tmp_path, graph))
    one = np.ones(1, np.float32)
    results, sizes = predict(engine, {"x": one}, {"x": one, "extra": one}, {"x": 3 * one})
    assert ([result["y"] for result in results], sizes) == ([1, 2, 3], [2, 1])
    assert [spec.optional for spec in loaded.inputs] == [False, True]


def test_an_output_that_is_no_tensor_is_left_out_with_a_warning(tmp_path):
    graph = "(float[n] x) => (float[n] y, seq(float[n]) s) { y = Neg(x)\n s = SequenceConstruct(x) }"
    engine, loaded = started(onnx_model(tmp_path, graph))
    assert predict(engine, {"x": np.ones(1, np.float32)})[0] == [{"y": -1}]
    assert "'s' has the type seq(tensor(float)), which" in loaded.warnings[0]


def test_declared_shapes_are_what_clients_see(tmp_path):
    ids = {"name": "ids", "datatype": "INT64", "shape": [-1, 1], "reshape": [-1]}
    engine, loaded = started(
        onnx_model(tmp_path, LOOKUP, inputs=[ids], outputs=[ids | {"name": "y", "datatype": "FP32"}])
    )
    results, sizes = predict(engine, {"ids": np.array([[1], [2]])}, {"ids": np.array([[3]])})
    assert ([result["y"].tolist() for result in results], sizes) == ([[[10], [20]], [[30]]], [3])
    assert loaded.inputs[0].shape == loaded.outputs[0].shape == [-1, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": [{"name": "x", "datatype": "INT64", "shape": [-1]}]}, "input 'x', but the model has ids"),
        ({"inputs": [{"name": "ids", "datatype": "FP32", "shape": [-1]}]}, "but the model has ids: INT64"),
        ({"outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}]}, "but the model has y: FP32"),
        ({"padding": {"inputs": {"tokens": 0}}}, "`padding` names the input 'tokens'"),
    ],
)
def test_a_declaration_that_contradicts_the_model_fails_the_load(tmp_path, settings, message):
    with pytest.raises(ModelError, match=message):
        started(onnx_model(tmp_path, LOOKUP, **settings))
