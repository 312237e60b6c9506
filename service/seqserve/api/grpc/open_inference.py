"""The Open Inference Protocol v2 over gRPC, with Triton's stream, configuration and repository."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from google.protobuf.message import Message

from seqserve.api import open_inference as protocol
from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.contracts import tensors
from seqserve.contracts.messages import Tensor
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.v1 import open_inference_pb2 as pb

NAME = "inference.GRPCInferenceService"

_AT_ONCE = 64  # requests of one stream that run together; the stream is not read while so many are running


async def server_live(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.Empty)
    return pb.Verdict(holds=True)


async def server_ready(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.Empty)
    return pb.Verdict(holds=exchange.inference.ready)


async def model_ready(exchange: GrpcExchange) -> Message:
    model = await exchange.read(pb.ModelReference)
    return pb.Verdict(holds=protocol.is_ready(exchange.inference, model.name, model.version))


async def server_metadata(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.Empty)
    return pb.ServerMetadata(**protocol.SERVER)


async def model_metadata(exchange: GrpcExchange) -> Message:
    model = await exchange.read(pb.ModelReference)
    return pb.ModelMetadata(**protocol.metadata(exchange.inference, model.name, model.version))


async def model_config(exchange: GrpcExchange) -> Message:
    model = await exchange.read(pb.ModelReference)
    return pb.ModelConfigReply(config=pb.ModelConfig(**protocol.config(exchange.inference, model.name, model.version)))


async def repository_index(exchange: GrpcExchange) -> Message:
    entries = protocol.index(exchange.inference, (await exchange.read(pb.RepositoryIndexRequest)).ready)
    return pb.RepositoryIndex(models=[pb.RepositoryIndex.Entry(**entry) for entry in entries])


async def load_model(exchange: GrpcExchange) -> Message:
    request = await exchange.read(pb.RepositoryRequest)
    protocol.refuse_uploads(request.parameters)
    await exchange.inference.load(request.model_name)
    return pb.Empty()


async def unload_model(exchange: GrpcExchange) -> Message:
    await exchange.inference.unload((await exchange.read(pb.RepositoryRequest)).model_name)
    return pb.Empty()


async def infer(exchange: GrpcExchange) -> Message:
    message = await exchange.read(pb.InferRequest)
    return _reply(message.id, await protocol.infer(exchange, _request(exchange, message)))


async def stream_infer(stream: GrpcExchange) -> None:
    """Requests run together, and are answered in the order in which they came."""
    stream.method = None  # each request is counted for itself
    room = asyncio.Semaphore(_AT_ONCE)
    earlier: asyncio.Task[None] | None = None
    try:
        async with asyncio.TaskGroup() as running:
            while await room.acquire() and isinstance(data := await _next_message(stream), bytes):
                earlier = running.create_task(_answer(stream, data, earlier))
                earlier.add_done_callback(lambda _: room.release())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    if data is None:
        raise Unavailable("The server is stopping; open a new stream, and send again what was not answered.")


async def _next_message(stream: GrpcExchange) -> object:
    """Bytes, or gRPC's EOF, or None for an idle stream that would hold up the drain."""
    reading = asyncio.ensure_future(stream.context.read())
    try:
        while not (await asyncio.wait([reading], timeout=1))[0]:
            if stream.inference.draining:
                return None
    finally:
        reading.cancel()
    return reading.result()


async def _answer(stream: GrpcExchange, data: bytes, earlier: asyncio.Task[None] | None) -> None:
    """An error is a reply too, and the stream lives on."""
    exchange = GrpcExchange(stream.inference, stream.context, stream.id, "predict")
    message = pb.InferRequest()

    async def write(reply: pb.StreamInferReply, is_final: bool) -> None:
        reply.infer_response.parameters["triton_final_response"].bool_param = is_final
        if earlier:
            await earlier
        await stream.write(reply)

    try:
        message = exchange.parse(data, pb.InferRequest)
        async with aclosing(protocol.infer_stream(exchange, _request(exchange, message))) as replies:
            async for reply in replies:
                await write(pb.StreamInferReply(infer_response=_reply(message.id, reply)), reply.is_final)
    except Exception as cause:
        if stream.is_blocked:
            raise
        about = pb.InferReply(id=message.id, model_name=message.model_name)
        await write(pb.StreamInferReply(error_message=str(exchange.fail(cause)), infer_response=about), True)
    exchange.log(False, protocol="grpc", route=f"/{NAME}/ModelStreamInfer")


def _request(exchange: GrpcExchange, message: pb.InferRequest) -> protocol.InferRequest:
    raw = message.raw_input_contents
    if raw and (len(raw) != len(message.inputs) or any(given.contents.ListFields() for given in message.inputs)):
        raise InvalidRequest("raw_input_contents must have one entry for each input, and no input may have contents.")
    inputs: dict[str, Tensor] = {}
    for parameters in [each.parameters for each in message.inputs] + [each.parameters for each in message.outputs]:
        protocol.refuse_unsupported(_parameters(parameters))
    for position, given in enumerate(message.inputs):
        protocol.refuse_repeated(given.name, inputs)
        inputs[given.name] = Tensor(given.datatype, list(given.shape), raw[position]) if raw else _from_contents(given)
    outputs = [output.name for output in message.outputs]
    options = _parameters(message.parameters)
    return protocol.InferRequest(
        message.model_name, message.model_version, inputs, outputs, options, exchange.timeout(None)
    )


def _from_contents(given: pb.InferTensor) -> Tensor:
    values = [value for _, repeated in given.contents.ListFields() for value in repeated]
    if given.contents.bytes_contents:
        try:
            values = [value.decode() for value in given.contents.bytes_contents]
        except UnicodeDecodeError:
            raise InvalidRequest(f"The input {quote(given.name)} must hold UTF-8 strings.") from None
    return tensors.from_values(given.name[:100], values, given.datatype, given.shape)


def _parameters(parameters: Mapping[str, pb.Parameter]) -> dict[str, Any]:
    return {name: value for name, parameter in parameters.items() for _, value in parameter.ListFields()}


def _reply(identifier: str, reply: protocol.InferReply) -> pb.InferReply:
    return pb.InferReply(
        model_name=reply.model,
        model_version=reply.version,
        id=identifier,
        parameters={name: pb.Parameter(string_param=value) for name, value in reply.parameters.items()},
        outputs=[pb.InferTensor(name=name, datatype=t.datatype, shape=t.shape) for name, t in reply.outputs.items()],
        raw_output_contents=[tensor.data for tensor in reply.outputs.values()],
    )


METHODS = {
    "ServerLive": Method(server_live, "open", is_probe=True),
    "ServerReady": Method(server_ready, "open", is_probe=True),
    "ModelReady": Method(model_ready, "open", is_probe=True),
    "ServerMetadata": Method(server_metadata),
    "ModelMetadata": Method(model_metadata),
    "ModelConfig": Method(model_config),
    "ModelInfer": Method(infer, method="predict"),
    "ModelStreamInfer": Method(stream_infer, method="predict", streams=True, is_probe=True),
    "RepositoryIndex": Method(repository_index),
    "RepositoryModelLoad": Method(load_model, "admin"),
    "RepositoryModelUnload": Method(unload_model, "admin"),
}
