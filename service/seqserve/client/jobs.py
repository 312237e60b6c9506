"""Jobs, in a program's own models and on a server."""

import json
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote

from seqserve.contracts.context import DEFAULT_CONTEXT
from seqserve.contracts.jobs import Job, JobList, NewJob

if TYPE_CHECKING:
    import httpx  # which is slow to import, and only a remote client needs

    from seqserve.jobs.service import Jobs


class JobTransport(Protocol):
    def create(self, new: NewJob) -> Job: ...

    def all(self) -> JobList: ...

    def get(self, id: str) -> Job: ...

    def result(self, id: str) -> bytes: ...

    def delete(self, id: str) -> Job: ...


@dataclass(frozen=True)
class LocalJobs:
    jobs: "Jobs"
    run: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]  # on the models' event loop

    def create(self, new: NewJob) -> Job:
        return self._job(lambda: self.jobs.submit(new, DEFAULT_CONTEXT))

    def all(self) -> JobList:
        found: JobList = self.run(lambda: self.jobs.all(DEFAULT_CONTEXT))
        return found

    def get(self, id: str) -> Job:
        return self._job(lambda: self.jobs.get(id, DEFAULT_CONTEXT))

    def result(self, id: str) -> bytes:
        async def read() -> list[bytes]:
            _, pieces = await self.jobs.result(id, DEFAULT_CONTEXT)
            return [piece async for piece in pieces]

        return b"".join(self.run(read))

    def delete(self, id: str) -> Job:
        return self._job(lambda: self.jobs.delete(id, DEFAULT_CONTEXT))

    def _job(self, work: Callable[[], Coroutine[Any, Any, Job]]) -> Job:
        job: Job = self.run(work)
        return job


@dataclass(frozen=True)
class RemoteJobs:
    exchange: Callable[..., AbstractContextManager["httpx.Response"]]

    def create(self, new: NewJob) -> Job:
        fields = new.model_dump(exclude={"file"}, exclude_none=True) | {"options": json.dumps(new.options)}
        with self.exchange("POST", "/v1/jobs", data=fields, files={"file": (new.name or "file", new.file)}) as response:
            return Job.model_validate_json(response.read())

    def all(self) -> JobList:
        with self.exchange("GET", "/v1/jobs") as response:
            return JobList.model_validate_json(response.read())

    def get(self, id: str) -> Job:
        with self.exchange("GET", _path(id)) as response:
            return Job.model_validate_json(response.read())

    def result(self, id: str) -> bytes:
        with self.exchange("GET", f"{_path(id)}/result") as response:
            return response.read()

    def delete(self, id: str) -> Job:
        with self.exchange("DELETE", _path(id)) as response:
            return Job.model_validate_json(response.read())


def _path(id: str) -> str:
    return f"/v1/jobs/{quote(id, safe='')}"
