"""Measurements as a table, as JSON, and as a plot of latency against throughput."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import rich
from rich import box
from rich.table import Table

from seqserve.bench.load import Measurement
from seqserve.errors import InvalidRequest


def write(asked: dict[str, object], runs: Sequence[Measurement], json_file: Path | None, picture: Path | None) -> None:
    """Print the table and write the files. The JSON file `-` is standard output, and takes the table's place."""
    document = msgspec.json.format(msgspec.json.encode(asked | {"runs": runs})).decode()
    if json_file == Path("-"):
        print(document)
    else:
        rich.print(table(runs))
    try:
        if json_file and json_file != Path("-"):
            json_file.write_text(document + "\n", encoding="utf-8")
        if picture and any(run.requests for run in runs):
            closed, arriving = [run for run in runs if run.clients], [run for run in runs if run.rate]
            plot({"Closed loop": closed, "Random arrivals": arriving}, picture)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {error.filename or 'the results'}: {error.strerror}.") from None


def load_name(clients: int | None, rate: float | None) -> str:
    return f"{rate:g}/s" if clients is None else f"{clients} client{'s' * (clients != 1)}"


def table(runs: Sequence[Measurement]) -> Table:
    result = Table("Load", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("Requests/s", "Tokens/s", "p50 ms", "p90 ms", "p99 ms", "Done", "Failed"):
        result.add_column(heading, justify="right", overflow="fold")
    for run in runs:
        result.add_row(
            load_name(run.clients, run.rate),
            f"{run.requests_per_second:,.1f}",
            f"{run.tokens_per_second:,.0f}",
            *("-" if latency is None else f"{latency:,.1f}" for latency in (run.p50_ms, run.p90_ms, run.p99_ms)),
            f"{run.requests:,}",
            ", ".join(f"{count:,} {code}" for code, count in run.failures.items()) or "0",
        )
    return result


def plot(curves: Mapping[str, Sequence[Measurement]], path: Path) -> None:
    """Draw each named series of runs, in the format that `path`'s suffix names. Needs matplotlib."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    for index, (name, runs) in enumerate(curves.items()):
        points = [(run.requests_per_second, run.p50_ms, run.p99_ms, run) for run in runs if run.p50_ms and run.p99_ms]
        if not points:
            continue
        throughputs, medians, tails, _ = zip(*points, strict=True)
        axes.plot(throughputs, medians, "o-", color=f"C{index}", label=f"{name}, p50")
        axes.plot(throughputs, tails, ".--", color=f"C{index}", alpha=0.6, label=f"{name}, p99")
        for throughput, median, _, run in points:
            label = load_name(run.clients, run.rate)
            axes.annotate(label, (throughput, median), (5, -10), textcoords="offset points", size=7, color=f"C{index}")
    axes.set(xlabel="Requests a second", ylabel="Latency (ms)", yscale="log")
    axes.margins(0.15, 0.1)
    axes.set_xlim(left=0)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    figure.savefig(path)
