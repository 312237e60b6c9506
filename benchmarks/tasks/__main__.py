"""Time every task through HTTP, gRPC, Python, a job and the command line, beside its fastest peer.

It prints the tables of docs/compare-performance.md, which describes the method, and fails if an answer is unlike the
peer's. Exports and the peers' best settings are kept in build/benchmarks.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from benchmarks.tasks import scaling
from benchmarks.tasks.cases import CASES, Case
from benchmarks.tasks.inputs import Inputs
from benchmarks.tasks.speed import INTERFACES, Comparison
from seqserve.tasks.table import TASKS

_SIZES = ["small", "large"]


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def _amount(case: Case, size: int) -> str:
    return f"{size:,} {case.unit}{'s' * (size > 1 and not case.unit.endswith('s'))}"


def _cell(ours: float, theirs: float) -> str:
    ratio = f"{theirs / ours:.2f}"
    return f"{_duration(ours)} ({ratio if float(ratio) >= 1 else f'**{ratio}**'})"


def speeds(cases: list[Case], inputs: Inputs, args: argparse.Namespace) -> None:
    rows = []
    for case in cases:
        with ExitStack() as stack:
            comparison = Comparison(case, inputs, stack)
            for index in map(_SIZES.index, args.sizes):
                cells = comparison.cells(size := case.sizes[index], args.interfaces, args.runs[index]).values()
                rows.append([f"`{case.task}`", _amount(case, size), *(_cell(*each) for each in cells), case.peer])
                harness.note("  ".join(rows[-1]))
    harness.show(["Task", "Input", *args.interfaces, "Peer"], rows)


def growth(cases: list[Case], inputs: Inputs, args: argparse.Namespace) -> None:
    rows, worst = [], 0.0
    for case in cases:
        usual, large = scaling.measure(case, inputs, args.runs)
        time, memory = large.seconds / usual.seconds, large.peak_bytes / usual.peak_bytes
        worst = max(worst, time, memory)
        row = [f"`{case.task}`", _amount(case, usual.size), _duration(usual.seconds), f"{time:.1f}"]
        rows.append([*row, f"{usual.peak_bytes / 1e6:,.0f} MB", f"{memory:.2f}"])
        harness.note("  ".join(rows[-1]))
    harness.show(["Task", "Usual input", "Its time", "Growth", "Peak memory", "Growth"], rows)
    if worst > scaling.MAX_GROWTH:
        sys.exit(f"A task grows {worst:.1f} times, and the bound is {scaling.MAX_GROWTH}.")


def main() -> None:
    assert CASES.keys() == TASKS.keys(), "every task needs a case in cases.py"
    parser = argparse.ArgumentParser("python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("english", type=Path, help="news in its order, one sentence a line; about 2,000 lines")
    parser.add_argument("german", type=Path, help="the same in German")
    parser.add_argument("clips", type=Path, help="a folder of WAV files of English speech, all in one format")
    parser.add_argument("series", type=Path, help="a CSV file whose last column has over 512 values")
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sizes", nargs="+", choices=_SIZES, default=_SIZES)
    parser.add_argument("--runs", nargs=2, type=int, default=[3, 1], help="for the small and the large input")
    parser.add_argument("--ten-times", action="store_true", help="show instead how time and memory grow")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(args.english, args.german, args.clips, args.series, Path(folder))
        (growth if args.ten_times else speeds)([CASES[name] for name in args.tasks], inputs, args)


if __name__ == "__main__":
    main()
