"""The dynamic and tensor engines on a GPU, offline, on randomly initialised models. `pytest -m gpu` runs it on CUDA.

The other cases run the same code on a CPU: the standard-operator graphs, on torch tensors that are bound by pointer.
"""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from seqserve.contracts.messages import GenerateJob, ScoreJob, Search
from seqserve.runtimes import open_graph
from seqserve.runtimes.graph import failure
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Manifest
from tests.support.checkpoints import SENTENCES, add_model, exported, reference
from tests.support.engine import answers, reports
from tests.support.engine import engine as dynamic_engine
from tests.support.server import serve, wait_for
from tests.support.static import need_cuda
from tests.tensor.models import exported_model, onnx_model, predict, script_model, started, version_folder

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
formats = pytest.mark.parametrize("format", ["onnx", "torchscript"])


def need(device, format):
    if device == "cuda":
        need_cuda(format)


def engine_on(device, tmp_path, family, format, precision="float32", **settings):
    need(device, format)
    folder = exported(family, format, precision)
    if device == "cpu":
        return dynamic_engine(folder, form=-1, torch_tensors=True)
    shutil.copytree(
        folder, version_folder(tmp_path, {"providers": ["cuda"], "engine": "dynamic", **settings}), dirs_exist_ok=True
    )
    engine, loaded = started(tmp_path / "1")
    assert (loaded.providers[0], loaded.verified.form, loaded.devices) == (
        "cuda",
        "standard",
        torch.cuda.device_count(),
    )
    return engine


def sources(family):
    return [reference(family)[1](text).input_ids for text in SENTENCES[:4]]


def generated(family, source, **options):
    model = reference(family)[0]
    return model.generate(torch.tensor([source]), max_new_tokens=10, **options)[0, 1:].tolist()


@devices
@formats
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_float32_export_gives_the_tokens_of_transformers(tmp_path, device, format, family):
    searches = [{}, {"num_beams": 4}, {"num_beams": 3, "no_repeat_ngram_size": 2}, {"repetition_penalty": 1.5}]
    cases = list(zip(sources(family), searches, strict=True))
    jobs = [GenerateJob(n, source, Search(max_new_tokens=10, **options)) for n, (source, options) in enumerate(cases)]
    found = answers(engine_on(device, tmp_path, family, format), jobs, apart=2)
    expected = [generated(family, source, **options) for source, options in cases]
    assert [found[job.id].hypotheses[0].tokens for job in jobs] == expected


@devices
@formats
def test_a_float16_export_scores_close_to_transformers(tmp_path, device, format):
    source, target = sources("t5")[:2]
    logits = reference("t5")[0](torch.tensor([source]), labels=torch.tensor([target])).logits[0].detach()
    found = answers(engine_on(device, tmp_path, "t5", format, "float16"), [ScoreJob(0, source, target)])
    np.testing.assert_allclose(found[0].log_probs, logits.log_softmax(1)[range(len(target)), target], atol=0.15)


@devices
@formats
def test_state_stays_on_the_device_and_only_candidates_come_back(tmp_path, monkeypatch, device, format):
    engine, copied = engine_on(device, tmp_path, "t5", format), []
    for method in ("tolist", "numpy", "cpu"):
        real = getattr(torch.Tensor, method)
        monkeypatch.setattr(torch.Tensor, method, lambda t, real=real: copied.append(t.numel()) or real(t))
    searches = [Search(8, 8), Search(8, 8, num_beams=4), Search(8, 8, do_sample=True, top_k=5)]
    jobs = [GenerateJob(n, sources("t5")[n], search) for n, search in enumerate(searches)]
    assert all(len(answer.hypotheses[0].tokens) == 8 for answer in answers(engine, jobs).values())
    assert 0 < max(copied) < Manifest.read(exported("t5")).vocabulary_size / 2


@devices
def test_onnx_runtime_writes_into_a_torch_buffer_by_pointer(tmp_path, device):
    need(device, "onnx")
    folder = onnx_model(tmp_path, "(float[n] x) => (float[n] y, float[n] z) { y = Neg(x)\n z = Add(x, x) }")
    graph = open_graph(folder / "model.onnx", RuntimeOptions("onnx", {device: {}}, torch_tensors=True))
    x, buffer = torch.arange(3.0, device=graph.device), torch.zeros(5, device=graph.device)
    _, first = graph.run({"x": x}, {"y": buffer[1:4]})
    _, second = graph.run({"x": x.add_(1)}, {"y": buffer[1:4]})
    assert (buffer.tolist(), first.tolist(), second.tolist()) == ([0, -1, -2, -3, 0], [0, 2, 4], [2, 4, 6])
    assert second.device.type == device


@pytest.mark.gpu
@formats
def test_a_small_budget_shrinks_the_batch_and_every_job_is_answered(tmp_path, format):
    engine = engine_on("cuda", tmp_path, "t5", format, memory="256KiB")
    source = sources("t5")[0]
    steps = list(reports(engine, [GenerateJob(n, source, Search(max_new_tokens=10)) for n in range(64)]))
    assert max(step.batch_size for step in steps) < 64
    assert [answer.hypotheses[0].tokens for step in steps for answer in step.answers] == [generated("t5", source)] * 64


class Grows(nn.Module):
    def forward(self, size):
        return torch.ones(int(size[0]), device=size.device).sum()


@devices
def test_running_out_of_memory_fails_the_request_and_not_the_worker(tmp_path, device):
    need(device, "torchscript")
    engine, _ = started(script_model(tmp_path, Grows(), providers=[device]))
    (huge, small), _ = predict(engine, {"size": np.array([2**50])}, {"size": np.array([3])})
    assert (huge.code, small) == ("too_large", {"output_0": 3})


STICKY_ERRORS = {  # as CUDA 13's `cudaGetErrorString` gives them
    214: "uncorrectable ECC error encountered",
    220: "uncorrectable NVLink error detected during the execution",
    226: "Invalid access of peer GPU memory over nvlink or a hardware error",
    700: "an illegal memory access was encountered",
    702: "the launch timed out and was terminated",
    709: "context is destroyed",
    710: "device-side assert triggered",
    714: "hardware stack error",
    715: "an illegal instruction was encountered",
    716: "misaligned address",
    717: "operation not supported on global/shared address space",
    718: "invalid program counter",
    719: "unspecified launch failure",
    721: "tensor memory not completely freed",
    810: "the MPS client has been terminated by the server",
    911: "an async error has occured in external entity outside of CUDA",
    999: "unknown error",
}


@pytest.mark.parametrize(("code", "text"), STICKY_ERRORS.items())
def test_an_error_that_breaks_the_gpus_context_stops_the_worker(code, text):
    for message in (f"CUDA error: {text}", f"CUDA failure {code}: {text} ; GPU=0"):  # torch's, and ONNX Runtime's
        assert isinstance(failure(message, on_cuda=True), SystemExit)
        assert isinstance(failure(message, on_cuda=False), RuntimeError)


@pytest.mark.parametrize("text", ["out of memory", "invalid argument", "too many resources requested for launch"])
def test_an_error_that_leaves_the_context_whole_does_not(text):
    assert not isinstance(failure(f"CUDA error: {text}", on_cuda=True), SystemExit)


class FixedToTheCpu(nn.Module):
    def forward(self, x):
        return x + torch.ones(x.shape)


@pytest.mark.gpu
def test_auto_falls_back_to_the_cpu_for_a_module_that_is_fixed_to_it(tmp_path):
    need("cuda", "torchscript")
    _, loaded = started(script_model(tmp_path, FixedToTheCpu()))
    assert loaded.providers == ["cpu"] and "device built into its code" in loaded.warnings[0]


@pytest.mark.gpu
@formats
def test_a_tensor_model_batches_on_the_gpu(tmp_path, format):
    need("cuda", format)
    module, x = nn.Sequential(nn.Linear(8, 64), nn.LeakyReLU(), nn.Linear(64, 3)), torch.randn(4, 8)
    if format == "onnx":
        folder = exported_model(tmp_path, module, (x,), {"input": {0: "n"}, "output_0": {0: "n"}}, providers=["cuda"])
    else:
        folder = script_model(tmp_path, module, providers=["cuda"])
    engine, loaded = started(folder)
    results, sizes = predict(engine, *({"input": row[None].numpy()} for row in x))
    assert (loaded.providers[0], sizes) == ("cuda", [4])
    np.testing.assert_allclose(np.concatenate([each["output_0"] for each in results]), module(x).detach(), atol=1e-5)


@pytest.mark.gpu
@formats
def test_the_server_picks_cuda_and_runs_one_worker_per_gpu(tmp_path, format):
    need("cuda", format)
    add_model(tmp_path, format=format)
    with serve(tmp_path, env={"SEQSERVE_WORKERS": ""}) as server:
        reply = server.http.post("/v1/generate", json={"input": SENTENCES[0], "max_new_tokens": 10}).json()
        assert reply["outputs"][0]["token_ids"] == generated("t5", sources("t5")[0])
        info = server.http.get("/v1/models/t5").json()
        assert (info["providers"][0], info["engine"], info["warnings"]) == ("cuda", "static", [])
        wait_for(lambda: len(server.workers()) == torch.cuda.device_count(), "one worker per GPU")
