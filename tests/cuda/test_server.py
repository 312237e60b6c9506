"""The real server on the recorded CUDA path. Its answers mean nothing here, but each must come, and have its form."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import grpc
import numpy as np
import pytest

from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.cuda.card import FATAL_ERRORS, Card
from tests.cuda.support import add_model, exported, recorded, serve
from tests.serving.support import SHORT, describe, multiplier, multiply, put, stream
from tests.support import checkpoints, whisper
from tests.support.checkpoints import SENTENCES
from tests.support.server import wait_for

pytestmark = pytest.mark.cuda

SOUND = whisper.encoded(whisper.sound())
SEARCHES = [{}, {"num_beams": 4}, {"do_sample": True, "top_p": 0.9}, {"no_repeat_ngram_size": 2}]


def over_http(server, options, texts):
    reply = server.http.post("/v1/generate", json={"input": texts, **options}, timeout=None).raise_for_status()
    return [(each["text"], each["token_ids"]) for each in reply.json()["outputs"]]


def over_grpc(server, options, texts):
    with grpc.insecure_channel(server.grpc_address) as channel:
        reply = InferenceStub(channel).Generate(pb.GenerateRequest(input=texts, **options))
    return [(each.text, list(each.token_ids)) for each in reply.outputs]


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return Card(tmp_path_factory.mktemp("card"))


@pytest.fixture(scope="module")
def server(card, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add_model(store, "t5-small", checkpoints.t5_small("float16"))
    add_model(store, "beams", exported("marian", "torchscript"), "defaults: {num_beams: 4}")
    add_model(store, "whisper-tiny", whisper.exported("whisper-tiny", precision="float16"))
    put(store, "double", 1, multiplier(2))
    with serve(card, store) as server:
        assert recorded(server) == {"t5-small", "beams", "whisper-tiny"}
        yield server


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield InferenceStub(channel)


def post(server, task, **body):
    return server.http.post(f"/v1/{task}", json=body).raise_for_status().json()


def upload(server, task, name, content, **fields):
    return server.http.post(f"/v1/{task}", files={"file": (name, content)}, data=fields).raise_for_status()


# This comes first, while the pools are as the load left them.
@pytest.mark.parametrize("model", ["t5-small", "beams", "whisper-tiny"])
def test_a_default_request_records_nothing_and_needs_no_new_pool(server, card, model):
    with card.counting() as counts:
        used = card.used
        if model == "whisper-tiny":
            upload(server, "transcribe", "a.wav", SOUND, model=model)
        else:
            post(server, "generate", model=model, input=SENTENCES)
            post(server, "translate", model=model, text=SENTENCES, source="en", target="de")
    assert counts.replays and not counts.captures
    assert card.used - used < 64 << 20


@pytest.mark.parametrize("search", SEARCHES, ids=str)
@pytest.mark.parametrize("model", ["t5-small", "beams"])
def test_generate(server, stub, model, search):
    body = {"model": model, "input": SENTENCES[:3], "num_beams": 1} | search
    assert len(post(server, "generate", **body)["outputs"]) == 3
    assert len(stub.Generate(pb.GenerateRequest(**body)).outputs) == 3


def test_translate(server, stub):
    body = {"model": "t5-small", "text": SENTENCES[:3], "source": "en", "target": "de"}
    assert len(post(server, "translate", **body)["translations"]) == 3
    assert len(stub.Translate(pb.TranslateRequest(**body)).translations) == 3


def test_translate_a_file(server, stub):
    fields, content = {"model": "t5-small", "source": "en", "target": "de"}, "\n\n".join(SENTENCES[:3]).encode()
    assert upload(server, "translate/file", "a.txt", content, **fields).status_code == 200
    assert stub.TranslateFile(pb.TranslateFileRequest(file=content, name="a.txt", **fields)).units == 3


def test_score(server, stub):
    body = {"model": "t5-small", "input": SENTENCES[:2], "target": ["Ja.", "Hallo!"]}
    assert len(post(server, "score", **body)["scores"]) == 2
    assert len(stub.Score(pb.ScoreRequest(**body)).scores) == 2


def test_streams(server, stub):
    generating = {"model": "t5-small", "input": SENTENCES[:1]}
    translating = {"model": "t5-small", "text": SENTENCES[:1], "source": "en", "target": "de"}
    for task, body in (("generate", generating), ("translate", translating)):
        with stream(server, body, f"/v1/{task}") as events:
            assert list(events)[-1][0] == "result"
    assert list(stub.GenerateStream(pb.GenerateRequest(**generating)))[-1].result.outputs
    assert list(stub.TranslateStream(pb.TranslateRequest(**translating)))[-1].result.translations


@pytest.mark.parametrize("seconds", [1.5, 70])
def test_transcribe(server, stub, seconds):
    file = whisper.encoded(whisper.sound(seconds))
    assert upload(server, "transcribe", "a.wav", file, model="whisper-tiny").json()["duration"] == seconds
    request = pb.TranscribeRequest(model="whisper-tiny", file=file, num_beams=2)
    assert stub.Transcribe(request).duration == list(stub.TranscribeStream(request))[-1].result.duration == seconds


def test_predict(server, stub, card):
    with card.counting() as counts:
        assert list(multiply(server, "double").raise_for_status().json()["outputs"]) == ["y"]
        tensor = pb.Tensor(datatype="FP32", shape=[3, 1], data=np.ones(3, np.float32).tobytes())
        assert stub.Predict(pb.PredictRequest(model="double", inputs={"x": tensor})).outputs["y"].shape == [3, 1]
    assert counts.launches >= 2


@pytest.mark.parametrize("beams", [1, 4])
def test_all_of_newstest2014_is_answered_by_replays(server, card, beams):
    """Without the test data, as many lines of its lengths are made up."""
    if data := os.environ.get("SEQSERVE_TEST_DATA"):
        lines = Path(data, "data/wmt14/newstest2014.en-de.en").read_text().removesuffix("\n").split("\n")
    else:
        lines = [f"{number}. {' '.join(SENTENCES[number % 5 : 1 + number % 5 + number % 7])}" for number in range(3003)]
    texts = [f"translate English to German: {line}" for line in lines]
    options = {"model": "t5-small", "num_beams": beams}
    with card.counting() as counts, ThreadPoolExecutor(4) as callers:
        calls = zip(cycle([over_http, over_grpc]), range(0, len(texts), 50))
        replies = [callers.submit(call, server, options, texts[first : first + 50]) for call, first in calls]
        outputs = [output for reply in replies for output in reply.result()]
    assert len(outputs) == 3003 and all(tokens for _, tokens in outputs)
    assert counts.replays > counts.captures and (beams > 1 or not counts.captures)
    assert card.faults() == [] and not server.events("worker died")


@pytest.mark.parametrize(("model", "error"), [("t5-small", "illegal instruction"), ("beams", "timeout")])
def test_a_worker_whose_context_breaks_is_replaced(server, card, model, error):
    deaths, card.state.error = len(server.events("worker died")), FATAL_ERRORS[error]
    reply = server.http.post("/v1/generate", json=SHORT | {"model": model})
    [death] = wait_for(lambda: server.events("worker died")[deaths:], "the worker's end", timeout=20)
    assert death["model"] == model
    assert reply.status_code == 200
    assert describe(server, model)["engine"] == "static"


def test_with_its_checks_on_the_server_refuses_a_device_that_computes_nothing(tmp_path, store):
    add_model(store, "t5", exported("t5"), "optimization: disabled")  # the lowest, so that few candidates are tried
    with serve(card := Card(tmp_path / "card"), store, checked=True) as server:
        assert card.state.replays and server.events("model failed") and not server.events("model ready")
        assert server.http.post("/v1/generate", json=SHORT).status_code == 503


def test_nothing_in_the_product_knows_of_the_null_device():
    files = list((Path(__file__).parents[2] / "service").rglob("*.py"))
    signs = ("null_cuda", "null device", "null-cuda", "ld_preload")
    assert files and not [file for file in files if any(sign in file.read_text().lower() for sign in signs)]
