"""The methods of each task of the table. Their messages have the fields of its request, events and reply."""

from contextlib import aclosing
from functools import singledispatch
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from pydantic import BaseModel

from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.api.grpc.messages import Outgoing, field
from seqserve.contracts.files import TranslateFileReply
from seqserve.contracts.forecasts import ForecastFileReply, ForecastReply
from seqserve.contracts.messages import Tensor
from seqserve.contracts.schema import PredictReply
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest
from seqserve.tasks.table import TASKS
from seqserve.tasks.task import Task
from seqserve.v1 import inference_pb2 as pb

_OutputEntry = pb.PredictReply().outputs.GetEntryClass()


def _methods(task: Task[Any, Any]) -> dict[str, Method]:
    request_kind, reply_kind = (getattr(pb, f"{task.rpc}{part}") for part in ("Request", "Reply"))

    async def read(exchange: GrpcExchange) -> Any:
        message = await exchange.read(request_kind)
        return await exchange.compute(exchange.size, _request, message, task.request)

    async def answer(exchange: GrpcExchange) -> Outgoing:
        return await _reply(await exchange.run(task, await read(exchange)), reply_kind, exchange)

    async def stream(exchange: GrpcExchange) -> None:
        event_kind = getattr(pb, f"{task.rpc}Event")
        async with aclosing(exchange.stream(task, await read(exchange))) as events:
            async for event in events:
                if event is not None:
                    await exchange.write(event_kind(**{task.event_name(event): fields_of(event)}))

    streaming = {f"{task.rpc}Stream": Method(stream, method=task.name, streams=True)} if task.events else {}
    return {task.rpc: Method(answer, method=task.name), **streaming}


def fields_of(reply: BaseModel) -> dict[str, Any]:
    return reply.model_dump(exclude_none=True)


def _request(message: Message, model: type[BaseModel]) -> BaseModel:
    """A field that may have two types in JSON is two fields in a message."""
    fields = _plain(message)
    if fields.pop("never_stop_early", False):
        fields["early_stopping"] = "never"
    if "glossary_id" in fields and fields.setdefault("glossary", stored := fields.pop("glossary_id")) != stored:
        raise InvalidRequest("Give glossary or glossary_id, not both.")
    return validate(model, fields)


def _plain(message: Any) -> Any:
    """A message's stated fields, as JSON would have them."""
    if isinstance(message, pb.Tensor):
        return Tensor(message.datatype, list(message.shape), message.data)
    if isinstance(message, pb.TokenIds):
        return list(message.ids)
    return {each.name: _value(each, value) for each, value in message.ListFields()}


def _value(described: FieldDescriptor, value: Any) -> Any:
    if not (kind := described.message_type):
        return list(value) if described.is_repeated else value
    if not described.is_repeated:
        return _plain(value)
    if not hasattr(value, "items"):
        return list(map(_plain, value))
    return {key: _plain(item) for key, item in value.items()} if kind.fields[1].message_type else dict(value)


@singledispatch
async def _reply(reply: BaseModel, kind: type[Message], exchange: GrpcExchange) -> Outgoing:
    return kind(**fields_of(reply))


@_reply.register
async def _file(reply: TranslateFileReply, kind: type[Message], exchange: GrpcExchange) -> Outgoing:
    return await exchange.compute(len(reply.content), lambda: kind(**fields_of(reply)))


@_reply.register
async def _forecasts(reply: ForecastReply | ForecastFileReply, kind: type[Message], exchange: GrpcExchange) -> Outgoing:
    def build() -> Message:
        fields = fields_of(reply)
        for each in fields["forecasts"]:
            each["quantiles"] = {level: {"values": values} for level, values in each["quantiles"].items()}
        return kind(**fields)

    return await exchange.compute(
        sum(8 * len(each.values) * (1 + len(each.quantiles)) for each in reply.forecasts), build
    )


@_reply.register
async def _tensors(reply: PredictReply, kind: type[Message], exchange: GrpcExchange) -> Outgoing:
    pieces = [pb.PredictReply(model=reply.model, version=reply.version, warnings=reply.warnings).SerializeToString()]
    for name, tensor in reply.outputs.items():
        about = pb.Tensor(datatype=tensor.datatype, shape=tensor.shape).SerializeToString()
        value = field(_OutputEntry, "value", about, *field(pb.Tensor, "data", tensor.data))
        pieces += field(kind, "outputs", *field(_OutputEntry, "key", name.encode()), *value)
    return pieces


METHODS = {name: method for task in TASKS.values() for name, method in _methods(task).items()}
