"""Small models whose answers are known, switches for faults in workers, and clients that run beside a test."""

import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.serving.faults.sitecustomize import CRASH

ENDLESS = {"input": "The house is wonderful.", "min_new_tokens": 500, "max_new_tokens": 500}  # 25 s while `slow`
SHORT = {"input": "Thank you.", "max_new_tokens": 4}
POISON = SHORT | {"seed": CRASH}


class Faults:
    """Give `env` to the server; `faults/sitecustomize.py` lists the switches."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.env = {"PYTHONPATH": str(Path(__file__).with_name("faults")), "FAULTS": str(folder)}

    @contextmanager
    def on(self, switch: str):
        (self._folder / switch).touch()
        try:
            yield
        finally:
            self.release(switch)

    def release(self, switch: str) -> None:
        (self._folder / switch).unlink(missing_ok=True)


def multiplier(factor: float) -> bytes:
    """y = factor * x."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 1]) for name in "xy")
    weights = [numpy_helper.from_array(np.float32([factor]), "factor")]
    graph = helper.make_graph([helper.make_node("Mul", ["x", "factor"], ["y"])], "multiplier", [x], [y], weights)
    return _serialized(graph)


def counter() -> bytes:
    """Counts up to `steps`, one at a time."""

    def scalar(name, kind=TensorProto.INT64):
        return helper.make_tensor_value_info(name, kind, [])

    nodes = [helper.make_node("Identity", ["go"], ["go_on"]), helper.make_node("Add", ["so_far", "one"], ["next"])]
    inputs = [scalar("turn"), scalar("go", TensorProto.BOOL), scalar("so_far")]
    body = helper.make_graph(nodes, "body", inputs, [scalar("go_on", TensorProto.BOOL), scalar("next")])
    constants = [numpy_helper.from_array(np.array(v), n) for n, v in {"zero": 0, "one": 1, "true": True}.items()]
    loop = helper.make_node("Loop", ["steps", "true", "zero"], ["count"], body=body)
    return _serialized(helper.make_graph([loop], "counter", [scalar("steps")], [scalar("count")], constants))


def _serialized(graph: onnx.GraphProto) -> bytes:
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def put(store: Path, name: str, version: int, content: bytes, file: str = "model.onnx") -> None:
    folder = store / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(content)


def multiply(server, name: str, **fields):
    return server.http.post("/v1/predict", json={"model": name, "inputs": {"x": [[1.0]]}, **fields})


def describe(server, name: str) -> dict:
    return server.http.get(f"/v1/models/{name}").json()


def post_later(server, path: str, body: dict) -> Future:
    future = Future()

    def post():
        try:
            future.set_result(server.http.post(path, json=body))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=post, daemon=True).start()
    return future


@contextmanager
def stream(server, body: dict, path: str = "/v1/generate"):
    """An iterator of each event's name and data. Leaving the block disconnects."""
    with server.http.stream("POST", path, json=body | {"stream": True}) as response:
        assert response.status_code == 200, response.read()
        lines = (line.partition(": ")[2] for line in response.iter_lines() if line.startswith(("event:", "data:")))
        yield ((name, json.loads(next(lines))) for name in lines)


@contextmanager
def traffic(send, clients: int = 2):
    """Call `send` again and again during the block, which gets the growing list of its results."""
    results, done = [], threading.Event()

    def run():
        while not done.wait(0.005):
            try:
                results.append(send())
            except Exception as error:
                results.append(error)

    threads = [threading.Thread(target=run) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield results
    finally:
        done.set()
        for thread in threads:
            thread.join()
