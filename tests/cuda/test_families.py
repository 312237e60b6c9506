"""Every family loads and records on each generation of GPU, in both formats and precisions."""

from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

from seqserve.contracts.messages import Aligned, AlignJob
from seqserve.engine.sources import synthetic
from seqserve.errors import ModelError
from seqserve.export import export_checkpoint
from seqserve.runtimes.onnx import start
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Manifest
from tests.cuda import chronos
from tests.cuda.card import ARCHITECTURES, Card
from tests.cuda.support import FORMATS, exported, load, process
from tests.support import checkpoints, whisper
from tests.support.engine import answers
from tests.tensor.models import predict, started, version_folder

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module", params=ARCHITECTURES)
def call(request, tmp_path_factory):
    with process(Card(tmp_path_factory.mktemp("card"), request.param)) as call:
        yield call


def without_cpu_nodes():
    """ONNX Runtime then refuses a graph of which it would leave any node to the CPU."""

    class Settings(onnxruntime.SessionOptions):
        def __init__(self):
            super().__init__()
            self.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

    return mock.patch.object(onnxruntime, "SessionOptions", Settings)


def loading(folder):
    card = Card.current()
    with without_cpu_nodes(), card.counting() as counts:
        load(folder, memory="64MiB")
    return counts, card.faults()


@pytest.mark.parametrize("precision", ["float16", "float32"])
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("family", [*checkpoints.FAMILIES, *whisper.KINDS])
def test_it_records_with_no_node_on_the_cpu_and_nothing_that_a_capture_forbids(call, family, format, precision):
    counts, faults = call(loading, exported(family, format, precision))
    assert faults == []
    assert counts.captures and counts.replays


def aligning(folder):
    job = AlignJob(0, synthetic([0] * 100, Manifest.read(folder)), [1, 2, 3, 4], 1, 80)
    return answers(load(folder, memory="64MiB"), [job])[0], Card.current().faults()


@pytest.mark.parametrize("format", FORMATS)
def test_whisper_aligns_words_beside_its_recordings(call, format):
    answer, faults = call(aligning, exported("whisper", format, "float16"))
    assert faults == []
    assert isinstance(answer, Aligned) or "NaN" in answer.message  # the device computes nothing


def forecasting(folder):
    engine, loaded = started(folder)
    [outputs], _ = predict(engine, {"history": np.ones((2, 20), np.float32)})
    return loaded.providers[0], loaded.warnings, [each.shape for each in outputs.values()], Card.current().faults()


@pytest.mark.parametrize("call", list(ARCHITECTURES)[:1], indirect=True)
@pytest.mark.parametrize("format", FORMATS)
def test_chronos_bolt_forecasts_on_the_device(call, tmp_path, store, format):
    """It is a tensor model, so nothing is recorded. With TorchScript's fuser on, the process dies on this device."""
    chronos.save(tmp_path)
    export_checkpoint(tmp_path, store, name="bolt", format=format, precision="float16")
    folder = version_folder(store / "bolt", {"providers": ["cuda"], "disabled_optimizers": ["fuser"]})
    assert call(forecasting, folder) == ("cuda", [], [(2, chronos.HORIZON, len(chronos.LEVELS))], [])


def opening(operator):
    signature = f'<ir_version: 8, opset_import: ["": 17]> g (float[2, 2] x) => (float y) {{ y = {operator}(x) }}'
    with without_cpu_nodes():
        return start(onnx.parser.parse_model(signature).SerializeToString(), RuntimeOptions("onnx", {"cuda": {}}))[1]


def test_a_node_that_falls_to_the_cpu_would_be_caught(call):
    assert "cuda" in call(opening, "ReduceSum<keepdims=0>")
    with pytest.raises(ModelError, match="CPU"):
        call(opening, "Det")
