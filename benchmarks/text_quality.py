"""What splitting and protecting cost in BLEU: `/v1/translate` beside the raw model, and documents beside lines.

python -m benchmarks.text_quality newstest2014.en newstest2014.de
python -m benchmarks.text_quality ntrex.en ntrex.de --documents DOCUMENT_IDS.tsv
"""

import argparse
from itertools import groupby
from pathlib import Path

import sacrebleu

import seqserve
from benchmarks import harness


def raw(models: seqserve.Models, lines: list[str], target: str) -> list[str]:
    return [output.text for output in models.generate(lines, source_language="en", target_language=target).outputs]


def translated(models: seqserve.Models, texts: list[str], target: str) -> list[str]:
    return [translation.text for translation in models.translate(texts, target, source="en").translations]


def documents(lines: list[str], ids: list[str]) -> list[str]:
    """Each on one line, so that nothing tells the server where a sentence ends."""
    groups = groupby(zip(ids, lines, strict=True), key=lambda entry: entry[0])
    return [" ".join(line for _, line in group) for _, group in groups]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="English, one sentence a line")
    parser.add_argument("reference", type=Path, help="its translation")
    parser.add_argument("--documents", type=Path, help="each line's document id")
    parser.add_argument("--target", default="de")
    parser.add_argument("--model", default=harness.MODEL)
    parser.add_argument("--precision", default="int8")
    options = parser.parse_args()
    sources, references = harness.lines(options.source), harness.lines(options.reference)

    with seqserve.open(harness.exported(options.model, options.precision)) as models:
        by_line = translated(models, sources, options.target)
        if options.documents:
            ids = harness.lines(options.documents)
            references = documents(references, ids)
            whole = translated(models, documents(sources, ids), options.target)
            outputs = {"line by line": documents(by_line, ids), "whole documents": whole}
        else:
            outputs = {"generate": raw(models, sources, options.target), "translate": by_line}
    scores = {name: sacrebleu.corpus_bleu(texts, [references]).score for name, texts in outputs.items()}
    harness.show(["Sent as", "BLEU"], [[name, f"{score:.2f}"] for name, score in scores.items()])


if __name__ == "__main__":
    main()
