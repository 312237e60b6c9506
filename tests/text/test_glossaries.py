"""Finding terms, making a model use them, and storing them."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from seqserve.admission.executor import Executor
from seqserve.contracts.context import DEFAULT_CONTEXT
from seqserve.contracts.glossaries import Dictionary
from seqserve.contracts.settings import Settings
from seqserve.errors import NotFound, TooLarge, Unavailable
from seqserve.inference.glossaries import Glossaries
from seqserve.store.glossaries import GlossaryFolder
from seqserve.text.glossary import Terms
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.support.server import serve


@pytest.mark.parametrize(
    ("entries", "text", "expected"),
    [
        ({"cart": "A"}, "Cart, CART, carts, a cartoon and the cart's wheel", ["A", "A", "A"]),
        (
            {"card": "A", "credit card": "B", "card reader head": "C"},
            "a credit card, a credit card reader head",
            ["B", "C"],
        ),
        ({"US": "A", "Apple": "Apple", "Sign In": "B"}, "tell us: an apple, Apple, US, sign in", ["Apple", "A", "B"]),
        ({"may": "A", "May": "B"}, "May we? We may.", ["B", "A"]),
        ({"iPhone": "iPhone"}, "An IPHONE", ["IPHONE"]),
        ({" user's  cafe\u0301 ": "A", "C++": "B", "straße": "C"}, "The user’s café, C++ and STRASSE", ["A", "B", "C"]),
        ({"东京": "A"}, "我去东京了", ["A"]),
    ],
)
def test_terms_are_whole_words_the_longest_first_in_any_case_that_keeps_their_meaning(entries, text, expected):
    assert [term.translation for term in Terms(entries).find(text)] == expected


def test_finding_terms_takes_as_many_calls_for_ten_thousand_as_for_ten():
    def calls(size):
        entries, events = {f"term {number:05}": "x" for number in range(size)}, []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        found = Terms(entries).find("We like term 00007 and no other term.")
        sys.setprofile(None)
        assert len(found) == 1
        return len(events)

    assert calls(10_000) == calls(10)


@pytest.mark.parametrize("checks", ["off", "repair"])
@pytest.mark.parametrize(
    "model",
    [
        {"Empty the cart now.": "Leere jetzt den Korb."},
        {"Empty the Korb now.": "Leere jetzt den Korb."},
        {"Empty the X1 now.": "Leere jetzt den X1."},
        {"Empty the": "Leere jetzt den.", "now.": "."},
    ],
    ids=["as it is", "written in", "placeholder token", "piece by piece"],
)
def test_a_term_is_used_whatever_the_model_does(pipeline, model, checks):
    options = {"glossary": {"cart": "Korb"}, "checks": checks}
    document = pipeline.document("Empty the cart now.", lambda text: model.get(text, "Leere den Korbwagen."), **options)
    assert (document.texts()[0].replace(" .", "."), document.faults) == ("Leere jetzt den Korb.", {})


def test_a_term_is_found_in_what_no_model_sees_but_not_inside_a_link_and_is_escaped(pipeline):
    glossary = {"Łódź": "<Lodz>", "cart": "a & b"}
    result = pipeline.translate("<p>Łódź, https://a.org/cart and a cart</p>", str, format="html", glossary=glossary)
    assert result == "<p>&lt;Lodz&gt;, https://a.org/cart and a a &amp; b</p>"


@pytest.mark.parametrize(
    "term", ["Think fast. Move slowly", "Go! Travel", ", ".join(f"clause {n} of the terms" for n in range(40))]
)
def test_a_term_is_used_that_is_longer_than_a_segment(pipeline, term):
    result = pipeline.translate(f"It is late. We say {term} to all.", str, glossary={term: "Motto"})
    assert result == "It is late. We say Motto to all."


def translate(server, glossary, text="The dog is in the garden.", **fields):
    return server.http.post("/v1/translate", json={"text": text, "target": "de", "glossary": glossary, **fields})


@pytest.mark.parametrize(("target", "term"), [("de", "Köter"), ("fr", "toutou"), ("ro", "dulău")])
def test_the_real_model_uses_a_term_and_keeps_one_that_maps_to_itself(server, target, term):
    [result] = translate(server, {"dog": term, "garden": "garden"}, target=target).json()["translations"]
    assert (term in result["text"].lower() or term in result["text"]) and "garden" in result["text"]
    assert result["flags"] == [] and " is " not in result["text"]


def test_a_stored_glossary_is_made_listed_read_used_and_deleted(server):
    new = {"name": "Pets", "source": "en", "target": "de", "entries": {"dog": "Köter"}}
    made = server.http.post("/v1/glossaries", json=new).json()
    path = f"/v1/glossaries/{made['id']}"
    assert made in server.http.get("/v1/glossaries").json()["glossaries"]
    assert server.http.get(path).json()["dictionaries"] == [{"source": "en", "target": "de", "entries": new["entries"]}]
    assert "Köter" in translate(server, made["id"], target="DE-at").json()["translations"][0]["text"]
    assert "en→de" in translate(server, made["id"], target="fr").json()["error"]
    assert server.http.delete(path).status_code == 200
    assert [each.status_code for each in (server.http.get(path), translate(server, made["id"]))] == [404, 404]


def test_a_stored_glossary_survives_a_restart(tmp_path):
    (store := tmp_path / "store").mkdir()
    flags, entries = ("--data-dir", str(tmp_path / "data")), {"dog": "Köter"}
    with serve(store, *flags) as first:
        made = first.http.post("/v1/glossaries", json={"entries": entries}).json()
        first.process.kill()
    with serve(store, *flags) as second:
        assert second.http.get(f"/v1/glossaries/{made['id']}").json()["dictionaries"][0]["entries"] == entries


def test_grpc_has_both_kinds(server):
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = InferenceStub(channel)
        named = pb.GlossaryId(id=stub.CreateGlossary(pb.NewGlossary(entries={"dog": "Köter"})).id)
        assert named.id in [each.id for each in stub.ListGlossaries(pb.ListGlossariesRequest()).glossaries]
        assert dict(stub.GetGlossary(named).dictionaries[0].entries) == {"dog": "Köter"}
        for fields in ({"glossary_id": named.id}, {"glossary": {"dog": "Köter"}}):
            reply = stub.Translate(pb.TranslateRequest(text=["The dog is old."], target="de", **fields))
            assert "Köter" in reply.translations[0].text
        assert stub.DeleteGlossary(named) == named
        request = pb.TranslateRequest(text=["The deposit is £300."], target="de", checks="warn")
        [flagged] = stub.Translate(request).translations
        assert (flagged.flags, flagged.flagged[0].end) == (["currency"], len(flagged.text))


@pytest.mark.parametrize(
    ("glossary", "status", "words"),
    [
        ({"dog": " "}, 400, "'dog'"),
        ({"a\nb": "c"}, 400, "line break"),
        ({"a" * 1025: "b"}, 413, "1024"),
        ({str(number): "a" for number in range(50_001)}, 413, "50000"),
        ("../../model_store", 404, "no glossary"),
    ],
    ids=["empty", "line break", "long", "many", "path"],
)
def test_an_unusable_glossary_is_refused_with_its_cause(server, glossary, status, words):
    reply = translate(server, glossary)
    assert (reply.status_code, words in reply.json()["error"]) == (status, True)


def test_processes_that_share_a_folder_lose_no_change_and_never_read_half_of_one(tmp_path):
    id = GlossaryFolder(tmp_path).create("a", [Dictionary(entries={})]).id

    def add(number):
        folder = GlossaryFolder(tmp_path)
        folder.update(id, lambda glossary: glossary.dictionaries[0].entries.update({str(number): "x"}))
        read = folder.read(id)
        assert read.pairs[0].entry_count == len(read.dictionaries[0].entries)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    assert len(GlossaryFolder(tmp_path).read(id).dictionaries[0].entries) == 20


def test_format_1_is_read_and_a_later_or_broken_file_is_only_its_own_error(tmp_path):
    ids = [f"{digit * 8}-0000-4000-8000-000000000000" for digit in "abc"]
    header = {"name": "n", "created": "2026-01-02T03:04:05Z", "pairs": [{"target": "de", "entry_count": 1}]}
    for id, format in zip(ids, (1, 2), strict=False):
        terms = [{"source": None, "target": "de", "entries": {"a": "b"}}]
        (tmp_path / f"{id}.jsonl").write_text(
            f"{json.dumps({'format': format, 'id': id} | header)}\n{json.dumps(terms)}\n"
        )
    (tmp_path / f"{ids[2]}.jsonl").write_text("{")
    folder = GlossaryFolder(tmp_path)
    assert ([info.id for info in folder.infos()], folder.read(ids[0]).dictionaries[0].entries) == (ids[:1], {"a": "b"})
    for id, words in ((ids[1], "upgrade"), (ids[2], "cannot be read")):
        with pytest.raises(Unavailable, match=words):
            folder.read(id)
    folder.delete(ids[2])
    with pytest.raises(NotFound):
        folder.read(ids[2])


def test_a_large_glossary_that_comes_again_is_read_once_and_a_changed_one_anew(tmp_path):
    def opened(entries, most=50_000):
        glossaries = Glossaries(Settings(data_dir=tmp_path, max_glossary_terms=most), Executor())
        return asyncio.run(glossaries.open(entries, DEFAULT_CONTEXT))

    entries = {f"term {number}": f"Begriff {number}" for number in range(1000)}
    assert opened(entries) is opened(dict(entries))
    [term] = opened(entries | {"term 7": "Wort"}).require("en", "de").find("See term 7.")
    assert term.translation == "Wort"
    with pytest.raises(TooLarge, match="the limit is 999"):
        opened(entries, 999)
