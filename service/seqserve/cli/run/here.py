"""A run that this process drives, with its own models or a server's."""

import asyncio
from contextlib import aclosing, suppress
from itertools import islice
from typing import BinaryIO

import seqserve
from seqserve.cli.run.checkpoint import Checkpoint, checkpoint
from seqserve.cli.run.plan import Run, Source
from seqserve.cli.run.report import Report
from seqserve.client import rows
from seqserve.client.models import Models
from seqserve.jobs.row_task import Input
from seqserve.rows import Table, output
from seqserve.store import journal

# The limits protect a server's other callers, and here there are none.
ALONE = {"load": "on_demand", "max_characters": 10**9, "max_file_units": 10**7, "max_file_characters": 10**9}
ALONE |= {"max_text_bytes": 1 << 30, "max_file_bytes": 1 << 30}


def run(plan: Run, source: Source, restart: bool, report: Report) -> None:
    table = plan.table
    with checkpoint(plan, restart) as kept, _models(source) as models:
        listed, stated = models.models().models, plan.options.get("version")
        if finished := kept.finished:
            with suppress(rows.VersionChanged):  # a whole output is replaced, so nothing is mixed
                rows.OneVersion(plan.task, finished.models).require_served(listed, stated)
                report.done, report.flagged, report.failed = finished.rows, finished.flagged, finished.failed
                return report.tell("note: This run has finished before; --restart does it again.")
        used: set[str] = set()
        for batch in kept.batches():
            report.count(batch.results)
            used.update(batch.models)
        (versions := rows.OneVersion(plan.task, used)).require_served(listed, stated)
        total = table.count
        resumed = [f"Going on after the {report.done:,} rows that are done."] if report.done else []
        for note in [*sorted(table.notes), *output.renamings(table.columns), *resumed]:
            report.tell(f"note: {note}")
        try:
            with kept.appending() as file, report.showing(total):
                used |= asyncio.run(_run(plan, table, models, versions, file, report))
        except BaseException:
            if report.done:
                report.tell(f"{report.done:,} of {total:,} rows are kept; the same command goes on from there.")
            raise
        models.close()
        return _finish(kept, table, sorted(used), report)


def _models(source: Source) -> Models:
    if source.store:
        return seqserve.open(source.store, **ALONE)  # type: ignore[arg-type]
    return seqserve.connect(source.url, source.api_key)


async def _run(
    plan: Run, table: Table, models: Models, versions: rows.OneVersion, file: BinaryIO, report: Report
) -> set[str]:
    """Gives the models that answered."""
    task, read, used = plan.task, plan.read, set[str]()
    rest = islice(table.rows(task.columns.values()), report.done, None)
    batches = task.batches((task.input(row, read) for row in rest), plan.batch_size)

    async def next_batch() -> list[Input] | None:
        return next(batches, None)

    async with aclosing(
        rows.batcher(models, task, versions, report.waits).run_all(next_batch, report.done)
    ) as answered:
        async for batch in answered:
            journal.append(file, batch)
            report.count(batch.results)
            used.update(batch.models)
    return used


def _finish(kept: Checkpoint, table: Table, models: list[str], report: Report) -> None:
    kept.write_output(table)
    kept.finish(models, report.done, report.flagged, report.failed)
