"""`seqserve run` and a job beside one large request to the same server; with --memory, the command's peak memory.

python -m benchmarks.datasets newstest2014.en
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import seqserve
from benchmarks import harness

_ROWS_A_TEXT = 1000  # for memory. The others are empty, so that a million rows take seconds


def run(source: Path, *flags: str | Path) -> int:
    """Gives the command's peak memory, in bytes."""
    command = [sys.executable, "-m", "seqserve", "run", "translate", source, "--set", "target=de", "--set", "source=en"]
    output = source.with_name(f"out{source.suffix}")
    process = subprocess.Popen([*command, "--output", output, *flags, "--restart"])
    peak = 0
    while True:  # not from `wait4`, whose figure begins at this process's own size
        with suppress(OSError, IndexError):
            peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
        with suppress(subprocess.TimeoutExpired):
            assert process.wait(0.05) == 0
            return peak


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--store", type=Path, help="by default --model is exported in int8")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    texts = harness.lines(options.source, options.lines)
    store = options.store or harness.exported(options.model, "int8")
    with tempfile.TemporaryDirectory() as folder, harness.serving(store) as server:
        source = Path(folder, "in.parquet")
        if options.memory:
            for count in (10_000, 1_000_000):
                notes = [f"{texts[row % len(texts)]} {row}" for row in range(count)]
                cells = [None if row % _ROWS_A_TEXT else "Hello." for row in range(count)]
                pq.write_table(pa.table({"note": notes, "text": cells}), source)
                del notes, cells
                print(f"{count:,} rows: {run(source, '--url', server.url) / 1e6:.0f} MB")
            return
        pq.write_table(pa.table({"text": texts}), source)
        with seqserve.connect(server.url) as models:

            def job() -> None:
                new = models.create_job("translate", source, options={"target": "de", "source": "en"})
                models.job_result(models.wait_for_job(new.id).id)

            def rate(work: Callable[[], object]) -> Callable[[], float]:
                def measure() -> float:
                    began = time.perf_counter()
                    work()
                    return len(texts) / (time.perf_counter() - began)

                return measure

            models.translate(texts[:50], "de", source="en")
            sides = {
                "One request": rate(lambda: models.translate(texts, "de", source="en")),
                "seqserve run, with its start": rate(lambda: run(source, "--url", server.url)),
                "A job": rate(job),
            }
            rates = harness.alternate(options.runs, sides)
        rows = [[name, f"{value:.0f}", f"{value / rates['One request']:.0%}"] for name, value in rates.items()]
        harness.show(["", "Rows a second", "Of one request"], rows)


if __name__ == "__main__":
    main()
