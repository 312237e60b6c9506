"""Jobs as their tenants see them: submitted, asked after, fetched and deleted."""

import hashlib
import json
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ByteSize

from seqserve.contracts.context import RequestContext
from seqserve.contracts.jobs import Job, JobList, NewJob
from seqserve.contracts.schema import Usage
from seqserve.errors import InvalidRequest, NotFound, TooLarge
from seqserve.jobs import threads
from seqserve.jobs.row_task import RowTask, with_own_column
from seqserve.jobs.runner import Host, Runner
from seqserve.jobs.work import open_rows
from seqserve.rows import output
from seqserve.store.jobs import MISSING, JobFolder, Record, Status
from seqserve.telemetry import metrics

_PIECE_BYTES = 256 << 10


class Jobs:
    """Methods raise `SeqserveError`. Another tenant's job is NotFound."""

    def __init__(self, host: Host) -> None:
        self.host = host
        settings = host.settings
        self.folder = JobFolder(settings.data_folder / "jobs", settings.max_stored_bytes, lambda: host.tenants.names)
        self.runner = Runner(host, self.folder)

    async def submit(self, new: NewJob, context: RequestContext, idempotency_key: str | None = None) -> Job:
        """The options and the columns are checked here. What only a model can refuse fails the job later."""
        new.options, new.column = with_own_column(new.task, new.options, new.column)
        task = await threads.short(RowTask, new.task, new.options, new.column)
        has_rows, settings = not task.takes_file or bool(new.column), self.host.settings
        if len(new.file) > (limit := settings.max_job_bytes if has_rows else task.task.body_limit(settings)):
            advice = "split it, or use `seqserve run`" if has_rows else "split it"
            raise TooLarge(f"The file is over the limit of {ByteSize(limit).human_readable()}; {advice}.")
        name = new.name or str(new.options.get("name", ""))
        record = self.new_record(
            task.task.name, name, context, has_rows=has_rows, column=new.column, encoding=new.encoding
        )
        check = partial(_check_rows, task, record) if has_rows else None
        id, _ = await threads.short(identity, idempotency_key, record, new.options, new.file)
        await self.add(id, record, new.options, new.file, check)
        return await self.get(id, context)

    async def get(self, id: str, context: RequestContext) -> Job:
        record = await threads.short(self._own, id, context)
        return _job(id, record, await self.status(id, record))

    async def all(self, context: RequestContext) -> JobList:
        def read() -> list[tuple[str, Record, Status]]:
            found = []
            for id in self.folder.ids():
                with suppress(NotFound):
                    found.append((id, self._own(id, context), self.folder.status(id)))
            return sorted(found, key=lambda each: -each[1].created)

        found = await threads.short(read)
        return JobList(jobs=[_job(id, record, self._with_obstacle(id, status)) for id, record, status in found])

    async def result(self, id: str, context: RequestContext) -> tuple[Status, AsyncGenerator[bytes, None]]:
        status = await self.status(id, await threads.short(self._own, id, context))
        if status.state == "failed":
            raise InvalidRequest(f"The job failed, and has no result. {status.error}")
        if status.state != "done":
            raise InvalidRequest(
                f"The job is {status.state}, at {status.done} of {status.total}; wait until it is done."
            )
        return status, self.content(id)

    async def delete(self, id: str, context: RequestContext) -> Job:
        """Gives the job as it last was, or `cancelled`."""
        record = await threads.short(self._own, id, context)
        status = await threads.short(self.folder.status, id)
        await self.remove(id)
        if not status.is_finished:
            status.state = "cancelled"
            metrics.JOBS.labels(record.task, status.state).inc()
        return _job(id, record, status)

    # What follows asks for no owner. `documents.py` builds on it.

    def new_record(self, task: str, name: str, context: RequestContext, **fields: Any) -> Record:
        return Record(
            task=task,
            name=name.encode(errors="replace").decode().replace("\\", "/").rpartition("/")[2],
            tenant=context.tenant,
            client=context.client,
            created=time.time(),
            store=self.host.store,
            models=[model.name for model in self.host.models()],
            **fields,
        )

    async def add(
        self,
        id: str,
        record: Record,
        options: Mapping[str, Any],
        content: bytes,
        check: Callable[[Path], Status] | None = None,
    ) -> None:
        run = threads.long if check else threads.short
        await run(self.folder.create, id, record, options, content, check or (lambda _: Status()))
        self.runner.add(id, record)

    async def status(self, id: str, record: Record) -> Status:
        status = await threads.short(self.folder.status, id)
        if not status.is_finished:
            self.runner.add(id, record)  # a program's own models go on only with the jobs that it asks after
        return self._with_obstacle(id, status)

    async def content(self, id: str) -> AsyncGenerator[bytes, None]:
        """The result of a job that is done. The first piece is empty."""
        with await threads.short(self.folder.result, id) as file:
            yield b""
            while piece := await threads.short(file.read, _PIECE_BYTES):
                yield piece

    async def remove(self, id: str) -> None:
        await threads.short(self.folder.delete, id)
        self.runner.cancel(id)

    def _own(self, id: str, context: RequestContext) -> Record:
        record = self.folder.record(id)
        if record.tenant != context.tenant or record.protocol != "jobs":
            raise NotFound(MISSING)
        return record

    def _with_obstacle(self, id: str, status: Status) -> Status:
        if not status.is_finished and (obstacle := self.runner.obstacle(id)):
            status.state, status.error = "queued", obstacle
        return status


def identity(
    idempotency_key: str | None, record: Record, options: Mapping[str, Any], content: bytes
) -> tuple[str, str]:
    """A new job's id, and a secret to go with it. A request that comes again with its key gets the same two."""
    if idempotency_key:
        asked = record.model_dump(include={"task", "tenant", "protocol", "name", "column", "encoding"})
        digest = hashlib.sha512(json.dumps([idempotency_key, asked, options], sort_keys=True).encode())
        digest.update(content)
    digits = (digest.hexdigest() if idempotency_key else secrets.token_hex(48)).upper()
    return digits[:32], digits[32:96]


def _check_rows(task: RowTask, record: Record, path: Path) -> Status:
    table = open_rows(task, record, path)
    return Status(total=table.count, warnings=[*sorted(table.notes), *output.renamings(table.columns)])


def _job(id: str, record: Record, status: Status) -> Job:
    return Job(
        id=id,
        task=record.task,
        name=record.name,
        usage=Usage(input_tokens=status.input_tokens, output_tokens=status.output_tokens),
        created=datetime.fromtimestamp(record.created, UTC),
        expires=datetime.fromtimestamp(status.expires, UTC) if status.expires else None,
        **status.model_dump(include=Job.model_fields.keys() - {"expires"}),
    )
