"""Tensors at the default limit of 64 MiB."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from benchmarks import largest, senders
from seqserve.runtimes.onnx_model import OnnxModel
from seqserve.runtimes.options import RuntimeOptions
from seqserve.telemetry import system
from tests.api.test_heavy_requests import growing_by_under_300_mb
from tests.support.server import serve
from tests.tensor.models import onnx_model

NEGATE = "(float[rows, n] x) => (float[rows, n] y) { y = Neg(x) }"


@pytest.mark.skipif(not psutil.LINUX, reason="other systems count freed memory otherwise")
def test_a_large_output_is_right_and_leaves_nothing_in_the_arena(tmp_path):
    model = OnnxModel(onnx_model(tmp_path, NEGATE) / "model.onnx", RuntimeOptions())
    model.run({"x": np.ones((1, 1), np.float32)})  # as the probes do; an arena never gives back its first block
    given = np.arange(16 << 20, dtype=np.float32)[None]
    before = system.private_memory(os.getpid())
    for _ in range(2):
        assert np.array_equal(model.run({"x": given})["y"], -given)
    system.trim_heap()
    assert system.private_memory(os.getpid()) - before < given.nbytes / 2


def test_the_largest_grpc_calls_at_once_are_all_answered_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(senders, "PATIENCE", 120)
    onnx_model(tmp_path / "negate", NEGATE)
    send = senders.at_once(4, largest.tensors("negate")["A 64 MiB tensor to gRPC ModelInfer"]())
    with serve(tmp_path) as server, growing_by_under_300_mb(server):
        assert send(server.url, server.grpc_address) == "OK"


def test_the_largest_json_requests_get_the_largest_replies_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(senders, "PATIENCE", 120)
    onnx_model(tmp_path / "twice", "(float[rows, n] x) => (float[rows, m] y) { y = Concat<axis = 1>(x, x) }")
    values = ", ".join([str(np.random.default_rng(0).random(2090).tolist())[1:-1]] * 1000).encode()
    declared = b'{"name": "x", "datatype": "FP32", "shape": [1, 2090000], "data": [[%s]]}'
    bodies = {"/v1/predict": b'{"inputs": {"x": [[%s]]}}', "/v2/models/twice/infer": b'{"inputs": [%s]}' % declared}
    # Two on each route, so that three would run at once if either route did not wait for its turn.
    sends = 2 * [
        senders.post(path, body % values, {"content-type": "application/json"}) for path, body in bodies.items()
    ]
    with serve(tmp_path) as server, growing_by_under_300_mb(server), ThreadPoolExecutor(len(sends)) as threads:
        assert set(threads.map(lambda send: send(server.url, server.grpc_address), sends)) == {200}
