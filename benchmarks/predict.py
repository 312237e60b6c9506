"""`predict` on a model so small that the server is most of the cost: an LSTM of 32 units that reads 52 values.

The peers are in peers/tensor_servers.py, and each counts with the best of its settings. seqserve has its defaults, with
its log and metrics. The load comes from the programs `wrk` and `h2load`, on the same cores.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx.parser
import psutil

from benchmarks import harness
from benchmarks.server import wait_for
from seqserve.v1 import inference_pb2 as pb

UNITS, STEPS, HORIZON = 32, 52, 4
_GRAPH = f"""<ir_version: 9, opset_import: ["" : 18]> lstm (float[rows, {STEPS}, 1] x) => (float[rows, {HORIZON}] y) {{
    steps = Transpose <perm = [1, 0, 2]> (x)
    all, last = LSTM <hidden_size = {UNITS}> (steps, W, R)
    state = Flatten <axis = 2> (last)
    y = MatMul(state, head)
}}"""


def write_model(file: Path) -> None:
    model, random = onnx.parser.parse_model(_GRAPH), np.random.default_rng(0)
    for name, shape in {"W": (1, 4 * UNITS, 1), "R": (1, 4 * UNITS, UNITS), "head": (UNITS, HORIZON)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f"), name))
    file.parent.mkdir(parents=True)
    onnx.save(model, file)


class Load:
    """Each method gives requests a second, and fails if any request did."""

    def __init__(self, folder: Path, seconds: int) -> None:
        x = np.random.default_rng(1).normal(size=(1, STEPS, 1)).round(4)
        self._seconds, self._script, self._message = seconds, folder / "post.lua", folder / "message"
        body = json.dumps(json.dumps({"inputs": {"x": x.tolist()}}))
        header = 'wrk.headers["Content-Type"] = "application/json"'
        self._script.write_text(f'wrk.method = "POST"; wrk.body = {body}; {header}')
        tensor = pb.Tensor(datatype="FP32", shape=x.shape, data=x.astype("f").tobytes())
        message = pb.PredictRequest(inputs={"x": tensor}).SerializeToString()
        self._message.write_bytes(len(message).to_bytes(5) + message)

    def http(self, address: str, clients: int) -> float:
        flags = ["-t1", f"-c{clients}", f"-d{self._seconds}", "-s", self._script]
        said = subprocess.check_output(["wrk", *flags, f"http://{address}/v1/predict"], text=True)
        assert "Non-2xx" not in said and "Socket errors" not in said, said
        return float(re.search(r"Requests/sec: +([\d.]+)", said)[1])

    def grpc(self, address: str, clients: int) -> float:
        connections = min(clients, 8)
        flags = [f"-c{connections}", f"-m{clients // connections}", f"-D{self._seconds}", "-d", self._message]
        flags += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        said = subprocess.check_output(["h2load", *flags, f"http://{address}/seqserve.v1.Inference/Predict"], text=True)
        answered = int(re.search(r"(\d+) succeeded", said)[1])
        assert int(re.search(r"\((\d+)\) data", said)[1]) >= 4 * HORIZON * answered, said  # an error has no message
        return answered / self._seconds


@contextmanager
def peer(kind: str, model: Path, processes: int, batch: int = 1) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [sys.executable, "-m", "benchmarks.peers.tensor_servers", kind, model, str(address[1]), str(processes)]
    process = psutil.Popen(command, env=os.environ | {"PEER_BATCH": str(batch)})

    def is_listening() -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex(address)

    try:
        wait_for(is_listening, kind, 30)
        yield "{}:{}".format(*address)
    finally:
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--protocols", default="http,grpc")
    arguments, flags = parser.parse_known_args()  # the rest are the server's
    cores, rows = harness.cores(), []
    peers = {
        "http": {"fastapi": [(1,), (cores,)], "mosec": [(1, 1), (1, 32), (cores, 16)]},
        "grpc": {"grpc": [(1,), (cores,)]},
    }
    with tempfile.TemporaryDirectory() as folder:
        write_model(model := Path(folder, "store", "lstm", "1", "model.onnx"))
        load = Load(Path(folder), arguments.seconds)
        for protocol in arguments.protocols.split(","):
            with ExitStack() as stack:
                server = stack.enter_context(harness.serving(model.parents[2], *flags))
                sides = {("seqserve",): server.grpc_address if protocol == "grpc" else server.url.partition("//")[2]}
                for kind, settings in peers[protocol].items():
                    sides |= {(kind, *each): stack.enter_context(peer(kind, model, *each)) for each in settings}
                send = getattr(load, protocol)
                for address in sides.values():
                    send(address, 64)  # to warm it
                busy, lone = (
                    harness.alternate(arguments.runs, {side: partial(send, at, clients) for side, at in sides.items()})
                    for clients in (64, 1)
                )
            for kind in ("seqserve", *peers[protocol]):
                rate, alone = (max(each for side, each in rates.items() if side[0] == kind) for rates in (busy, lone))
                rows.append([protocol, kind, f"{rate:,.0f}", f"{1000 / alone:.2f}"])
    harness.show(["Protocol", "Server", "Requests a second, 64 clients", "ms for a lone request"], rows)


if __name__ == "__main__":
    main()
