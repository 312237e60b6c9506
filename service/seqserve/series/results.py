"""Forecasts as a table with a row for each series and step, and what to tell the user of them."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from seqserve import rows
from seqserve.contracts.forecasts import Forecast
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.rows import Row, csv, jsonl, parquet
from seqserve.series.columns import Columns
from seqserve.series.history import History

_DIGITS = 8  # a model's float32 has no more


def format_of(output: Path | None) -> str:
    """Raises InvalidRequest now, for what `write` could not do after all the work."""
    if not (format := rows.format_of(output.name) if output else "csv"):
        raise InvalidRequest(f"End the output's name in {', '.join(rows.SUFFIXES)}.")
    if format == "parquet":
        parquet.arrow()
    return format


def write(
    output: Path | None, format: str, columns: Columns, histories: Sequence[History], forecasts: Sequence[Forecast]
) -> None:
    has_names = len(histories) > 1 or bool(columns.by)
    names = ["series"] * has_names + ["time" if columns.time else "step", "forecast"]
    names += [f"q{level}" for level in forecasts[0].quantiles]

    def table() -> Iterator[Row]:
        for history, forecast in zip(histories, forecasts, strict=True):
            span = history.end, history.end + len(forecast.values)
            times = (format != "parquet" and history.labels(*span)) or history.times(*span)
            for time, *values in zip(times, forecast.values, *forecast.quantiles.values(), strict=True):
                cells = [history.name] * has_names + [time, *(float(f"{value:.{_DIGITS}g}") for value in values)]
                yield dict(zip(names, cells, strict=True))

    with output.open("wb") if output else nullcontext(sys.stdout.buffer) as file:
        if format == "parquet":
            schema = parquet.infer_schema(names, table())
            parquet.write(file, schema, (parquet.to_batch(chunk, schema) for chunk in parquet.chunks(table())))
        elif format == "jsonl":
            jsonl.write(file, table())
        else:
            csv.write(file, names, table(), "\t" if format == "tsv" else ",", ())
        file.flush()


def overview(histories: Sequence[History]) -> str:
    steps = sum(map(len, histories))
    missing = steps - sum(len(each.values) for each in histories)
    sizes = sorted({str(each.timeline.step) for each in histories if each.timeline})
    of_size = f" of {' or '.join(sizes[:3])}" if sizes else ""
    return f"Read {len(histories)} series: {steps} steps{of_size}, {missing} of them missing."


def warnings(histories: Sequence[History], forecasts: Sequence[Forecast]) -> list[str]:
    """One that several series have is given once."""
    owners = defaultdict(list)
    for history, forecast in zip(histories, forecasts, strict=True):
        for warning in (*history.warnings, *forecast.warnings):
            owners[warning].append(history.name)
    return [
        f"{quote(names[0])}{f' and {len(names) - 1} more' if names[1:] else ''}: {warning}"
        for warning, names in owners.items()
    ]
