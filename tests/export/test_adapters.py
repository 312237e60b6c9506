"""LoRA adapters as PEFT saves them, against PEFT's own scores."""

import json
import shutil

import peft
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqserve.errors import ExportError
from seqserve.export import export_checkpoint
from seqserve.store.manifest import Manifest
from seqserve.text.tokenizers import Tokenizer
from tests.export.compare import our_log_probs, their_log_probs
from tests.support.checkpoints import checkpoint, reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PEFT's, about tied tables

SOURCE, TARGET = [7, 12, 30, 9, 21, 1], [14, 8, 33, 5, 1]


def adapter(folder, family="t5", tokens=None, safe=True, **options):
    """Save an adapter whose every trained parameter has moved, and return PEFT's model."""
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint(family))
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    options = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "task_type": "SEQ_2_SEQ_LM"} | options
    model = peft.get_peft_model(model, peft.LoraConfig(**options)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, safe_serialization=safe)
    return model


def assert_scores_are(model, version, family="t5", source=SOURCE):
    expected = their_log_probs(model, source, TARGET)
    assert our_log_probs(version, source, TARGET) == pytest.approx(expected, abs=2e-3)
    assert expected != pytest.approx(their_log_probs(reference(family)[0], SOURCE, TARGET), abs=0.05)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", {"use_rslora": True, "rank_pattern": {"v": 2}, "alpha_pattern": {"^encoder.*q": 20, "wi": 1}}),
        ("t5", {"target_modules": ["q"], "modules_to_save": ["lm_head", "final_layer_norm"], "safe": False}),
        ("flan-t5", {"target_modules": ["embed_tokens", "lm_head", "shared"]}),
        ("bart", {"bias": "all", "lora_bias": True, "alpha_pattern": {"^model.decoder.layers.1.fc1": 30}}),
        ("mbart", {"target_modules": ["embed_tokens", "v_proj"]}),
        ("marian", {"modules_to_save": ["shared"], "ensure_weight_tying": True}),
    ],
    ids=str,
)
def test_a_merged_adapter_scores_as_peft_does(tmp_path, family, options):
    model = adapter(tmp_path / "tuned", family, **options)
    assert_scores_are(model, export_checkpoint(tmp_path / "tuned", tmp_path / "store").folder, family)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_added_tokens_come_with_the_adapters_tokenizer(tmp_path, family):
    tokenizer = AutoTokenizer.from_pretrained(checkpoint(family) / "reference")
    tokenizer.add_tokens(["<formal>"])
    model = adapter(tmp_path / "tuned", family, len(tokenizer))
    tokenizer.save_pretrained(tmp_path / "tuned")
    version = export_checkpoint(tmp_path / "tuned", tmp_path / "store").folder
    source = Tokenizer(version, Manifest.read(version)).source("<formal>Thank you.")
    assert source == tokenizer("<formal>Thank you.").input_ids and len(tokenizer) - 1 in source
    assert_scores_are(model, version, family, source)


def test_an_adapter_beside_its_base_is_a_new_version_with_the_adapter_in_it(tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "tuned")
    export_checkpoint(folder, tmp_path / "store")
    model = adapter(folder)
    first, again = (export_checkpoint(folder, tmp_path / "store") for _ in range(2))
    assert (first.folder.name, again.written) == ("2", False)
    assert_scores_are(model, first.folder)


def rewrite(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_base_that_is_not_there_or_not_the_right_one_asks_for_another(tmp_path):
    model = adapter(folder := tmp_path / "tuned")
    rewrite(folder, base_model_name_or_path="/content/models/base")
    for base in (None, checkpoint("bart")):
        with pytest.raises(ExportError, match="--base"):
            export_checkpoint(folder, tmp_path / "store", base=base)
    with pytest.raises(ExportError, match="--base is for adapters"):
        export_checkpoint(checkpoint(), tmp_path / "store", base=checkpoint())
    assert_scores_are(model, export_checkpoint(folder, tmp_path / "store", base=checkpoint()).folder)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (peft.IA3Config(), "IA3"),
        (peft.PrefixTuningConfig(num_virtual_tokens=2), "PREFIX_TUNING"),
        (peft.AdaLoraConfig(total_step=10), "ADALORA"),
        (peft.LoraConfig(use_dora=True), "DoRA"),
        (peft.LoraConfig(init_lora_weights="pissa"), "pissa"),
        (peft.LoraConfig(trainable_token_indices=[3]), "trainable_token_indices"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, config, name):
    config.save_pretrained(folder := shutil.copytree(checkpoint(), tmp_path / "tuned"))
    with pytest.raises(ExportError, match=name):
        export_checkpoint(folder, tmp_path / "store")
