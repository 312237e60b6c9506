"""LibreTranslate's API for texts, through its real client and as other clients send it."""

import urllib.error

import pytest
from libretranslatepy import LibreTranslateAPI

from tests.api.test_routes import HAUS, HOUSE

FRENCH = "Le café est fermé, mais nous restons à la maison."


@pytest.fixture
def libre(server):
    return LibreTranslateAPI(server.url)


def test_translates_detects_and_lists(libre):
    assert libre.translate(f"{HOUSE}\n\n{HOUSE}", "en", "de") == f"{HAUS}\n\n{HAUS}"
    assert libre.translate(HOUSE, "auto", "de") == HAUS
    assert libre.translate("", "en", "de") == ""
    assert libre.detect(FRENCH)[0] == {"language": "fr", "confidence": pytest.approx(100, abs=10)}
    assert [libre.detect(text)[0]["language"] for text in ("Hello", "Casa noastră este minunată și mare.")] == [
        "en",
        "ro",
    ]
    listed = {language["code"]: language for language in libre.languages()}
    assert listed["en"] == {
        "code": "en",
        "name": "English",
        "targets": ["de", "fr", "ro", "zh-Hant"],
    }  # the last by a pivot
    assert listed["ro"] == {"code": "ro", "name": "Romanian", "targets": []}


def test_refuses_an_unserved_pair_with_those_that_are_served(libre):
    with pytest.raises(urllib.error.HTTPError) as caught:
        libre.translate(HOUSE, "en", "es")
    assert (caught.value.code, "en→de" in caught.value.read().decode()) == (400, True)


def test_takes_json_and_every_kind_of_form(server):
    fields = {"q": f"<p>{HOUSE}</p>", "source": "en", "target": "de", "format": "html", "api_key": "", "secret": "x"}
    multipart = {name: (None, value) for name, value in fields.items()}
    for keywords in ({"json": fields}, {"data": fields}, {"files": multipart}, {"params": fields}):
        assert server.http.post("/translate", **keywords).json() == {"translatedText": f"<p>{HAUS}</p>"}


def test_answers_a_list_with_lists(server):
    body = {"q": [HOUSE, HOUSE], "source": "auto", "target": "de", "alternatives": 2}
    reply = server.http.post("/translate", json=body).json()
    assert reply["translatedText"] == [HAUS, HAUS]
    assert reply["detectedLanguage"] == [{"confidence": pytest.approx(100, abs=10), "language": "en"}] * 2
    assert [len(set(others) - {HAUS}) for others in reply["alternatives"]] == [2, 2]


def test_detects_among_the_sources_on_offer_and_knows_its_own_codes(server):
    detected = server.http.post("/translate", data={"q": FRENCH, "source": "auto", "target": "zt"}).json()
    assert detected["detectedLanguage"] == {"language": "fr", "confidence": pytest.approx(100, abs=10)}


@pytest.mark.parametrize(
    ("form", "words"),
    [("target=de", "'q' is missing"), ("q=a&target=de&alternatives=99", "16"), ("q=%FF&target=de", "UTF-8")],
)
def test_errors_are_400(server, form, words):
    response = server.http.post("/translate", content=form)
    assert (response.status_code, words in response.json()["error"]) == (400, True)


def test_alternatives_never_repeat_each_other_or_the_translation(server):
    body = {"q": ["Yes.", "42", "", "https://example.org"], "source": "en", "target": "de", "alternatives": 5}
    reply = server.http.post("/translate", json=body).json()
    assert reply["alternatives"][0] and reply["alternatives"][1:] == [[], [], []]
    assert len({reply["translatedText"][0], *reply["alternatives"][0]}) == 1 + len(reply["alternatives"][0])


def test_a_list_is_detected_as_the_languages_of_its_texts_by_their_amount(server):
    guesses = server.http.post("/detect", json={"q": [HOUSE, FRENCH, FRENCH]}).json()
    assert [(guess["language"], guess["confidence"] > 80) for guess in guesses] == [("fr", True), ("en", True)]
    assert server.http.post("/detect", json={"q": ["a"] * 5000}).status_code == 413


def test_a_language_that_is_not_served_is_reported_and_flagged(server):
    spanish = "Mañana vamos a la playa con los niños porque hace calor."
    reply = server.http.post("/translate", json={"q": spanish, "source": "auto", "target": "de"}).json()
    assert reply["detectedLanguage"]["language"] == "es" and reply["flags"] and reply["warnings"]


def test_applications_find_the_settings_and_the_health_that_they_ask_for(server, guarded):
    assert server.http.get("/health").json() == {"status": "ok"}
    settings = server.http.get("/frontend/settings").json()
    assert settings["language"] == {
        "source": {"code": "en", "name": "English"},
        "target": {"code": "de", "name": "German"},
    }
    assert {".docx", ".txt", ".srt"} <= set(settings["supportedFilesFormat"]) and settings["filesTranslation"]
    assert (settings["keyRequired"], guarded.http.get("/frontend/settings").json()["keyRequired"]) == (False, True)
