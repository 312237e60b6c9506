"""A bare model.pt, against the eager module."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from seqserve.contracts.tensors import DTYPES, describe
from seqserve.errors import ModelError
from seqserve.runtimes import open_model
from seqserve.runtimes.options import RuntimeOptions
from tests.tensor.models import predict, script_model, started

X = np.array([[1, 2]], np.float32)


def declared(*names):
    return [{"name": name, "datatype": "FP32", "shape": [-1, 2]} for name in names]


def lists(result):
    return {name: array.tolist() for name, array in result.items()}


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
def test_a_module_is_verified_and_batched_with_no_configuration(tmp_path, form):
    module = nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.ReLU(inplace=True), nn.Linear(5, 3))
    saved = torch.jit.freeze(torch.jit.script(module.eval())) if form == "frozen" else module.train(form == "scripted")
    engine, loaded = started(script_model(tmp_path, saved, torch.ones(2, 2) if form == "traced" else None))
    results, sizes = predict(engine, {"input": X}, {"input": -X})
    expected = module.eval()(torch.from_numpy(np.concatenate([X, -X]))).detach()
    np.testing.assert_allclose(np.concatenate([result["output_0"] for result in results]), expected, atol=1e-6)
    assert (loaded.verified.optimization, loaded.warnings, sizes) == ("all", [], [2])
    assert [describe(spec) for spec in loaded.inputs + loaded.outputs] == ["input: ANY", "output_0: FP32"]


class Arguments(nn.Module):
    def forward(self, x, words: list[str], shift: Tensor | None, times: int = 2, negate: bool = False):
        y = x * times * (-1 if negate else 1)
        return y if shift is None else y + shift, [word.upper() for word in words], (len(words), x.to(torch.bfloat16))


def test_scalars_strings_optional_arguments_and_nested_tuples(tmp_path):
    engine, loaded = started(script_model(tmp_path, Arguments()))
    assert [describe(spec) for spec in loaded.inputs] == [
        "x: ANY",
        "words: BYTES [-1]",
        "shift: ANY (optional)",
        "times: INT64 [] (optional)",
        "negate: BOOL [] (optional)",
    ]
    least = {"x": X, "words": np.array(["a", "b"], object)}
    plain, full = predict(engine, least, least | {"shift": X, "times": np.array(3), "negate": np.array(True)})[0]
    assert lists(plain) == {"output_0": [[2, 4]], "output_1": ["A", "B"], "output_2": 2, "output_3": [[1, 2]]}
    assert full["output_0"].tolist() == [[-2, -4]] and full["output_3"].dtype == DTYPES["BF16"]


class Named(nn.Module):
    def forward(self, tensors: dict[str, Tensor]):
        return {"sum": tensors["a"] + tensors["b"], "difference": tensors["a"] - tensors["b"]}


def test_dictionaries_name_inputs_and_outputs(tmp_path):
    engine, loaded = started(script_model(tmp_path, Named(), inputs=declared("a", "b")))
    assert lists(predict(engine, {"a": 3 * X, "b": X})[0][0]) == {"sum": [[4, 8]], "difference": [[2, 4]]}
    assert [spec.name for spec in loaded.outputs] == ["sum", "difference"]
    with pytest.raises(ModelError, match="name its keys under `inputs`"):
        started(script_model(tmp_path, Named()))


class Pair(NamedTuple):
    difference: Tensor
    product: Tensor


class TwoByTwo(nn.Module):
    def forward(self, a, b):
        return Pair(a - b, a * b)


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        (["b", "a"], [], {"output_0": [[-2, -4]], "output_1": [[3, 12]]}),
        (["left", "right"], ["minus"], {"minus": [[2, 4]]}),
        (["IN__1", "IN__0"], ["OUT__1", "OUT__0"], {"OUT__0": [[-2, -4]], "OUT__1": [[3, 12]]}),
        (["a", "b"], ["output_1"], {"output_1": [[3, 12]]}),
    ],
)
def test_declared_names_match_by_name_by_number_or_in_order(tmp_path, inputs, outputs, expected):
    engine, _ = started(script_model(tmp_path, TwoByTwo(), inputs=declared(*inputs), outputs=declared(*outputs)))
    assert lists(predict(engine, {inputs[0]: 3 * X, inputs[1]: X})[0][0]) == expected


class Accumulates(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.data.add_(x.sum(0))
        return self.total


class Remembers(nn.Module):
    seen: list[Tensor]

    def __init__(self):
        super().__init__()
        self.seen, self.calls = [], 0

    def forward(self, x):
        self.seen.append(x)
        self.calls += 1
        return torch.cat(self.seen).sum(0) * self.calls


class WritesAConstant(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(2)

    def forward(self, x):
        return self.total.add_(x.sum(0) - 1).sub_(-1)


@pytest.mark.parametrize("level", ["auto", "disabled"])
@pytest.mark.parametrize("kind", ["buffer", "attributes", "traced constant"])
def test_no_request_sees_the_state_that_another_left(tmp_path, kind, level):
    module = {"buffer": Accumulates(), "attributes": nn.Sequential(Remembers()), "traced constant": WritesAConstant()}
    trace = torch.zeros(1, 2) if kind == "traced constant" else None
    engine, loaded = started(script_model(tmp_path, module[kind], trace, optimization=level, inputs=declared("x")))
    results, _ = predict(engine, {"x": X}, {"x": 5 * X}, {"x": X})
    assert [result["output_0"].tolist() for result in results] == [[1, 2], [5, 10], [1, 2]]
    assert "unverified" not in " ".join(loaded.warnings)


class EditsItsInput(nn.Module):
    def forward(self, x):
        x.mul_(2)
        if bool((x > 100).any()):
            raise ValueError("too big")
        return x


def test_a_retry_gets_the_input_as_it_was_sent(tmp_path):
    engine, _ = started(script_model(tmp_path, EditsItsInput()))
    (innocent, guilty), sizes = predict(engine, {"x": X}, {"x": 100 * X})
    assert (innocent["output_0"].tolist(), sizes) == ([[2, 4]], [2, 1, 1])
    assert guilty.message.startswith("The model failed on this input: too big. It was given x as float32 [1, 2]")


def test_optimisation_switches_are_checked_by_name(tmp_path):
    engine, _ = started(
        script_model(tmp_path, TwoByTwo(), inputs=declared("a", "b"), disabled_optimizers=["freeze", "fuser"])
    )
    assert predict(engine, {"a": X, "b": X})[0][0]["output_1"].tolist() == [[1, 4]]
    with pytest.raises(ModelError, match="may name executor, freeze, fuser, inference"):
        started(script_model(tmp_path, TwoByTwo(), disabled_optimizers=["nvfuser"]))


class Waits(nn.Module):
    """It runs until its first input is changed from outside."""

    def forward(self, x):
        while bool(x[0] == 0):
            pass
        return x


def test_a_probe_that_passes_its_timeout_ends_the_process(tmp_path, monkeypatch):
    """What the server does after a crash at load is in test_verification.py and tests/serving/test_commands.py."""
    flag, statuses = torch.zeros(1), []
    monkeypatch.setattr("seqserve.runtimes.torchscript_model.to_tensor", lambda array, device: flag)
    monkeypatch.setattr("os._exit", lambda status: (statuses.append(status), flag.fill_(1)))
    model = open_model(
        script_model(tmp_path, Waits()) / "model.pt", RuntimeOptions("torchscript", optimization="disabled")
    )
    model.run({"x": np.zeros(1, np.float32)}, timeout=0.01)
    assert statuses == [1]
