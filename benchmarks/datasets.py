"""Translate one text's lines as a dataset, by `seqserve run` and as a job, beside one request with all of them.

All must give the same translations. A command counts from its start to its end, with any model's load.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import seqserve
from benchmarks import harness

_REQUEST = "One request"


def _outputs(path: Path) -> list[str]:
    if path.suffix == ".parquet":
        return pq.read_table(path)["output"].to_pylist()
    return [json.loads(line)["output"] for line in path.read_bytes().splitlines()]


def main() -> None:
    args = harness.arguments(__doc__).parse_args()
    texts, answers = harness.lines(args.source, args.lines), []
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.serving(store := harness.exported(args.model, "int8")) as server,
        seqserve.connect(server.url) as models,
    ):
        pq.write_table(pa.table({"text": texts}), parquet := Path(folder, "in.parquet"))
        (jsonl := Path(folder, "in.jsonl")).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))

        def request() -> list[str]:
            return [each.text for each in models.translate(texts, "de", source="en").translations]

        def command(rows: Path, *source: object) -> Path:
            line = [sys.executable, "-m", "seqserve", "run", "translate", rows, *source, "--restart"]
            options = ["--set", "target=de", "--set", "source=en", "--output", output := rows.with_stem("out")]
            subprocess.run([*line, *options], check=True, capture_output=True)
            return output

        def job() -> Path:
            new = models.create_job("translate", parquet, options={"target": "de", "source": "en"})
            (output := parquet.with_stem("job")).write_bytes(models.job_result(models.wait_for_job(new.id).id))
            return output

        def measure(work: Callable[[], Path | list[str]]) -> float:
            seconds, result = harness.timed(work)
            answers.append(_outputs(result) if isinstance(result, Path) else result)
            assert answers[-1] == answers[0], "the translations differ"
            harness.note(f"{seconds:.2f} s")
            return seconds

        request()  # the server's first large request pays for fresh memory
        sides = {
            _REQUEST: request,
            "`seqserve run`, JSONL": partial(command, jsonl, "--url", server.url),
            "`seqserve run`, Parquet": partial(command, parquet, "--url", server.url),
            "`seqserve run`, Parquet, with no server": partial(command, parquet, "--model-store", store),
            "A job, Parquet": job,
        }
        times = harness.alternate(args.runs, {name: partial(measure, work) for name, work in sides.items()})
    rows = [[name, f"{len(texts) / each:.1f}", f"{times[_REQUEST] / each:.2f}"] for name, each in times.items()]
    harness.show([f"{len(texts):,} lines", "Lines a second", "Share of one request"], rows)


if __name__ == "__main__":
    main()
