"""`seqserve run`: any task over the rows of a dataset, here, against a server or on Ray."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from seqserve.cli import client, fields
from seqserve.errors import InvalidRequest


def command(
    task: Annotated[str, typer.Argument(help="Such as translate, generate, score, predict or transcribe.")],
    inputs: Annotated[
        list[str], typer.Argument(help="JSONL, CSV or Parquet files, a folder, or a pattern; - is standard input.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", help="NAME.jsonl, .csv, .tsv or .parquet, or FOLDER/ for Parquet files.")
    ],
    column: Annotated[str | None, typer.Option(help="The input's column. By default the task's own field.")] = None,
    stated: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A field of the task, such as target=de.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The same as --set model=NAME.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Discard what an earlier run has done.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in a request, of which four are in flight.")] = 128,
    model_store: Annotated[str | None, typer.Option(help="Run this store's models here, with no server.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Ray: a cluster's address, auto, or local.")
    ] = None,
    url: client.Url = client.DEFAULT_URL,
    api_key: client.ApiKey = None,
) -> None:
    """Run a task on each row of a dataset, or on each of many files. Run it again to go on where it stopped."""
    from seqserve.cli.run import here, plan
    from seqserve.cli.run.report import Report
    from seqserve.jobs.row_task import option_value, with_own_column
    from seqserve.rows.buckets import is_address, public

    options: dict[str, Any] = {"model": model} if model else {}
    options |= fields.parse("--set", stated, partial(option_value, task))
    options, column = with_own_column(task, options, column)
    store = model_store if not model_store or is_address(model_store) else str(Path(model_store).absolute())
    source, report = plan.Source(store, url, api_key), Report()
    if bucket := next(filter(is_address, [*inputs, output]), None):
        if not ray:
            raise InvalidRequest(f"Only Ray reads and writes {bucket}; add --ray local, or copy the files here.")
        from seqserve.cli.run import lake

        lake.run(task, options, column, inputs, output, encoding, batch_size, source, ray, restart, report)
    else:
        with plan.planned(task, options, column, inputs, output, encoding, batch_size) as run:
            if ray:
                from seqserve.cli.run import cluster

                cluster.run(run, source, ray, restart, report)
            else:
                here.run(run, source, restart, report)
    report.summarize(public(output))
    if report.failed and report.failed == report.done:
        raise typer.Exit(1)
