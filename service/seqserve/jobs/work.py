"""The work on one job that this process has claimed, from wherever the last process left it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from seqserve import rows
from seqserve.admission.controller import Permit
from seqserve.contracts.schema import Reply
from seqserve.errors import SeqserveError
from seqserve.jobs import threads
from seqserve.jobs.answers import AnswerJournal
from seqserve.jobs.batches import Batcher, models_of
from seqserve.jobs.patience import Patient
from seqserve.jobs.row_task import Input, RowTask, findings, plain
from seqserve.rows import Row, Table, output
from seqserve.store import claims, journal
from seqserve.store.claims import Claim
from seqserve.store.jobs import JobFolder, Record, Status, explained
from seqserve.store.journal import Batch
from seqserve.telemetry import metrics

_REPORT_INTERVAL_S = 0.25
_MAX_WARNINGS = 100
_MIN_COST_BYTES = 1 << 20  # of a caller's allowance, since even a small file may unpack into a large one


class Work:
    """`status` is how far it has come. Methods raise `SeqserveError`."""

    def __init__(self, folder: JobFolder, id: str, record: Record, claim: Claim, lifetime: float) -> None:
        self.status = Status()
        self.memo: AnswerJournal | None = None  # for its request, if it is on one file
        self._folder, self._id, self._record, self._claim, self._lifetime = folder, id, record, claim, lifetime
        self._path = folder.path / id
        self._reported = 0.0

    async def run(self, send: Patient, permit: Permit) -> None:
        record = self._record
        with explained():
            options = await threads.short(self._folder.options, self._id)
            task = await threads.short(RowTask, record.task, options, record.column)
            await (self._run_rows(task, send) if record.has_rows else self._run_file(task, send, permit))

    async def begin(self) -> None:
        self.status = await threads.short(self._folder.status, self._id)

    async def fail(self, error: SeqserveError) -> None:
        failed = self._final(state="failed", error=_encodable(str(error)), error_code=error.code)
        await threads.short(self._folder.finish, self._id, failed)

    async def pause(self, error: SeqserveError) -> None:
        """Say why it is queued again, if the disk allows."""
        self.status.state, self.status.error = "queued", _encodable(str(error))
        with suppress(SeqserveError):
            await self._report()

    async def _run_file(self, task: RowTask, send: Patient, permit: Permit) -> None:
        await permit.reserve(max(task.task.cost((self._path / "input").stat().st_size), _MIN_COST_BYTES))
        self.status = Status(state="running")
        await self._report()
        given = {task.field: await threads.short((self._path / "input").read_bytes)}
        named = {"name": self._record.name} if "name" in task.task.request.model_fields else {}
        self.memo = memo = await threads.short(lambda: AnswerJournal(claims.journals(self._path)))
        require_room = partial(self._folder.require_room, self._record.tenant)
        writing = asyncio.create_task(memo.write(self._claim.journal, require_room))
        try:
            reply = await send(task.request([given | named]))
        finally:
            writing.cancel()
        await threads.short(self._finish_file, task, reply)

    def _finish_file(self, task: RowTask, reply: Reply) -> None:
        """The result is the file that the task makes, or else its reply as JSON."""
        flags, warnings = findings(reply)
        if (rest := len(warnings) - _MAX_WARNINGS) > 0:
            warnings[_MAX_WARNINGS:] = [f"There are {rest} more warnings; {task.task.path} gives all of them."]
        usage = plain(getattr(reply, "usage", {}))
        done = self._final(
            state="done",
            done=1,
            flagged_rows=int(bool(flags)),
            flags=sorted(flags),
            warnings=warnings,
            models=sorted(models_of(task, reply)),
            input_tokens=usage.get("input_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
            characters=getattr(reply, "characters", 0),
            result_name=getattr(reply, "name", f"{PurePosixPath(self._record.name).stem or 'result'}.json"),
            media_type=getattr(reply, "media_type", "application/json"),
        )
        content = reply.content if hasattr(reply, "content") else reply.model_dump_json().encode()
        self._folder.finish(self._id, done, lambda file: file.write(content))
        self.status = done

    async def _run_rows(self, task: RowTask, send: Patient) -> None:
        table = await threads.long(open_rows, task, self._record, self._path / "input")
        self.status = await threads.long(self._recount)
        await self._report()
        rest, done = table.rows(task.columns.values()), self.status.done
        await threads.long(lambda: next(islice(rest, done, done), None))  # passes the rows that are done
        batches = task.batches(map(task.input, rest))

        async def read() -> list[Input] | None:
            return await threads.short(lambda: next(batches, None))

        async with aclosing(Batcher(task, send, send.models).run_all(read, self.status.done)) as answered:
            async for batch in answered:
                await threads.short(journal.append, self._claim.journal, batch)
                failed = _count(self.status, batch)
                metrics.JOB_ROWS.labels(task.task.name, "ok").inc(len(batch.results) - failed)
                metrics.JOB_ROWS.labels(task.task.name, "failed").inc(failed)
                if time.monotonic() - self._reported > _REPORT_INTERVAL_S:
                    await self._report()
                    await threads.short(self._folder.require_room, self._record.tenant)
        await threads.long(self._finish_rows, table)

    def _recount(self) -> Status:
        status = Status(state="running", total=self.status.total, warnings=self.status.warnings)
        for batch in journal.read(claims.journals(self._path)):
            _count(status, batch)
        return status

    def _finish_rows(self, table: Table) -> None:
        def results(file: BinaryIO) -> Iterator[Row]:
            for batch in journal.read(claims.journals(self._path)):
                if file.tell() > self._folder.max_bytes:
                    raise self._folder.too_large()
                yield from batch.results

        name = PurePosixPath(self._record.name)
        format = "tsv" if table.format == "csv" and name.suffix.lower() == ".tsv" else table.format
        done = self._final(
            state="done", result_name=f"{name.stem or 'result'}.{format}", media_type=output.MEDIA_TYPES[format]
        )
        self._folder.finish(self._id, done, lambda file: output.write(file, format, table, partial(results, file)))
        self.status = done

    def _final(self, **changes: object) -> Status:
        return self.status.model_copy(update={"error": None, "expires": time.time() + self._lifetime, **changes})

    async def _report(self) -> None:
        self._reported = time.monotonic()
        await threads.short(self._folder.report, self._id, self.status.model_copy())


def open_rows(task: RowTask, record: Record, path: Path) -> Table:
    """A job's input, to whose columns the task is then bound. Raises InvalidRequest."""
    table = rows.open_table(path, list(task.columns.values()), record.encoding, record.name)
    if table.columns or table.count:
        task.bind(table.columns)
    return table


def _count(status: Status, batch: Batch) -> int:
    """Add a batch to the status, and give its failed rows."""
    failed = sum(result["error"] is not None for result in batch.results)
    status.done += len(batch.results)
    status.failed_rows += failed
    status.flagged_rows += sum(bool(result["flags"]) for result in batch.results)
    status.input_tokens += batch.input_tokens
    status.output_tokens += batch.output_tokens
    status.models = sorted({*status.models, *batch.models})
    return failed


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
