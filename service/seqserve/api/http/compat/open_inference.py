"""The Open Inference Protocol v2 over REST, with Triton's binary tensors, generation and repository."""

import zlib
from collections.abc import Sized
from contextlib import aclosing
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from seqserve.api import open_inference as protocol
from seqserve.api.http import native, tensor_json
from seqserve.api.http.endpoint import (
    JSON_LENGTH,
    Dialect,
    Events,
    Headers,
    HttpExchange,
    Response,
    Route,
    event,
    to_json,
)
from seqserve.contracts import tensors
from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.messages import Tensor
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, NotFound

Body = TypeVar("Body")

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


class _Input(Struct):
    name: str
    shape: list[int]
    datatype: str
    parameters: dict[str, Any] | None = None
    data: Any = None


class _Output(Struct):
    name: str
    parameters: dict[str, Any] | None = None


class _Infer(Struct):
    inputs: list[_Input]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[_Output] | None = None


class _Generate(Struct):
    text_input: str
    id: str | None = None
    parameters: dict[str, Any] | None = None


class _Repository(Struct):
    ready: bool = False
    parameters: dict[str, Any] | None = None


async def server_metadata(exchange: HttpExchange) -> Response:
    return Response(to_json(protocol.SERVER))


async def server_live(exchange: HttpExchange) -> Response:
    await native.live(exchange)
    return Response(to_json({"live": True}))


async def server_ready(exchange: HttpExchange) -> Response:
    await native.ready(exchange)
    return Response(to_json({"ready": True}))  # Triton's clients read the status, and KServe's this


async def model_ready(exchange: HttpExchange) -> Response:
    name, version = _model(exchange)
    try:
        exchange.inference.find(name, version or None)
    except NotFound:
        if exchange.inference.settings.needs_api_key:  # this route takes none, so it must not list the store
            raise NotFound(f"The model {quote(name)} is not loaded; /v1/models lists those that you may use.") from None
        raise
    return Response(to_json({"name": name, "ready": True}))


async def model_metadata(exchange: HttpExchange) -> Response:
    return Response(to_json(await protocol.metadata(exchange, *_model(exchange))))


async def model_config(exchange: HttpExchange) -> Response:
    return Response(to_json(await protocol.config(exchange, *_model(exchange))))


async def infer(exchange: HttpExchange) -> Response:
    length = exchange.headers.get(JSON_LENGTH, str(len(exchange.body)))
    if not (length.isdecimal() and len(length) < 20 and int(length) <= len(exchange.body)):
        raise InvalidRequest(
            "Inference-Header-Content-Length must be the length of the JSON that the body begins with."
        )
    size = len(exchange.body)
    if size and not int(length):
        body = _Infer([], parameters={"binary_data_output": True})
        inputs = await protocol.raw_input(exchange, *_model(exchange), exchange.body)
    else:
        fields = await exchange.json(exchange.body[: int(length)])
        body, inputs = await exchange.compute(size, _read, fields, memoryview(exchange.body)[int(length) :])
        del fields
    exchange.body = b""
    wanted = {output.name: output.parameters or {} for output in body.outputs or ()}
    for parameters in wanted.values():
        protocol.refuse_unsupported(parameters)

    reply = await protocol.infer(
        exchange, protocol.InferRequest(*_model(exchange), inputs, wanted, body.parameters or {})
    )
    size = sum(len(tensor.data) for tensor in reply.outputs.values())
    return await exchange.compute(size, _inferred, exchange, body, wanted, reply)


def _read(fields: Any, binary: memoryview) -> tuple[_Infer, dict[str, Tensor]]:
    if isinstance(fields, dict):
        parts = {name: fields.get(name) for name in _Infer.__struct_fields__}
        protocol.refuse_many(**{name: part for name, part in parts.items() if isinstance(part, Sized)})
    body = _convert(fields, _Infer)
    inputs, body.inputs = _inputs(body.inputs, binary), []
    return body, inputs


def _inputs(declared: list[_Input], binary: memoryview) -> dict[str, Tensor]:
    """A declared shape or size allocates nothing: it is compared with the data that came."""
    inputs: dict[str, Tensor] = {}
    for given in declared:
        checkpoint()
        protocol.refuse_repeated(given.name, inputs)
        protocol.refuse_unsupported(parameters := given.parameters or {})
        size = parameters.get("binary_data_size")
        if size is None and given.data is None:
            raise InvalidRequest(f"The input {quote(given.name)} has neither `data` nor a `binary_data_size`.")
        if size is None:
            inputs[given.name] = tensors.from_values(given.name[:100], given.data, given.datatype, given.shape)
        elif type(size) is int and 0 <= size <= len(binary):
            inputs[given.name], binary = Tensor(given.datatype, given.shape, bytes(binary[:size])), binary[size:]
        else:
            raise InvalidRequest(
                f"The binary_data_size of {quote(given.name)} must be a count of the {len(binary)} bytes that are left "
                "after the JSON; check it and Inference-Header-Content-Length."
            )
    if binary:
        raise InvalidRequest(f"{len(binary)} bytes of the body belong to no input; check each binary_data_size.")
    return inputs


def _inferred(
    exchange: HttpExchange, request: _Infer, wanted: dict[str, dict[str, Any]], reply: protocol.InferReply
) -> Response:
    is_binary = (request.parameters or {}).get("binary_data_output")
    plain = {name: t for name, t in reply.outputs.items() if not wanted.get(name, {}).get("binary_data", is_binary)}
    encoded = tensor_json.encode(plain, exchange.inference.settings.max_values, flat=True)
    outputs = [
        {"name": name, "datatype": tensor.datatype, "shape": tensor.shape}
        | ({"data": encoded[name]} if name in plain else {"parameters": {"binary_data_size": len(tensor.data)}})
        for name, tensor in reply.outputs.items()
    ]
    binary = [tensor.data for name, tensor in reply.outputs.items() if name not in plain]
    head = to_json(_about(request.id, reply) | {"outputs": outputs})
    body = b"".join([head, *binary])
    headers: Headers = ((JSON_LENGTH.encode(), b"%d" % len(head)),) if binary else ()
    # General clients list every encoding that they can read. Compress for one that asks for a single encoding.
    if (accepted := exchange.headers.get("accept-encoding", "")) in _WINDOW_BITS:
        body = zlib.compress(body, 1, _WINDOW_BITS[accepted])
        headers += ((b"content-encoding", accepted.encode()),)
    return Response(body, 200, b"application/octet-stream" if binary else b"application/json", headers)


async def generate(exchange: HttpExchange) -> Response:
    identifier, request = await _generation(exchange)
    return Response(to_json(_generated(identifier, await protocol.infer(exchange, request))))


async def generate_stream(exchange: HttpExchange) -> Events:
    identifier, request = await _generation(exchange)

    async def events() -> Events:
        async with aclosing(protocol.infer_stream(exchange, request)) as replies:
            async for reply in replies:
                yield event(None, _generated(identifier, reply))

    return events()


async def _generation(exchange: HttpExchange) -> tuple[str | None, protocol.InferRequest]:
    """Triton's clients put options in `parameters` or beside it."""
    fields = await exchange.json()
    body = _convert(fields, _Generate)
    protocol.refuse_many(id=body.id, parameters=body.parameters)
    beside = {name: value for name, value in fields.items() if name not in _Generate.__struct_fields__}
    inputs = {protocol.TEXT_INPUT.name: protocol.text_tensor([body.text_input], [1])}
    parameters = beside | (body.parameters or {})
    return body.id, protocol.InferRequest(*_model(exchange), inputs, [protocol.TEXT_OUTPUT.name], parameters)


def _generated(identifier: str | None, reply: protocol.InferReply) -> dict[str, Any]:
    texts = tensors.to_values(reply.outputs[protocol.TEXT_OUTPUT.name], flat=True)
    return _about(identifier, reply) | {"text_output": texts[0] if len(texts) == 1 else texts}


def _about(identifier: str | None, reply: protocol.InferReply) -> dict[str, Any]:
    about = {
        "id": identifier,
        "model_name": reply.model,
        "model_version": reply.version,
        "parameters": reply.parameters,
    }
    return {name: value for name, value in about.items() if value}


async def repository_index(exchange: HttpExchange) -> Response:
    return Response(to_json(protocol.index(exchange, (await _repository(exchange)).ready)))


async def load_model(exchange: HttpExchange) -> Response:
    protocol.refuse_uploads((await _repository(exchange)).parameters or {})
    return Response(to_json(await exchange.inference.load(exchange.path["name"])))


async def unload_model(exchange: HttpExchange) -> Response:
    return Response(to_json(await exchange.inference.unload(exchange.path["name"])))


async def _repository(exchange: HttpExchange) -> _Repository:
    return _convert(await exchange.json(), _Repository) if exchange.body.strip() else _Repository()


def _model(exchange: HttpExchange) -> tuple[str, str]:
    return exchange.path["name"], exchange.path.get("version", "")


def _convert(fields: Any, kind: type[Body]) -> Body:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"The body does not follow the Open Inference Protocol: {str(error)[:200]}.") from None


_MODEL_ROUTES = [
    route
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
    for route in (
        Route("POST", f"{model}/infer", infer, method="predict"),
        Route("POST", f"{model}/generate", generate, method="generate"),
        Route("POST", f"{model}/generate_stream", generate_stream, "api", "generate", Dialect(error_event=None)),
        Route("GET", model, model_metadata),
        Route("GET", f"{model}/config", model_config),
        Route("GET", f"{model}/ready", model_ready, "open", is_probe=True),
    )
]
ROUTES = [
    *_MODEL_ROUTES,
    Route("GET", "/v2", server_metadata),
    Route("GET", "/v2/", server_metadata),
    Route("GET", "/v2/health/live", server_live, "open", is_probe=True),
    Route("GET", "/v2/health/ready", server_ready, "open", is_probe=True),
    Route("POST", "/v2/repository/index", repository_index),
    Route("POST", "/v2/repository/models/{name}/load", load_model, "admin"),
    Route("POST", "/v2/repository/models/{name}/unload", unload_model, "admin"),
]
