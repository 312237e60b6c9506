"""Requests that are small for the work they could cause: what each costs another caller, and the server's memory."""

import argparse
import gzip
import json
import socket
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import grpc
import httpx
import psutil

from benchmarks import harness
from seqserve.v1 import open_inference_pb2 as pb

PATIENCE = 4  # seconds after which a sender leaves
Send = Callable[[str, str], object]  # takes the URL and the gRPC address, and gives the outcome


def requests(model: str) -> dict[str, Send]:
    """By name. Making their bodies takes some seconds."""

    def translate(text: str, **fields: object) -> Send:
        body = {"model": model, "text": text, "target": "de", **fields}
        return partial(_post, "/v1/translate", json.dumps(body, ensure_ascii=False).encode(), {})

    def infer(tensor: pb.InferTensor, count: int = 1) -> Send:
        head, more = pb.InferRequest(model_name=model), pb.InferRequest(inputs=[tensor])
        message = head.SerializeToString() + count * more.SerializeToString()  # messages in a row are merged
        return partial(_call, "/inference.GRPCInferenceService/ModelInfer", message)

    image = f'<img src="data:image/png;base64,{"QUJD" * 15_000}">'
    news = " ".join(f"On day {day} the council met to talk about the new bridge over the river." for day in range(2000))
    strings = b'{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[13000000],"data":[%s"ab"]}]}'
    packed = gzip.compress(strings % (b'"ab",' * 12_999_999))
    numbers = pb.InferTensor(name="x", datatype="INT32", contents={"int_contents": [1] * 20_000_000})
    return {
        "HTML with a 60 KB image in a sentence": translate(
            f"<p><em>{'a fine word ' * 5}{image} {'and more words ' * 4}</em></p>", format="html"
        ),
        "300,000 × U+FDFA": translate("\ufdfa" * 300_000),
        "100,000 flag emoji": translate("🇩🇪" * 100_000),
        "100,000 lines of Hi": translate("Hi\n" * 100_000),
        "gzip of 13 million strings": partial(_post, f"/v2/models/{model}/infer", packed, {"content-encoding": "gzip"}),
        "A million empty gRPC inputs": infer(pb.InferTensor(), 10**6),
        "20 MB of int_contents": infer(numbers),
        "Slow POSTs to /languages": _slow_posts,
        "60 MiB to gRPC health": partial(
            _call, "/grpc.health.v1.Health/Check", b"\n\x80\x80\x80\x1e" + bytes(60 << 20)
        ),
        "Two documents with 16 beams": _twice(translate(news, num_beams=16)),
        "Two documents, greedy": _twice(translate(news)),
    }


def _post(path: str, body: bytes, headers: dict[str, str], url: str, grpc_address: str) -> object:
    try:
        return httpx.post(url + path, content=body, headers=headers, timeout=PATIENCE, trust_env=False).status_code
    except httpx.TransportError:
        return "left"


def _call(method: str, message: bytes, url: str, grpc_address: str) -> object:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(grpc_address, options) as channel:
        try:
            channel.unary_unary(method)(message, timeout=PATIENCE)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def _slow_posts(url: str, grpc_address: str) -> object:
    parts = urlsplit(url)
    with ExitStack() as stack:
        for _ in range(20):
            connection = stack.enter_context(socket.create_connection((parts.hostname, parts.port), PATIENCE))
            with suppress(OSError):
                connection.sendall(
                    b"POST /languages HTTP/1.1\r\nHost: a\r\nContent-Length: 8000000\r\n\r\n" + bytes(7 << 20)
                )
        time.sleep(1)
    return "left"


def _twice(send: Send) -> Send:
    def both(*where: str) -> object:
        (other := threading.Thread(target=send, args=where)).start()
        outcome = send(*where)
        other.join()
        return outcome

    return both


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    store, rows = harness.exported(harness.MODEL, "int8"), []
    heavy = requests(next(store.iterdir()).name)
    with harness.serving(store) as server, ThreadPoolExecutor(1) as sender:
        process = psutil.Process(server.process.pid)

        def ordinary() -> float:
            began = time.perf_counter()
            body = {"text": "The house is wonderful, and the garden is large.", "target": "de"}
            server.http.post("/v1/translate", json=body).raise_for_status()
            return time.perf_counter() - began

        alone = statistics.median(ordinary() for _ in range(20))
        for name, send in heavy.items():
            before, waits, sizes = harness.pss(process), [], []
            outcome = sender.submit(send, server.url, server.grpc_address)
            while not (waits and outcome.done()):
                waits.append(ordinary() - alone)
                sizes.append(harness.pss(process) - before)
            rows.append([name, str(outcome.result()), f"{max(waits):.2f} s", f"{max(sizes) / 1e6:.0f} MB"])
    harness.show(["Request", "Outcome", "Another's longest added wait", "Growth"], rows)


if __name__ == "__main__":
    main()
