"""LibreTranslate's and DeepL's APIs, through their real clients and as other clients send them."""

import urllib.error

import deepl
import pytest
from libretranslatepy import LibreTranslateAPI

from tests.api.test_routes import HAUS, HOUSE

FRENCH = "Le café est fermé, mais nous restons à la maison."


@pytest.fixture
def libre(server):
    return LibreTranslateAPI(server.url)


@pytest.fixture
def translator(server):
    return deepl.Translator("any key", server_url=server.url)


def test_libretranslate_translates_detects_and_lists(libre):
    assert libre.translate(f"{HOUSE}\n\n{HOUSE}", "en", "de") == f"{HAUS}\n\n{HAUS}"
    assert libre.translate(HOUSE, "auto", "de") == HAUS
    assert libre.translate("", "en", "de") == ""
    assert libre.detect(FRENCH)[0] == {"language": "fr", "confidence": pytest.approx(100, abs=10)}
    assert [libre.detect(text)[0]["language"] for text in ("Hello", "Casa noastră este minunată și mare.")] == [
        "en",
        "ro",
    ]
    listed = {language["code"]: language for language in libre.languages()}
    assert listed["en"] == {"code": "en", "name": "English", "targets": ["de", "fr", "ro"]}
    assert listed["ro"] == {"code": "ro", "name": "Romanian", "targets": []}


def test_libretranslate_refuses_an_unserved_pair_with_those_that_are_served(libre):
    with pytest.raises(urllib.error.HTTPError) as caught:
        libre.translate(HOUSE, "en", "es")
    assert (caught.value.code, "en→de" in caught.value.read().decode()) == (400, True)


def test_libretranslate_takes_json_and_every_kind_of_form(server):
    fields = {"q": f"<p>{HOUSE}</p>", "source": "en", "target": "de", "format": "html", "api_key": "", "secret": "x"}
    multipart = {name: (None, value) for name, value in fields.items()}
    for keywords in ({"json": fields}, {"data": fields}, {"files": multipart}, {"params": fields}):
        assert server.http.post("/translate", **keywords).json() == {"translatedText": f"<p>{HAUS}</p>"}


def test_libretranslate_answers_a_list_with_lists(server):
    body = {"q": [HOUSE, HOUSE], "source": "auto", "target": "de", "alternatives": 2}
    reply = server.http.post("/translate", json=body).json()
    assert reply["translatedText"] == [HAUS, HAUS]
    assert reply["detectedLanguage"] == [{"confidence": 100, "language": "en"}] * 2
    assert [len(set(others) - {HAUS}) for others in reply["alternatives"]] == [2, 2]


def test_libretranslate_detects_among_the_sources_on_offer_and_knows_its_own_codes(server):
    detected = server.http.post("/translate", data={"q": FRENCH, "source": "auto", "target": "zt"}).json()
    assert detected["detectedLanguage"] == {"language": "fr", "confidence": pytest.approx(100, abs=10)}


@pytest.mark.parametrize(
    ("form", "words"),
    [("target=de", "'q' is missing"), ("q=a&target=de&alternatives=99", "16"), ("q=%FF&target=de", "UTF-8")],
)
def test_libretranslate_errors_are_400(server, form, words):
    response = server.http.post("/translate", content=form)
    assert (response.status_code, words in response.json()["error"]) == (400, True)


def test_deepl_translates_and_counts_characters(translator):
    before = translator.get_usage().character.count
    result = translator.translate_text(HOUSE, target_lang="DE")
    assert (result.text, result.detected_source_lang, result.billed_characters) == (HAUS, "EN", len(HOUSE))
    usage = translator.get_usage()
    assert (usage.character.count, usage.any_limit_reached) == (before + len(HOUSE), False)
    results = translator.translate_text(
        [f"<i>{HOUSE}</i>", ""], source_lang="en", target_lang="de", tag_handling="html"
    )
    assert [result.text for result in results] == [f"<i>{HAUS}</i>", ""]


def test_deepl_split_sentences_decides_what_a_line_break_means(translator):
    def translated(split):
        return translator.translate_text("The house is\nwonderful.", target_lang="DE", split_sentences=split).text

    assert translated(deepl.SplitSentences.NO_NEWLINES) == HAUS
    assert translated(deepl.SplitSentences.OFF).split() == HAUS.split() != translated(deepl.SplitSentences.ALL).split()


def test_every_target_that_deepl_lists_can_be_asked_for(translator):
    sources = [(language.code, language.name) for language in translator.get_source_languages()]
    assert sources == [("DE", "German"), ("EN", "English"), ("FR", "French")]
    targets = translator.get_target_languages()
    assert [language.code for language in targets] == ["DE", "EN-GB", "EN-US", "FR", "RO", "ZH-HANT"]
    detected = [translator.translate_text(FRENCH, target_lang=target).detected_source_lang for target in targets]
    assert detected == ["EN", "FR", "FR", "EN", "EN", "FR"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formality": "more"}, "formality"),
        ({"glossary": "g1", "source_lang": "EN"}, "glossary_id"),
        ({"context": "A home."}, "context"),
        ({"tag_handling": "xml"}, "tag_handling"),
        ({"tag_handling": "html", "ignore_tags": ["x"]}, "ignore_tags"),
        ({"target_lang": "JA"}, "en→de"),
    ],
)
def test_deepl_refuses_by_name_what_it_cannot_do(translator, options, words):
    with pytest.raises(deepl.DeepLException, match=words) as caught:
        translator.translate_text(HOUSE, **{"target_lang": "DE"} | options)
    assert caught.value.http_status_code == 400


def test_deepl_accepts_preferences_and_forms(server, translator):
    assert (
        translator.translate_text(HOUSE, target_lang="DE", formality="prefer_less", preserve_formatting=True).text
        == HAUS
    )
    form = {"text": [HOUSE, "1"], "target_lang": "DE", "source_lang": "", "split_sentences": "1", "auth_key": "x"}
    assert [each["text"] for each in server.http.post("/v2/translate", data=form).json()["translations"]] == [HAUS, "1"]
