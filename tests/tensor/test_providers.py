"""A model never runs on the CPU in silence. Where a test needs GPUs, it stands in for the driver."""

from types import SimpleNamespace

import onnxruntime
import pytest

from seqserve.contracts.messages import Load
from seqserve.errors import ModelError
from seqserve.runtimes import providers
from seqserve.runtimes.bound import open_bound
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.config import ModelConfig
from seqserve.worker.loading import load
from tests.support.checkpoints import exported
from tests.tensor.models import onnx_model, started

GRAPH = "(float[n] x) => (float[n] y) { y = Abs(x) }"


@pytest.fixture
def gpus(monkeypatch):
    def show(count):
        monkeypatch.setattr(providers, "_gpu_count", lambda: count)

    show(0)
    return show


@pytest.fixture
def broken_cuda(monkeypatch, gpus):
    """As onnxruntime-gpu without its libraries: CUDA is listed, and a session that asks for it gets the CPU."""
    real, asked = onnxruntime.InferenceSession, []

    def session(model, options, wanted, **rest):
        asked.append(wanted)
        return real(model, options, ["CPUExecutionProvider"], **rest)

    gpus(2)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    return asked


@pytest.mark.parametrize("provider", ["cuda", "TensorrtExecutionProvider", "nonsense"])
def test_a_lone_provider_that_does_not_work_fails_the_load(tmp_path, gpus, provider):
    with pytest.raises(ModelError, match=r"provider cannot be used: (this ONNX Runtime has only|no NVIDIA).*add cpu"):
        started(onnx_model(tmp_path, GRAPH, providers=[provider]))


def test_torchscript_needs_a_gpu_for_cuda_too(gpus):
    with pytest.raises(ModelError, match="no NVIDIA driver with a visible GPU"):
        providers.choose(ModelConfig(providers=["cuda"]), "torchscript", 0)


def test_a_list_falls_back_and_says_so(tmp_path, gpus):
    _, loaded = started(onnx_model(tmp_path, GRAPH, providers=["cuda", "cpu"]))
    assert (loaded.providers, loaded.devices) == (["cpu"], 0)
    assert "The cuda provider cannot be used" in loaded.warnings[0]


def test_auto_without_a_gpu_is_the_cpu_and_needs_no_warning(tmp_path, gpus):
    _, loaded = started(onnx_model(tmp_path, GRAPH))
    assert (loaded.providers, loaded.warnings) == (["cpu"], [])


def test_the_runtimes_own_silent_fallback_is_caught(tmp_path, broken_cuda):
    with pytest.raises(ModelError, match="could not start cuda"):
        started(onnx_model(tmp_path, GRAPH, providers=["cuda"]))
    _, loaded = started(onnx_model(tmp_path, GRAPH))
    assert loaded.providers == ["cpu"] and "could not start cuda" in loaded.warnings[0]


def test_a_provider_that_starts_but_fails_on_the_model_gives_way(tmp_path, monkeypatch, broken_cuda):
    monkeypatch.setattr("seqserve.runtimes.onnx.check_starts", lambda session: None)
    _, first = started(folder := onnx_model(tmp_path, GRAPH))
    assert (first.providers, first.devices) == (["cpu"], 0)
    assert "The cuda provider cannot run this model" in first.warnings[0]
    broken_cuda.clear()
    started(folder, index=1, verified=first.verified)
    assert broken_cuda == [[("CPUExecutionProvider", {})]]


def test_options_device_and_memory_limit_reach_the_provider(tmp_path, broken_cuda):
    options = {"cuda": {"do_copy_in_default_stream": True}}
    started(onnx_model(tmp_path, GRAPH, provider_options=options, devices=[1], gpu_memory="1KiB"))
    passed = {"device_id": "1", "use_tf32": "0", "gpu_mem_limit": "1024", "do_copy_in_default_stream": "1"}
    assert broken_cuda[0] == [("CUDAExecutionProvider", passed)]


@pytest.mark.parametrize(("precision", "expected"), [("float32", "0"), ("float16", "1")])
def test_tf32_is_off_unless_the_export_is_float16(monkeypatch, broken_cuda, precision, expected):
    monkeypatch.setattr("seqserve.runtimes.onnx.check_starts", lambda session: None)
    monkeypatch.setattr(providers, "_check_torch_cuda", lambda: None)
    folder = exported("t5", "onnx", precision)
    broken_cuda.clear()
    with pytest.raises(ModelError, match="could not start cuda"):
        load(Load(str(folder), {"providers": ["cuda"], "engine": "dynamic"}, 1, 1 << 28))
    assert {asked[0][1]["use_tf32"] for asked in broken_cuda} == {expected}


@pytest.mark.parametrize(("stated", "expected"), [({}, "19"), ({"sdpa_kernel": "8"}, "8")])
def test_bound_graphs_keep_off_cudnns_attention_unless_a_kernel_is_stated(broken_cuda, tmp_path, stated, expected):
    recorder = SimpleNamespace(on=True, on_cuda=True, stream=64)
    with pytest.raises(ModelError, match="could not start cuda"):
        open_bound(onnx_model(tmp_path, GRAPH) / "model.onnx", RuntimeOptions("onnx", {"cuda": stated}), recorder)
    assert broken_cuda[0][0][1]["sdpa_kernel"] == expected


@pytest.mark.parametrize(
    ("provider", "words"), [("Tensorrt", ["True", "False"]), ("OpenVINO", ["True", "False"]), ("CoreML", ["1", "0"])]
)
def test_booleans_are_spelt_as_each_providers_parser_wants(tmp_path, monkeypatch, broken_cuda, provider, words):
    name = f"{provider}ExecutionProvider"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [name, "CPUExecutionProvider"])
    options = {provider: {"yes": True, "no": False, "count": 1}}
    started(onnx_model(tmp_path, GRAPH, providers=[provider, "cpu"], provider_options=options))
    [(asked, passed)] = broken_cuda[0]
    assert (asked, [passed["yes"], passed["no"]], passed["count"]) == (name, words, "1")


@pytest.mark.parametrize(("devices", "expected"), [([], [0, 1, 2, 0]), ([2, 1], [2, 1, 2, 1])])
def test_workers_take_the_gpus_in_turn(monkeypatch, gpus, devices, expected):
    gpus(3)
    monkeypatch.setattr(providers, "_check_torch_cuda", lambda: None)
    chosen = [providers.choose(ModelConfig(devices=devices), "torchscript", index)[0] for index in range(4)]
    assert [[session.torch_device for session in each] for each in chosen] == [[f"cuda:{n}", None] for n in expected]


def test_an_absent_gpu_is_named(gpus):
    gpus(2)
    with pytest.raises(ModelError, match="names GPU 2, but the visible ones are numbered 0 to 1"):
        providers.choose(ModelConfig(providers=["cuda"], devices=[2]), "torchscript", 0)
