"""What checking and glossaries gain in BLEU, how many lines are flagged, and what they cost in speed.

python -m benchmarks.checks newstest2014.en newstest2014.de --terms terms.jsonl

Each line of the terms' file has a `source`, a `reference` and a `glossary`.
"""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import regex
import sacrebleu

from benchmarks import harness
from benchmarks.server import Server

Reply = dict[str, Any]
_TIMED_REQUESTS = 20


def translate(server: Server, target: str, text: str | list[str], **fields: Any) -> Reply:
    request = {"text": text, "source": "en", "target": target, **fields}
    reply: Reply = server.http.post("/v1/translate", json=request, timeout=None).raise_for_status().json()
    return reply


def bleu(translations: list[Reply], references: list[str]) -> str:
    return f"{sacrebleu.corpus_bleu([each['text'] for each in translations], [references]).score:.2f}"


def compare_modes(server: Server, target: str, sources: list[str], references: list[str], runs: int) -> None:
    replies: dict[str, Reply] = {}

    def seconds(mode: str) -> float:
        start = time.perf_counter()
        replies[mode] = translate(server, target, sources, checks=mode)
        return time.perf_counter() - start

    translate(server, target, sources[:64])
    times = harness.alternate(runs, {mode: partial(seconds, mode) for mode in ("off", "warn", "repair")})
    rows = []
    for mode, reply in replies.items():
        translations = reply["translations"]
        flags = Counter(flag for each in translations for flag in each["flags"])
        rows.append(
            [
                mode,
                bleu(translations, references),
                f"{sum(bool(each['flags']) for each in translations) / len(sources):.1%}",
                ", ".join(f"{flag} {count}" for flag, count in flags.most_common()),
                f"{reply['usage']['output_tokens'] / replies['off']['usage']['output_tokens']:.3f}",
                f"{times['off'] / times[mode]:.2f}",
            ]
        )
    harness.show(["checks", "BLEU", "Lines flagged", "Flags", "Tokens generated", "Speed"], rows)


def compare_glossaries(server: Server, target: str, cases: list[Reply]) -> None:
    """A term counts as used if the translation has it as whole words, in any letter case."""
    rows = []
    for name in ("none", "each line's own"):

        def one(case: Reply, name: str = name) -> Reply:
            glossary = None if name == "none" else case["glossary"]
            translation: Reply = translate(server, target, case["source"], glossary=glossary)["translations"][0]
            return translation

        with ThreadPoolExecutor(32) as pool:
            translations = list(pool.map(one, cases))
        used = [
            bool(regex.search(rf"(?i)(?<!\w){regex.escape(term)}(?!\w)", translation["text"]))
            for case, translation in zip(cases, translations, strict=True)
            for term in case["glossary"].values()
        ]
        rows.append([name, f"{sum(used) / len(used):.1%}", bleu(translations, [case["reference"] for case in cases])])
    harness.show(["Glossary", "Terms used", "BLEU"], rows)


def time_glossaries(server: Server, target: str, sentence: str, runs: int) -> None:
    """One sentence at a time, with terms that it does not have."""
    glossaries: dict[str, Any] = {}
    for size in (10, 10_000):
        entries = {f"term number {number}": f"Begriff {number}" for number in range(size)}
        stored = server.http.post("/v1/glossaries", json={"entries": entries}).raise_for_status().json()["id"]
        glossaries |= {f"{size} stored": stored, f"{size} in the request": entries}

    def milliseconds(glossary: Any) -> float:
        body = json.dumps({"text": sentence, "source": "en", "target": target, "glossary": glossary}).encode()
        start = time.perf_counter()
        for _ in range(_TIMED_REQUESTS):
            server.http.post("/v1/translate", content=body).raise_for_status()
        return 1000 * (time.perf_counter() - start) / _TIMED_REQUESTS

    times = harness.alternate(runs, {name: partial(milliseconds, each) for name, each in glossaries.items()})
    harness.show(["Terms", "ms a request"], [[name, f"{each:.1f}"] for name, each in times.items()])
    for stored in filter(lambda each: isinstance(each, str), glossaries.values()):
        server.http.delete(f"/v1/glossaries/{stored}")


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("reference", type=Path, help="the source's translation")
    parser.add_argument("--terms", type=Path, help="lines of JSON, to measure glossaries too")
    parser.add_argument("--target", default="de")
    options = parser.parse_args()
    sources, references = (harness.lines(path, options.lines) for path in (options.source, options.reference))

    with harness.serving(harness.exported(options.model, "int8")) as server:
        compare_modes(server, options.target, sources, references, options.runs)
        if options.terms:
            compare_glossaries(server, options.target, list(map(json.loads, harness.lines(options.terms))))
            time_glossaries(server, options.target, sources[0], options.runs)


if __name__ == "__main__":
    main()
