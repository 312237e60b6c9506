"""Tensor models through a real server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests.support import warm
from tests.support.server import serve
from tests.tensor.models import ENDLESS, MISCOMPILED, exported_model, onnx_model


class TextCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.tags = nn.Embedding(50, 8), nn.Embedding(4, 3)
        self.filters = nn.ModuleList(nn.Conv1d(11, 6, width) for width in (3, 4, 5))
        self.head = nn.Sequential(nn.Linear(20, 12), nn.LeakyReLU(0.2), nn.Linear(12, 3))

    def forward(self, words, tags, features):
        embedded = torch.cat([self.words(words), self.tags(tags)], 2).transpose(1, 2)
        pooled = [each(embedded).relu().amax(2) for each in self.filters]
        return self.head(torch.cat([*pooled, features], 1))


def text(rows, length):
    return torch.randint(50, (rows, length)), torch.randint(4, (rows, length)), torch.randn(rows, 2)


def ask(server, model, inputs):
    values = {name: array.tolist() for name, array in inputs.items()}
    return server.http.post("/v1/predict", json={"model": model, "inputs": values})


@pytest.fixture(scope="module")
def cnn():
    torch.manual_seed(0)
    return TextCNN().eval()


@pytest.fixture(scope="module")
def server(tmp_path_factory, cnn):
    store = tmp_path_factory.mktemp("store")
    axes = {"words": {0: "n", 1: "t"}, "tags": {0: "n", 1: "t"}, "features": {0: "n"}, "logits": {0: "n"}}
    folder = exported_model(store / "cnn", cnn, text(2, 6), axes, workers=2)
    assert "Gemm LeakyRelu" in " ".join(node.op_type for node in onnx.load(folder / "model.onnx").graph.node)
    onnx_model(store / "log", "(float[n] x) => (float[n] y) { y = Log(x) }")
    with serve(store) as server:
        yield server


def test_a_text_cnn_equals_eager_under_concurrent_requests(server, cnn):
    requests = [text(1 + number % 3, 5 + number % 2) for number in range(48)]
    with ThreadPoolExecutor(16) as pool:
        names = ("words", "tags", "features")
        replies = list(pool.map(lambda each: ask(server, "cnn", dict(zip(names, each, strict=True))), requests))
    for request, reply in zip(requests, replies, strict=True):
        np.testing.assert_allclose(reply.json()["outputs"]["logits"], cnn(*request).detach(), atol=1e-5)
    info = server.http.get("/v1/models/cnn").json()
    assert (info["optimization"], info["providers"], info["max_batch_size"]) == ("all", ["cpu"], 64)


def test_an_input_that_the_model_cannot_take_is_the_clients_error(server):
    reply = ask(server, "cnn", dict(zip(("words", "tags", "features"), text(1, 2), strict=True)))
    assert reply.status_code == 400 and "Conv" in reply.json()["error"]


def test_non_finite_outputs_are_valid_json(server):
    reply = server.http.post("/v1/predict", json={"model": "log", "inputs": {"x": [-1, 0, "Infinity", 1]}})
    assert reply.json()["outputs"] == {"y": ["NaN", "-Infinity", "Infinity", 0]}


def test_check_shows_level_reason_provider_batching_and_failures(tmp_path):
    onnx_model(tmp_path / "lowered", MISCOMPILED)
    onnx_model(tmp_path / "needs-npu", MISCOMPILED, providers=["qnn"])
    onnx_model(tmp_path / "stuck", ENDLESS, probe_timeout=0.05)
    done = warm.run("check", "--store", tmp_path)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in done.stdout.splitlines()}
    assert done.returncode == 1
    assert rows["lowered"].startswith("1 ready onnx cpu basic 64") and "At all and extended" in rows["lowered"]
    assert rows["needs-npu"].startswith("1 failed") and "The qnn provider cannot be used" in rows["needs-npu"]
    assert rows["stuck"].startswith("1 ready onnx cpu disabled no") and "unverified" in rows["stuck"]
