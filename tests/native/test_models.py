"""Whole models on the native operators: which are chosen, what they answer, and the memory that they hold."""

import json
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from seqserve.contracts.messages import Failed, GenerateJob, Load, ScoreJob, Search
from seqserve.engine.dynamic import batch, paged_kv_cache
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.runtimes import native
from seqserve.runtimes.native.rewrite import Packer, rewrite
from seqserve.store.manifest import Manifest
from seqserve.worker.loading import load
from tests.engine.test_batching import mixed_jobs, steady
from tests.export.compare import our_log_probs
from tests.speech.test_engines import expected, generated
from tests.support import whisper
from tests.support.checkpoints import add_model, exported
from tests.support.engine import answers, decoder, engine, reports
from tests.support.server import serve, wait_for

BEST = next((f"native-{path}" for path in native.paths() if path != "portable"), "stock")


def loaded(folder, **config):
    return load(Load(str(folder), config, 1, 1 << 30))[1]


@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart", "marian"])  # each activation, and both places of a norm
def test_int8_scores_are_those_of_stock_operators(family):
    source, target = np.random.default_rng(1).integers(5, 100, (2, 30)).tolist()
    ours, stock = (our_log_probs(exported(family, precision="int8"), source, target, form) for form in ("native", 0))
    assert np.abs(np.subtract(ours, stock)).mean() < 0.05


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart"])
def test_an_answer_is_the_same_to_the_bit_alone_and_in_a_busy_batch(family, precision):
    folder = exported(family, precision=precision)
    together = answers(engine(folder, "native"), mixed_jobs(), apart=1)
    assert not any(isinstance(answer, Failed) for answer in together.values())
    assert together == {job.id: answers(engine(folder, "native"), [job])[job.id] for job in mixed_jobs()}


@pytest.mark.parametrize(("family", "precision"), [("t5", "int8"), ("bart", "float32")])
def test_targets_scored_many_positions_at_once_have_the_bits_of_single_steps(family, precision, monkeypatch):
    folder, texts = exported(family, precision=precision), np.random.default_rng(2).integers(5, 100, (6, 40)).tolist()
    ragged = [texts[3][:1], texts[4][:17], texts[5]]
    jobs = [ScoreJob(0, texts[0][:9], texts[1]), ScoreJob(1, texts[1], texts[2][:5], others=ragged)]
    jobs += [ScoreJob(2, texts[2][:3], texts[0][:23]), GenerateJob(3, texts[3], Search(4), scores=True)]
    passes, forced = len(list(reports(engine(folder, "native"), jobs[:1]))), answers(engine(folder, "native"), jobs)
    monkeypatch.setattr(batch, "_MAX_FORCED_ROWS", 1)
    assert (passes, forced) == (1, answers(engine(folder, "native"), jobs))


def test_a_model_says_which_operators_it_got(tmp_path, monkeypatch):
    folder = add_model(tmp_path, precision="int8")
    assert loaded(folder).operators == BEST
    for chosen in ["stock", *(f"native-{path}" for path in native.paths())]:
        assert (loaded(folder, operators=chosen).operators, loaded(folder, operators=chosen).warnings) == (chosen, [])

    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 1}))
    assert loaded(folder).operators == BEST

    monkeypatch.setattr(native, "_library", lambda: None)
    assert (loaded(exported()).operators, loaded(exported()).warnings) == ("stock", [])
    [warning] = loaded(exported(), operators="native-avx2").warnings
    assert "where there is a C compiler" in warning


def test_operators_that_fail_the_probes_give_way_to_stock_ones(monkeypatch):
    monkeypatch.setattr(native.Kernels, "pack", lambda *arguments: None)
    found = loaded(exported("mt5"), operators="native-portable", optimization="basic")
    assert found.operators == "stock"
    assert "gives wrong answers" in found.warnings[0]


def test_cells_that_grow_and_shrink_change_no_answer(monkeypatch):
    wanted = answers(engine(exported(), "native"), mixed_jobs(), apart=1)
    monkeypatch.setattr(paged_kv_cache, "_INITIAL_BYTES", 0)
    monkeypatch.setattr(paged_kv_cache, "_MAX_IDLE_BYTES", 0)
    seen = list(reports(engine(exported(), "native"), mixed_jobs(), apart=1))
    assert {answer.id: answer for report in seen for answer in report.answers} == wanted
    assert seen[-1].state_bytes == 0


def test_state_stays_inside_its_budget():
    jobs = [steady(i, 20, length=500 if i % 5 == 0 else 10, num_beams=1 + i % 2) for i in range(40)]
    assert max(report.state_bytes for report in reports(engine(exported(), "native"), jobs)) > 600_000
    seen = list(reports(engine(exported(), "native", state_bytes=600_000), jobs))
    assert max(report.state_bytes for report in seen) <= 600_000
    assert {each.id: each for report in seen for each in report.answers} == answers(engine(exported(), "native"), jobs)


def test_whisper_has_the_tokens_of_transformers():
    folder = whisper.exported("whisper")
    found = generated(engine(folder, "native"), folder, True, 3)
    assert [each.hypotheses[0].tokens for each in found] == expected("whisper", True, 3)


def test_a_worker_wants_fewer_rows_while_its_sources_are_long():
    folder = exported()
    for length, wanted in ((10, 64), (50, 40), (200, 32)):
        running = ContinuousEngine(
            decoder(folder, "native"), Manifest.read(folder).generation, 1 << 30, saturation_tokens=2000
        )
        running.add(steady(0, 5, length))
        assert running.step().capacity == wanted


def test_a_token_beyond_the_vocabulary_fails_its_own_job():
    found = answers(engine(exported(), "native"), [steady(0, 5), GenerateJob(1, [10**6], Search())])
    assert found.pop(1).code == "internal"
    assert found == answers(engine(exported(), "native"), [steady(0, 5)])


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart", "marian"])
def test_no_product_or_activation_is_left_to_a_stock_operator(family, precision):
    kernels, folder = native.Kernels("portable"), exported(family, precision=precision)
    for name in ("encode.fused.onnx", "step.fused.onnx"):
        model = onnx.load_from_string(rewrite(folder / name, kernels, Packer(kernels)))
        stock = {node.op_type for node in model.graph.node if not node.domain}
        assert not stock & {"Gemm", "QuantizeLinear", "Relu", "Gelu", "Sigmoid"}
        assert {node.domain for node in model.graph.node} == {"", "seqserve"}


def test_workers_map_one_copy_of_the_weights(tmp_path):
    add_model(tmp_path)
    (tmp_path / "t5" / "model.yaml").write_text("workers: 2\noperators: native-portable\n")

    def images():
        maps = [Path(f"/proc/{each.pid}/maps").read_text() for each in psutil.Process(server.process.pid).children()]
        return [line.split()[4] for each in maps for line in each.splitlines() if "memfd:seqserve" in line]

    with serve(tmp_path) as server:
        wait_for(lambda: len(images()) == 2)
        assert len(set(images())) == 1
        assert server.http.get("/v1/models").json()["models"][0]["operators"] == "native-portable"
