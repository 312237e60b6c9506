"""Keys, TLS, CORS, limits and overload, on every protocol. The guarded server takes 4 KiB of text and 16 of tensors."""

import gzip
import http.client
import json
import re
import ssl
import urllib.error
from contextlib import closing

import deepl
import grpc
import httpx
import pytest
import tritonclient.grpc as triton_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from libretranslatepy import LibreTranslateAPI
from tritonclient.utils import InferenceServerException

from seqserve.api.grpc import native, open_inference
from seqserve.api.http.app import ROUTES
from seqserve.api.http.compat import deepl as deepl_api
from seqserve.api.http.compat import libretranslate
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.support.server import wait_for

USER, ADMIN = {"authorization": "Bearer user-key"}, {"authorization": "Bearer admin-key"}
OPEN_PATHS = (
    "/",
    "/metrics",
    "/languages",
    "/playground/{file}",
    "/docs",
    "/frontend/settings",
    "/download_file/{name}",
)


def padded(size, **fields):
    return json.dumps(fields).encode().ljust(size)


def connect(guarded):
    url, trust = guarded.http.base_url, ssl.create_default_context(cafile=guarded.authority)
    return closing(http.client.HTTPSConnection(url.host, url.port, context=trust, timeout=20))


def status_of(method, *arguments, **keywords):
    try:
        method(*arguments, **keywords)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.path)
def test_every_route_needs_a_key_but_health_metrics_and_what_clients_open_without_one(guarded, route):
    verb, path = route.verbs.split()[0], route.path.format(name="absent", version="1", file="absent", id="absent")
    is_open = route.path in OPEN_PATHS or path.endswith(("/health", "/live", "/ready"))
    refusal = 403 if route in (*libretranslate.ROUTES, *deepl_api.ROUTES) else 401
    for key in (None, "Bearer wrong", "Bearer user-ke", "Bearer ", "Basic user-key"):
        response = guarded.http.request(verb, path, headers={"Authorization": key.strip()} if key else {})
        assert response.status_code in ((200, 404) if is_open else (refusal,))
        assert ("www-authenticate" in response.headers) == (response.status_code == 401)
    assert (guarded.http.request(verb, path, headers=USER).status_code == 403) == path.endswith(("load", "assign"))
    assert guarded.http.request(verb, path, headers=ADMIN).status_code in (200, 400, 404)


@pytest.mark.parametrize(("service", "name"), [(s.NAME, name) for s in (native, open_inference) for name in s.METHODS])
def test_every_grpc_method_needs_a_key_but_health(guarded, service, name):
    def status(headers):
        call = guarded.channel.unary_stream(f"/{service}/{name}")
        return status_of(lambda: list(call(b"", metadata=tuple(headers.items()))))

    for headers in ({}, {"authorization": "Bearer wrong"}):
        assert status(headers) == ("OK" if name.endswith(("Live", "Ready")) else "UNAUTHENTICATED")
    assert (status(USER) == "PERMISSION_DENIED") == name.startswith(("RepositoryModel", "Assign"))
    assert status(ADMIN) in ("OK", "INVALID_ARGUMENT", "NOT_FOUND")


def test_grpc_health_needs_no_key(guarded):
    assert health_pb2_grpc.HealthStub(guarded.channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_a_key_need_not_be_ascii_and_is_never_logged(guarded):
    assert guarded.http.get("/v1/models", headers={"Authorization": "bearer schlüssel".encode()}).status_code == 200
    assert guarded.http.get("/v1/models", headers={"Authorization": b"Bearer \xff"}).status_code == 401
    assert guarded.http.get("/v2/usage?auth_key=user-key", headers={"X-Request-ID": "keyed"}).status_code == 200
    wait_for(lambda: "keyed" in guarded.server.log)
    assert "-key" not in guarded.server.log


def test_the_translation_clients_send_their_keys_their_own_way(guarded, monkeypatch):
    url = guarded.server.url
    monkeypatch.setattr("urllib.request._opener", None)
    monkeypatch.setenv("SSL_CERT_FILE", str(guarded.authority))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(guarded.authority))
    assert LibreTranslateAPI(url, "user-key").translate("42", "en", "de") == "42"
    with pytest.raises(urllib.error.HTTPError, match="403"):
        LibreTranslateAPI(url, "wrong").translate("42", "en", "de")
    trust = {"server_url": url, "verify_ssl": str(guarded.authority)}
    assert deepl.Translator("user-key", **trust).translate_text("42", target_lang="DE").text == "42"
    with pytest.raises(deepl.AuthorizationException):
        deepl.Translator("wrong", **trust).translate_text("42", target_lang="DE")


def test_an_admin_unloads_and_loads_but_uploads_nothing(guarded):
    secure = {"ssl": True, "root_certificates": str(guarded.authority)}
    with closing(triton_grpc.InferenceServerClient(guarded.server.grpc_address, **secure)) as client:
        assert guarded.http.post("/v1/models/add/unload", json={"version": "2"}, headers=ADMIN).status_code == 400
        client.unload_model("add", headers=ADMIN)
        assert guarded.http.post("/v1/predict", json={"model": "add", "inputs": {}}, headers=USER).status_code == 404
        with pytest.raises(InferenceServerException, match="no uploaded files"):
            client.load_model("add", headers=ADMIN, config="{}", files={"file:1/model.onnx": b"x"})
        upload = {"parameters": {"file:1/model.onnx": "eA=="}}
        assert guarded.http.post("/v2/repository/models/add/load", json=upload, headers=ADMIN).status_code == 400
        assert not client.is_model_ready("add")
        assert guarded.http.post("/v1/models/add/load", headers=ADMIN).json()["state"] == "ready"
        for outside in ("..", "../open0/add", "/tmp", ""):
            with pytest.raises(InferenceServerException, match="NOT_FOUND"):
                client.load_model(outside, headers=ADMIN)


def test_without_admin_keys_nobody_loads_or_unloads(server):
    for path in ("/v1/models/add/unload", "/v1/models/add/load", "/v2/repository/models/add/unload"):
        response = server.http.post(path, headers=ADMIN)
        assert (response.status_code, "SEQSERVE_ADMIN_KEYS" in response.json()["error"]) == (403, True)


def test_with_tls_neither_listener_speaks_plain_text(guarded):
    with pytest.raises(httpx.TransportError):
        httpx.get(guarded.server.url.replace("https", "http") + "/health/live")
    with grpc.insecure_channel(guarded.server.grpc_address) as plain:
        assert status_of(health_pb2_grpc.HealthStub(plain).Check, health_pb2.HealthCheckRequest()) == "UNAVAILABLE"
    assert all(line.startswith("{") for line in guarded.server.log.splitlines())


def test_cors_is_off_unless_set_and_then_only_for_its_origins(server, guarded):
    def allowed(client, origin):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        before = client.options("/v1/translate", headers={"Origin": origin} | asking)
        after = client.post("/v1/translate", headers={"Origin": origin})
        return [response.headers.get("access-control-allow-origin") for response in (before, after)]

    assert allowed(guarded.http, "https://app.example") == ["https://app.example"] * 2
    assert allowed(guarded.http, "https://other.example") == allowed(server.http, "https://app.example") == [None] * 2


@pytest.mark.parametrize(
    ("path", "limit", "fields"),
    [
        ("/v1/translate", 4096, {"text": "1", "target": "de"}),
        ("/translate", 4096, {"q": "1", "target": "de"}),
        ("/v2/translate", 4096, {"text": ["1"], "target_lang": "de"}),
        ("/v2/models/t5/generate", 4096, {"text_input": "1", "max_tokens": 1}),
        ("/v1/predict", 16384, {"inputs": {"a": [[1]], "b": [[1]]}}),
        (
            "/v2/models/add/infer",
            16384,
            {"inputs": [{"name": name, "datatype": "FP32", "shape": [1, 1], "data": [1]} for name in "ab"]},
        ),
    ],
)
def test_the_limit_on_a_body_is_exact_for_plain_chunked_and_compressed_ones(guarded, path, limit, fields):
    for size, status in ((limit, 200), (limit + 1, 413)):
        data = padded(size, **fields)
        for content, headers in [
            (data, {}),
            (iter([data[:2000], data[2000:]]), {}),
            (gzip.compress(data), {"Content-Encoding": "gzip"}),
        ]:
            assert guarded.http.post(path, content=content, headers=USER | headers).status_code == status


@pytest.mark.parametrize(
    ("headers", "sent", "status"),
    [
        ({"Content-Length": "100"}, b"", 401),
        (USER | {"Content-Length": str(10**12)}, b"", 413),
        (USER | {"Transfer-Encoding": "chunked"}, b"2000\r\n" + bytes(0x2000), 413),
    ],
    ids=["key", "length", "chunked"],
)
def test_a_refusal_does_not_wait_for_the_rest_of_the_body(guarded, headers, sent, status):
    with connect(guarded) as connection:
        connection.request("POST", "/v1/generate", sent, headers)
        assert connection.getresponse().status == status


def test_bodies_that_are_held_at_once_have_a_bound(guarded):
    def status():
        return guarded.http.post("/v1/predict", content=padded(8000, inputs={}), headers=USER).status_code

    with connect(guarded) as connection:
        connection.request("POST", "/v1/predict", bytes(16000), USER | {"Content-Length": "16001"})
        for _ in range(3):  # by then the server has also read the other connection
            assert guarded.http.get("/health/ready").status_code == 200
        wait_for(lambda: status() == 429, timeout=20)
    wait_for(lambda: status() == 400, timeout=20)


def test_a_manifest_cannot_name_a_file_outside_its_folder(server):
    model = server.http.get("/v1/models/reaching").json()
    assert (model["state"], "inside the version's folder" in model["error"]) == ("failed", True)


def test_grpc_has_the_same_limits_compressed_or_not(guarded):
    stub, row = InferenceStub(guarded.channel), pb.Tensor(datatype="FP32", shape=[1, 1500], data=bytes(6000))
    for compression in (None, grpc.Compression.Gzip):
        options = {"metadata": tuple(USER.items()), "compression": compression}
        assert status_of(stub.Translate, pb.TranslateRequest(text=["1" * 4000], target="de"), **options) == "OK"
        with pytest.raises(grpc.RpcError, match=r"(?s)INVALID_ARGUMENT.*4.0KiB"):
            stub.Translate(pb.TranslateRequest(text=["1" * 4100], target="de"), **options)
        assert status_of(stub.Predict, pb.PredictRequest(inputs=dict.fromkeys("ab", row)), **options) == "OK"
        with pytest.raises(grpc.RpcError, match=r"(?s)INVALID_ARGUMENT.*16.0KiB"):
            stub.Predict(pb.PredictRequest(inputs=dict.fromkeys("abc", row)), **options)
        far_over = pb.TranslateRequest(text=["1" * 3_000_000])
        assert status_of(stub.Translate, far_over, **options) in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")


def test_overload_is_a_429_or_resource_exhausted_on_every_protocol(guarded):
    stub, metadata = InferenceStub(guarded.channel), tuple(USER.items())
    long = pb.GenerateRequest(input=["a"] * 1000, num_beams=16, min_new_tokens=500, max_new_tokens=500)
    filling = stub.Generate.future(long, metadata=metadata)
    try:
        wait_for(lambda: re.search(r"seqserve_queue_depth\{.*\} [1-9]", guarded.http.get("/metrics").text))
        for path, fields in [
            ("/v1/generate", {"input": "Hello", "stream": True}),
            ("/v2/models/t5/generate", {"text_input": "Hello"}),
            ("/translate", {"q": "Hello", "target": "de"}),
            ("/v2/translate", {"text": ["Hello"], "target_lang": "de"}),
        ]:
            response = guarded.http.post(path, json=fields, headers=USER)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert status_of(stub.Generate, pb.GenerateRequest(input=["a"]), metadata=metadata) == "RESOURCE_EXHAUSTED"
    finally:
        filling.cancel()
        wait_for(lambda: guarded.http.post("/v1/score", json={"input": "a", "target": "b"}, headers=USER).is_success)
