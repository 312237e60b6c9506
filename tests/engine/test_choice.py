"""Which engine serves, and what it says when it is not the one that was wanted."""

import json
import shutil

import pytest
import torch

from seqserve.contracts.messages import GenerateJob, Load, Search
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Manifest
from seqserve.worker.generating import GeneratingLoader
from tests.support import whisper
from tests.support.checkpoints import exported
from tests.support.engine import answers, engine
from tests.support.static import need_cuda
from tests.tensor.models import started, version_folder

JOB = GenerateJob(0, [7, 12, 30, 9, 1], Search(max_new_tokens=8, num_beams=2))


def model(tmp_path, format="onnx", precision="float32", **settings):
    return shutil.copytree(exported("t5", format, precision), version_folder(tmp_path, settings), dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("chosen", "provider", "expected"),
    [
        ("auto", "cuda", ["recorded", "unrecorded", "standard"]),
        ("static", "cuda", ["recorded", "unrecorded", "standard"]),
        ("dynamic", "cuda", ["standard"]),
        ("auto", "tensorrt", ["standard"]),
        ("auto", "cpu", ["fused", "standard"]),
        ("static", "cpu", ["unrecorded", "fused", "standard"]),
    ],
)
def test_the_order_of_the_forms(chosen, provider, expected):
    config = ModelConfig(engine=chosen, operators="stock")
    loader = GeneratingLoader(Load(str(exported()), {}, 1, 1), config, Manifest.read(exported()))
    assert [form.name for form in loader.forms(RuntimeOptions("onnx", {provider: {}}))] == expected


@pytest.mark.parametrize("format", ["onnx", "torchscript"])
def test_static_serves_on_a_cpu_and_later_workers_follow(tmp_path, format):
    _, first = started(folder := model(tmp_path, format, engine="static", defaults={"num_beams": 2}))
    running, second = started(folder, index=1, verified=first.verified)
    assert (first.engine, second.engine, first.warnings) == ("static", "static", [])
    assert answers(running, [JOB]) == answers(engine(exported()), [JOB])


@pytest.mark.parametrize("family", ["whisper", "marian", "mbart50"])
@pytest.mark.parametrize("num_beams", [1, 3])
def test_the_check_allows_for_a_checkpoints_bans_and_forced_tokens(tmp_path, family, num_beams):
    folder = version_folder(tmp_path, {"engine": "static", "defaults": {"num_beams": num_beams}})
    shutil.copytree(whisper.exported() if family == "whisper" else exported(family), folder, dirs_exist_ok=True)
    _, loaded = started(folder)
    assert (loaded.engine, loaded.warnings) == ("static", [])


@pytest.mark.parametrize("fault", ["wrong numbers", "crash", "int8", "no graphs"])
def test_the_dynamic_engine_serves_where_the_static_one_cannot_and_says_so(tmp_path, fault):
    folder = model(tmp_path, precision="int8" if fault == "int8" else "float32", engine="static")
    if fault == "wrong numbers":
        step = folder / "step.static.onnx"
        step.write_bytes(step.read_bytes().replace(b'"\x04Relu', b'"\x04Tanh'))
    elif fault == "no graphs":
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | {"static": None}))
    running, loaded = started(folder, crashes=int(fault == "crash"))
    [warning] = loaded.warnings
    assert loaded.engine == "dynamic" and "static engine" in warning
    assert ("wrong answers" in warning) == (fault == "wrong numbers")
    assert answers(running, [JOB])[0].hypotheses


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("format", ["onnx", "torchscript"])
@pytest.mark.parametrize(("crashes", "form"), [(0, "recorded"), (1, "unrecorded"), (2, "standard")])
def test_auto_records_on_cuda_and_each_fallback_works(tmp_path, format, precision, crashes, form):
    need_cuda(format)
    running, loaded = started(model(tmp_path, format, precision, providers=["cuda"], memory="1GiB"), crashes=crashes)
    assert (loaded.verified.form, len(loaded.warnings)) == (form, crashes), loaded.warnings
    torch.cuda.empty_cache()
    found = answers(running, [GenerateJob(n, JOB.source, Search(8)) for n in range(300)])
    [expected] = answers(engine(exported()), [GenerateJob(0, JOB.source, Search(8))]).values()
    assert all(answer.hypotheses == expected.hypotheses for answer in found.values())
