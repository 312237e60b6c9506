"""Heavy requests: what each costs another caller and the server's memory, and how soon its work ends with its caller.

Each gets a new server. Those here are small for the work they could cause, and those of largest.py fill a limit.
"""

import argparse
import gzip
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import onnx.parser
import psutil

from benchmarks import harness, largest
from benchmarks.senders import (
    HEALTH,
    INFER,
    Send,
    at_once,
    call,
    field,
    flood,
    from_another,
    post,
    post_json,
    slow_posts,
    timed,
)
from benchmarks.server import Server
from seqserve.v1 import inference_pb2 as own
from seqserve.v1 import open_inference_pb2 as pb

HEADER = ["Request", "Outcome", "Another's longest added wait", "Growth", "Work ends after"]
_NEGATE = '<ir_version: 9, opset_import: ["" : 18]> negate (float[rows, n] x) => (float[rows, n] y) { y = Neg(x) }'


def requests(model: str) -> dict[str, Send]:
    """By name. Making their bodies takes some seconds."""

    def translate(text: str, **fields: object) -> Send:
        body = {"model": model, "text": text, "target": "de", **fields}
        return post_json("/v1/translate", body)

    def infer(tensor: pb.InferTensor, count: int = 1) -> Send:
        head, more = pb.InferRequest(model_name=model), pb.InferRequest(inputs=[tensor])
        message = head.SerializeToString() + count * more.SerializeToString()  # messages in a row are merged
        return call(INFER, message)

    image = f'<img src="data:image/png;base64,{"QUJD" * 15_000}">'
    news = " ".join(f"On day {day} the council met to talk about the new bridge over the river." for day in range(2000))
    strings = b'{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[13000000],"data":[%s"ab"]}]}'
    packed = gzip.compress(strings % (b'"ab",' * 12_999_999))
    numbers = pb.InferTensor(name="x", datatype="INT32", contents={"int_contents": [1] * 20_000_000})
    line = {"text": "On Monday the council met to talk about the new bridge over the river.", "target": "de"}
    clauses = "the council met to talk about the new bridge, and " * 9
    page = {"text": " ".join(f"On day {day} {clauses}left." for day in range(8)), "target": "de"}
    return {
        "HTML with a 60 KB image in a sentence": translate(
            f"<p><em>{'a fine word ' * 5}{image} {'and more words ' * 4}</em></p>", format="html"
        ),
        "300,000 × U+FDFA": translate("\ufdfa" * 300_000),
        "100,000 flag emoji": translate("🇩🇪" * 100_000),
        "100,000 lines of Hi": translate("Hi\n" * 100_000),
        "gzip of 13 million strings": post(f"/v2/models/{model}/infer", packed, {"content-encoding": "gzip"}),
        "A million empty gRPC inputs": infer(pb.InferTensor(), 10**6),
        "20 MB of int_contents": infer(numbers),
        "Slow POSTs to /languages": slow_posts,
        "60 MiB to gRPC health": call(HEALTH, field(1, bytes(60 << 20))),
        "Two documents with 16 beams": at_once(2, translate(news, num_beams=16)),
        "Two documents, greedy": at_once(2, translate(news)),
        "A flood of sentences on 200 connections": flood(200, "/v1/translate", line),
        "A flood of sentences on 2,000 connections": flood(2000, "/v1/translate", line),
        "A flood of 4 KB on 4 connections": flood(4, "/v1/translate", page),
        "A flood of 4 KB on 2,000 connections": flood(2000, "/v1/translate", page),
        "A flood of 4 KB with 16 beams": flood(200, "/v1/translate", page | {"num_beams": 16}),
        "Three floods of sentences on 400 connections each": flood(1200, "/v1/translate", line, callers=3),
        "Twenty floods of sentences on 100 connections each": flood(2000, "/v1/translate", line, callers=20),
        "Three floods of 4 KB on 400 connections each": flood(1200, "/v1/translate", page, callers=3),
        "Three floods of 4 KB with 16 beams": flood(300, "/v1/translate", page | {"num_beams": 16}, callers=3),
        "A flood of 2,000 gRPC calls": call(
            "/seqserve.v1.Inference/Translate",
            own.TranslateRequest(text=[line["text"]], target="de").SerializeToString(),
            2000,
        ),
    }


def measure(server: Server, send: Send, ordinary: Send, other: Executor) -> list[str]:
    """The ordinary request is sent from the `other` process, which the sending of a heavy one cannot hold up."""
    first, where = psutil.Process(server.process.pid), (server.url, server.grpc_address)
    processes = [first, *first.children(recursive=True)]

    def total(read: Callable[[psutil.Process], float]) -> float:
        found = 0.0
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                found += read(process)
        return found

    def size() -> float:
        return total(lambda process: (memory := process.memory_info()).rss - memory.shared)

    def peak() -> float:
        most = 0.0
        while not outcome.done():
            most = max(most, size())
            time.sleep(0.005)
        return most

    def send_gently() -> object:
        os.nice(19)  # on Linux, this thread and those it starts; a real sender would not take the server's cores
        return send(*where)

    def wait() -> float:
        return other.submit(timed, ordinary, *where).result()

    def is_busy() -> bool:
        spent = total(lambda process: sum(process.cpu_times()[:2]))
        time.sleep(0.1)
        return total(lambda process: sum(process.cpu_times()[:2])) - spent > 0.025

    alone, waits = statistics.median(wait() for _ in range(5)), []
    while is_busy():
        pass
    before = size()
    with ThreadPoolExecutor(2) as threads:
        outcome = threads.submit(send_gently)
        growth = threads.submit(peak)
        while not (waits and outcome.done()):
            waits.append(wait() - alone)
            time.sleep(0.01)
    left = ended = time.perf_counter()
    while is_busy() and ended - left < 10:
        ended = time.perf_counter()
    grown = max(growth.result() - before, 0)
    return [str(outcome.result()), f"{max(*waits, 0):.2f} s", f"{grown / 1e6:.0f} MB", f"{ended - left:.1f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the requests whose names hold this expression")
    pattern, rows = parser.parse_args().pattern, []
    text, speech = harness.exported(harness.MODEL, "int8"), harness.exported("openai/whisper-tiny", "int8")
    model = next(text.iterdir()).name
    sentence = post_json("/v1/translate", {"text": "The house is wonderful, and the garden is large.", "target": "de"})
    small = {name: lambda send=send: send for name, send in requests(model).items()}
    with tempfile.TemporaryDirectory() as tensors, ProcessPoolExecutor(1, get_context("spawn")) as other:
        (folder := Path(tensors, "negate", "1")).mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(_NEGATE), folder / "model.onnx")
        for store, ordinary, makers in (
            (text, sentence, small | largest.texts(model)),
            (speech, largest.transcription("/v1/transcribe", 3), largest.recordings(next(speech.iterdir()).name)),
            (Path(tensors), post_json("/v1/predict", {"inputs": {"x": [[1]]}}), largest.tensors("negate")),
        ):
            for name, make in makers.items():
                if re.search(pattern, name):
                    with harness.serving(store) as server:
                        rows.append([name, *measure(server, make(), from_another(ordinary), other)])
                    print(*rows[-1], sep=" | ", flush=True)
    harness.show(HEADER, rows)


if __name__ == "__main__":
    main()
