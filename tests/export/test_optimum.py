"""Folders that the real `optimum-cli export onnx` wrote: loaded as a worker loads them, and imported."""

import json
import shutil
from functools import cache, partial

import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from seqserve.contracts.messages import GenerateJob, Load, ScoreJob, Search
from seqserve.engine.dynamic import optimum
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.errors import ExportError, ModelError
from seqserve.export import export_checkpoint
from seqserve.families.optimum import describe
from seqserve.runtimes import open_graph
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Manifest
from seqserve.text.tokenizers import Tokenizer
from seqserve.worker.loading import load
from tests.export.compare import CAP, our_tokens, their_log_probs, their_tokens
from tests.support import checkpoints, optimum_exports, whisper
from tests.support.checkpoints import SENTENCES, add_model, reference
from tests.support.engine import answers, reports
from tests.support.server import serve

LAYOUTS = {
    "merged": ["decoder_model_merged"],
    "with past": ["decoder_model", "decoder_with_past_model"],
    "alone": ["decoder_model"],
}


def copy(folder, family="t5", decoders=LAYOUTS["merged"], graphs_in="."):
    original = optimum_exports.exported(family)
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True)
    (folder / graphs_in).mkdir(exist_ok=True)
    for name in ("encoder_model", *decoders):
        shutil.copy(original / f"{name}.onnx", folder / graphs_in)
    return folder


def loaded(folder, state_bytes=1 << 28):
    return load(Load(str(folder), {}, 1, state_bytes))


def jobs(family, **options):
    search = Search(max_new_tokens=CAP, **options)
    return [GenerateJob(number, ids, search) for number, ids in enumerate(reference(family)[1](SENTENCES).input_ids)]


def tokens(engine, jobs, apart=0):
    found = answers(engine, jobs, apart)
    return [found[job.id].hypotheses[0].tokens for job in jobs]


@cache
def expected(family, num_beams=1):
    model, tokenizer = reference(family)
    return their_tokens(model, tokenizer(SENTENCES, padding=True, return_tensors="pt"), num_beams=num_beams)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("family", "graphs_in"), [("t5", "."), ("marian", "onnx")])
def test_every_layout_equals_transformers(tmp_path, family, graphs_in, layout):
    engine, report = loaded(copy(tmp_path, family, LAYOUTS[layout], graphs_in))
    assert tokens(engine, jobs(family)) == expected(family)
    assert tokens(engine, jobs(family, num_beams=4), apart=2) == expected(family, 4)
    source, target = [9, 40, 17], [12, 50, 31, 7]
    scored = answers(engine, [ScoreJob(0, source, target)])[0]
    assert scored.log_probs == pytest.approx(their_log_probs(reference(family)[0], source, target), abs=1e-3)
    assert ["no cache" in warning for warning in report.warnings] == [False] + [True] * (layout == "alone")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_state_in_torch_tensors_as_on_a_gpu_equals_transformers(tmp_path, layout):
    manifest, _ = describe(copy(tmp_path, decoders=LAYOUTS[layout]))
    decoder = optimum.OptimumDecoder(
        tmp_path, manifest, partial(open_graph, options=RuntimeOptions(torch_tensors=True))
    )
    assert tokens(ContinuousEngine(decoder, manifest.generation, 1 << 28), jobs("t5", num_beams=4)) == expected("t5", 4)


def test_only_the_graphs_needed_are_opened(tmp_path):
    copy(tmp_path)
    for name in ("decoder_model", "decoder_with_past_model", "encoder_model_fp16", "decoder_model_merged_fp16"):
        (tmp_path / f"{name}.onnx").write_text("not a graph")
    assert tokens(loaded(tmp_path)[0], jobs("t5")) == expected("t5")


def test_a_whole_export_under_onnx_finds_its_tokenizer(tmp_path):
    copy(tmp_path / "onnx", "marian")
    manifest = describe(tmp_path)[0]
    loaded(tmp_path)
    assert Tokenizer(tmp_path, manifest).source(SENTENCES[0]) == reference("marian")[1](SENTENCES[0]).input_ids


def test_an_architecture_that_seqserve_cannot_export_is_served(tmp_path):
    config = copy(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "longt5"}))
    assert tokens(loaded(tmp_path)[0], jobs("t5")) == expected("t5")


def test_quantised_graphs_are_served_with_a_warning(tmp_path):
    for path in list(copy(tmp_path, decoders=LAYOUTS["with past"]).glob("*.onnx")):
        quantize_dynamic(path, path.with_stem(f"{path.stem}_quantized"), op_types_to_quantize=["MatMul"])
        path.unlink()
    engine, report = loaded(tmp_path)
    assert "may depend on other requests" in report.warnings[0]
    same_start = [ours[0] == theirs[0] for ours, theirs in zip(tokens(engine, jobs("t5")), expected("t5"), strict=True)]
    assert sum(same_start) >= 8


def test_a_cohort_steps_together_and_shrinks_as_rows_end(tmp_path):
    sizes = [report.batch_size for report in reports(loaded(copy(tmp_path))[0], jobs("t5"))]
    assert sizes == [sum(len(output) > step for output in expected("t5")) for step in range(CAP)]


def test_cohorts_stay_inside_the_memory_budget(tmp_path):
    budget = 150_000
    steps = list(reports(loaded(copy(tmp_path), budget)[0], jobs("t5")))
    found = {answer.id: answer.hypotheses[0].tokens for report in steps for answer in report.answers}
    assert [found[number] for number in range(len(SENTENCES))] == expected("t5")
    assert 1 < max(report.batch_size for report in steps) < len(SENTENCES)
    assert 0 < max(report.state_bytes for report in steps) <= budget


def test_a_decoder_that_cannot_take_the_first_step_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"decoder_model\.onnx.*copy the whole folder"):
        loaded(copy(tmp_path, decoders=["decoder_with_past_model"]))


def test_an_input_that_is_not_text_is_refused_by_name(tmp_path):
    path = copy(tmp_path) / "encoder_model.onnx"
    encoder = onnx.load(path)
    encoder.graph.input.append(onnx.helper.make_tensor_value_info("input_features", onnx.TensorProto.FLOAT, [1]))
    onnx.save(encoder, path)
    with pytest.raises(ModelError, match="takes input_features"):
        loaded(tmp_path)


def test_optimum_and_torchscript_models_answer_on_the_same_routes(tmp_path):
    shutil.copytree(optimum_exports.exported("marian"), tmp_path / "copied" / "1")
    add_model(tmp_path, "marian", "scripted", format="torchscript")
    with serve(tmp_path) as server:
        for name, runtime in (("copied", "onnx"), ("scripted", "torchscript")):
            model = server.http.get(f"/v1/models/{name}").json()
            assert (model["state"], model["runtime"]) == ("ready", runtime)
            command = "`seqserve export STORE/copied/1 --store STORE --name copied --precision int8`"
            assert [command in warning for warning in model["warnings"]] == [True] * (name == "copied")
            request = {"model": name, "num_beams": 4, "max_new_tokens": CAP}
            outputs = server.http.post("/v1/generate", json=request | {"input": SENTENCES}).json()["outputs"]
            assert [output["token_ids"] for output in outputs] == expected("marian", 4)
            reply = server.http.post("/v1/translate", json=request | {"text": SENTENCES[2], "target": "de"}).json()
            assert reply["translations"][0]["text"] == outputs[2]["text"].strip()


@pytest.mark.parametrize(("family", "layout", "graphs_in"), [("t5", "merged", "."), ("marian", "alone", "onnx")])
def test_an_import_equals_transformers_and_the_checkpoints_export(tmp_path, family, layout, graphs_in):
    folder = copy(tmp_path / "copied", family, LAYOUTS[layout], graphs_in)
    if layout == "alone":  # as a model of over 2 GB is saved
        for path in folder.glob("onnx/*.onnx"):
            onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}_data")
    assert our_tokens(export_checkpoint(folder, tmp_path / "store").folder, num_beams=4) == expected(family, 4)
    small = export_checkpoint(folder, tmp_path / "store", precision="int8").folder
    assert (small / "weights.bin").read_bytes() == (
        checkpoints.exported(family, "onnx", "int8") / "weights.bin"
    ).read_bytes()
    assert not export_checkpoint(folder, tmp_path / "store", precision="int8").written


def test_whisper_is_imported(tmp_path):
    version = export_checkpoint(optimum_exports.exported("whisper"), tmp_path).folder
    assert (version / "weights.bin").read_bytes() == (whisper.exported() / "weights.bin").read_bytes()
    assert Manifest.read(version).generation == Manifest.read(whisper.exported()).generation


def test_a_config_that_is_not_the_graphs_is_caught_by_the_graphs(tmp_path):
    config = copy(tmp_path / "copied") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"relative_attention_max_distance": 64}))
    with pytest.raises(ExportError, match=r"differ by up to .* from those of the folder's own graphs"):
        export_checkpoint(config.parent, tmp_path / "store", precision="int8")
    assert not list(tmp_path.glob("store/*"))


def test_quantised_graphs_are_refused(tmp_path):
    path = copy(tmp_path / "copied") / "encoder_model.onnx"
    quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
    with pytest.raises(ExportError, match="is quantised, which cannot be undone"):
        export_checkpoint(path.parent, tmp_path / "store")
