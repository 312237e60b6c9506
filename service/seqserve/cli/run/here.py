"""A run that this process drives, with its own models or a server's."""

from seqserve.cli.run import resume
from seqserve.cli.run.plan import Run, Source
from seqserve.cli.run.report import Report
from seqserve.client import rows


def run(plan: Run, source: Source, restart: bool, report: Report) -> None:
    with source.open() as models:
        served = models.models().models

        def work(start: int, used: set[str], keep: resume.Keep) -> None:
            versions = rows.OneVersion(plan.task, used)
            rows.run(models, plan.task, versions, plan.batches(start), start, keep, report.waits)
            models.close()

        resume.run(plan, restart, report, lambda: served, work)
