"""How well inline elements are placed: the mean chrF of each element's words against the reference element's.

python -m benchmarks.tags en-de.jsonl

Each line has a `source` and a `reference` with inline XML. All rows but the last are of the same translations: those
that the model gives first, with no other beam chosen for an element's sake.
"""

import argparse
import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from statistics import mean
from unittest import mock

import regex
from lxml import etree
from sacrebleu.metrics.chrf import CHRF

import seqserve
from benchmarks import harness
from seqserve.contracts.schema import TranslateReply
from seqserve.text import reranking
from seqserve.text.marked import Marked
from seqserve.text.splitting import placement
from seqserve.text.splitting.alignment import WORD

Call = tuple[Marked, Marked, Mapping[int, str]]
_CHRF = CHRF()


@cache
def chrf(words: str, reference: str) -> float:
    return float(_CHRF.sentence_score(words, [reference]).score)


def elements(segment: str) -> list[tuple[str, str]]:
    """The name and the text of each, after those of the whole segment."""
    return [(str(each.tag), "".join(map(str, each.itertext()))) for each in etree.XML(f"<all>{segment}</all>").iter()]


def scores(translation: str, reference: str) -> list[float]:
    """For each element of the reference. Those of one name are paired off, the most alike first."""
    ours, theirs = elements(translation)[1:], elements(reference)[1:]
    pairs = (
        (chrf(words, wanted), one, other)
        for one, (name, words) in enumerate(ours)
        for other, (same, wanted) in enumerate(theirs)
        if name == same
    )
    found: dict[int, float] = {}
    used = set()
    for score, one, other in sorted(pairs, reverse=True):
        if one not in used and other not in found:
            found[other] = score
            used.add(one)
    return [found.get(other, 0) for other in range(len(theirs))]


def best_scores(translation: str, reference: str) -> list[float]:
    """Of the best run of words anywhere in the segment, each element on its own. Long ones stay as they are placed."""
    text = elements(translation)[0][1]
    words = [word.span() for word in WORD.finditer(text)]
    best = []
    for (_, wanted), placed in zip(elements(reference)[1:], scores(translation, reference), strict=True):
        count = len(WORD.findall(wanted))
        edges = [
            (at, start, end)
            for at, (start, end) in enumerate(words)
            if end - start < 3 or any(text[index : index + 3] in wanted for index in range(start, end - 2))
        ]
        runs = {text[start:end] for first, start, _ in edges for last, _, end in edges if 0 <= last - first < count + 3}
        best.append(max([placed, *(chrf(run, wanted) for run in runs if count < 9 and placed < 100)]))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("segments", type=Path)
    parser.add_argument("--store", type=Path, help="by default, t5-small in int8")
    parser.add_argument("--target", default="de")
    options = parser.parse_args()
    rows = list(map(json.loads, harness.lines(options.segments)))
    calls: list[Call] = []
    place = placement.place

    def deferred(*call: *Call) -> str | None:
        calls.append(call)
        return place(*call) and f"\ue000{len(calls) - 1}\ue001"

    store = options.store or harness.exported(harness.MODEL, "int8")
    with mock.patch.object(placement, "place", deferred), seqserve.open(store) as models:
        sources = [row["source"] for row in rows]
        translate = partial(
            models.translate, sources, options.target, source="en", format="xml", outline_detection=False
        )
        chosen = translate()
        with mock.patch.object(reranking, "MIN_SIMILARITY", 0):
            first = translate()

    def measured(reply: TranslateReply, score: Callable[[str, str], list[float]]) -> list[str]:
        texts = (
            regex.sub("\ue000(\\d+)\ue001", lambda found: place(*calls[int(found[1])]) or "", each.text)
            for each in reply.translations
        )
        lines = [score(text, row["reference"]) for text, row in zip(texts, rows, strict=True)]
        return [f"{mean(each for line in lines for each in line):.1f}"]

    table = [
        ["seqserve's placing alone", *measured(first, scores)],
        ["best possible", *measured(first, best_scores)],
        ["seqserve", *measured(chosen, scores)],
    ]
    harness.show(["Placing", "chrF"], table)


if __name__ == "__main__":
    main()
