"""Every protocol passes warnings on."""

import json

import pytest

import seqserve
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub

TEXT = "translate English to German: for Łukasz in 東京"
ROUTES = {
    "/v1/generate": {"model": "t5-small", "input": TEXT},
    "/v1/score": {"model": "t5-small", "input": TEXT, "target": "für"},
    "/v1/summarize": {"model": "t5-small", "text": TEXT, "max_new_tokens": 2},
    "/v2/models/t5-small/generate": {"text_input": TEXT},
    "/v2/models/t5-small/generate_stream": {"text_input": TEXT},
    "/openai/v1/completions": {"model": "t5-small", "prompt": TEXT, "stream": True},
    "/hf/t5-small": {"inputs": TEXT, "stream": True},
}


@pytest.mark.parametrize("route", ROUTES)
def test_what_the_model_cannot_read_is_named(server, route):
    lines = server.http.post(route, json=ROUTES[route]).text.split("\n")
    replies = [json.loads(line.removeprefix("data:")) for line in lines if "{" in line]
    assert "cannot read 'Ł', '東京'" in json.dumps(replies[-1], ensure_ascii=False)


def test_a_target_that_the_model_cannot_write_is_named(server):
    body = {"model": "t5-small", "input": "Thank you.", "target": ["Danke.", "Dziękuję."]}
    plain, other = server.http.post("/v1/score", json=body).json()["scores"]
    assert (plain["warnings"], "cannot write 'ę'" in other["warnings"][0]) == ([], True)


def test_open_inference_says_which_input_was_truncated(server):
    texts = {"name": "text_input", "datatype": "BYTES", "shape": [2], "data": ["Hello.", "word " * 600]}
    body = {"inputs": [texts], "parameters": {"truncate": True, "max_tokens": 1}}
    warnings = server.http.post("/v2/models/t5-small/infer", json=body).json()["parameters"]["warnings"]
    assert warnings == "Input 1: The input has 601 tokens, and was truncated to its first 512 tokens."


def test_nan_that_a_model_swallows_is_a_warning(server, channel):
    [warning] = server.http.post("/v1/predict", json={"model": "positive", "inputs": {"x": ["NaN"]}}).json()["warnings"]
    assert "'x' holds NaN" in warning
    with seqserve.connect(server.url) as models:
        found = [models.predict({"x": [x]}, model="positive").warnings for x in (float("nan"), 1.0)]
    assert found == [[warning], []]
    nan = pb.Tensor(datatype="FP32", shape=[1], data=b"\0\0\xc0\x7f")
    assert InferenceStub(channel).Predict(pb.PredictRequest(model="positive", inputs={"x": nan})).warnings == [warning]
