"""DeepL's API for texts and glossaries, through its real client and as other clients send it."""

import threading
from contextlib import contextmanager

import deepl
import pytest
from deepl.api_data import MultilingualGlossaryDictionaryEntries as Entries

from tests.api.test_routes import HAUS, HOUSE
from tests.support.server import wait_for

FRENCH = "Le café est fermé, mais nous restons à la maison."


@pytest.fixture
def translator(server):
    return deepl.DeepLClient("any key", server_url=server.url)


@contextmanager
def paused(server):
    """Its workers do nothing meanwhile. Gives the function that lets them go on sooner."""
    workers = server.workers()

    def resume():
        for worker in workers:
            worker.resume()

    for worker in workers:
        worker.suspend()
    try:
        yield resume
    finally:
        resume()


def test_translates_and_counts_characters(translator):
    before = translator.get_usage().character.count
    result = translator.translate_text(HOUSE, target_lang="DE")
    assert (result.text, result.detected_source_lang, result.billed_characters) == (HAUS, "EN", len(HOUSE))
    usage = translator.get_usage()
    assert (usage.character.count, usage.any_limit_reached) == (before + len(HOUSE), False)
    results = translator.translate_text(
        [f"<i>{HOUSE}</i>", ""], source_lang="en", target_lang="de", tag_handling="html"
    )
    assert [result.text for result in results] == [f"<i>{HAUS}</i>", ""]


def test_split_sentences_decides_what_a_line_break_means(translator):
    def translated(split):
        return translator.translate_text("The house is\nwonderful.", target_lang="DE", split_sentences=split).text

    assert translated(deepl.SplitSentences.NO_NEWLINES) == HAUS
    assert translated("off") == translated(deepl.SplitSentences.OFF)
    assert translated(deepl.SplitSentences.OFF).split() == HAUS.split() != translated(deepl.SplitSentences.ALL).split()


def test_every_target_that_is_listed_can_be_asked_for(translator):
    sources = [(language.code, language.name) for language in translator.get_source_languages()]
    assert sources == [("DE", "German"), ("EN", "English"), ("FR", "French")]
    targets = translator.get_target_languages()
    assert [language.code for language in targets] == ["DE", "EN-GB", "EN-US", "FR", "RO", "ZH-HANT"]
    detected = [translator.translate_text(FRENCH, target_lang=target).detected_source_lang for target in targets]
    assert detected == ["FR"] * len(targets)  # into Romanian, through English


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formality": "more"}, "formality"),
        ({"custom_instructions": ["Be brief."]}, "custom_instructions"),
        ({"tag_handling": "json"}, "tag_handling"),
        ({"split_sentences": "words"}, "split_sentences"),
        ({"tag_handling": "html", "ignore_tags": ["x"]}, "ignore_tags"),
        ({"target_lang": "JA"}, "en→de"),
    ],
)
def test_refuses_by_name_what_it_cannot_do(translator, options, words):
    with pytest.raises(deepl.DeepLException, match=words) as caught:
        translator.translate_text(HOUSE, **{"target_lang": "DE"} | options)
    assert caught.value.http_status_code == 400


def test_accepts_preferences_and_forms(server, translator):
    hints = {"formality": "prefer_less", "context": "A home.", "model_type": "quality_optimized"}
    result = translator.translate_text(HOUSE, target_lang="DE", preserve_formatting=True, **hints)
    assert (result.text, result.model_type_used) == (HAUS, "latency_optimized")
    form = {"text": [HOUSE, "1"], "target_lang": "DE", "source_lang": "", "split_sentences": "1", "auth_key": "x"}
    assert [each["text"] for each in server.http.post("/v2/translate", data=form).json()["translations"]] == [HAUS, "1"]


def test_xml_follows_its_tag_lists(server, translator):
    def translated(text, **options):
        return translator.translate_text(text, target_lang="DE", tag_handling="xml", **options).text

    two = f"<doc><a>{HOUSE}</a><b>{HOUSE}</b></doc>"
    assert translated(two) == f"<doc><a>{HAUS}</a><b>{HAUS}</b></doc>"
    assert translated(two, ignore_tags="x,b") == f"<doc><a>{HAUS}</a><b>{HOUSE}</b></doc>"
    assert translated(two, outline_detection=False, splitting_tags=["a", "b"]) == translated(two)
    halves = "<par>The house </par><par>is wonderful.</par>"
    joined = translated(halves, non_splitting_tags="par")
    assert joined.replace("<par>", "").replace("</par>", "") == HAUS
    form = {"text": two, "target_lang": "DE", "tag_handling": "xml", "ignore_tags": "x, b", "outline_detection": "1"}
    assert HOUSE in server.http.post("/v2/translate", data=form).json()["translations"][0]["text"]
    with pytest.raises(deepl.DeepLException, match="line 1"):
        translated("<a>Open")


def test_a_request_that_outlasts_the_clients_patience_is_sent_once_and_answered(server, translator, monkeypatch):
    monkeypatch.setattr(deepl.http_client, "min_connection_timeout", 5)
    monkeypatch.setattr(deepl.http_client, "max_network_retries", 0)
    with paused(server) as resume:
        threading.Timer(5.5, resume).start()
        assert translator.translate_text(HOUSE, target_lang="DE").text == HAUS


def test_a_client_that_gives_up_leaves_no_work_behind(server, translator, monkeypatch):
    monkeypatch.setattr(deepl.http_client, "min_connection_timeout", 0.1)
    monkeypatch.setattr(deepl.http_client, "max_network_retries", 0)
    before = server.metric("requests_total", code="cancelled")
    with paused(server):
        with pytest.raises(deepl.ConnectionException):
            translator.translate_text(HOUSE, target_lang="DE")
        wait_for(lambda: server.metric("requests_total", code="cancelled") == before + 1, "the end of its work")


def test_a_translation_that_fails_a_check_says_so(server):
    [result] = server.http.post(
        "/v2/translate", json={"text": [FRENCH], "source_lang": "EN", "target_lang": "DE"}
    ).json()["translations"]
    assert result["warnings"] and set(result["flags"]) <= {"language", "untranslated"}


def test_a_glossary_is_made_listed_read_used_and_deleted(translator):
    entries = {"house": "Gebäude", 'the "best", really': "das Beste"}
    made = translator.create_glossary("Homes", "EN", "DE", entries)
    assert (made.name, made.ready, made.source_lang, made.target_lang, made.entry_count) == (
        "Homes",
        True,
        "EN",
        "DE",
        2,
    )
    assert made.glossary_id in [each.glossary_id for each in translator.list_glossaries()]
    assert translator.get_glossary(made.glossary_id).creation_time == made.creation_time
    assert translator.get_glossary_entries(made) == entries
    assert "Gebäude" in translator.translate_text_with_glossary(HOUSE, made).text
    with pytest.raises(deepl.DeepLException, match="no terms for"):
        translator.translate_text(HOUSE, source_lang="EN", target_lang="FR", glossary=made.glossary_id)
    assert ("en", "de") in [(pair.source_lang, pair.target_lang) for pair in translator.get_glossary_languages()]
    translator.delete_glossary(made)
    for method in (translator.get_glossary, translator.get_glossary_entries, translator.delete_glossary):
        with pytest.raises(deepl.GlossaryNotFoundException):
            method(made.glossary_id)


def test_csv_may_quote_its_terms_and_name_their_languages(translator):
    rows = '\ufeffhouse,Haus,en,de\r\n\r\n"yes, ""sir""", jawohl\r\nhouse,maison,EN,FR\r\n'
    made = translator.create_glossary_from_csv("Rows", "EN", "DE", rows)
    assert translator.get_glossary_entries(made) == {"house": "Haus", 'yes, "sir"': "jawohl"}


@pytest.mark.parametrize(
    ("rows", "words"),
    [("a,b\nc;d", "Line 2"), ("a,b\na,c", "second translation"), ("a,", "empty side"), ("\n", "no terms")],
)
def test_a_broken_glossary_is_refused_with_its_cause(translator, rows, words):
    with pytest.raises(deepl.DeepLException, match=words) as caught:
        translator.create_glossary_from_csv("Broken", "EN", "DE", rows)
    assert caught.value.http_status_code == 400


def test_a_multilingual_glossary_is_edited_in_place(translator):
    def entries(target):
        [own] = translator.get_multilingual_glossary_entries(made, "EN", target).dictionaries
        return deepl.convert_tsv_to_dict(own.entries)

    both = [Entries("EN", "DE", {"house": "Gebäude", "cat": "Katze"}), Entries("EN", "FR", {"house": "villa"})]
    made = translator.create_multilingual_glossary("Two", both)
    assert [(own.target_lang, own.entry_count) for own in made.dictionaries] == [("DE", 2), ("FR", 1)]
    assert "villa" in translator.translate_text(HOUSE, source_lang="EN", target_lang="FR", glossary=made).text
    assert made.glossary_id not in [each.glossary_id for each in translator.list_glossaries()]

    assert translator.update_multilingual_glossary_name(made, "Renamed").name == "Renamed"
    translator.update_multilingual_glossary_dictionary(made, Entries("EN", "DE", {"house": "Heim", "dog": "Hund"}))
    assert entries("DE") == {"house": "Heim", "cat": "Katze", "dog": "Hund"}
    assert translator.replace_multilingual_glossary_dictionary(made, Entries("EN", "DE", {"a": "b"})).entry_count == 1
    assert entries("DE") == {"a": "b"}
    translator.delete_multilingual_glossary_dictionary(made, made.dictionaries[1])
    with pytest.raises(deepl.GlossaryNotFoundException):
        entries("FR")
    [listed] = [each for each in translator.list_multilingual_glossaries() if each.glossary_id == made.glossary_id]
    assert (listed.name, len(listed.dictionaries)) == ("Renamed", 1)
    translator.delete_multilingual_glossary(made)
    with pytest.raises(deepl.GlossaryNotFoundException):
        translator.get_multilingual_glossary(made.glossary_id)


def test_of_several_glossaries_the_first_decides(translator):
    first = translator.create_glossary("First", "EN", "DE", {"house": "Gebäude"})
    second = translator.create_glossary("Second", "EN", "DE", {"house": "Heim", "wonderful": "herrlich"})
    text = translator.translate_text(HOUSE, source_lang="EN", target_lang="DE", glossary_ids=[first, second]).text
    assert "Gebäude" in text and "herrlich" in text
