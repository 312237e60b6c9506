"""`seqserve.v1.Inference`."""

from google.protobuf.message import Message

from seqserve.api.grpc import glossaries, jobs, tasks
from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.v1 import inference_pb2 as pb

NAME = "seqserve.v1.Inference"


async def list_models(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.ListModelsRequest)
    return pb.ListModelsReply(**tasks.fields_of(exchange.inference.models(exchange.context)))


async def get_usage(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.GetUsageRequest)
    return pb.TenantUsage(**tasks.fields_of(await exchange.inference.usage(exchange.context)))


METHODS = {
    **tasks.METHODS,
    "ListModels": Method(list_models),
    "GetUsage": Method(get_usage),
    **glossaries.METHODS,
    **jobs.METHODS,
}
