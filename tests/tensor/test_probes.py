"""What the probes at load make of models as people write them."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from seqserve.contracts.messages import PredictJob
from seqserve.contracts.tensors import from_array
from seqserve.errors import ModelError
from tests.support.engine import reports
from tests.tensor.models import exported_model, predict, script_model, started, version_folder


class Forecaster(nn.Module):
    def __init__(self, mean, deviation):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = nn.LSTM(1, 8, batch_first=True), nn.Linear(8, 3)
        self.mean, self.deviation = mean, deviation

    def forward(self, history):
        scaled = (history - self.mean) / self.deviation
        return self.head(self.lstm(scaled.unsqueeze(2))[0][:, -1]) * self.deviation + self.mean


class Pooled(Forecaster):
    def forward(self, history):
        return super().forward(history - history.mean(0) + self.mean)


def saved(folder, module, format):
    if format == "torchscript":
        return script_model(folder, module, trace=torch.zeros(2, 9))
    return exported_model(folder, module, (torch.zeros(1, 9),), {"history": [0, 1], "output_0": [0]})


@pytest.mark.parametrize(
    ("format", "mean", "deviation"),
    [
        *(("onnx", *scale) for scale in [(340.0, 17.0), (101325.0, 300.0), (5e6, 2e6), (1e4, 2.0)]),
        ("torchscript", 5e6, 2e6),  # the largest inputs
        ("torchscript", 1e4, 2.0),  # and the least variation
    ],
)
def test_a_forecaster_that_scales_its_input_is_batched(tmp_path, format, mean, deviation):
    engine, _ = started(saved(tmp_path, module := Forecaster(mean, deviation), format))
    histories = np.random.default_rng(0).normal(mean, deviation, (3, 1, 20)).astype(np.float32)
    results, batches = predict(engine, *({"history": each} for each in histories))
    assert batches == [3]
    expected = module(torch.from_numpy(histories[:, 0])).detach()
    np.testing.assert_allclose([each["output_0"][0] for each in results], expected, rtol=1e-5)


@pytest.mark.parametrize(("mean", "deviation"), [(340.0, 17.0), (5e6, 2e6), (1e4, 2.0)])
def test_one_that_scales_by_the_batchs_own_mean_is_not(tmp_path, mean, deviation):
    assert started(saved(tmp_path, Pooled(mean, deviation), "onnx"))[1].max_batch_size == 0


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        return self.layers(x)


@pytest.mark.parametrize("length", [7, 8, 12])
def test_a_transformer_with_its_length_baked_in_does_not_pass(tmp_path, length):
    folder = exported_model(tmp_path, Transformer(), (torch.zeros(2, length, 8),), {"x": [0, 1], "y": [0, 1]})
    [warning] = started(folder)[1].warnings
    assert "unverified" in warning and "only one size" in warning and f", {length}, 8] on axis 1" in warning
    version_folder(tmp_path, {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, length, 8]}]})
    assert started(folder)[1].warnings == []


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, tokens, power, *, weights):
        self.calls += 1
        return {"mean": (self.embedding(tokens) * weights[..., None]).mean(1) ** power + self.calls, "ids": tokens + 1}


def test_an_exported_program_has_its_own_signature_is_batched_and_keeps_no_state(tmp_path):
    module, tokens, weights = Counting(), torch.randint(10, (3, 6)), torch.rand(3, 6)
    free = dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, (tokens, 2), {"weights": weights}, dynamic_shapes=(free, None, free))
        torch.export.save(program, version_folder(tmp_path, {}) / "model.pt2")
    engine, loaded = started(tmp_path / "1")
    assert [(each.name, each.datatype, each.shape) for each in loaded.inputs + loaded.outputs] == [
        ("tokens", "INT64", [-1, -1]),
        ("weights", "FP32", [-1, -1]),
        ("mean", "FP32", [-1, 4]),
        ("ids", "INT64", [-1, -1]),
    ]
    rows = [{"tokens": tokens[n, None, :4].numpy(), "weights": weights[n, None, :4].numpy()} for n in range(3)]
    results, batches = predict(engine, *rows)
    module.calls.zero_()
    expected = module(tokens[:, :4], 2, weights=weights[:, :4])["mean"].detach()
    np.testing.assert_allclose([each["mean"][0] for each in results], expected, atol=1e-6)
    assert (batches, loaded.warnings, loaded.runtime) == ([3], [], "torch.export")


def test_another_file_under_that_name_is_refused(tmp_path):
    torch.save({}, version_folder(tmp_path, {}) / "model.pt2")
    with pytest.raises(ModelError, match=r"torch\.export\.save"):
        started(tmp_path / "1")


class Folded(nn.Module):
    """Its trace has no padding, since the example's length needed none."""

    def forward(self, x):
        if extra := int(x.shape[1]) % 4:
            x = torch.cat([x, x[:, -1:].expand(-1, 4 - extra)], 1)
        return x.sum(1)


@pytest.mark.parametrize("format", ["onnx", "torchscript"])
def test_known_outputs_at_a_second_length_show_a_wrong_trace(tmp_path, format):
    def save(**lengths):
        inputs = {case: torch.rand(3, length) + 1 for case, length in lengths.items()}
        sides = {"x": lambda x: x.numpy(), "output_0": lambda x: Folded()(x).double().numpy()}
        arrays = {f"{case}/{name}": side(x) for case, x in inputs.items() for name, side in sides.items()}
        np.savez(tmp_path / "known.npz", **arrays)

    example, axes = torch.zeros(2, 96), {"x": [0, 1], "output_0": [0]}
    if format == "onnx":
        folder = exported_model(tmp_path, Folded(), (example,), axes, probes="known.npz")
    else:
        folder = script_model(tmp_path, Folded(), trace=example, probes="known.npz")
    save(a=96, b=8)
    assert "gives the known outputs" in started(folder)[1].verified.reason
    save(a=96, b=107)
    with pytest.raises(ModelError, match=r"For x \[3, 107\] it does not give the known outputs"):
        started(folder)
    np.savez(tmp_path / "known.npz", x=np.ones((2, 4)), result=np.ones(2))
    with pytest.raises(ModelError, match="'result', which is neither an input nor an output"):
        started(folder)


@pytest.mark.parametrize(("format", "swallowed"), [("onnx", ["history"]), ("torchscript", [])])
def test_nan_that_no_output_shows_is_reported_to_its_own_request(tmp_path, format, swallowed):
    engine, _ = started(saved(tmp_path, Forecaster(0.0, 1.0), format))
    histories = np.float32([[[1, 2, 3]], [[1, np.nan, 3]]])
    [step] = reports(engine, [PredictJob(n, {"history": from_array(each)}) for n, each in enumerate(histories)])
    assert [answer.swallowed for answer in step.answers] == [[], swallowed]


class Residual(Forecaster):
    def forward(self, history):
        return super().forward(history) + history[:, -1:]


def test_nan_that_one_row_shows_does_not_hide_that_another_row_s_is_swallowed(tmp_path):
    engine, _ = started(saved(tmp_path, Residual(0.0, 1.0), "onnx"))
    histories = [np.float32([[1, 2, np.nan], second]) for second in ([1, 2, 3], [1, np.nan, 3])]
    [step] = reports(engine, [PredictJob(n, {"history": from_array(each)}) for n, each in enumerate(histories)])
    assert [answer.swallowed for answer in step.answers] == [[], ["history"]]


@pytest.mark.parametrize(("kind", "labels"), [("int64", "int64s = [7, 2, 5]"), ("string", 'strings = ["c", "a", "b"]')])
def test_a_classifiers_zipmap_gives_its_probabilities_in_the_order_of_its_classes(tmp_path, kind, labels):
    graph = f"""<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
    g (float[n, 3] x) => (seq(map({kind}, float)) probabilities) {{
        scores = Softmax(x)
        probabilities = ai.onnx.ml.ZipMap<classlabels_{labels}>(scores)
    }}"""
    onnx.save(onnx.parser.parse_model(graph), (folder := version_folder(tmp_path, {})) / "model.onnx")
    engine, loaded = started(folder)
    results, batches = predict(engine, *({"x": np.log(np.float32([each]))} for each in ([1, 2, 7], [5, 4, 1])))
    np.testing.assert_allclose(
        [each["probabilities"] for each in results], [[[0.1, 0.2, 0.7]], [[0.5, 0.4, 0.1]]], 1e-5
    )
    assert (batches, loaded.warnings, loaded.outputs[0].shape) == ([2], [], [-1, 3])
