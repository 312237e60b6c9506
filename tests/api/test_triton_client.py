"""The Open Inference Protocol, as the real `tritonclient` speaks it over HTTP and gRPC."""

import json
import queue
from contextlib import closing

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tests.api.test_routes import HAUS, HOUSE, PROMPT

LENGTH = "Inference-Header-Content-Length"
A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.full((2, 3), 0.5, np.float32)
EVERY_TYPE = {
    "BOOL": np.array([True, False]),
    "BF16": np.array([1.5, -256], triton_to_np_dtype("BF16")),
    **{f"FP{bits}": np.array([0.1, -np.inf], f"float{bits}") for bits in (16, 32, 64)},
    **{
        name.upper(): np.array([np.iinfo(name).min, np.iinfo(name).max], name)
        for name in (f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
    },
}


def connect(server, module):
    address = server.grpc_address if module is triton_grpc else server.url.removeprefix("http://")
    return closing(module.InferenceServerClient(address))


@pytest.fixture(params=[triton_http, triton_grpc], ids=["http", "grpc"])
def module(request):
    return request.param


@pytest.fixture
def client(server, module):
    with connect(server, module) as connected:
        yield connected


def inputs(module, arrays, **keywords):
    tensors = []
    for name, array in arrays.items():
        tensors.append(
            module.InferInput(name, array.shape, "BF16" if name == "BF16" else np_to_triton_dtype(array.dtype))
        )
        tensors[-1].set_data_from_numpy(array, **({} if name == "BF16" else keywords))
    return tensors


def texts(module, *values, shape=-1):
    return inputs(module, {"text_input": np.array(values, object).reshape(shape)})


def as_json(module):
    return {"as_json": True} if module is triton_grpc else {}


def test_health(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    asked = [("add",), ("add", "1"), ("t5-small",), ("add", "2"), ("broken",), ("absent",)]
    assert [client.is_model_ready(*model) for model in asked] == [True] * 3 + [False] * 3


def test_health_has_the_bodies_that_kserve_reads(server):
    assert server.http.get("/v2/health/live").json() == {"live": True}
    assert server.http.get("/v2/health/ready").json() == {"ready": True}
    assert server.http.get("/v2/models/add/ready").json() == {"name": "add", "ready": True}


def test_metadata_and_configuration(client, module):
    assert "binary_tensor_data" in client.get_server_metadata(**as_json(module))["extensions"]
    model = client.get_model_metadata("add", **as_json(module))
    assert (model["name"], model["versions"], model["platform"]) == ("add", ["1"], "onnxruntime_onnx")
    described = [(tensor["name"], tensor["datatype"], list(map(int, tensor["shape"]))) for tensor in model["inputs"]]
    assert described == [("a", "FP32", [-1, -1]), ("b", "FP32", [-1, -1])]

    def config(name):
        reply = client.get_model_config(name, "1", **as_json(module))
        return reply.get("config", reply)

    assert config("add")["max_batch_size"] > 0
    assert list(map(int, config("add")["output"][0]["dims"])) == [-1]  # without the batch axis
    [text] = config("t5-small")["input"]
    assert (text["name"], text["data_type"]) == ("text_input", "TYPE_STRING")
    policies = [config(name)["model_transaction_policy"].get("decoupled", False) for name in ("add", "t5-small")]
    assert policies == [False, True]


def test_the_server_is_described_with_or_without_a_last_slash(server):
    assert server.http.get("/v2/").json() == server.http.get("/v2").json()


def test_a_raw_binary_request_is_the_only_input_of_a_batch_of_one(server):
    def raw(name, data):
        reply = server.http.post(f"/v2/models/{name}/infer", content=data, headers={LENGTH: "0"})
        if not reply.is_success:
            return reply.json()["error"]
        return triton_http.InferenceServerClient.parse_response_body(
            reply.content, header_length=int(reply.headers[LENGTH])
        )

    assert raw("negate", A.tobytes()).as_numpy("y").tolist() == [[[0, -1, -2], [-3, -4, -5]]]
    assert raw("t5-small", PROMPT.encode()).as_numpy("text_output").tolist() == [HAUS.encode()]
    assert "does not follow" in raw("negate", bytes(16))
    assert "one input" in raw("add", A.tobytes())


def test_the_repository_lists_every_version(client, module):
    index = client.get_model_repository_index(**as_json(module))
    entries = {entry["name"]: entry for entry in (index["models"] if module is triton_grpc else index)}
    assert (entries["add"]["version"], entries["add"]["state"]) == ("1", "READY")
    assert entries["broken"]["state"] == "UNAVAILABLE"
    assert "wokers" in entries["broken"]["reason"]


def test_every_datatype_comes_back_exactly(client, module):
    result = client.infer("echo", inputs(module, EVERY_TYPE))
    for name, array in EVERY_TYPE.items():
        np.testing.assert_array_equal(result.as_numpy(f"SAME_{name}"), array, strict=True)


def test_json_and_binary_tensors_mix_in_both_directions(server):
    names = [name for name in EVERY_TYPE if name != "BF16"]  # which the client only takes in binary
    outputs = [triton_http.InferRequestedOutput(f"SAME_{name}", binary_data=name == "INT16") for name in names]
    with connect(server, triton_http) as client:
        result = client.infer("echo", inputs(triton_http, EVERY_TYPE, binary_data=False), outputs=outputs)
        prompt = inputs(triton_http, {"text_input": np.array([PROMPT], object)}, binary_data=False)
        text = client.infer("t5-small", prompt, outputs=[triton_http.InferRequestedOutput("text_output", False)])
    assert [("data" in output) for output in result.get_response()["outputs"]] == [name != "INT16" for name in names]
    assert text.as_numpy("text_output").tolist() == [HAUS]
    for name in names:
        np.testing.assert_array_equal(result.as_numpy(f"SAME_{name}"), EVERY_TYPE[name], strict=True)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, module, algorithm):
    a = np.random.default_rng(0).random((4, 50_000), np.float32)
    names = ["compression"] if module is triton_grpc else ["request_compression", "response_compression"]
    result = client.infer("add", inputs(module, {"a": a, "b": a}), **{f"{name}_algorithm": algorithm for name in names})
    np.testing.assert_array_equal(result.as_numpy("sum"), a + a)


def test_only_the_requested_outputs_come_back_under_the_requests_id(client, module):
    outputs = [module.InferRequestedOutput("difference")]
    result = client.infer("add", inputs(module, {"b": B, "a": A}), "1", outputs, request_id="r1", priority=1)
    np.testing.assert_array_equal(result.as_numpy("difference"), A - B)
    assert result.as_numpy("sum") is None
    assert result.get_response(**as_json(module)).items() >= {"id": "r1", "model_version": "1"}.items()


def test_a_generating_model_takes_text_in_either_shape_and_options_as_parameters(client, module):
    for shape in ([2], [2, 1]):
        output = client.infer("t5-small", texts(module, PROMPT, PROMPT, shape=shape)).as_numpy("text_output")
        assert (list(output.shape), output.ravel().tolist()) == (shape, [HAUS.encode()] * 2)
    parameters = {"source_language": "en", "target_language": "de", "num_beams": 3, "num_return_sequences": "2"}
    [[best, second]] = client.infer("t5-small", texts(module, HOUSE), parameters=parameters).as_numpy("text_output")
    assert best == HAUS.encode() != second


def test_errors_say_what_was_expected(client, module):
    pair = inputs(module, {"a": A, "b": B})
    for words, model, given_inputs, keywords in [
        ("absent", "absent", pair, {}),
        (r"takes a: FP32 \[-1, -1\]", "add", inputs(module, {"a": A.astype(np.int64), "b": B}), {}),
        ("given twice", "add", pair + pair[:1], {}),
        ("it gives sum, difference", "add", pair, {"outputs": [module.InferRequestedOutput("total")]}),
        ("classification", "add", pair, {"outputs": [module.InferRequestedOutput("sum", class_count=2)]}),
        ("sequence_id", "add", pair, {"sequence_id": 7}),
        ("text_input: BYTES", "t5-small", pair, {}),
        ("UTF-8", "t5-small", texts(module, b"\xff"), {}),
        ("did you mean 'num_beams'", "t5-small", texts(module, PROMPT), {"parameters": {"numbeams": 2}}),
        ("took over 0.001 s", "t5-small", texts(module, *[PROMPT] * 8), {"timeout": 1000}),
    ]:
        with pytest.raises(InferenceServerException, match=words):
            client.infer(model, given_inputs, **keywords)


def test_a_stream_answers_in_order_marks_last_replies_and_outlives_errors(server):
    replies = queue.Queue()

    def next_request():
        results = []
        while not results or not results[-1].get_response().parameters["triton_final_response"].bool_param:
            result, error = replies.get(timeout=60)
            if error:
                return error
            results.append(result)
        return results

    with connect(server, triton_grpc) as client:
        client.start_stream(lambda result, error: replies.put((result, error)))
        client.async_stream_infer("t5-small", texts(triton_grpc, PROMPT), enable_empty_final_response=True)
        client.async_stream_infer("absent", texts(triton_grpc, PROMPT))
        client.async_stream_infer("t5-small", texts(triton_grpc, PROMPT), parameters={"stream": False})
        for number in range(100):
            client.async_stream_infer("add", inputs(triton_grpc, {"a": A + number, "b": B}), request_id=str(number))
        pieces = [result.as_numpy("text_output")[0] for result in next_request()]
        assert (len(pieces) > 2, b"".join(pieces)) == (True, HAUS.encode())
        assert "absent" in next_request().message()
        assert [result.as_numpy("text_output")[0] for result in next_request()] == [HAUS.encode()]
        for number in range(100):
            [result] = next_request()
            assert result.get_response().id == str(number)
            np.testing.assert_array_equal(result.as_numpy("sum"), A + number + B)
    assert replies.empty()


def test_grpc_inputs_may_come_as_contents(channel):
    infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
    number = {"datatype": "FP32", "shape": [1, 2], "contents": {"fp32_contents": [1, 2]}}
    reply = infer(service_pb2.ModelInferRequest(model_name="add", inputs=[number | {"name": name} for name in "ab"]))
    assert np.frombuffer(reply.raw_output_contents[0], "<f4").tolist() == [2, 4]
    text = {"name": "text_input", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [PROMPT.encode()]}}
    assert (
        infer(service_pb2.ModelInferRequest(model_name="t5-small", inputs=[text])).raw_output_contents[0][4:]
        == HAUS.encode()
    )
    with pytest.raises(grpc.RpcError, match="one entry for each input"):
        infer(service_pb2.ModelInferRequest(model_name="t5-small", inputs=[text], raw_input_contents=[b"", b""]))


def test_rest_takes_flat_or_nested_data_as_kserve_sends_it(server):
    tensor = {"datatype": "FP32", "shape": [2, 2]}
    body = {"inputs": [tensor | {"name": "a", "data": [1, 2, 3, 4]}, tensor | {"name": "b", "data": [[1, 1], [1, 1]]}]}
    response = server.http.post("/v2/models/add/infer", json=body, headers={"Accept-Encoding": "gzip"})
    assert response.json()["outputs"][0] == tensor | {"name": "sum", "data": [2, 3, 4, 5]}
    assert response.headers["content-encoding"] == "gzip"


def test_generate_and_generate_stream(server):
    reply = server.http.post("/v2/models/t5-small/generate", json={"text_input": PROMPT, "max_tokens": 2}).json()
    assert reply == {
        "model_name": "t5-small",
        "model_version": "1",
        "text_output": "Das Haus",
        "parameters": {"finish_reason": "length"},
    }
    path = "/v2/models/t5-small/versions/1/generate_stream"
    lines = server.http.post(path, json={"text_input": PROMPT, "parameters": {"stream": True}}).text.split("\n\n")[:-1]
    assert len(lines) > 2
    assert "".join(json.loads(line.removeprefix("data: "))["text_output"] for line in lines) == HAUS
    assert server.http.post(path, json={"text_input": PROMPT, "parameters": {"top_p": 7}}).status_code == 400
    assert server.http.post("/v2/models/add/generate", json={"text_input": PROMPT}).status_code == 400


_SIZES = st.sampled_from([-1, 0, 1, 2, 8, 10**9, 2**63, 10**30])
_JUNK = st.none() | st.booleans() | _SIZES | st.floats() | st.text(max_size=3) | st.lists(_SIZES, max_size=2)
_PARAMETERS = st.dictionaries(st.sampled_from(["binary_data_size", "timeout", "seed", "stream"]), _JUNK, max_size=2)
_TENSORS = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["a", "b", "text_input"]),
        "datatype": st.sampled_from(["FP32", "BYTES", "INT8", "ANY", ""]),
        "shape": st.lists(_SIZES, max_size=3),
    },
    optional={"data": _JUNK | st.lists(_JUNK, max_size=2), "parameters": _PARAMETERS},
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.sampled_from(["add", "tiny"]), st.lists(_TENSORS, max_size=2), _PARAMETERS, st.binary(max_size=8), st.data())
def test_no_declared_shape_size_or_parameter_causes_a_500(server, model, tensors, parameters, binary, data):
    head = json.dumps({"inputs": tensors, "parameters": parameters}).encode()
    length = data.draw(st.sampled_from([str(len(head))] * 6 + ["0", "-1", "x", "9" * 5000]))
    response = server.http.post(
        f"/v2/models/{model}/infer", content=head + binary, headers={"Inference-Header-Content-Length": length}
    )
    assert response.status_code in (200, 400, 413, 504), response.text
