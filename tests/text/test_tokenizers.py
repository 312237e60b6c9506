"""Ids and text equal those of each family's tokenizer in transformers."""

import pytest
import tokenizers

from seqserve.store.manifest import Manifest
from seqserve.text.languages import Pairs
from seqserve.text.tokenizers import Tokenizer
from tests.support.checkpoints import FAMILIES, SENTENCES, exported, reference

TEXTS = [*SENTENCES, "  Two  spaces , and don't stop !", "Köln 東京 🙂", "a </s> b"]


def tokenizer(family):
    return Tokenizer(exported(family), Manifest.read(exported(family)))


@pytest.mark.parametrize("family", FAMILIES)
def test_text_becomes_the_same_ids_and_back(family):
    ours, theirs = tokenizer(family), reference(family)[1]
    for text in TEXTS:
        ids = theirs(text, add_special_tokens=False).input_ids
        assert ours.encode(text) == ids
        assert ours.decode(ids).strip() == theirs.decode(ids, skip_special_tokens=True).strip()


@pytest.mark.parametrize("family", FAMILIES)
def test_streamed_deltas_add_up_to_the_text(family):
    ours = tokenizer(family)
    for ids in map(ours.encode, TEXTS):
        stream = ours.stream()
        assert "".join([*(stream.add([token]) for token in ids), stream.finish(ids)]) == ours.decode(ids)


def test_an_added_token_that_the_model_has_no_embedding_for_is_read_as_text(tmp_path):
    manifest = Manifest.read(exported("bart"))
    extended = tokenizers.Tokenizer.from_file(str(exported("bart") / manifest.tokenizer.file))
    extended.add_special_tokens(["<new>"])
    assert extended.token_to_id("<new>") >= manifest.vocabulary_size
    extended.save(str(tmp_path / manifest.tokenizer.file))
    assert Tokenizer(tmp_path, manifest).encode("a <new> b") == tokenizer("bart").encode("a <new> b")


@pytest.mark.parametrize(
    ("family", "asked", "tags"),
    [
        ("t5", ("EN-us", "de_DE"), ("en", "de")),
        ("marian-multi", ("eng", "fr-CA"), ("en", "fr")),
        ("nllb", ("deu_Latn", "zh-TW"), ("de", "zh-Hant")),
        ("nllb", ("zho_Hant", "zh"), ("zh-Hant", "zh-Hans")),
        ("m2m100", ("pt_BR", "nb"), ("pt", "no")),
        ("mbart50", ("en_XX", "ar"), ("en", "ar")),
    ],
)
def test_any_style_of_code_finds_the_pair(family, asked, tags):
    pair = Pairs(Manifest.read(exported(family))).find(*asked)
    assert (pair.source, pair.target) == tags


@pytest.mark.parametrize("target", ["zh-TW", "de-Cyrl", "en", "", "not a code", "x" * 1000])
def test_a_script_is_never_dropped_and_nonsense_finds_nothing(target):
    assert Pairs(Manifest.read(exported("m2m100"))).find("en", target) is None
