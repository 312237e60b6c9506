"""Many copies of one model, loaded on demand within a budget; and a document with one edit, from the result cache."""

import argparse
import os
import random
import shutil
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks import harness
from benchmarks.server import Server, serve
from seqserve.export import versions


def translate(server: Server, text: str, **fields: object) -> tuple[float, str]:
    """The seconds that it took, and the translation or the error's code."""
    began = time.perf_counter()
    reply = server.http.post("/v1/translate", json={"text": text, "target": "de", **fields}).json()
    return time.perf_counter() - began, reply.get("code") or reply["translations"][0]["text"]


def fleet(export: Path, texts: list[str], args: argparse.Namespace) -> list[list[str]]:
    names = [f"model-{number}" for number in range(args.models)]
    with tempfile.TemporaryDirectory(dir=export.parents[2]) as store:
        for name in names:
            shutil.copytree(export, Path(store, name, "1"), copy_function=os.link if args.link else shutil.copy)
        os.sync()
        began = time.perf_counter()
        with serve(Path(store), "--load", "on_demand", "--memory", f"{args.memory}MiB") as server:
            server.http.get("/health/ready").raise_for_status()
            ready, process = time.perf_counter() - began, psutil.Process(server.process.pid)
            idle = harness.pss(process)
            cold = [translate(server, texts[0], model=name)[0] for name in names[:10]]
            right = {text: translate(server, text, model=names[0])[1] for text in texts}
            deadline = time.monotonic() + args.seconds

            def client(seed: int) -> list[tuple[float, bool]]:
                choose, answers = random.Random(seed).choice, []
                while time.monotonic() < deadline:
                    seconds, answer = translate(server, text := choose(texts), model=choose(names))
                    answers.append((seconds, answer == right[text]))
                return answers

            with ThreadPoolExecutor(args.clients) as threads:
                running, peak = [threads.submit(client, seed) for seed in range(args.clients)], 0
                while not all(each.done() for each in running):
                    peak = max(peak, harness.pss(process))
                    time.sleep(0.05)
            for event in server.events("model failed")[:5]:
                print(event)
            answers = [answer for each in running for answer in each.result()]
            outcomes, evictions = Counter(is_right for _, is_right in answers), server.metric("model_evictions_total")
    return [
        [f"{args.models} models ready after", f"{ready:.1f} s"],
        ["PSS while idle", f"{idle / 1e6:.0f} MB"],
        ["A cold request: median, slowest", f"{statistics.median(cold):.2f} s, {max(cold):.2f} s"],
        ["Random traffic: right, lost or wrong", f"{outcomes[True]}, {outcomes[False]}"],
        ["Its slowest answer, and evictions", f"{max(answers)[0]:.1f} s, {evictions:.0f}"],
        [f"Its peak PSS, of {args.memory} MiB", f"{peak / 2**20:.0f} MiB"],
    ]


def edited(store: Path, texts: list[str]) -> list[list[str]]:
    """Documents of 100 sentences, each sent twice, the second time with one sentence replaced."""
    times = []
    with harness.serving(store, "--result-cache", "64MiB") as server:
        translate(server, "\n".join(texts[-20:]))
        for start in range(0, 909, 101):
            *document, other = texts[start : start + 101]
            first, _ = translate(server, "\n".join(document))
            second, _ = translate(server, "\n".join([*document[:50], other, *document[51:]]))
            times.append((first, second))
    first, second = map(statistics.median, zip(*times, strict=True))
    return [
        [
            "100 sentences, and again with one edited",
            f"{first:.3f} s, {second:.3f} s ({first / second:.1f} times sooner)",
        ]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="at least 1,000 English sentences, one a line")
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--memory", type=int, default=1500, help="the budget, in MiB")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=60, help="of random traffic")
    parser.add_argument("--link", action="store_true", help="hard links take no disk, but their workers share memory")
    args = parser.parse_args()
    store, texts = harness.exported(harness.MODEL, "int8"), harness.lines(args.source)
    rows = fleet(versions.latest(*store.iterdir()), texts[:20], args) + edited(store, list(dict.fromkeys(texts)))
    harness.show(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
