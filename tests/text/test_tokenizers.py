"""Ids and text equal those of each family's tokenizer in transformers."""

import json
import random
import re
import shutil
from functools import cache
from itertools import pairwise

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from transformers import AddedToken, AutoTokenizer
from transformers.utils import sentencepiece_model_pb2_new

from seqserve.errors import InvalidRequest
from seqserve.families.checkpoint import describe
from seqserve.store.manifest import Manifest
from seqserve.text.languages import RAW, Pairs
from seqserve.text.tokenizers import Tokenizer
from tests.support.checkpoints import FAMILIES, SENTENCES, checkpoint, exported, reference, t5_small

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
def test_settled_text_only_grows(family):
    ours = tokenizer(family)
    for ids in map(ours.encode, TEXTS):
        texts = [*(ours.settled(ids[:count]) for count in range(len(ids) + 1)), ours.decode(ids)]
        assert all(later.startswith(earlier) for earlier, later in pairwise(texts))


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


ODD_SPACES = ["Thank you. ", " Thank you.", "Thank you.  ", "a \n b\n", "\ta\u00a0b\u3000", "a\r\n\r\nb", " ", ""]


def raw_source(ours, text):
    return ours.source(*ours.languages.read(text, RAW))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_raw_input_has_the_ids_of_transformers_whatever_its_white_space(family):
    ours, theirs = tokenizer(family), reference(family)[1]
    # That reference lacks the table of characters with which the published one reads any white space as a space.
    texts = [re.sub(r"\s", " ", text) for text in ODD_SPACES] if family == "mbart50" else ODD_SPACES
    assert [raw_source(ours, text) for text in ODD_SPACES] == theirs(texts).input_ids


def test_flan_t5s_published_file_makes_no_token_of_a_space_at_the_end(tmp_path):
    manifest = Manifest.read(exported("flan-t5"))
    published = tokenizers.Tokenizer.from_file(str(exported("flan-t5") / "tokenizer.json"))
    published.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    published.save(str(tmp_path / "tokenizer.json"))
    ours, texts = Tokenizer(tmp_path, manifest), [*ODD_SPACES, "The <extra_id_0> is <extra_id_1>."]
    assert [ours.source(text) for text in texts] == reference("flan-t5")[1](texts).input_ids


@pytest.mark.parametrize("family", ["t5", "pegasus"])
def test_a_sentencepiece_model_alone_gives_the_same_ids(tmp_path, family):
    folder = shutil.copytree(checkpoint(family), tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer.json"))
    ours, theirs = Tokenizer(folder, describe(folder)), reference(family)[1]
    for text in [*SENTENCES, *["a<mask_1> b"] * (family == "pegasus")]:
        assert ours.source(text) == (ids := theirs(text).input_ids)
        for skip in (True, False):
            assert ours.decode(ids, skip) == theirs.decode(ids, skip_special_tokens=skip)
    if family == "t5":  # as published; the reference numbers them the other way
        assert ours.encode("<extra_id_0><extra_id_1>") == [len(theirs) - 1, len(theirs) - 2]


def test_a_marian_tag_is_one_token_and_an_unknown_one_an_error():
    ours = tokenizer("marian-multi")
    assert raw_source(ours, ">>fra<< Hello!") == reference("marian-multi")[1](">>fra<< Hello!").input_ids
    with pytest.raises(InvalidRequest, match=r"no language tag >>fr<<.*>>fra<<"):
        raw_source(ours, ">>fr<< Hello!")
    with pytest.raises(InvalidRequest, match="leave the tag out"):
        raw_source(tokenizer("marian"), ">>fra<< Hello!")


@pytest.mark.parametrize(
    ("family", "code", "text"),
    [
        ("nllb", "fra_Latn", "fra_Latn Hello!"),
        ("m2m100", "fr", "__fr__ Hello!"),
        ("mbart", "fr_XX", "Hello! </s> fr_XX"),
        ("mbart50", "fr_XX", "fr_XX Hello!"),
    ],
)
def test_a_typed_source_language_or_a_saved_one_takes_the_place_of_english(tmp_path, family, code, text):
    expected = AutoTokenizer.from_pretrained(checkpoint(family) / "reference", src_lang=code)("Hello!").input_ids
    assert raw_source(tokenizer(family), text) == expected
    settings = shutil.copytree(checkpoint(family), tmp_path / "copy") / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"src_lang": code}))
    assert raw_source(Tokenizer(settings.parent, describe(settings.parent)), "Hello!") == expected


@given(st.lists(st.sampled_from([*" \t\u0301é“ĳ東.,1", "  ", "the", "</s>", "<extra_id_1>", "x" * 40])).map("".join))
def test_remembered_words_give_the_ids_of_the_whole_text(text):
    ours, theirs = _t5_small()
    assert ours.encode(text) == theirs.encode(text, add_special_tokens=False).ids


@cache
def _t5_small():
    folder = t5_small("float32")
    manifest = Manifest.read(folder)
    return Tokenizer(folder, manifest), tokenizers.Tokenizer.from_file(str(folder / manifest.tokenizer.file))


@pytest.mark.parametrize(
    ("family", "alone"),
    [*((each, False) for each in FAMILIES), *((each, True) for each in ("t5", "pegasus", "nllb", "mbart", "mbart50"))],
)
def test_added_tokens_are_read_and_printed_as_in_transformers(tmp_path, monkeypatch, family, alone):
    """With `alone` there is only a SentencePiece model, as transformers 4 saved its slow tokenizers."""

    def update(name, **fields):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | fields))

    # The description of its format that sentencepiece ships needs a later protobuf than ours.
    monkeypatch.setattr(sentencepiece, "sentencepiece_model_pb2", sentencepiece_model_pb2_new, raising=False)
    folder = shutil.copytree(checkpoint(family), tmp_path / "copy")
    theirs = AutoTokenizer.from_pretrained(folder / "reference")
    rules = [AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True), AddedToken("<raw>", normalized=False)]
    words = [AddedToken("Zed", single_word=True), AddedToken("<w>", single_word=True, lstrip=True, rstrip=True)]
    words.append(AddedToken("Qu", single_word=True, normalized=False))
    theirs.add_tokens(["Acme", "New York", "Zeds", *rules, *words])
    theirs.add_special_tokens({"sep_token": "<sep>"})
    theirs.add_tokens(["<tag>", AddedToken("<n>", special=True, normalized=True)], special_tokens=True)
    theirs.save_pretrained(folder)
    if alone:
        (folder / "tokenizer.json").unlink()
        described = {index: token.__getstate__() for index, token in theirs.added_tokens_decoder.items()}
        update("tokenizer_config.json", added_tokens_decoder=described)
    update("config.json", vocab_size=json.loads((folder / "config.json").read_text())["vocab_size"] + 16)
    ours, theirs = Tokenizer(folder, describe(folder)), AutoTokenizer.from_pretrained(folder)
    parts = [*"   \n.", "  ", "the", "dog", "Acme", "New York", "<l>", "<r>", "<raw>", "<sep>", "<tag>", "<n>", "</s>"]
    parts += ["Zed", "Zed", "<w>", "Qu", "s"]
    for seed in range(400):
        text = "".join(random.Random(seed).choices(parts, k=1 + seed % 8))
        assert ours.encode(text) == (ids := theirs(text, add_special_tokens=False).input_ids), text
        assert ours.decode(ids).strip() == theirs.decode(ids, skip_special_tokens=True).strip()


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_vocabulary_cannot_spell_is_named(family):
    ours, text = tokenizer(family), "a house <unk> for Łukasz in 東京."
    expected = [] if family in ("bart", "byt5") else ["Ł", "東京"]  # those two read bytes
    assert ours.unreadable(text, ours.source(text)) == expected
