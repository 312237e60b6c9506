"""The methods of `seqserve.v1.Inference` for jobs."""

from contextlib import aclosing

from google.protobuf.message import Message

from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.api.http.transport import body
from seqserve.contracts.jobs import Job, JobList, NewJob
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest
from seqserve.v1 import inference_pb2 as pb


async def create_job(exchange: GrpcExchange) -> Message:
    message, settings = await exchange.read(pb.NewJob), exchange.inference.settings
    fields = {field.name: value for field, value in message.ListFields()}
    if options := message.options.encode():
        arguments = options, "", settings.max_json_depth, settings.max_values
        try:
            fields["options"] = await exchange.compute(len(options), body.parse_json, *arguments)
        except InvalidRequest as error:
            raise InvalidRequest(str(error).replace("The body", "The field 'options'")) from None
    job = await exchange.inference.jobs.submit(validate(NewJob, fields), exchange.context, exchange.idempotency_key)
    return _message(pb.Job, job)


async def list_jobs(exchange: GrpcExchange) -> Message:
    await exchange.read(pb.ListJobsRequest)
    return _message(pb.JobList, await exchange.inference.jobs.all(exchange.context))


async def get_job(exchange: GrpcExchange) -> Message:
    return _message(pb.Job, await exchange.inference.jobs.get((await exchange.read(pb.JobId)).id, exchange.context))


async def get_job_result(exchange: GrpcExchange) -> None:
    status, pieces = await exchange.inference.jobs.result((await exchange.read(pb.JobId)).id, exchange.context)
    async with aclosing(pieces):
        async for piece in pieces:
            about = pb.JobResult(name=status.result_name, media_type=status.media_type)
            await exchange.write(pb.JobResult(content=piece) if piece else about)


async def delete_job(exchange: GrpcExchange) -> Message:
    return _message(pb.Job, await exchange.inference.jobs.delete((await exchange.read(pb.JobId)).id, exchange.context))


def _message(kind: type[Message], reply: Job | JobList) -> Message:
    return kind(**reply.model_dump(mode="json", exclude_none=True))


METHODS = {
    "CreateJob": Method(create_job, limit=lambda settings: settings.max_job_bytes),
    "ListJobs": Method(list_jobs),
    "GetJob": Method(get_job),
    "GetJobResult": Method(get_job_result, streams=True),
    "DeleteJob": Method(delete_job),
}
