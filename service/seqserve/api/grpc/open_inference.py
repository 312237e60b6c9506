"""The Open Inference Protocol v2 over gRPC, with Triton's stream, configuration and repository."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from itertools import chain
from typing import Any

from google.protobuf.message import Message

from seqserve.api import open_inference as protocol
from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.api.grpc.messages import field
from seqserve.contracts import tensors
from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.messages import Tensor
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.v1 import open_inference_pb2 as pb

NAME = "inference.GRPCInferenceService"

_AT_ONCE = 64  # requests of one stream that run together; the stream is not read while so many are running
_PIECE = 1 << 14  # values


async def server_live(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.Empty)
    return pb.Verdict(holds=exchange.inference.is_live)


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
    return pb.ModelMetadata(**await protocol.metadata(exchange, model.name, model.version))


async def model_config(exchange: GrpcExchange) -> Message:
    model = await exchange.read(pb.ModelReference)
    return pb.ModelConfigReply(config=pb.ModelConfig(**await protocol.config(exchange, model.name, model.version)))


async def repository_index(exchange: GrpcExchange) -> Message:
    entries = protocol.index(exchange, (await exchange.read(pb.RepositoryIndexRequest)).ready)
    return pb.RepositoryIndex(models=[pb.RepositoryIndex.Entry(**entry) for entry in entries])


async def load_model(exchange: GrpcExchange) -> Message:
    request = await exchange.read(pb.RepositoryRequest)
    protocol.refuse_many(parameters=request.parameters)
    protocol.refuse_uploads(request.parameters)
    await exchange.inference.load(request.model_name)
    return pb.Empty()


async def unload_model(exchange: GrpcExchange) -> Message:
    await exchange.inference.unload((await exchange.read(pb.RepositoryRequest)).model_name)
    return pb.Empty()


async def infer(exchange: GrpcExchange) -> list[bytes]:
    message = await exchange.read(pb.InferRequest)
    request = await _request(exchange, message)
    identifier = message.id
    del message  # which holds the tensors a second time
    return _reply(identifier, await protocol.infer(exchange, request))


async def stream_infer(stream: GrpcExchange) -> None:
    """Requests run together, and are answered in the order in which they came."""
    stream.method = None  # each request is counted for itself
    sizes: dict[asyncio.Task[None], int] = {}  # of the messages that are being answered, in order
    try:
        async with asyncio.TaskGroup() as running:
            while isinstance(data := await _next_message(stream), bytes):
                task = running.create_task(_answer(stream, [data], next(reversed(sizes), None)))
                sizes[task], data = len(data), b""
                task.add_done_callback(sizes.pop)
                while len(sizes) >= _AT_ONCE or sum(sizes.values()) > stream.inference.settings.max_tensor_bytes // 2:
                    await asyncio.wait(sizes, return_when=asyncio.FIRST_COMPLETED)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    if data is None:
        raise Unavailable("The server is stopping; open a new stream, and send again what was not answered.")


async def _next_message(stream: GrpcExchange) -> object:
    """Bytes, or gRPC's EOF, or None for an idle stream that would hold up the drain."""
    reading = asyncio.ensure_future(stream.call.read())
    try:
        while not (await asyncio.wait([reading], timeout=1))[0]:
            if stream.inference.draining:
                return None
    finally:
        reading.cancel()
    return reading.result()


async def _answer(stream: GrpcExchange, received: list[bytes], earlier: asyncio.Task[None] | None) -> None:
    """An error is a reply too, and the stream lives on. The message is taken out of its list, so that it is freed."""
    exchange = GrpcExchange(stream.inference, stream.call, stream.id, METHODS["ModelInfer"])
    about = pb.InferReply()

    async def write(reply: list[bytes], is_final: bool, error: str = "") -> None:
        mark = pb.InferReply(parameters={"triton_final_response": pb.Parameter(bool_param=is_final)})
        response = field(pb.StreamInferReply, "infer_response", *reply, mark.SerializeToString())
        if earlier:
            await earlier
        await stream.write([pb.StreamInferReply(error_message=error).SerializeToString(), *response])

    try:
        await exchange.admit()
        message = await exchange.parse(received.pop(), pb.InferRequest)
        about = pb.InferReply(id=message.id[: protocol.MAX_ITEMS], model_name=message.model_name[: protocol.MAX_ITEMS])
        request = await _request(exchange, message)
        del message
        async with aclosing(protocol.infer_stream(exchange, request)) as replies:
            async for reply in replies:
                await write(_reply(about.id, reply), reply.is_final)
    except Exception as cause:
        if stream.is_blocked:
            raise
        await write([about.SerializeToString()], True, str(exchange.fail(cause)))
    finally:
        exchange.finish(False, {"protocol": "grpc", "route": f"/{NAME}/ModelStreamInfer"})


async def _request(exchange: GrpcExchange, message: pb.InferRequest) -> protocol.InferRequest:
    protocol.refuse_many(id=message.id, inputs=message.inputs, outputs=message.outputs)
    return await exchange.compute(exchange.size, _read, message)


def _read(message: pb.InferRequest) -> protocol.InferRequest:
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
    return protocol.InferRequest(message.model_name, message.model_version, inputs, outputs, options)


def _from_contents(given: pb.InferTensor) -> Tensor:
    name, fields = given.name[:100], [repeated for _, repeated in given.contents.ListFields()]
    tensors.check_count(name, sum(map(len, fields)), given.shape)
    pieces = []
    for values in (
        repeated[start : start + _PIECE] for repeated in fields for start in range(0, len(repeated), _PIECE)
    ):
        checkpoint()
        try:
            values = [value.decode() for value in values] if type(values[0]) is bytes else values
        except UnicodeDecodeError:
            raise InvalidRequest(f"The input {quote(name)} must hold UTF-8 strings.") from None
        pieces.append(tensors.from_values(name, values, given.datatype))
    datatype = pieces[0].datatype if pieces else given.datatype
    return Tensor(datatype, list(given.shape), b"".join(piece.data for piece in pieces))


def _parameters(parameters: Mapping[str, pb.Parameter]) -> dict[str, Any]:
    protocol.refuse_many(parameters=parameters)
    checkpoint()
    return {name: value for name, parameter in parameters.items() for _, value in parameter.ListFields()}


def _reply(identifier: str, reply: protocol.InferReply) -> list[bytes]:
    about = pb.InferReply(
        model_name=reply.model,
        model_version=reply.version,
        id=identifier,
        parameters={name: pb.Parameter(string_param=value) for name, value in reply.parameters.items()},
        outputs=[pb.InferTensor(name=name, datatype=t.datatype, shape=t.shape) for name, t in reply.outputs.items()],
    )
    contents = (field(pb.InferReply, "raw_output_contents", tensor.data) for tensor in reply.outputs.values())
    return [about.SerializeToString(), *chain.from_iterable(contents)]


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
