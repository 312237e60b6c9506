"""One request through each interface. Each gives its seconds, with the client's work on the wire, and its answers."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import grpc
import httpx
import msgspec
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel

from benchmarks import harness
from benchmarks.peers import processes
from benchmarks.tasks.cases import Case, Fields
from benchmarks.tasks.inputs import Inputs
from seqserve import Models
from seqserve.tasks.table import TASKS
from seqserve.v1 import inference_pb2, inference_pb2_grpc

Timed = tuple[float, list]


def http(case: Case, client: httpx.Client, fields: Fields) -> Timed:
    def post() -> dict:
        if file := fields.get("file"):
            body, headers = {"data": case.options(fields), "files": {"file": (file.name, file.read_bytes())}}, {}
        else:
            body, headers = {"content": msgspec.json.encode(fields)}, {"Content-Type": "application/json"}
        reply = client.post(TASKS[case.task].path, **body, headers=headers | {"Accept": "application/json"})
        assert reply.is_success, reply.text
        return msgspec.json.decode(reply.content)

    seconds, reply = harness.timed(post)
    return seconds, case.answers(reply)


def rpc(case: Case, channel: grpc.Channel, fields: Fields) -> Timed:
    name, stated = TASKS[case.task].rpc, case.message(fields)
    content = {"file": fields["file"].read_bytes()} if "file" in fields else {}
    request = getattr(inference_pb2, f"{name}Request")(**stated | content)
    seconds, reply = harness.timed(partial(getattr(inference_pb2_grpc.InferenceStub(channel), name), request))
    return seconds, case.answers(MessageToDict(reply, preserving_proto_field_name=True))


def python(case: Case, models: Models, fields: Fields) -> Timed:
    seconds, reply = harness.timed(partial(getattr(models, case.task), **case.arguments(fields)))
    return seconds, case.answers(reply.model_dump(mode="json") if isinstance(reply, BaseModel) else vars(reply))


def job(case: Case, inputs: Inputs, models: Models, fields: Fields) -> Timed:
    """From the upload until the result has been fetched."""
    dataset = case.dataset(inputs, fields)

    def run() -> bytes:
        new = models.create_job(case.task, dataset, options=case.options(fields))
        return models.job_result(models.wait_for_job(new.id).id)

    seconds, result = harness.timed(run)
    return seconds, case.job_answers(result)


def command(case: Case, inputs: Inputs, store: Path, fields: Fields) -> Timed:
    """From the start of a new process, which loads the model itself, to its end."""
    arguments, suffix = case.command(inputs, fields)
    (output := inputs.folder / f"output{suffix}").unlink(missing_ok=True)
    line = [sys.executable, "-m", "seqserve", *arguments, "--output", output, "--model-store", store]
    seconds, done = harness.timed(partial(subprocess.run, line, env=processes.environment({}), capture_output=True))
    assert not done.returncode, done.stderr.decode()
    return seconds, case.command_answers(output)
