"""`forecast` through HTTP, beside chronos-forecasting in process at its best batch size and number of threads.

The series are windows of one column of a table, no two alike. Both sides give all nine quantiles for 64 steps.
The error is that of the median on the 64 values that follow each window.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import numpy as np
import torch
from chronos import BaseChronosPipeline

from benchmarks import harness
from seqserve.contracts.forecasts import MAX_CONTEXT, ForecastFileRequest
from seqserve.series import table

HORIZON, CLIENTS, SERIES_PER_REQUEST, ALONE = 64, 4, 32, 40


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def ask(connection: HTTPConnection, series: np.ndarray) -> list[list[float]]:
    connection.request("POST", "/v1/forecast", msgspec.json.encode({"series": series.tolist(), "horizon": HORIZON}))
    return [each["values"] for each in msgspec.json.decode(connection.getresponse().read())["forecasts"]]


def served(address: str, series: np.ndarray) -> np.ndarray:
    def send(start: int) -> list[list[float]]:
        return ask(HTTPConnection(address), series[start : start + SERIES_PER_REQUEST])

    with ThreadPoolExecutor(CLIENTS) as clients:
        return np.concatenate(list(clients.map(send, range(0, len(series), SERIES_PER_REQUEST))))


def served_alone(address: str, series: np.ndarray) -> float:
    connection = HTTPConnection(address)
    return statistics.median(seconds(partial(ask, connection, each[None])) for each in series[:ALONE])


def in_process(pipeline: BaseChronosPipeline, series: np.ndarray, size: int, threads: int) -> np.ndarray:
    torch.set_num_threads(threads)
    return torch.cat([pipeline.predict(batch, HORIZON)[:, 4] for batch in torch.tensor(series).split(size)]).numpy()


def in_process_alone(pipeline: BaseChronosPipeline, series: np.ndarray, threads: int) -> float:
    runs = (partial(in_process, pipeline, each[None], 1, threads) for each in series[:ALONE])
    return statistics.median(map(seconds, runs))


def measure(
    pipeline: BaseChronosPipeline, addresses: dict[str, str], windows: np.ndarray, runs: int
) -> list[list[str]]:
    series, truth, cores = windows[:, :-HORIZON], windows[:, -HORIZON:], harness.cores()
    size = min((8, 16, 32, 64, 128), key=lambda size: seconds(partial(in_process, pipeline, series[:128], size, cores)))
    threads = min({1, cores}, key=partial(in_process_alone, pipeline, series))
    peer = f"chronos-forecasting (batches of {size}; alone on {threads} threads)"
    bulk = {peer: partial(in_process, pipeline, series, size, cores)}
    bulk |= {name: partial(served, address, series) for name, address in addresses.items()}
    single = {peer: partial(in_process_alone, pipeline, series, threads)}
    single |= {name: partial(served_alone, address, series) for name, address in addresses.items()}
    errors = {name: np.nanmean(np.abs(work() - truth)) for name, work in bulk.items()}  # which also warms each side
    taken = harness.alternate(runs, {name: partial(seconds, work) for name, work in bulk.items()})
    alone = harness.alternate(runs, single)
    return [
        [
            f"{series.shape[1]}",
            name,
            f"{len(series) / taken[name]:.0f} ({taken[peer] / taken[name]:.2f} times)",
            f"{1000 * alone[name]:.2f} ({alone[name] / alone[peer]:.2f} of it)",
            f"{errors[name]:.4f} ({errors[name] / errors[peer] - 1:+.1%})",
        ]
        for name in bulk
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a table with one column of over 2,200 values")
    parser.add_argument("--model", default="amazon/chronos-bolt-tiny", help="a hub id or a checkpoint folder")
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 512, 2048], help="of the histories")
    parser.add_argument("--series", type=int, default=512, help="the most windows of each length")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs; the median is reported")
    options = parser.parse_args()
    [history] = table.read(options.source, ForecastFileRequest(file=b"", name=options.source.name)).histories
    pipeline, rows = BaseChronosPipeline.from_pretrained(options.model), []
    with ExitStack() as stack:
        addresses = {
            f"seqserve, {precision}": stack.enter_context(harness.serving(store)).url.removeprefix("http://")
            for precision in ("int8", "float32")
            for store in [harness.exported(options.model, precision)]
        }
        for length in options.lengths:
            windows = np.lib.stride_tricks.sliding_window_view(history.last(MAX_CONTEXT), length + HORIZON)
            spread = windows[:: max(len(windows) // options.series, 1)][: options.series]
            rows += measure(pipeline, addresses, spread, options.runs)
    harness.show(["Steps", "Side", "Series a second", "One series, ms", "Mean absolute error"], rows)


if __name__ == "__main__":
    main()
