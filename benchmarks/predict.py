"""`predict` on a model so small that the server is most of the cost: an LSTM of 32 units that reads 52 values.

The peers are in peers/tensor_servers.py, and each counts with the best of its settings. seqserve has its defaults, with
its log and metrics. The load comes from the programs `wrk` and `h2load`, on the same cores.
"""

import argparse
import json
import re
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness, lstm
from benchmarks.lstm import HORIZON, STEPS
from benchmarks.peers import processes
from seqserve.v1 import inference_pb2 as pb

_CORES = harness.cores()
_PEERS = {  # each with the processes and the batch sizes to try
    "HTTP": {
        "FastAPI and ONNX Runtime": ("fastapi", [(1, 1), (_CORES, 1)]),
        "mosec": ("mosec", [(1, 1), (1, 32), (_CORES, 16)]),
    },
    "gRPC": {"`grpc.aio` and ONNX Runtime": ("grpc", [(1, 1), (_CORES, 1)])},
}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--protocols", nargs="+", choices=_PEERS, default=list(_PEERS))
    arguments, flags = parser.parse_known_args()  # the rest are the server's
    model, rows = lstm.written(), []
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), arguments.seconds)
        for protocol in arguments.protocols:
            with ExitStack() as stack:
                server = stack.enter_context(harness.serving(model.parents[2], *flags))
                sides = {("seqserve",): server.grpc_address if protocol == "gRPC" else server.url.partition("//")[2]}
                for name, (kind, settings) in _PEERS[protocol].items():
                    for each in settings:
                        sides[name, *each] = stack.enter_context(processes.server("tensor_servers", kind, model, *each))
                send = getattr(load, protocol.lower())
                for address in sides.values():
                    send(address, 64)  # to warm it
                busy, lone = (
                    harness.alternate(arguments.runs, {side: partial(send, at, clients) for side, at in sides.items()})
                    for clients in (64, 1)
                )
            for name in ("seqserve", *_PEERS[protocol]):
                rate, alone = (max(each for side, each in rates.items() if side[0] == name) for rates in (busy, lone))
                rows.append([protocol, name, f"{rate:,.0f}", f"{1000 / alone:.2f} ms"])
    harness.show(["Protocol", "Server", "Requests a second, 64 clients", "A lone request"], rows)


if __name__ == "__main__":
    main()
