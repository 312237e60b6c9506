"""The headline figures beside CTranslate2, from one run of `bulk` and `serving`, each against what we aim for."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import bulk, harness, serving

SUMMARIES = {"max_new_tokens": 141, "min_new_tokens": 55, "no_repeat_ngram_size": 3, "length_penalty": 2}  # BART's own
# The model, precision and beams, the ratio to reach, and the inputs of a sample. None is all of them.
BULK = {
    "int8-greedy": (harness.MODEL, "int8", 1, 1.7, None),
    "int8-beams": (harness.MODEL, "int8", 4, 1.7, None),
    "float32-greedy": (harness.MODEL, "float32", 1, 1.35, 1000),
    "float32-beams": (harness.MODEL, "float32", 4, 1.35, 256),
    "flan": ("google/flan-t5-base", "int8", 1, 1.5, 512),
    "bart": ("facebook/bart-large-cnn", "int8", 4, 1.5, 8),
}
SERVING = {
    "clients": {"requests_per_second": 2},
    "single": {"requests_per_second": 1.8},
    "arrivals": {"p50_ms": 4, "p99_ms": 3},
}
MOST_MEGABYTES, BLEU_MARGIN = 500, 0.2


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def rows(args: argparse.Namespace) -> Iterator[list[str]]:
    peer_bulk = None
    for name in filter(args.only.__contains__, BULK):
        model, precision, beams, target, sample = BULK[name]
        count = args.lines or (None if args.full and model == harness.MODEL else sample)
        summarising = [args.articles, "--prefix=", "--options", json.dumps(SUMMARIES), "--batches", 2, 4]
        flags = [*(summarising if name == "bart" else [args.source, args.references]), "--model", model, "--runs", 1]
        flags += ["--lines", count] if count else []
        ours, theirs = bulk.compare(bulk.arguments().parse_args(list(map(str, flags))), precision, beams).values()
        work = f"{Path(model).name}, {precision}, beam {beams}, {count or 'all'} inputs"
        speeds = ours.tokens_per_second, theirs.tokens_per_second
        ratio = speeds[0] / speeds[1]
        yield [
            work,
            "tokens/s",
            *(f"{each:,.0f}" for each in speeds),
            f"{ratio:.2f}",
            f"{target}",
            verdict(ratio >= target),
        ]
        if ours.bleu is not None:
            gap = ours.bleu - theirs.bleu
            goal = ["", ""] if count else [f"-{BLEU_MARGIN}", verdict(gap >= -BLEU_MARGIN)]  # a sample's is too noisy
            yield ["", "BLEU", f"{ours.bleu:.2f}", f"{theirs.bleu:.2f}", f"{gap:+.2f}", *goal]
        is_bounded, sizes = name.startswith("int8"), (ours.memory / 1e6, theirs.memory / 1e6)
        goal = [f"{MOST_MEGABYTES}", verdict(sizes[0] <= MOST_MEGABYTES)] if is_bounded else ["", ""]
        yield ["", "MB (our peak, its last)", *(f"{each:,.0f}" for each in sizes), "", *goal]
        peer_bulk = theirs.inputs_per_second if name == "int8-greedy" else peer_bulk
    for name in filter(args.only.__contains__, SERVING):
        settings = {"model": harness.MODEL, "prefix": harness.PREFIX, "lines": args.lines or 600, "runs": 1}
        loads = serving.Benchmarks(argparse.Namespace(source=args.source, peer_bulk=peer_bulk, **settings))
        figures = getattr(loads, name)()
        for figure, target in SERVING[name].items():
            ours, theirs = figures[figure]
            ratio = theirs / ours if figure.endswith("_ms") else ours / theirs
            yield [
                name,
                figure,
                f"{ours:,.1f}",
                f"{theirs:,.1f}",
                f"{ratio:.2f}",
                f"{target}",
                verdict(ratio >= target),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="English text, one sentence a line")
    parser.add_argument("references", type=Path, help="the same in German")
    parser.add_argument("articles", type=Path, help="English articles to summarise, one a line")
    parser.add_argument("--only", nargs="+", choices=[*BULK, *SERVING], default=[*BULK, *SERVING])
    parser.add_argument("--full", action="store_true", help="use every line in float32 too, as in int8")
    parser.add_argument("--lines", type=int, help="use this many inputs for everything, for a quick look")
    found = list(rows(parser.parse_args()))
    harness.show(["Work", "Figure", "seqserve", "CTranslate2", "Ratio", "Target", ""], found)


if __name__ == "__main__":
    main()
