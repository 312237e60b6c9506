"""The ways in which a checkpoint may be saved, and the ways in which it may be wrong."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from seqserve.errors import ExportError
from seqserve.export import export_checkpoint
from seqserve.store.manifest import Manifest
from seqserve.text.tokenizers import Tokenizer
from tests.export.compare import our_log_probs, our_tokens, their_log_probs, their_tokens
from tests.support.checkpoints import SENTENCES, checkpoint, reference

SOURCE, TARGET = [9, 40, 17, 33, 8, 21, 60], [12, 50, 31, 7, 44]


@pytest.fixture
def copy(tmp_path):
    return lambda family="t5": shutil.copytree(checkpoint(family), tmp_path / family)


def export(folder):
    return export_checkpoint(folder, folder.parent / "store")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_equal_to(model, folder):
    found = our_log_probs(export(folder).folder, SOURCE, TARGET)
    assert found == pytest.approx(their_log_probs(model, SOURCE, TARGET), abs=1e-3)


def as_pickle(folder, content):
    (folder / "model.safetensors").unlink()
    torch.save(content, folder / "pytorch_model.bin")
    return folder


@pytest.mark.parametrize("family", ["flan-t5", "marian"])
def test_pytorch_model_bin_is_read(copy, family):
    model = reference(family)[0]
    assert_equal_to(model, as_pickle(copy(family), model.state_dict()))


def test_code_in_a_pickle_is_refused_and_not_run(copy, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ExportError, match="runs no code"):
        export(as_pickle(copy(), {"shared.weight": MakesFolder()}))
    assert not (tmp_path / "ran").exists()


def test_a_bart_tokenizer_is_rebuilt_from_its_vocabulary_and_merges(copy):
    folder, theirs = copy("bart"), reference("bart")[1]
    (folder / "tokenizer.json").unlink()
    version = export(folder).folder
    ours = Tokenizer(version, Manifest.read(version))
    for text in [*SENTENCES, " Größe:  5 m² 🙂\n"]:
        assert ours.source(text) == theirs(text).input_ids
        assert ours.decode(ours.source(text)) == text


def test_shards_are_read(copy):
    folder, model = copy("bart"), reference("bart")[0]
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert_equal_to(model, folder)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_are_read(copy, dtype):
    folder = copy()
    AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).save_pretrained(folder)
    assert_equal_to(AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32), folder)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("marian", {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 90, "pad_token_id": 89}),
        ("bart", {"decoder_attention_heads": 2, "decoder_layers": 1, "decoder_ffn_dim": 20}),
        ("bart", {"tie_word_embeddings": False, "activation_function": "gelu_new"}),
        ("t5", {"feed_forward_proj": "gated-silu", "dense_act_fn": "silu", "is_gated_act": True}),
    ],
    ids=["two vocabularies", "unequal stacks", "untied", "gated silu"],
)
def test_variants_of_a_family_equal_transformers(copy, family, changes):
    folder = copy(family)
    edit(folder / "config.json", decoder_start_token_id=3, **changes)
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained(folder, init_std=0.2)).eval()
    model.save_pretrained(folder)
    assert_equal_to(model, folder)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_generation_defaults_and_forced_and_banned_tokens_are_recorded(copy, file):
    folder, (model, tokenizer) = copy("bart"), reference("bart")
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    usual = their_tokens(model, batch, forced_bos_token_id=7)
    stated = {"num_beams": 3, "length_penalty": 2.0, "no_repeat_ngram_size": 2, "min_length": 6, "max_length": 12}
    stated |= {"forced_bos_token_id": 7, "forced_eos_token_id": 9, "suppress_tokens": [usual[1][1]]}
    stated |= {"bad_words_ids": [usual[0][1:2], usual[2][2:4]]}
    if file == "config.json":  # where older checkpoints keep them
        (folder / "generation_config.json").unlink()
    edit(folder / file, **stated)

    version = export(folder).folder
    defaults = Manifest.read(version).generation.defaults.model_dump(exclude_none=True)
    assert our_tokens(version, **defaults) == their_tokens(model, batch, max_new_tokens=None, **stated)


def test_a_generation_setting_that_is_not_applied_gives_a_warning(copy):
    folder = copy()
    edit(folder / "generation_config.json", encoder_no_repeat_ngram_size=3)
    (warning,) = export(folder).warnings
    assert "encoder_no_repeat_ngram_size" in warning


def rewrite_weights(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def configure(**changes):
    return lambda folder: edit(folder / "config.json", **changes)


NORM = "encoder.final_layer_norm.weight"
FAULTS = {
    "GPT2LMHeadModel .*t5, mt5, bart": configure(model_type="gpt2", architectures=["GPT2LMHeadModel"]),
    "T5ForSequenceClassification": configure(architectures=["T5ForSequenceClassification"]),
    "activation mish": configure(dense_act_fn="mish"),
    r"shape \[48, 32\] where config.json implies \[64, 32\]": configure(d_ff=64),
    "weights lack encoder.block.2": configure(num_layers=3),
    "weights hold decoder.block.1": configure(num_decoder_layers=1),
    "lacks 'd_model'": configure(d_model=None),
    "invalid size": configure(num_layers="two"),
    "token 9000": lambda folder: edit(folder / "generation_config.json", forced_bos_token_id=9000),
    "num_beams": lambda folder: edit(folder / "generation_config.json", num_beams=0),
    "no config.json": lambda folder: (folder / "config.json").unlink(),
    "config.json is not a JSON object": lambda folder: (folder / "config.json").write_text("[1"),
    "no model.safetensors": lambda folder: (folder / "model.safetensors").unlink(),
    "model.safetensors cannot be read": lambda folder: os.truncate(folder / "model.safetensors", 9000),
    "tokenizer.json cannot be read": lambda folder: (folder / "tokenizer.json").write_text("{}"),
    "more tokens than": lambda folder: shutil.copy(checkpoint("bart") / "tokenizer.json", folder),
    "save the tokenizer": lambda folder: [(folder / name).unlink() for name in ("tokenizer.json", "spiece.model")],
    f"{NORM} holds NaN": lambda folder: rewrite_weights(folder, lambda tensors: tensors[NORM].fill(np.nan)),
    "quantised": lambda folder: rewrite_weights(folder, lambda tensors: tensors.update({NORM: np.ones(32, np.int8)})),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_checkpoint_is_refused_with_the_cause_and_leaves_nothing(copy, tmp_path, message):
    folder = copy()
    FAULTS[message](folder)
    with pytest.raises(ExportError, match=message):
        export(folder)
    assert not list(tmp_path.glob("store/*"))
