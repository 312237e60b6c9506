"""Every language of a multilingual model is reached by the code that we list, and by its usual one."""

import pytest
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M100
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART50
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

from seqserve.store.manifest import Languages, LanguageTokens, Manifest
from seqserve.text import languages
from seqserve.text.checking import locales
from seqserve.text.languages import Pairs


def pairs(sources, targets, is_marian=False):
    ids = {code: token for token, code in enumerate(targets)}
    tokens = LanguageTokens(ids=ids, **({"target": "source"} if is_marian else {"source": "first", "target": "forced"}))
    return Pairs(
        Manifest.model_construct(languages=[Languages(sources=sources, targets=targets)], language_tokens=tokens)
    )


@pytest.mark.parametrize("codes", [NLLB, M2M100["m2m100"], MBART50], ids=["nllb", "m2m100", "mbart50"])
def test_every_listed_code_reaches_its_own_token(codes):
    offer = pairs(codes, codes)
    assert len(offer.sources) == len(codes)
    for token, listed in enumerate(offer.sources):
        other = "de" if listed != "de" else "en"
        assert (offer.find(other, listed.upper()).first, offer.find(listed, other).before) == (token, (token,))
        assert offer.find(other, listed.partition("-")[0])


def test_usual_codes_reach_nllb():
    usual = {
        "ko": "kor_Hang",
        "ps": "pbt_Arab",
        "qu": "quy_Latn",
        "ff": "fuv_Latn",
        "tl": "tgl_Latn",
        "sat": "sat_Beng",
    }
    usual |= {"tw": "twi_Latn", "nb": "nob_Latn", "zh-TW": "zho_Hant", "fa": "pes_Arab", "ms": "zsm_Latn"}
    offer = pairs(NLLB, NLLB)
    assert {code: NLLB[offer.find("en", code).first] for code in usual} == usual
    assert all("en" in offer.into(code) for code in usual)


def test_marians_own_codes_and_groups_are_languages():
    offer = pairs(["eng"], ["por", "pob"], is_marian=True)
    assert [offer.find("en", code).before for code in ("pt", "pt-BR", "pt-PT")] == [(0,), (1,), (0,)]
    for group, member, outsider in (
        ("ROMANCE", "ro", "de"),
        ("zle", "uk", "pl"),
        ("mul", "fi", "xx"),
        ("phi", "ceb", "ms"),
    ):
        offer = pairs([group], ["eng"], is_marian=True)
        assert offer.find(member, "en") and offer.find(group, "en") and not offer.find(outsider, "en")
        assert member in offer.table() and group.lower() not in map(str.lower, offer.table())


def test_the_list_has_the_pairs_that_one_other_language_joins():
    offers = [
        pairs([source], [target], is_marian=True)
        for source, target in (("de", "en"), ("en", "fr"), ("fr", "es"), ("en", "de"))
    ]
    assert languages.merged(offers) == {"de": ["en", "fr"], "en": ["fr", "de", "es"], "fr": ["es"]}


@pytest.mark.parametrize("code", ["zh-Hant", "sr-Latn", "ar", "ace-Arab", "no", "pt-BR", "sw", "tzm-Tfng", "../x", ""])
def test_any_code_has_a_locale(code):
    assert locales.of(code).size("abc") > 0
