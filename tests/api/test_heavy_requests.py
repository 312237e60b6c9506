"""Requests that are within the limits on bytes, and would take far more memory or time than those."""

import gzip
import json
import socket
import threading
import tracemalloc
from contextlib import ExitStack, contextmanager, suppress

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st

from seqserve.api.grpc import messages
from seqserve.api.http import tensor_json
from seqserve.api.http.app import ROUTES
from seqserve.api.http.transport import body
from seqserve.contracts import tensors
from seqserve.errors import TooLarge
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1 import open_inference_pb2 as oip
from tests.support.server import serve, wait_for

INFER, NATIVE = "/inference.GRPCInferenceService/ModelInfer", "/seqserve.v1.Inference"
KEY = {"authorization": "Bearer key"}


@pytest.fixture(scope="module")
def keyed(small_store):
    """It has the default limits, but for a budget that five bodies of text fill."""
    with serve(small_store, "--max-held-bytes", "36MiB", env={"SEQSERVE_API_KEYS": "key"}) as running:
        yield running


@pytest.fixture
def channel(keyed):
    with grpc.insecure_channel(keyed.grpc_address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@contextmanager
def growing_by_under_300_mb(server):
    process, ended = psutil.Process(server.process.pid), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not ended.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield
    finally:
        ended.set()
    assert max(sizes) - sizes[0] < 300e6


def infer_json(data):
    return b'{"inputs": [{"name": "text_input", "datatype": "BYTES", "shape": [1], "data": [%s]}]}' % data


def infer_message(**fields):
    return oip.InferRequest(model_name="t5", **fields).SerializeToString()


HTTP = {
    "13 million strings": ("/v2/models/t5/infer", lambda: infer_json(b'"ab",' * 13_000_000 + b'""'), "--max-values"),
    "one wide string": ("/v2/models/t5/infer", lambda: infer_json(f'"😀{"a" * 40_000_000}"'.encode()), "--max-values"),
    "many inputs": ("/v2/models/t5/infer", lambda: b'{"inputs": [%s{}]}' % (b"{}," * 5000), "4096"),
    "numbers": ("/v1/predict", lambda: b'{"inputs": {"a": [%s0]}}' % (b"0.5," * 3_000_000), "--max-values"),
    "lists": ("/translate", lambda: b'{"q": [%s0]}' % (b"[]," * 2_000_000), "--max-values"),
    "fields": ("/v2/translate", lambda: json.dumps(dict.fromkeys(range(20_000))).encode(), "10000 fields"),
}
GRPC = {
    "a million inputs": (INFER, lambda: b"\x2a\x00" * 1_000_000, "--max-values"),
    "many inputs": (INFER, lambda: b"\x2a\x00" * 5000, "4096"),
    "int_contents": (
        INFER,
        lambda: infer_message(inputs=[{"contents": {"int_contents": [1] * 1_000_000}}] * 1) * 20,
        "--max-values",
    ),
    "empty texts": (
        INFER,
        lambda: infer_message(
            inputs=[{"name": "text_input", "datatype": "BYTES", "shape": [2_000_000]}],
            raw_input_contents=[bytes(8_000_000)],
        ),
        "4096 texts",
    ),
    "texts": (f"{NATIVE}/Translate", lambda: b"\x22\x00" * 4_000_000, "--max-values"),
    "a shape": (
        f"{NATIVE}/Predict",
        lambda: pb.PredictRequest(inputs={"a": {"shape": [1] * 1_000_000}}).SerializeToString() * 20,
        "--max-values",
    ),
}


@pytest.mark.parametrize("case", HTTP)
def test_json_of_too_many_values_is_refused_before_they_are_built(keyed, case):
    path, content, limit = HTTP[case]
    with growing_by_under_300_mb(keyed):
        reply = keyed.http.post(path, content=gzip.compress(content(), 1), headers=KEY | {"Content-Encoding": "gzip"})
    assert (reply.status_code, limit in reply.text) == (413, True)


@pytest.mark.parametrize("case", GRPC)
def test_a_message_of_too_many_values_is_refused_before_they_are_built(keyed, channel, case):
    method, message, limit = GRPC[case]
    with growing_by_under_300_mb(keyed), pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{limit}"):
        channel.unary_unary(method)(message(), metadata=tuple(KEY.items()))


@pytest.mark.parametrize("path", ["/languages", "/translate", "/v2/usage"])
def test_slow_bodies_with_no_key_take_no_room_from_callers_with_one(keyed, path):
    address, wide = (keyed.http.base_url.host, keyed.http.base_url.port), {"q": "1", "target": "de", "x": "a" * 10**6}
    with ExitStack() as stack, growing_by_under_300_mb(keyed):
        head = b"POST %s HTTP/1.1\r\nX-Forwarded-For: 192.0.2.1\r\nContent-Length: 8000001\r\n\r\n" % path.encode()
        for _ in range(8):
            with suppress(TimeoutError):  # all but the first wait unread
                stack.enter_context(socket.create_connection(address, 0.2)).sendall(head + bytes(8000000))
        assert keyed.http.post("/translate", json=wide, headers=KEY).status_code == 200
        assert keyed.http.post("/translate", json=wide | {"api_key": "key"}).status_code == 200


@pytest.mark.parametrize(
    "method", ["/grpc.health.v1.Health/Check", "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
)
def test_large_messages_to_methods_that_need_no_key_do_not_pile_up(keyed, channel, method):
    large = health_pb2.HealthCheckRequest(service="a" * (64 << 20)).SerializeToString()
    with growing_by_under_300_mb(keyed):
        calls = [channel.unary_unary(method).future(large) for _ in range(5)]
        assert keyed.http.post("/translate", json={"q": "1" * 9000, "target": "de"}, headers=KEY).status_code == 200
        assert {call.code().name for call in calls} <= {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_grpc_messages_share_the_budget_of_http_bodies(keyed, channel):
    def status():
        message = pb.TranslateRequest(text=["1" * 8_000_000]).SerializeToString()
        return channel.unary_unary(f"{NATIVE}/Translate").future(message, metadata=tuple(KEY.items())).code().name

    with socket.create_connection((keyed.http.base_url.host, keyed.http.base_url.port)) as slow:
        slow.sendall(b"POST /v1/predict HTTP/1.1\r\nAuthorization: Bearer key\r\nContent-Length: 40000000\r\n\r\n")
        slow.sendall(bytes(35_000_000))
        wait_for(lambda: status() == "RESOURCE_EXHAUSTED", timeout=20)
    wait_for(lambda: status() == "INVALID_ARGUMENT", timeout=20)


@given(st.text('\\"[,a', max_size=5), st.integers(0, 8))
def test_a_string_is_not_structure_wherever_the_body_is_cut(text, shift):
    value = ["a" * (65530 - shift), text * 3, [[]]]
    assert body.parse_json(json.dumps(value).encode(), "", 3) == value


def test_the_limit_on_values_is_as_documented():
    numbers, message = json.dumps([0] * 1000).encode(), pb.Tensor(shape=[300] * 1000).SerializeToString()
    assert len(body.parse_json(numbers, "", 32, 1004)) == len(messages.parse(message, pb.Tensor, 1004).shape) == 1000
    for parse in (lambda: body.parse_json(numbers, "", 32, 1000), lambda: messages.parse(message, pb.Tensor, 1000)):
        with pytest.raises(TooLarge):
            parse()


@pytest.mark.parametrize("shape", [(), (0, 3), (40_000,), (2, 20_000), (3, 900, 7)])
def test_a_reply_is_the_same_json_however_it_is_cut(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert json.loads(bytes(tensor_json.encode({"y": tensors.from_array(array)}, 10**6)["y"])) == array.tolist()


def test_a_reply_is_not_held_as_lists_and_has_a_limit():
    outputs = {"y": tensors.from_array(np.ones(200_000, np.float32))}
    tracemalloc.start()
    try:
        size = len(tensor_json.encode(outputs, 100_000)["y"])
        assert tracemalloc.get_traced_memory()[1] < 3 * size
    finally:
        tracemalloc.stop()
    with pytest.raises(TooLarge, match="binary"):
        tensor_json.encode(outputs, 99_999)


@pytest.mark.parametrize("model", {route.request: 0 for route in ROUTES if route.request}, ids=lambda m: m.__name__)
def test_a_list_or_object_in_a_request_fails_at_its_first_wrong_item(model):
    """Or a million wrong items are a million errors. Give such a field `Field(fail_fast=True)`."""

    def collections(schema):
        if isinstance(schema, dict):
            items = schema.get("items_schema") or schema.get("values_schema")
            yield from [schema] if items and items["type"] != "any" else []
            yield from collections([value for key, value in schema.items() if key != "metadata"])
        elif isinstance(schema, list | tuple):
            for part in schema:
                yield from collections(part)

    assert [schema for schema in collections(model.__pydantic_core_schema__) if not schema.get("fail_fast")] == []
