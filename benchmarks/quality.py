"""What checks and glossaries gain in BLEU, and how well inline tags are placed. t5-small in int8, English to German.

python -m benchmarks.quality newstest2014.en newstest2014.de --terms terms.jsonl --tags tags.jsonl

Each line of `--terms` has a `source`, a `reference` and a `glossary`; of `--tags`, a `source` and a `reference` with
inline XML.
"""

import argparse
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any

import regex
import sacrebleu
from lxml import etree

import seqserve
from benchmarks import harness
from seqserve.contracts.schema import Translation

Case = dict[str, Any]


def translate(models: seqserve.Models, texts: list[str], **fields: Any) -> list[Translation]:
    return models.translate(texts, "de", source="en", **fields).translations


def bleu(translations: list[Translation], references: list[str]) -> str:
    return f"{sacrebleu.corpus_bleu([each.text for each in translations], [references]).score:.1f}"


def checks(models: seqserve.Models, sources: list[str], references: list[str]) -> None:
    rows = []
    for mode in ("warn", "repair"):
        translations = translate(models, sources, checks=mode)
        rows.append([mode, bleu(translations, references), f"{mean(bool(each.flags) for each in translations):.1%}"])
    harness.show([f"checks, {len(sources)} lines", "BLEU", "Lines flagged"], rows)


def glossaries(models: seqserve.Models, cases: list[Case]) -> None:
    """A term counts as used if the translation has it as whole words, in any letter case."""
    with ThreadPoolExecutor(32) as pool:
        guided = list(pool.map(lambda case: translate(models, [case["source"]], glossary=case["glossary"])[0], cases))
    rows = []
    for name, translations in {"none": translate(models, [case["source"] for case in cases]), "own": guided}.items():
        used = (
            bool(regex.search(rf"(?i)(?<!\w){regex.escape(term)}(?!\w)", translation.text))
            for case, translation in zip(cases, translations, strict=True)
            for term in case["glossary"].values()
        )
        rows.append([name, f"{mean(used):.1%}", bleu(translations, [case["reference"] for case in cases])])
    harness.show([f"Glossary, {len(cases)} lines", "Terms used", "BLEU"], rows)


def tags(models: seqserve.Models, cases: list[Case]) -> None:
    translations = translate(models, [case["source"] for case in cases], format="xml", outline_detection=False)
    scores: dict[str, list[float]] = {"not flagged": [], "flagged markup": []}
    for case, translation in zip(cases, translations, strict=True):
        kind = "flagged markup" if "markup" in translation.flags else "not flagged"
        scores[kind] += _element_scores(translation.text, case["reference"])
    rows = [[name, str(len(each)), f"{mean(each):.0f}"] for name, each in scores.items() if each]
    harness.show([f"Tags, {len(cases)} segments", "Elements", "Mean chrF"], rows)


def _element_scores(translation: str, reference: str) -> Iterator[float]:
    """The chrF of each of the reference's elements against the most alike of that name in the translation."""
    ours, theirs = (
        [(each.tag, "".join(each.itertext())) for each in etree.XML(f"<all>{text}</all>").iterdescendants()]
        for text in (translation, reference)
    )
    for name, wanted in theirs:
        yield max((sacrebleu.sentence_chrf(words, [wanted]).score for own, words in ours if own == name), default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="English, one sentence a line")
    parser.add_argument("reference", type=Path, help="its translation")
    parser.add_argument("--terms", type=Path)
    parser.add_argument("--tags", type=Path)
    parser.add_argument("--lines", type=int, default=500, help="of the source, evenly spread")
    parser.add_argument("--cases", type=int, default=150, help="of the terms and of the tags, evenly spread")
    options = parser.parse_args()

    with seqserve.open(harness.exported(harness.MODEL, "int8")) as models:
        checks(models, *(harness.lines(path, options.lines) for path in (options.source, options.reference)))
        for measure, path in ((glossaries, options.terms), (tags, options.tags)):
            if path:
                measure(models, list(map(json.loads, harness.lines(path, options.cases))))


if __name__ == "__main__":
    main()
