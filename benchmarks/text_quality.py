"""What splitting and protecting cost in BLEU: `/v1/translate` beside the raw model, and documents beside lines.

python -m benchmarks.text_quality newstest2014.en newstest2014.de
python -m benchmarks.text_quality ntrex.en ntrex.de --documents DOCUMENT_IDS.tsv
"""

import argparse
from itertools import groupby
from pathlib import Path

import sacrebleu

from benchmarks import harness
from benchmarks.server import Server


def raw(server: Server, lines: list[str], target: str) -> list[str]:
    request = {"input": lines, "source_language": "en", "target_language": target}
    reply = server.http.post("/v1/generate", json=request, timeout=None).raise_for_status().json()
    return [output["text"] for output in reply["outputs"]]


def translated(server: Server, texts: list[str], target: str) -> list[str]:
    request = {"text": texts, "source": "en", "target": target}
    reply = server.http.post("/v1/translate", json=request, timeout=None).raise_for_status().json()
    return [translation["text"] for translation in reply["translations"]]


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

    with harness.serving(harness.exported(options.model, options.precision)) as server:
        by_line = translated(server, sources, options.target)
        if options.documents:
            ids = harness.lines(options.documents)
            references = documents(references, ids)
            whole = translated(server, documents(sources, ids), options.target)
            outputs = {"line by line": documents(by_line, ids), "whole documents": whole}
        else:
            outputs = {"/v1/generate": raw(server, sources, options.target), "/v1/translate": by_line}
    scores = {name: sacrebleu.corpus_bleu(texts, [references]).score for name, texts in outputs.items()}
    harness.show(["Sent as", "BLEU"], [[name, f"{score:.2f}"] for name, score in scores.items()])


if __name__ == "__main__":
    main()
