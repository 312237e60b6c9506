"""On one GPU: seqserve through HTTP with default settings, beside CTranslate2 in process at its best ones.

Both sides get the same model, inputs and decoding options, and both tokenise and detokenise. A setting of
CTranslate2 counts only if its BLEU is near that of float32. `--device cpu` only rehearses the script.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import sacrebleu

from benchmarks import harness
from benchmarks.peers import ctranslate2_gpu
from benchmarks.peers.ctranslate2_gpu import Run, Setting
from seqserve.export import export_checkpoint

HEADER = ["Beams", "Decoder", "Tokens/s", "Ratio", "Alone, ms", "Ratio", "BLEU", "Less float32's", "Settings"]
_CALLERS = 8  # share the bulk, so that every front end has work
_BLEU_LOSS = 0.5

Decode = Callable[[list[str], dict], Run]


def through_http(server, texts: list[str], options: dict) -> Run:
    def post(part: list[str]) -> list[dict]:
        reply = server.http.post("/v1/generate", json={"input": part, **options}, timeout=None)
        return reply.raise_for_status().json()["outputs"]

    size = -(-len(texts) // _CALLERS)
    parts = [texts[start : start + size] for start in range(0, len(texts), size)]
    with ThreadPoolExecutor(_CALLERS) as callers:
        began = time.perf_counter()
        outputs = [each for part in (callers.map if len(parts) > 1 else map)(post, parts) for each in part]
        seconds = time.perf_counter() - began
    return Run([each["text"] for each in outputs], [each["token_ids"] for each in outputs], seconds)


@contextmanager
def seqserve(args, model: str, format: str, precision: str) -> Iterator[tuple[Decode, str]]:
    """Also yields what serves. A fallback is the first thing to know about a figure."""
    store = harness.WORK / f"{Path(model).name}-{format}-{precision}-{args.device}"
    folder = export_checkpoint(model, store, format=format, precision=precision).folder
    (folder.parent / "model.yaml").write_text(f"providers: [{args.device}]\ndevices: [0]\nworkers: 1\nengine: static\n")
    began = time.perf_counter()
    with harness.serving(store, "--require", "all") as server:
        seconds, [info] = time.perf_counter() - began, server.http.get("/v1/models").json()["models"]
        for warning in filter(None, [info["error"], *info["warnings"]]):
            print(f"{model}, {format}, {precision}: {warning}", flush=True)
        yield partial(through_http, server), f"{precision}, {info['engine']} engine, ready in {seconds:.0f} s"


def best_setting(measure: Callable[[Setting], float], precisions: list[str], rows: list[int]) -> Setting:
    """Each precision, then each batch size, then more streams. `measure` gives seconds, or infinity."""
    seconds: dict[Setting, float] = {}

    def best_of(*settings: Setting) -> Setting:
        for setting in settings:
            if setting not in seconds:
                seconds[setting] = measure(setting)
                print(f"  {seconds[setting]:6.2f} s  CTranslate2 with {setting}", flush=True)
        return min(seconds, key=seconds.__getitem__)

    best = best_of(*(Setting(precision, 1, rows[len(rows) // 2]) for precision in precisions))
    best = best_of(*(best._replace(rows=each) for each in rows))
    return best_of(best._replace(workers=2), best._replace(workers=4, rows=max(best.rows // 2, 1)))


def compare(args, model: str, peer: ProcessPoolExecutor) -> list[list[str]]:
    texts = [args.prefix + line for line in harness.lines(args.source, args.lines)]
    references = [harness.lines(args.references, args.lines)]
    searches = {beams: {"num_beams": beams, "max_new_tokens": 256, "early_stopping": beams > 1} for beams in args.beams}
    lone = texts[:: max(len(texts) // args.lone, 1)][: args.lone]

    def bleu(run: Run) -> float:
        return sacrebleu.corpus_bleu(run.texts, references).score

    with seqserve(args, model, args.formats[0], "float32") as (decode, _):
        exact = {beams: bleu(decode(texts, options)) for beams, options in searches.items()}
    tokenizer = max(harness.WORK.glob(f"{Path(model).name}-*-{args.device}/*/*/tokenizer.json"))
    converted = harness.converted(model)

    def theirs(setting: Setting, texts: list[str], options: dict) -> Run:
        return peer.submit(ctranslate2_gpu.decode, converted, tokenizer, args.device, setting, texts, options).result()

    def trial(beams: int, setting: Setting) -> float:
        run = theirs(setting, texts, searches[beams])
        return run.seconds if setting.precision == "float32" or bleu(run) > exact[beams] - _BLEU_LOSS else float("inf")

    precisions = peer.submit(ctranslate2_gpu.precisions, args.device).result()
    settings = {beams: best_setting(partial(trial, beams), precisions, args.rows) for beams in searches}
    rows = []
    for format in args.formats:
        with seqserve(args, model, format, args.precision) as (ours, serving):
            for beams, options in searches.items():
                sides = {f"seqserve, {format}": (ours, serving)}
                sides["CTranslate2"] = partial(theirs, settings[beams]), str(settings[beams])
                # The first round warms up: seqserve records a pool on its first use.
                rounds = [[decode(texts, options) for decode, _ in sides.values()] for _ in range(1 + args.runs)][1:]
                bulk = [statistics.median(run.seconds for run in runs) for runs in zip(*rounds, strict=True)]
                alone = [
                    statistics.median(decode([text], options).seconds for text in lone) for decode, _ in sides.values()
                ]
                for (name, (_, setting)), run, taken, one in zip(sides.items(), rounds[-1], bulk, alone, strict=True):
                    speed = f"{sum(map(len, run.ids)) / taken:,.0f}", f"{bulk[1] / taken:.2f}"
                    latency = f"{1000 * one:.1f}", f"{alone[1] / one:.2f}"
                    quality = f"{bleu(run):.2f}", f"{bleu(run) - exact[beams]:+.2f}"
                    rows.append([str(beams), name, *speed, *latency, *quality, setting])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, help="one input a line; by default newstest2014's English")
    parser.add_argument("references", nargs="?", type=Path, help="the right output for each line")
    parser.add_argument("--models", nargs="+", default=[harness.MODEL, "google/flan-t5-base"])
    parser.add_argument("--prefix", default=harness.PREFIX, help="put before every input")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--formats", nargs="+", choices=["onnx", "torchscript"], default=["onnx"])
    parser.add_argument("--precision", choices=["float16", "float32"], default="float16")
    parser.add_argument("--beams", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--rows", nargs="+", type=int, default=[512, 1024, 2048, 4096], help="batches for CTranslate2")
    parser.add_argument("--lines", type=int, help="use this many lines, evenly spread; by default all")
    parser.add_argument("--lone", type=int, default=30, help="how many lines are also sent one at a time")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs; the median is reported")
    args = parser.parse_args()
    if not args.source and (data := os.environ.get("SEQSERVE_TEST_DATA")):
        args.source, args.references = (Path(data, f"data/wmt14/newstest2014.en-de.{side}") for side in ("en", "de"))
    if not args.references:
        parser.error("give a file of sources and one of references, such as `sacrebleu -t wmt14/full -l en-de` echoes")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        for model in args.models:
            print(model, flush=True)
            harness.show(HEADER, compare(args, model, peer))


if __name__ == "__main__":
    main()
