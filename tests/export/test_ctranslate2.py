"""Folders that CTranslate2's converters wrote, imported and compared with CTranslate2 itself."""

import json
import shutil
import zipfile
from functools import partial

import ctranslate2
import numpy as np
import pytest
import sentencepiece
import torch
from ctranslate2.specs.model_spec import OPTIONAL

import seqserve
from seqserve.contracts.messages import ScoreJob
from seqserve.errors import ExportError
from seqserve.export import export_checkpoint
from seqserve.runtimes import native
from seqserve.store import registry
from seqserve.store.manifest import Manifest
from seqserve.text.languages import RAW, Pairs
from seqserve.text.tokenizers import Tokenizer
from tests.export.compare import CAP, our_log_probs, our_tokens
from tests.support import whisper
from tests.support.checkpoints import SENTENCES, checkpoint, exported
from tests.support.ctranslate2_folders import (
    from_marian,
    from_opennmt,
    from_transformers,
    marian_checkpoint,
    opennmt_checkpoint,
)
from tests.support.engine import answers, engine


def imported(source, **options):
    return export_checkpoint(source, source.parent / "store", **options).folder


def vocabulary(folder, side="target"):
    [path] = [*folder.glob("shared_vocabulary.json"), *folder.glob(f"{side}_vocabulary.json")]
    return json.loads(path.read_text())


def split(path):
    return sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(SENTENCES, out_type=str)


def assert_equal_to_ctranslate2(folder, version):
    translator, tokens = ctranslate2.Translator(str(folder), compute_type="float32"), vocabulary(folder)
    sources = split(folder / "source.spm")
    results = translator.translate_batch(
        sources, beam_size=1, min_decoding_length=0, max_decoding_length=CAP, return_end_token=True
    )
    expected = [result.hypotheses[0] for result in results]
    assert [[tokens[token] for token in output] for output in our_tokens(version)] == expected
    assert len(set(map(tuple, expected))) > 3, "the model ignores its input, so this proves little"
    target = [*range(10, 40), tokens.index("</s>")]
    [scored] = translator.score_batch(sources[2:3], [[tokens[token] for token in target[:-1]]])
    source = Tokenizer(version, Manifest.read(version)).source(SENTENCES[2])
    assert our_log_probs(version, source, target) == pytest.approx(scored.log_probs, abs=2e-3)


def as_opennmt_tf(spec):
    """It leaves the sinusoids to CTranslate2, marks the source, and ends each vocabulary with the unknown token."""
    spec.encoder.position_encodings.encodings = spec.decoder.position_encodings.encodings = OPTIONAL
    spec.config.add_source_bos = spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = 1e-2
    for [tokens] in spec._vocabularies.values():
        tokens[0], tokens[-1] = tokens[-1], tokens[0]
    spec._vocabularies["source"][0][5] = "unused"  # so that a piece is unknown


def as_fairseq(spec):
    spec.config.decoder_start_token, spec.config.add_source_eos = "</s>", True
    spec.encoder.scale_embeddings = spec.decoder.scale_embeddings = 2.5
    spec.encoder.activation = spec.decoder.activation = np.int8(ctranslate2.specs.Activation.GELU)


VARIANTS = {
    "Marian": from_marian,
    "Marian, pre-norm with its GELU": partial(from_marian, activation="gelu", pre_norm=True),
    "OpenNMT-py, multi-query": partial(from_opennmt, multiquery=True),
    "OpenNMT-py, relative positions": partial(from_opennmt, reach=5),
    "OpenNMT-tf": partial(from_opennmt, edit=as_opennmt_tf),
    "fairseq": partial(from_opennmt, edit=as_fairseq),
    **{kind: partial(from_marian, quantization=kind) for kind in ("int8", "int16", "float16", "int8_bfloat16")},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tokens_and_scores_equal_ctranslate2s(tmp_path, variant):
    folder = VARIANTS[variant](tmp_path / "model")
    assert_equal_to_ctranslate2(folder, imported(folder))


def test_relative_positions_run_in_int8_and_float16_and_not_in_torchscript(tmp_path):
    folder, job = from_opennmt(tmp_path / "model", reach=5), (list(range(9, 30)), list(range(10, 25)))
    exact = our_log_probs(imported(folder), *job)
    for precision, tolerance in (("int8", 0.15), ("float16", 0.02)):
        assert our_log_probs(imported(folder, precision=precision), *job) == pytest.approx(exact, abs=tolerance)
    with pytest.raises(ExportError, match=r"relative position.*--format onnx"):
        imported(folder, format="torchscript")


@pytest.mark.parametrize(
    ("family", "files"),
    [
        ("flan-t5", ["tokenizer.json"]),
        ("t5", ["spiece.model"]),
        ("marian-multi", ["source.spm", "target.spm", "tokenizer_config.json"]),
        ("nllb", ["tokenizer.json"]),
    ],
)
def test_a_converted_transformers_model_answers_as_its_checkpoint(tmp_path, family, files):
    version = imported(from_transformers(checkpoint(family), tmp_path / "model", files))
    found = []
    for folder in (version, exported(family)):
        pair = RAW if "t5" in family else Pairs(Manifest.read(folder)).require("en", "fr")
        found.append([output[: CAP - 1] for output in our_tokens(folder, pair)])  # Marian forces a last token
    assert found[0] == found[1]


def test_a_converted_whisper_answers_as_its_checkpoint(tmp_path):
    version = imported(from_transformers(whisper.checkpoint(), tmp_path / "model", ["tokenizer.json"]))
    ours, theirs = (Manifest.read(folder) for folder in (version, whisper.exported()))
    assert (ours.audio, ours.generation.speech.previous) == (theirs.audio, theirs.generation.speech.previous)
    assert (ours.generation.banned, ours.tokenizer) == (theirs.generation.banned, theirs.tokenizer)
    for own, other in zip(ours.probes, theirs.probes, strict=True):
        assert (own.target, own.log_probs) == (other.target, pytest.approx(other.log_probs, abs=1e-4))


def package(folder, path, **metadata):
    """As Argos Translate lays one out, with a vocabulary in the older text format."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("model.bin", "config.json"):
            archive.write(folder / name, f"en_de/model/{name}")
        archive.writestr("en_de/model/shared_vocabulary.txt", "\r\n".join([*vocabulary(folder), ""]))
        archive.write(folder / "source.spm", "en_de/sentencepiece.model")
        archive.writestr("en_de/metadata.json", json.dumps(metadata))
        archive.writestr("en_de/stanza/en/tokenize/ewt.pt", "not read")
    return path


def test_an_argos_package_goes_from_one_export_to_the_native_operators(tmp_path):
    folder = from_marian(tmp_path / "model", "int8")
    path = package(folder, tmp_path / "translate-en_zt.argosmodel", from_code="en", to_code="zt")
    assert_equal_to_ctranslate2(folder, imported(path))
    done = export_checkpoint(path, tmp_path / "fast", precision="int8")
    assert (done.folder.parent.name, done.warnings) == ("translate-en_zt", [])
    assert not export_checkpoint(path, tmp_path / "fast", precision="int8").written
    assert Manifest.read(done.folder).generation.defaults.num_beams == 4
    with seqserve.open(tmp_path / "fast", workers=1) as models:
        assert models.translate("Hello!", target="zh-Hant", max_new_tokens=5).translations[0].text
        assert models.models().models[0].operators == f"native-{native.paths()[0]}" or native.paths() == ["portable"]
    job = ScoreJob(0, [9, 40, 17, 0], [12, 50, 31, 0])
    scores = answers(engine(done.folder, "native"), [job])[0].log_probs
    assert scores == pytest.approx(our_log_probs(imported(path), job.source, job.target), abs=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": True}, "has source features"),
        (
            {"edit": lambda spec: vars(spec.decoder.layer[0].self_attention).update(rotary_base=np.float32(1e4))},
            "has rotary positions",
        ),
        ({"edit": lambda spec: setattr(spec.decoder, "alibi", True)}, "has ALiBi"),
        ({"edit": lambda spec: setattr(spec.decoder, "activation", np.int8(5))}, "the activation tanh"),
        ({"edit": lambda spec: vars(spec.decoder).update(novelty=np.ones(3, np.float32))}, "has decoder/novelty"),
        ({"edit": lambda spec: setattr(spec.config, "decoder_start_token", None)}, "set decoder_start_token"),
    ],
)
def test_another_variant_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(ExportError, match=message):
        imported(from_opennmt(tmp_path / "model", **options))
    assert not list(tmp_path.glob("store/*"))


def test_a_folder_that_lacks_something_says_what(tmp_path):
    folder = from_opennmt(tmp_path / "model")
    assert "declare them" in export_checkpoint(folder, tmp_path / "store").warnings[0]
    (folder / "target.spm").rename(folder / "other.model")
    with pytest.raises(ExportError, match=r"unclear which of other\.model, source\.spm"):
        imported(folder)
    for name in ("source.spm", "other.model"):
        (folder / name).unlink()
    with pytest.raises(ExportError, match="SentencePiece pieces, and their tokenizer is missing"):
        imported(folder)
    (folder / "source_vocabulary.json").write_text('["<unk>"]')
    with pytest.raises(ExportError, match="has 1 tokens"):
        imported(folder)
    (folder / "model.bin").write_bytes((folder / "model.bin").read_bytes()[:5000])
    with pytest.raises(ExportError, match="cut short"):
        imported(folder)


def test_a_raw_checkpoint_names_its_converter_to_the_export_and_in_the_store(tmp_path):
    versions = {name: tmp_path / name / "1" for name in ("opus-mt", "marian", "opennmt-py", "fairseq")}
    for name, version in versions.items():
        version.parent.mkdir()
        marian_checkpoint(version) if name in ("opus-mt", "marian") else version.mkdir()
    (versions["marian"] / "decoder.yml").unlink()
    opennmt_checkpoint(versions["opennmt-py"] / "model.pt")
    torch.save({"cfg": {}, "model": {}, "optimizer_history": []}, versions["fairseq"] / "checkpoint_best.pt")
    shutil.copytree(from_marian(tmp_path / ".model"), tmp_path / "converted" / "1")
    found = {name: model.versions[1].error for name, model in registry.scan(tmp_path).items()}
    assert "`seqserve export STORE/converted/1 --store STORE --name converted" in found["converted"]
    for name, version in versions.items():
        assert f"`ct2-{name}-converter --model_" in found[name]
        assert str(tmp_path) not in found[name]
        for source in (version, *version.glob("*.pt"), *version.glob("*.npz")):
            with pytest.raises(ExportError, match=f"`ct2-{name}-converter --model_"):
                export_checkpoint(source, tmp_path / ".store")
