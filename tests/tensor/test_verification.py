"""The optimisation level in use gives the right answers, and says why it was chosen."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from seqserve.contracts.messages import GenerateJob, Search
from seqserve.errors import ModelError
from seqserve.store.registry import scan
from tests.serving.support import put
from tests.support.checkpoints import add_model, exported
from tests.support.engine import answers, engine
from tests.tensor.models import ENDLESS, MISCOMPILED, onnx_model, predict, started, version_folder

SOUND = "(float[n, 2] x) => (float[n, 2] y) { y = Tanh(x) }"
NEEDS_ITS_OWN_SHAPE = "(float[n] x) => (float[m, 11] y) <int64[2] s = {-1, 11}> { y = Reshape(x, s) }"
JOB = GenerateJob(0, [7, 12, 30, 9, 1], Search(max_new_tokens=8, num_beams=2))


def assert_right(engine, folder):
    inputs = {"x": np.random.default_rng(0).normal(size=(3, 2, 2)).astype(np.float32)}
    [expected] = ReferenceEvaluator(str(folder / "model.onnx")).run(None, inputs)
    np.testing.assert_allclose(predict(engine, inputs)[0][0]["y"], expected, atol=1e-5)


def test_a_sound_graph_gets_the_highest_level(tmp_path):
    _, loaded = started(onnx_model(tmp_path, SOUND))
    assert (loaded.verified.optimization, loaded.providers, loaded.warnings) == ("all", ["cpu"], [])


def test_auto_steps_down_from_wrong_numbers_and_says_why(tmp_path):
    engine, loaded = started(folder := onnx_model(tmp_path, MISCOMPILED))
    assert loaded.verified.optimization == "basic"
    assert "At all and extended: y has" in loaded.verified.reason
    assert_right(engine, folder)


def test_later_workers_take_the_first_ones_finding(tmp_path):
    _, first = started(folder := onnx_model(tmp_path, MISCOMPILED))
    engine, second = started(folder, index=1, verified=first.verified)
    assert (second.verified, second.max_batch_size) == (first.verified, 64)
    assert_right(engine, folder)


def test_a_chosen_level_that_is_wrong_fails_the_load_with_advice(tmp_path):
    with pytest.raises(ModelError, match=r"`optimization: all` fails the check.*Set `optimization: basic` or `auto`"):
        started(onnx_model(tmp_path, MISCOMPILED, optimization="all"))


def test_a_chosen_level_that_is_right_is_used(tmp_path):
    assert started(onnx_model(tmp_path, SOUND, optimization="basic"))[1].verified.optimization == "basic"


def test_disabling_the_faulty_optimiser_allows_the_highest_level(tmp_path):
    folder = onnx_model(tmp_path, MISCOMPILED, disabled_optimizers=["MatmulTransposeFusion"], arena=False)
    engine, loaded = started(folder)
    assert loaded.verified.optimization == "all"
    assert_right(engine, folder)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[n] x) => (float[n] y) { y = RandomNormalLike(x) }", "the graph is random"),
        (NEEDS_ITS_OWN_SHAPE, "no generated input runs"),
    ],
)
def test_a_model_that_cannot_be_checked_is_served_with_a_warning(tmp_path, graph, cause):
    engine, loaded = started(onnx_model(tmp_path, graph))
    [warning] = loaded.warnings
    assert "unverified" in warning and cause in warning
    assert (loaded.verified.optimization, loaded.max_batch_size) == ("disabled", 0)
    assert predict(engine, {"x": np.ones(22, np.float32)})[0][0]["y"].size == 22


def test_probes_that_never_end_are_stopped(tmp_path):
    _, loaded = started(onnx_model(tmp_path, ENDLESS, probe_timeout=0.05))
    assert "unverified" in loaded.warnings[0] and "probe_timeout" in loaded.warnings[0]


def test_a_file_of_sample_inputs_verifies_what_generated_ones_cannot(tmp_path):
    np.savez(tmp_path / "samples.npz", x=np.arange(33.0))
    _, loaded = started(onnx_model(tmp_path, NEEDS_ITS_OWN_SHAPE, probes="samples.npz"))
    assert (loaded.verified.optimization, loaded.warnings) == ("all", [])


@pytest.mark.parametrize(
    ("arrays", "message"), [(None, "cannot be read"), ({"z": [1]}, "no input 'z'"), ({"x": [1]}, "fails on the inputs")]
)
def test_an_unusable_file_of_sample_inputs_fails_the_load(tmp_path, arrays, message):
    if arrays:
        np.savez(tmp_path / "samples.npz", **arrays)
    with pytest.raises(ModelError, match=message):
        started(onnx_model(tmp_path, NEEDS_ITS_OWN_SHAPE, probes="samples.npz"))


def test_after_crashes_a_tensor_model_loses_its_optimiser_and_then_its_probes(tmp_path):
    folder = onnx_model(tmp_path, SOUND)
    once, twice = (started(folder, crashes=crashes)[1] for crashes in (1, 2))
    assert (once.verified.optimization, once.max_batch_size, once.warnings) == ("disabled", 64, [])
    assert (twice.verified.optimization, twice.max_batch_size) == ("disabled", 0)
    assert "unverified" in twice.warnings[0]


@pytest.mark.parametrize(
    ("file", "message"),
    [("model.onnx", "cannot load model.onnx"), ("model.pt", "torch.jit.save")],
)
def test_an_unusable_file_fails_the_load_with_its_cause(tmp_path, file, message):
    (version_folder(tmp_path, {}) / file).write_bytes(b"half a download")
    with pytest.raises(ModelError, match=message):
        started(tmp_path / "1")


def test_a_file_of_another_name_is_found_in_the_store_and_starts_no_worker(tmp_path):
    put(tmp_path, "model", 1, b"", "cnn.onnx")
    assert "rename cnn.onnx" in scan(tmp_path)["model"].versions[1].error


def on_stock_operators(store):
    folder = add_model(store)
    (folder.parent / "model.yaml").write_text("operators: stock")
    return folder


def test_an_export_serves_fused_at_the_highest_level(tmp_path):
    _, loaded = started(on_stock_operators(tmp_path))
    assert (loaded.verified.form, loaded.verified.optimization, loaded.warnings) == ("fused", "all", [])
    assert "stored probes" in loaded.verified.reason


@pytest.mark.parametrize("fault", ["wrong numbers", "does not load", "crashes"])
def test_the_standard_form_serves_where_the_fused_one_fails(tmp_path, fault):
    folder = on_stock_operators(tmp_path) if fault == "crashes" else add_model(tmp_path)
    step = folder / "step.fused.onnx"
    if fault == "wrong numbers":
        model = onnx.load(step, load_external_data=False)
        next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Neg"
        step.write_bytes(model.SerializeToString())
    elif fault == "does not load":
        step.write_bytes(b"damaged")
    fallback, loaded = started(folder, crashes=int(fault == "crashes"))
    assert loaded.verified.form == "standard"
    assert "standard form serves" in loaded.warnings[0]
    assert (
        answers(fallback, [JOB])[0].hypotheses[0].tokens == answers(engine(exported()), [JOB])[0].hypotheses[0].tokens
    )


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_spare_threads_may_come_and_go_at_any_step_and_change_no_bit(precision):
    job = GenerateJob(0, list(range(3, 90)), Search(12, 12, num_beams=4, num_return_sequences=4), scores=True)
    switching, _ = started(exported(precision=precision), spare_threads=2)
    switching.add(job)
    found = [answer for number in range(12) for answer in switching.step(alone=number % 3 == 0).answers]
    assert found == [answers(started(exported(precision=precision))[0], [job])[0]]


def test_an_export_with_damaged_weights_fails_the_load(tmp_path):
    folder = add_model(tmp_path)
    weights = np.fromfile(folder / "weights.bin", np.uint8)
    weights[len(weights) // 4 : len(weights) // 2] = 0
    weights.tofile(folder / "weights.bin")
    with pytest.raises(ModelError, match="wrong answers"):
        started(folder)


def test_an_export_without_stored_probes_is_compared_with_its_unoptimised_graphs(tmp_path):
    folder = shutil.copytree(exported(), tmp_path / "1")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"probes": []}))
    assert started(folder)[1].verified.reason == "The highest level that agrees with the unoptimised graphs."
