"""Bulk throughput: seqserve through HTTP with default settings, beside CTranslate2 in process at its best ones.

Both sides get the same model, inputs, precision, cores and decoding options, and both tokenise and detokenise.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import sacrebleu

from benchmarks import harness
from benchmarks.peers.batch_decoders import Run, Setting, isolated, with_ctranslate2, with_transformers

HEADER = ["Precision", "Beams", "Decoder", "Inputs/s", "Tokens/s", "BLEU", "Our ids", "PSS MB", "Ratio", "Settings"]
_INPUTS_A_REQUEST = 4096


def through_http(store: Path, texts: list[str], options: dict) -> Run:
    """On a fresh server, with its peak memory."""

    def send() -> tuple[list[dict], float]:
        began, outputs = time.perf_counter(), []
        for start in range(0, len(texts), _INPUTS_A_REQUEST):
            request = {"input": texts[start : start + _INPUTS_A_REQUEST], **options}
            response = server.http.post("/v1/generate", json=request, timeout=None)
            outputs += response.raise_for_status().json()["outputs"]
        return outputs, time.perf_counter() - began

    with harness.serving(store) as server:
        (outputs, seconds), peak = harness.with_peak_memory(server, send)
    return Run([each["text"] for each in outputs], [each["token_ids"] for each in outputs], seconds, peak)


def best_setting(peer, texts: list[str], options: dict, batches: list[int]) -> Setting:
    """Try each batch size, then each other switch. The inputs are of like length, as in a large sorted set."""
    count, cores = harness.cores() * max(batches), harness.cores()
    middle = max(len(texts) - count, 0) // 2
    sample = sorted(texts, key=len)[middle : middle + count]
    tried = []

    def best_of(*settings: Setting) -> Setting:
        for setting in settings:
            tried.append((isolated(peer, setting, sample, options).seconds, setting))
            print(f"  {tried[-1][0]:6.2f} s  CTranslate2 with {setting}", flush=True)
        return min(tried, key=lambda each: each[0])[1]

    best = best_of(*(Setting(batch, cores, 1) for batch in batches))
    best = best_of(replace(best, workers=1, threads=cores))
    for switch in [{"CT2_FORCE_CPU_ISA": "AVX512"}] * _has_avx512() + [{"CT2_USE_MKL": "0"}]:
        best = best_of(replace(best, environment=best.environment | switch))
    return best


def _has_avx512() -> bool:
    from numpy._core._multiarray_umath import __cpu_features__

    return __cpu_features__.get("AVX512_SKX", False)


@dataclass
class Result:
    """One decoder's figures, with the median of its times."""

    inputs_per_second: float
    tokens_per_second: float
    bleu: float | None
    same_as_ours: int  # outputs
    memory: int
    settings: str


def compare(args: argparse.Namespace, precision: str, beams: int) -> dict[str, Result]:
    store = harness.exported(args.model, precision)
    texts = [args.prefix + line for line in harness.lines(args.source, args.lines)]
    options = {"num_beams": beams, "max_new_tokens": 256, "early_stopping": beams > 1} | args.options
    peer = partial(with_ctranslate2, harness.converted(args.model), max(store.glob("*/*/tokenizer.json")), precision)

    remembered = harness.WORK / f"{store.name}-beams{beams}.json"
    if args.tune or not remembered.exists():
        batches = args.batches or [max(rows // beams, 1) for rows in (16, 32, 64, 128)]
        remembered.write_text(json.dumps(vars(best_setting(peer, texts, options, batches))))
    best = Setting(**json.loads(remembered.read_text()))
    best.batch = min(best.batch, -(-len(texts) // best.workers))  # or a small sample would leave a worker idle
    settings = {"seqserve": "defaults", "CTranslate2": best}
    sides = {
        "seqserve": partial(through_http, store, texts, options),
        "CTranslate2": partial(isolated, peer, settings["CTranslate2"], texts, options),
    }
    if args.transformers and precision == "float32":
        settings["transformers"] = Setting(32, 1, harness.cores())
        sides["transformers"] = partial(
            isolated, with_transformers, args.model, settings["transformers"], texts, options
        )
    rounds = [{name: run() for name, run in sides.items()} for _ in range(args.runs)]

    references = [harness.lines(args.references, args.lines)] if args.references else None
    results = {}
    for name, run in rounds[-1].items():
        seconds = statistics.median(each[name].seconds for each in rounds)
        bleu = sacrebleu.corpus_bleu(run.texts, references).score if references else None
        same = sum(map(list.__eq__, run.ids, rounds[-1]["seqserve"].ids))
        speeds = len(texts) / seconds, sum(map(len, run.ids)) / seconds
        results[name] = Result(*speeds, bleu, same, run.memory, str(settings[name]))
    rows = [
        [
            *(precision, str(beams), name, f"{each.inputs_per_second:.3g}", f"{each.tokens_per_second:.0f}"),
            *(
                f"{each.bleu:.2f}" if references else "",
                f"{each.same_as_ours}/{len(texts)}",
                f"{each.memory / 1e6:.0f}",
            ),
            *(f"{each.tokens_per_second / results['CTranslate2'].tokens_per_second:.2f}", each.settings),
        ]
        for name, each in results.items()
    ]
    harness.show(HEADER, rows)
    return results


def arguments() -> argparse.ArgumentParser:
    parser = harness.arguments(__doc__)
    parser.add_argument("references", nargs="?", type=Path, help="the right output for each line, for BLEU")
    parser.add_argument("--precision", nargs="+", default=["int8", "float32"])
    parser.add_argument("--beams", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--options", type=json.loads, default={}, help="further decoding options, as JSON")
    parser.add_argument("--tune", action="store_true", help="search CTranslate2's settings again")
    parser.add_argument("--batches", nargs="+", type=int, help="the batch sizes to search")
    parser.add_argument("--transformers", action="store_true", help="measure transformers.generate too, in float32")
    return parser


def main() -> None:
    args = arguments().parse_args()
    for precision in args.precision:
        for beams in args.beams:
            compare(args, precision, beams)


if __name__ == "__main__":
    main()
