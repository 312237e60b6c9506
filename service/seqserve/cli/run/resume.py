"""A run into one file, which goes on from the rows that an earlier run has kept."""

from collections.abc import Callable
from contextlib import suppress

from seqserve.cli.run.checkpoint import checkpoint
from seqserve.cli.run.plan import Run
from seqserve.cli.run.report import Report, Tally
from seqserve.client.rows import OneVersion, VersionChanged
from seqserve.contracts.schema import ModelInfo
from seqserve.store import journal
from seqserve.store.journal import Batch

Keep = Callable[[Batch], None]
Work = Callable[[int, set[str], Keep], None]  # is given the first row to do, and the models of those before it


def run(plan: Run, restart: bool, report: Report, served: Callable[[], list[ModelInfo]], work: Work) -> None:
    def require_served(models: set[str]) -> None:
        if models:
            OneVersion(plan.task, models).require_served(served(), plan.options.get("version"))

    with checkpoint(plan, restart) as kept:
        if finished := kept.finished:
            with suppress(VersionChanged):  # a whole output is replaced, so nothing is mixed
                require_served(set(finished.models))
                report.done, report.flagged, report.failed = finished.rows, finished.flagged, finished.failed
                return report.has_finished_before()
        used: set[str] = set()

        def count(batch: Batch) -> None:
            report.count(Tally.of(batch.results))
            used.update(batch.models)

        def keep(batch: Batch) -> None:
            journal.append(file, batch)
            count(batch)

        for batch in kept.batches():
            count(batch)
        require_served(used)
        for note in plan.notes:
            report.tell(f"note: {note}")
        if report.done:
            report.goes_on()
        with report.showing(total := plan.table.count):
            with kept.appending() as file:
                if report.done < total:
                    work(report.done, set(used), keep)
            kept.write_output()
        return kept.finish(sorted(used), report.done, report.flagged, report.failed)
