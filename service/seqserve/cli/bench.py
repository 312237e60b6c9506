"""`seqserve bench`: measure a running server's throughput and latency."""

import importlib.util
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from seqserve.cli.fields import parse
from seqserve.errors import InvalidRequest, Unavailable

Number = TypeVar("Number", int, float)


def command(
    url: Annotated[
        str, typer.Option(envvar="SEQSERVE_URL", help="http(s)://HOST:PORT, or grpc(s)://HOST:PORT for gRPC.")
    ] = "http://127.0.0.1:8000",
    api_key: Annotated[str | None, typer.Option(envvar="SEQSERVE_API_KEY")] = None,
    model: Annotated[str | None, typer.Option(help="May be left out where only one model fits.")] = None,
    text: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="One request a line. By default, a few English sentences."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Translate into this language. Without it, the text goes to `generate`.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="The text's language, with --target.")] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="For a tensor model: one JSON object of inputs a line."),
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(help="A request field as NAME=VALUE, such as num_beams=4. Repeatable.")
    ] = None,
    clients: Annotated[
        str | None, typer.Option(help="Numbers of clients that each wait for their answer. By default 1,8,64.")
    ] = None,
    rate: Annotated[str | None, typer.Option(help="Rates of random arrivals a second, such as 10,25.")] = None,
    duration: Annotated[float, typer.Option(min=0.01, help="Seconds of sending at each load.")] = 10,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds after which a request counts as failed.")] = 120,
    json_file: Annotated[
        Path | None, typer.Option("--json", dir_okay=False, help="Write the results here; - is standard output.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Draw latency against throughput, as .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Measure a running server's throughput and latency."""
    from contextlib import aclosing

    import uvloop

    from seqserve.bench import report, workload
    from seqserve.bench.load import Measurement
    from seqserve.bench.sweep import connect, sweep

    client_counts = _numbers("--clients", clients or ("" if rate else "1,8,64"), int)
    rates = _numbers("--rate", rate or "", float)
    if not math.isfinite(duration + timeout):
        raise InvalidRequest("--duration and --timeout take a finite number of seconds.")
    _check_outputs(json_file, plot)
    if inputs and (text or target):
        raise InvalidRequest("--inputs is for tensor models, and --text and --target for the others. Choose one.")
    if source and not target:
        raise InvalidRequest("--source needs --target.")
    route, requests = workload.tensor_requests(inputs) if inputs else workload.text_requests(text, target)
    fields = {name: value for name, value in (("model", model), ("source", source)) if value}
    fields |= parse("--option", option)
    if "stream" in fields:
        raise InvalidRequest("Latency is measured to the whole reply. Leave out `stream`.")

    runs: list[Measurement] = []

    async def measure() -> None:
        async with aclosing(connect(url, api_key)) as client:
            calls = [client.prepare(route, request | fields) for request in requests]
            async for run in sweep(calls, client_counts, rates, duration, timeout):
                runs.append(run)

    try:
        uvloop.run(measure())
    finally:  # after Ctrl-C too, so that the runs which finished are not lost
        if runs:
            report.write({"url": url, "route": route, "fields": fields}, runs, json_file, plot)
    if not any(run.requests for run in runs):
        raise Unavailable("Every request failed. The server's log says why.")


def _numbers(flag: str, text: str, kind: Callable[[str], Number]) -> list[Number]:
    try:
        numbers = [kind(item) for item in text.split(",")] if text else []
        if all(0 < number < math.inf for number in numbers):
            return numbers
    except ValueError:
        pass
    raise InvalidRequest(f"{flag} takes numbers above zero, separated by commas, such as 1,8,64; not {text!r}.")


def _check_outputs(json_file: Path | None, plot: Path | None) -> None:
    """Before the runs, so that their results are not lost."""
    for file in (json_file, plot):
        if file and not file.parent.is_dir():
            raise InvalidRequest(f"Cannot write {file}: create the folder {file.parent} first.")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidRequest(f"--plot takes a file that ends in .png, .svg or .pdf, not {plot}.")
    if plot and not importlib.util.find_spec("matplotlib"):
        raise InvalidRequest("--plot needs matplotlib: run `pip install matplotlib`.")
