"""The methods of `seqserve.v1.Inference` for stored glossaries."""

from google.protobuf.message import Message

from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.contracts.glossaries import Dictionary
from seqserve.v1 import inference_pb2 as pb


async def create_glossary(exchange: GrpcExchange) -> Message:
    new = await exchange.read(pb.NewGlossary)
    entries = await exchange.compute(exchange.size, lambda: dict(new.entries))
    dictionary = Dictionary(source=new.source or None, target=new.target or None, entries=entries)
    info = await exchange.inference.glossaries.create(
        new.name, [dictionary], exchange.context, exchange.idempotency_key
    )
    return pb.GlossaryInfo(**info.model_dump(mode="json"))


async def list_glossaries(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.ListGlossariesRequest)
    return pb.GlossaryList(**(await exchange.inference.glossaries.all(exchange.context)).model_dump(mode="json"))


async def get_glossary(exchange: GrpcExchange) -> Message:
    glossary = await exchange.inference.glossaries.read((await exchange.read(pb.GlossaryId)).id, exchange.context)
    return pb.Glossary(**glossary.model_dump(mode="json"))


async def delete_glossary(exchange: GrpcExchange) -> Message:
    named = await exchange.read(pb.GlossaryId)
    await exchange.inference.glossaries.delete(named.id, exchange.context)
    return named


async def assign_glossary(exchange: GrpcExchange) -> Message:
    asked = await exchange.read(pb.AssignGlossaryRequest)
    info = await exchange.inference.glossaries.assign(asked.id, asked.tenant)
    return pb.GlossaryInfo(**info.model_dump(mode="json"))


METHODS = {
    "CreateGlossary": Method(create_glossary),
    "ListGlossaries": Method(list_glossaries),
    "GetGlossary": Method(get_glossary),
    "DeleteGlossary": Method(delete_glossary),
    "AssignGlossary": Method(assign_glossary, "admin"),
}
