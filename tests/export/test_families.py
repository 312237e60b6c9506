"""Every family, from text to token ids, in every form of its graphs."""

import copy
from functools import cache

import numpy as np
import pytest

from seqserve.store.manifest import Manifest
from seqserve.text.languages import RAW, Pairs
from tests.export.compare import our_log_probs, our_tokens, their_log_probs, their_tokens
from tests.support.checkpoints import FAMILIES, MAX_TOKENS, SENTENCES, exported, reference

FORMS = {"native": ("onnx", "native"), "fused": ("onnx", 0), "standard": ("onnx", 1), "torchscript": ("torchscript", 0)}
# How transformers' documentation asks each family for French: text before the source, source language, target token.
FRENCH = {
    "t5": ("translate English to French: ", None, None),
    "flan-t5": ("translate English to French: ", None, None),
    "marian-multi": (">>fra<< ", None, None),
    "m2m100": ("", "en", "__fr__"),
    "nllb": ("", "eng_Latn", "fra_Latn"),
    "mbart": ("", "en_XX", "fr_XX"),
    "mbart50": ("", "en_XX", "fr_XX"),
}


@cache
def expected(family, num_beams):
    model, tokenizer = reference(family)
    before, source, target = FRENCH.get(family, ("", None, None))
    options = {}
    if source:
        tokenizer = copy.copy(tokenizer)
        tokenizer.src_lang = source
        option = "decoder_start_token_id" if family == "mbart" else "forced_bos_token_id"
        options[option] = tokenizer.convert_tokens_to_ids(target)
    batch = tokenizer([before + text for text in SENTENCES], padding=True, return_tensors="pt")
    return their_tokens(model, batch, num_beams=num_beams, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_and_beam_tokens_equal_transformers(family, form):
    format, index = FORMS[form]
    folder = exported(family, format)
    pair = Pairs(Manifest.read(folder)).require("en", "fr") if family in FRENCH else RAW
    for num_beams in (1, 4):
        assert our_tokens(folder, pair, index, num_beams=num_beams) == expected(family, num_beams)
    assert len(set(map(tuple, expected(family, 1)))) > 3, "the checkpoint ignores its input, so this proves little"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "marian", "nllb"])  # each way to encode a position
def test_positions_are_right_up_to_the_length_limit(family, form):
    format, index = FORMS[form]
    source, target = np.random.default_rng(0).integers(5, 100, (2, MAX_TOKENS)).tolist()
    target = target if form in ("native", "fused") else target[:140]  # past T5's last bucket
    found = our_log_probs(exported(family, format), source, target, index)
    assert found == pytest.approx(their_log_probs(reference(family)[0], source, target), abs=2e-3)


@pytest.mark.parametrize(
    ("format", "precision", "tolerance"),
    [("onnx", "int8", 0.3), ("onnx", "float16", 0.03), ("torchscript", "float16", 0.03)],
)
@pytest.mark.parametrize("family", ["flan-t5", "mbart"])
def test_lower_precisions_stay_near_transformers(family, format, precision, tolerance):
    source, target = np.random.default_rng(1).integers(5, 100, (2, 30)).tolist()
    found = our_log_probs(exported(family, format, precision), source, target)
    errors = np.abs(np.subtract(found, their_log_probs(reference(family)[0], source, target)))
    assert 1e-4 < errors.mean() < tolerance


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_stored_probes_are_what_transformers_gives(family):
    probes = Manifest.read(exported(family)).probes
    assert probes
    for probe in probes:
        wanted = their_log_probs(reference(family)[0], probe.source, probe.target)
        assert probe.log_probs == pytest.approx(wanted, abs=1e-3)


def test_both_onnx_forms_share_one_weights_file():
    folder = exported("bart")
    assert [graphs.form for graphs in Manifest.read(folder).graphs] == ["fused", "standard"]
    parameters = sum(tensor.nbytes for tensor in reference("bart")[0].parameters())
    assert (folder / "weights.bin").stat().st_size < 1.5 * parameters


@pytest.mark.parametrize(
    ("family", "pairs"),
    [
        ("t5", {"en": ["de", "fr"]}),
        ("marian", {"en": ["de"]}),
        ("marian-multi", {"en": ["de", "fr"]}),
        ("bart", {}),
        ("mt5", {}),
    ],
)
def test_language_pairs_are_recorded(family, pairs):
    assert Pairs(Manifest.read(exported(family))).table() == pairs


@pytest.mark.parametrize(("family", "count"), [("m2m100", 100), ("nllb", 5), ("mbart", 25), ("mbart50", 52)])
def test_every_language_token_has_the_id_that_transformers_gives_it(family, count):
    ids, tokenizer = Manifest.read(exported(family)).language_tokens.ids, reference(family)[1]
    look_up = tokenizer.get_lang_id if family == "m2m100" else tokenizer.convert_tokens_to_ids
    assert len(ids) == count
    assert ids == {code: look_up(code) for code in ids}


@pytest.mark.parametrize("family", FAMILIES)
def test_length_limits_are_recorded(family):
    manifest = Manifest.read(exported(family))
    assert (manifest.max_source_tokens, manifest.max_target_tokens) == (MAX_TOKENS, MAX_TOKENS)
