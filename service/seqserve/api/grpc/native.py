"""`seqserve.v1.Inference`, whose messages have the fields of `schema`."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast

from google.protobuf.message import Message
from pydantic import BaseModel

from seqserve.api import work
from seqserve.api.grpc import glossaries
from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.api.grpc.messages import field
from seqserve.contracts import schema
from seqserve.contracts.files import Progress, TranslateFileRequest
from seqserve.contracts.messages import Tensor
from seqserve.contracts.settings import Settings
from seqserve.contracts.speech import TranscribeRequest
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest
from seqserve.facade import Streamable
from seqserve.v1 import inference_pb2 as pb

NAME = "seqserve.v1.Inference"

_EVENTS = {"delta": schema.Delta, "progress": Progress, "result": schema.Reply}

Request = TypeVar("Request", bound=schema.ModelRequest)


async def translate(exchange: GrpcExchange) -> Message:
    request = await _read(exchange, pb.TranslateRequest, schema.TranslateRequest)
    return pb.TranslateReply(**_fields(await exchange.run(exchange.inference.translate, request)))


async def translate_stream(exchange: GrpcExchange) -> None:
    await _stream(exchange, await _read(exchange, pb.TranslateRequest, schema.TranslateRequest), pb.TranslateEvent)


async def translate_file(exchange: GrpcExchange) -> Message:
    request = await _read(exchange, pb.TranslateFileRequest, TranslateFileRequest)
    reply = await exchange.run(exchange.inference.translate_file, request)
    return await work.run(len(reply.content), lambda: pb.TranslateFileReply(**_fields(reply)))


async def translate_file_stream(exchange: GrpcExchange) -> None:
    await _stream(exchange, await _read(exchange, pb.TranslateFileRequest, TranslateFileRequest), pb.TranslateFileEvent)


async def generate(exchange: GrpcExchange) -> Message:
    request = await _read(exchange, pb.GenerateRequest, schema.GenerateRequest)
    return pb.GenerateReply(**_fields(await exchange.run(exchange.inference.generate, request)))


async def generate_stream(exchange: GrpcExchange) -> None:
    await _stream(exchange, await _read(exchange, pb.GenerateRequest, schema.GenerateRequest), pb.GenerateEvent)


async def score(exchange: GrpcExchange) -> Message:
    request = await _read(exchange, pb.ScoreRequest, schema.ScoreRequest)
    return pb.ScoreReply(**_fields(await exchange.run(exchange.inference.score, request)))


async def transcribe(exchange: GrpcExchange) -> Message:
    request = await _read(exchange, pb.TranscribeRequest, TranscribeRequest)
    return pb.TranscribeReply(**_fields(await exchange.run(exchange.inference.transcribe, request)))


async def transcribe_stream(exchange: GrpcExchange) -> None:
    await _stream(exchange, await _read(exchange, pb.TranscribeRequest, TranscribeRequest), pb.TranscribeEvent)


async def predict(exchange: GrpcExchange) -> list[bytes]:
    request = await _read(exchange, pb.PredictRequest, schema.PredictRequest)
    reply = await exchange.run(exchange.inference.predict, request)
    pieces = [pb.PredictReply(model=reply.model, version=reply.version).SerializeToString()]
    entry = pb.PredictReply().outputs.GetEntryClass()
    for name, tensor in reply.outputs.items():
        about = pb.Tensor(datatype=tensor.datatype, shape=tensor.shape).SerializeToString()
        value = field(entry, "value", about, *field(pb.Tensor, "data", tensor.data))
        pieces += field(pb.PredictReply, "outputs", *field(entry, "key", name.encode()), *value)
    return pieces


async def list_models(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.ListModelsRequest)
    return pb.ListModelsReply(**_fields(exchange.inference.models()))


async def _read(exchange: GrpcExchange, kind: type[Message], model: type[Request]) -> Request:
    message = await exchange.read(kind)
    request = await work.run(exchange.size, _request, message, model)
    request.timeout = exchange.timeout(request.timeout)
    return request


def _request(message: Message, model: type[Request]) -> Request:
    fields = {each.name: list(value) if each.is_repeated else value for each, value in message.ListFields()}
    if fields.pop("never_stop_early", False):
        fields["early_stopping"] = "never"
    if "input_ids" in fields:
        fields["input_ids"] = [list(row.ids) for row in fields["input_ids"]]
    if "glossary" in fields:
        fields["glossary"] = dict(cast(pb.TranslateRequest, message).glossary)
    if "glossary_id" in fields and fields.setdefault("glossary", stored := fields.pop("glossary_id")) != stored:
        raise InvalidRequest("Give glossary or glossary_id, not both.")
    if isinstance(message, pb.PredictRequest):
        fields["inputs"] = {name: Tensor(t.datatype, list(t.shape), t.data) for name, t in message.inputs.items()}
    return validate(model, fields)


async def _stream(exchange: GrpcExchange, request: Streamable, kind: Callable[..., Message]) -> None:
    request.stream = True
    async with aclosing(exchange.stream(request)) as events:
        async for event in events:
            if event is not None:
                name = next(name for name, own in _EVENTS.items() if isinstance(event, own))
                await exchange.write(kind(**{name: _fields(event)}))


def _fields(reply: BaseModel) -> dict[str, Any]:
    return reply.model_dump(exclude_none=True)


def _audio_limit(settings: Settings) -> int:
    """gRPC takes in a message of the largest method's size for every method, so sound must not raise that."""
    return min(settings.max_audio_bytes, settings.max_tensor_bytes)


def _file_limit(settings: Settings) -> int:
    return min(settings.max_file_bytes, settings.max_tensor_bytes)


METHODS = {
    "Translate": Method(translate, method="translate"),
    "TranslateStream": Method(translate_stream, method="translate", streams=True),
    "TranslateFile": Method(translate_file, method="translate_file", limit=_file_limit),
    "TranslateFileStream": Method(translate_file_stream, method="translate_file", streams=True, limit=_file_limit),
    "Generate": Method(generate, method="generate"),
    "GenerateStream": Method(generate_stream, method="generate", streams=True),
    "Score": Method(score, method="score"),
    "Transcribe": Method(transcribe, method="transcribe", limit=_audio_limit),
    "TranscribeStream": Method(transcribe_stream, method="transcribe", streams=True, limit=_audio_limit),
    "Predict": Method(predict, method="predict"),
    "ListModels": Method(list_models),
    **glossaries.METHODS,
}
