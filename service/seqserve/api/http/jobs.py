"""The routes of jobs. A handler's docstring is its description in the OpenAPI document."""

from seqserve.api.http import downloads
from seqserve.api.http.endpoint import HttpExchange, Response, Route, Stream, to_json
from seqserve.contracts.jobs import Job, JobList, NewJob


async def create_job(exchange: HttpExchange) -> Response:
    """Run a task in the background, on the rows of a JSONL, CSV or Parquet file, or on the task's own file."""
    new = await exchange.form(NewJob)
    new.name = new.name or exchange.file_name()[-1000:]
    return Response(to_json(await exchange.inference.jobs.submit(new, exchange.context, exchange.idempotency_key)))


async def list_jobs(exchange: HttpExchange) -> Response:
    """List the caller's jobs."""
    return Response(to_json(await exchange.inference.jobs.all(exchange.context)))


async def get_job(exchange: HttpExchange) -> Response:
    """Tell how far a job has come."""
    return Response(to_json(await exchange.inference.jobs.get(exchange.path["id"], exchange.context)))


async def get_job_result(exchange: HttpExchange) -> Stream:
    """Give the result of a job that is done, as often as asked until it expires. Rows have the format of the input."""
    status, pieces = await exchange.inference.jobs.result(exchange.path["id"], exchange.context)
    return downloads.streamed(status.result_name, pieces, status.media_type)


async def delete_job(exchange: HttpExchange) -> Response:
    """Cancel a job, and remove it with its result."""
    return Response(to_json(await exchange.inference.jobs.delete(exchange.path["id"], exchange.context)))


ROUTES = [
    Route("POST", "/v1/jobs", create_job, request=NewJob, reply=Job, limit=lambda settings: settings.max_job_bytes),
    Route("GET", "/v1/jobs", list_jobs, reply=JobList),
    Route("GET", "/v1/jobs/{id}", get_job, reply=Job),
    Route("GET", "/v1/jobs/{id}/result", get_job_result, media_types=("*/*",)),
    Route("DELETE", "/v1/jobs/{id}", delete_job, reply=Job),
]
