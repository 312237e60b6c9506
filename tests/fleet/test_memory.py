"""The budget holds against what cannot be planned, and on a GPU."""

import asyncio
from types import SimpleNamespace

from onnx import TensorProto, helper

from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.memory import Memory, Resident
from seqserve.telemetry import system
from tests.serving.support import put
from tests.support.server import serve

GIB = 2**30


def greedy() -> bytes:
    """Sorts as many random numbers as it is told to, which takes memory and time."""
    nodes = [
        helper.make_node("ConstantOfShape", ["count"], ["zeros"]),
        helper.make_node("RandomUniformLike", ["zeros"], ["numbers"]),
        helper.make_node("TopK", ["numbers", "count"], ["sorted", "places"]),
        helper.make_node("Size", ["sorted"], ["size"]),
    ]
    count = helper.make_tensor_value_info("count", TensorProto.INT64, [1])
    size = helper.make_tensor_value_info("size", TensorProto.INT64, [])
    graph = helper.make_graph(nodes, "greedy", [count], [size])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def test_a_worker_that_outgrows_the_budget_is_replaced_and_fails_one_request(tmp_path):
    put(tmp_path, "greedy", 1, greedy())
    with serve(tmp_path, "--memory", "400MiB") as server:

        def predict(count):
            return server.http.post("/v1/predict", json={"inputs": {"count": [count]}})

        assert predict(60_000_000).json()["code"] == "internal"
        assert server.events("worker over budget")
        assert predict(5).json()["outputs"] == {"size": 5}


class FakeSession(SimpleNamespace):
    __hash__ = object.__hash__


def test_a_gpu_s_least_recently_used_model_makes_room(monkeypatch):
    def resident(name, last_used):
        version = StoredVersion(1, None, (), name)
        snapshot = SimpleNamespace(state="ready", manifest=None, loaded=SimpleNamespace(devices=1))
        queue = SimpleNamespace(is_used=False, last_used=last_used)
        workers = [SimpleNamespace(pid=2**22 + 1, load_seconds=1)] if last_used else []
        session = FakeSession(version=version, snapshot=snapshot, queue=queue, processes=workers, is_yielding=False)
        return Resident(Entry(StoredModel(name, {1: version}), True, True, {1: session}), session, 0)

    memory = Memory(8 * GIB, lambda leaving, reason: memory.residents.pop(leaving.session))
    memory.residents = {each.session: each for each in (resident("new", 3), resident("old", 1), resident("mid", 2))}
    monkeypatch.setattr(system, "gpus", lambda: [system.Gpu(0, len(memory.residents) * GIB, 3 * GIB, None)])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    asyncio.run(memory.make_room(resident("wanted", 0)))
    assert [each.entry.stored.name for each in memory.residents.values()] == ["new", "mid"]
