"""`seqserve.v1.Inference` through the stubs that we ship, with standard health and reflection."""

import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from seqserve.contracts import schema
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.api.test_routes import ENDLESS, HAUS, HOUSE, PROMPT, logged
from tests.support.server import wait_for


@pytest.fixture
def stub(channel):
    return InferenceStub(channel)


def failure(method, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as caught:
        list(method(*arguments, **keywords))
    return caught.value


def test_translate(stub):
    reply = stub.Translate(pb.TranslateRequest(text=[HOUSE, f"<b>{HOUSE}</b>"], target="de", format="html"))
    assert [translation.text for translation in reply.translations] == [HAUS, f"<b>{HAUS}</b>"]
    assert (reply.model, reply.version, reply.translations[0].source) == ("t5-small", "1", "en")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 3, "num_return_sequences": 2, "scores": True, "length_penalty": 0.0},
        {"do_sample": True, "seed": 0, "top_k": 0, "temperature": 2.0, "max_new_tokens": 9},
    ],
)
def test_generate_equals_http_and_a_zero_is_not_unset(server, stub, options):
    body = {"model": "t5-small", "input": [PROMPT], **options}
    [output] = stub.Generate(pb.GenerateRequest(**body)).outputs
    [expected] = server.http.post("/v1/generate", json=body).json()["outputs"]
    assert (output.text, list(output.token_ids)) == (expected["text"], expected["token_ids"])
    assert (output.score if output.HasField("score") else None) == expected["score"]
    assert [other.text for other in output.alternatives] == [other["text"] for other in expected["alternatives"]]


def test_never_stopping_early_has_a_field_of_its_own(server, stub):
    body = {"model": "tiny", "input": [HOUSE, "Hello!"], "num_beams": 3, "max_new_tokens": 40}
    outputs = stub.Generate(pb.GenerateRequest(**body, never_stop_early=True)).outputs
    expected = server.http.post("/v1/generate", json=body | {"early_stopping": "never"}).json()["outputs"]
    assert [list(output.token_ids) for output in outputs] == [output["token_ids"] for output in expected]


def test_streams_are_deltas_and_then_a_result(stub):
    *deltas, last = stub.GenerateStream(pb.GenerateRequest(model="t5-small", input=[PROMPT]))
    assert len(deltas) > 1
    assert "".join(event.delta.text for event in deltas) == last.result.outputs[0].text == HAUS
    *deltas, last = stub.TranslateStream(pb.TranslateRequest(text=[f"{HOUSE}\n{HOUSE}"], target="de"))
    assert "".join(event.delta.text for event in deltas) == last.result.translations[0].text == f"{HAUS}\n{HAUS}"


def test_score_prefers_the_right_translation(stub):
    right, wrong = stub.Score(pb.ScoreRequest(model="t5-small", input=[PROMPT] * 2, target=[HAUS, "Nein."])).scores
    assert wrong.log_prob < right.log_prob == pytest.approx(sum(right.token_log_probs))


def test_predict_takes_messages_over_the_usual_four_megabytes(server):
    a = np.arange(1_200_000, dtype="<f4").reshape(2, -1)
    tensor = pb.Tensor(datatype="FP32", shape=a.shape, data=a.tobytes())
    with grpc.insecure_channel(server.grpc_address, [("grpc.max_receive_message_length", -1)]) as channel:
        total = InferenceStub(channel).Predict(pb.PredictRequest(model="add", inputs={"a": tensor, "b": tensor}))
    assert total.outputs["sum"] == pb.Tensor(datatype="FP32", shape=a.shape, data=(2 * a).tobytes())


def test_models_are_listed(stub):
    models = {model.name: model for model in stub.ListModels(pb.ListModelsRequest()).models}
    assert models["add"].inputs[0] == pb.TensorInfo(name="a", datatype="FP32", shape=[-1, -1])
    assert (models["broken"].state, models["t5-small"].languages[0].sources) == ("failed", ["en"])


@pytest.mark.parametrize("method", ["Generate", "GenerateStream"])
@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "tiny"}, "INVALID_ARGUMENT", "'input' is missing"),
        ({"model": "tiny", "input": ["a"], "num_beams": 0}, "INVALID_ARGUMENT", "num_beams"),
        ({"model": "tiny", "input": ["a"], "temperature": float("nan")}, "INVALID_ARGUMENT", "temperature"),
        ({"model": "tiny", "input": ["a"] * 4097}, "INVALID_ARGUMENT", "4096"),
        ({"model": "é" * 50_000, "input": ["a"]}, "NOT_FOUND", "ééé"),
        ({"model": "broken", "input": ["a"]}, "UNAVAILABLE", "wokers"),
        (ENDLESS | {"timeout": 0.05}, "DEADLINE_EXCEEDED", "timeout"),
    ],
)
def test_an_error_has_its_status_and_names_its_cause(stub, method, fields, status, words):
    error = failure(getattr(stub, method), pb.GenerateRequest(**fields))
    assert error.code().name == status
    assert words in error.details()


def test_invalid_utf8_and_a_shape_without_its_data_are_invalid_arguments(channel, stub):
    error = failure(channel.unary_unary("/seqserve.v1.Inference/Translate"), b"\x22\x01\xff")
    assert (error.code().name, "UTF-8" in error.details()) == ("INVALID_ARGUMENT", True)
    huge = pb.Tensor(datatype="FP32", shape=[10**9, 10**9], data=b"1234")
    error = failure(stub.Predict, pb.PredictRequest(model="add", inputs={"a": huge, "b": huge}))
    assert error.code().name == "INVALID_ARGUMENT"


def test_a_deadline_or_a_cancelled_stream_frees_the_slots(server, stub):
    assert failure(stub.Generate, pb.GenerateRequest(**ENDLESS), timeout=0.3).code().name == "DEADLINE_EXCEEDED"
    stream = stub.GenerateStream(pb.GenerateRequest(**ENDLESS), metadata=[("x-request-id", "grpc-left")])
    next(stream)
    stream.cancel()
    assert logged(server, "grpc-left")[0]["code"] == "cancelled"
    wait_for(lambda: server.metric("active_rows", model="t5-small") + server.metric("queue_depth") == 0, timeout=20)


def test_a_stream_that_is_not_read_is_ended(server):
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(server.grpc_address, small_window) as channel:
        request = pb.TranslateRequest(text=["1" * 1000] * 900, target="de")
        stream = InferenceStub(channel).TranslateStream(request, metadata=[("x-request-id", "grpc-slow")])
        assert logged(server, "grpc-slow")[0]["code"] == "deadline_exceeded"
        assert failure(lambda: stream).code().name == "DEADLINE_EXCEEDED"


def test_the_request_id_comes_back_in_the_trailers(stub):
    identified = [("x-request-id", "grpc-1")]
    _, call = stub.ListModels.with_call(pb.ListModelsRequest(), metadata=identified)
    assert dict(call.trailing_metadata()) == dict(identified)
    error = failure(stub.Score, pb.ScoreRequest(), metadata=identified)
    assert dict(error.trailing_metadata()) == dict(identified) | {"error-code": "invalid_request"}


def test_health_and_reflection_are_the_standard_ones(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    for name in ("", "seqserve.v1.Inference"):
        assert check(health_pb2.HealthCheckRequest(service=name)).status == health_pb2.HealthCheckResponse.SERVING
    assert failure(check, health_pb2.HealthCheckRequest(service="other")).code().name == "NOT_FOUND"
    database = ProtoReflectionDescriptorDatabase(channel)
    services = {name: DescriptorPool(database).FindServiceByName(name) for name in database.get_services()}
    assert "TranslateStream" in services["seqserve.v1.Inference"].methods_by_name


@pytest.mark.parametrize("name", sorted(set(pb.DESCRIPTOR.message_types_by_name) & set(vars(schema)) - {"Tensor"}))
def test_messages_have_the_fields_of_http(name):
    fields = set(getattr(pb, name).DESCRIPTOR.fields_by_name) - {"never_stop_early", "glossary_id"}
    model = schema.TranslationDelta if name == "Delta" else getattr(schema, name)  # all streams share one message
    assert fields == set(model.model_fields) - {"stream"}


def test_the_stubs_are_in_step_with_the_proto_files():
    subprocess.run([sys.executable, Path(__file__).parents[2] / "protos" / "generate.py", "--check"], check=True)
