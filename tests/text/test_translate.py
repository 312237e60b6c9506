"""`/v1/translate` with the real t5-small."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.checkpoints import t5_small
from tests.support.server import serve, wait_for

CASES = [
    {
        "text": "The door is red. We have a dog.\r\n\r\n 2) The book is old!",
        "says": ["Tür", "Hund", "Buch"],
        "keeps": [" 2) "],
    },
    {"text": 'She wrote: "The water is cold. The house is small. The dog is old."', "says": ["Wasser", "Haus", "Hund"]},
    {"text": "Dvořák sent %d books to {city} 📚 today.", "says": ["heute"], "keeps": ["Dvořák", "%d", "{city}", "📚"]},
    {"text": "The file /var/log/app.log is <pad> empty.", "says": ["Datei"], "keeps": ["/var/log/app.log", "<pad>"]},
    {
        "text": "<p>The <b>dog</b> is old &amp; tired.</p>",
        "format": "html",
        "keeps": ["<p>", "<b>", "&amp;"],
        "says": ["<b>Hund</b>"],
    },
    {"text": "\t42 € 🙂\n", "unchanged": True},
]


def translate(server, text, **fields):
    reply = server.http.post("/v1/translate", json={"text": text, "target": "de", **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()["translations"]


def check(server, case):
    text = case["text"]
    [translation] = translate(server, text, **{name: case[name] for name in ("format", "split") if name in case})
    result = translation["text"]
    assert (translation["finish_reason"], translation["warnings"]) == ("stop", []), result
    assert result == text or not case.get("unchanged")
    assert [kept for kept in case.get("keeps", ()) if result.count(kept) != text.count(kept)] == [], result
    assert [word for word in case.get("says", ()) if word.lower() not in result.lower()] == [], result
    if case.get("split") != "paragraphs":
        assert re.findall(r"\A\s+|\s+\Z|[\r\n]", result) == re.findall(r"\A\s+|\s+\Z|[\r\n]", text)


@pytest.fixture(scope="module", params=["int8", "float32"])
def each_precision(request, server):
    if request.param == "int8":
        yield server
    else:
        with serve(t5_small("float32").parents[1]) as running:
            yield running


def test_nothing_that_the_user_wrote_is_lost(each_precision):
    with ThreadPoolExecutor(len(CASES)) as pool:
        list(pool.map(lambda case: check(each_precision, case), CASES))


def test_every_shared_case_holds(shared_data, each_precision):
    cases = map(json.loads, (shared_data / "cases" / "text.jsonl").read_bytes().splitlines())
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda case: check(each_precision, case), cases))


def test_an_ordinary_sentence_is_what_the_raw_model_gives(server):
    sentences = ["The house is wonderful.", "Prices rose by 5% in May, he said.", "Good morning"]
    raw = server.http.post("/v1/generate", json={"input": [f"translate English to German: {s}" for s in sentences]})
    assert [each["text"] for each in translate(server, sentences)] == [each["text"] for each in raw.json()["outputs"]]


def test_a_cut_translation_says_so_and_keeps_its_spans(server):
    [cut, whole] = translate(server, ["Yes. The old man gave the book to {name} today.", "Yes."], max_new_tokens=4)
    assert (cut["finish_reason"], whole["finish_reason"], whole["warnings"]) == ("length", "stop", [])
    assert "segment 2 of 2 was cut" in cut["warnings"][0]
    assert cut["text"].count("{name}") == 1


def test_a_model_that_repeats_itself_is_stopped_relative_to_its_source(server):
    request = {"text": "The house is big.", "target": "de", "repetition_penalty": 0.01}
    reply = server.http.post("/v1/translate", json=request).json()
    assert reply["translations"][0]["finish_reason"] == "length"
    assert reply["usage"]["output_tokens"] < 4 * reply["usage"]["input_tokens"]


def test_a_long_sentence_that_never_ends_is_tried_again_unless_the_request_sets_a_length(server):
    text = "The old baker opened his shop in the village at six, and the young teacher drove to school with her dog."
    request = {"text": text, "target": "de", "repetition_penalty": 0.01}
    once, again = (server.http.post("/v1/translate", json=request | own).json() for own in ({"max_new_tokens": 9}, {}))
    assert again["usage"]["input_tokens"] > 2 * once["usage"]["input_tokens"]


def test_a_script_that_the_model_cannot_read_comes_back_with_a_warning(server):
    [translation] = translate(server, "Привет, как дела?")
    assert translation["text"] == "Привет, как дела?"
    assert "cannot read" in translation["warnings"][0]


def test_alternatives_keep_the_layout_and_the_spans(server):
    worded, blank = translate(server, ["- Thank you, {name}.\n", " "], num_beams=3, num_return_sequences=3)
    texts = [worded["text"], *worded["alternatives"]]
    assert len(texts) == 3 and len(set(texts)) > 1
    assert all(re.fullmatch(r"- .*\{name\}.*\n", text) for text in texts)
    assert blank["alternatives"] == [" ", " "]


def test_a_target_prefix_begins_only_the_first_segment(server):
    [translation] = translate(server, "The house is big. The dog is small.", target_prefix="Dieses")
    assert translation["text"].startswith("Dieses Haus") and translation["text"].count("Dieses") == 1


def test_a_stream_gives_segments_in_order_that_add_up_to_the_reply(server):
    texts = [
        " We have a big old house by the river.\n\nYes. No, {name}. ",
        "",
        "🙂 Yes. Das Haus ist sehr groß und alt.",
    ]
    stream = server.http.post("/v1/translate", json={"text": texts, "target": "de", "stream": True}).text
    *deltas, result = (json.loads(data) for data in re.findall(r"^data: ?(.*)$", stream, re.MULTILINE))
    assert result["translations"] == translate(server, texts)
    for index, translation in enumerate(result["translations"]):
        assert "".join(delta["text"] for delta in deltas if delta["index"] == index) == translation["text"]
    flagged = result["translations"][2]["flagged"]
    assert [span for delta in deltas if delta["index"] == 2 for span in delta["flagged"]] == flagged != []


def test_a_short_request_is_answered_while_a_million_characters_are_translated(server):
    text = "".join(f"The old house by the river has {n} rooms and a garden. " for n in range(18000))[:1_000_000]
    request = {"text": text, "target": "de", "stream": True}
    with server.http.stream("POST", "/v1/translate", json=request) as document:
        events = document.iter_lines()
        assert "Haus" in next(line for line in events if line.startswith("data"))
        assert "Hund" in translate(server, "The dog is small.")[0]["text"]
        assert server.metric("queue_depth") + server.metric("active_rows") > 0
    wait_for(lambda: server.metric("queue_depth") + server.metric("active_rows") == 0, "the document to be dropped")
