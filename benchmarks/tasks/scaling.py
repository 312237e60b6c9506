"""How a task's time and the server's memory grow when one request through HTTP is ten times as large."""

import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from benchmarks import harness
from benchmarks.tasks import interfaces
from benchmarks.tasks.cases import Case
from benchmarks.tasks.inputs import Inputs

MAX_GROWTH = 12
_LIMITS = ["--max-values=16000000", "--max-text-bytes=32MiB"]  # which the larger table of series exceeds


class Cost(NamedTuple):
    size: int
    seconds: float
    peak_bytes: int


def measure(case: Case, inputs: Inputs, runs: Sequence[int]) -> tuple[Cost, Cost]:
    """At half of the table's large input, and at ten times that. Each is the median of so many `runs`."""
    with harness.serving(case.store(), *_LIMITS) as server:

        def cost(size: int) -> Cost:
            send = partial(interfaces.http, case, server.http, case.fields(inputs, size))
            (seconds, answers), peak = harness.with_peak_memory(server.process.pid, send, interval_s=0.2)
            assert len(answers) == size or case.task == "transcribe", f"{len(answers)} answers for {size} inputs"
            return Cost(size, seconds, peak)

        def median(size: int, count: int) -> Cost:
            return statistics.median_low(cost(size) for _ in range(count))

        cost(case.sizes[0])  # a warm-up
        return median(usual := case.sizes[1] // 2, runs[0]), median(10 * usual, runs[1])
