"""`source` and `target` choose the model."""

import json
import shutil
import time

import pytest

import seqserve
from seqserve.store import arrival
from tests.support.checkpoints import add_model
from tests.support.server import serve

ENGLISH = "The children are playing in the garden behind the old house."
FRENCH = "Les enfants jouent dans le jardin avec leur petit chien."
GERMAN = "Die Kinder spielen im Garten hinter dem alten Haus."


@pytest.fixture(scope="module")
def translate(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for family in ("marian", "nllb", "t5"):
        add_model(store, family)
    (store / "t5" / "model.yaml").write_text(
        "languages: [{sources: en, targets: [fr, it], prefix: 'to: '}]\npriority: -1"
    )
    with serve(store) as server:
        yield lambda text=ENGLISH, **fields: server.http.post(
            "/v1/translate", json={"text": text, "max_new_tokens": 8, **fields}
        )


@pytest.mark.parametrize(
    ("fields", "model"),
    [
        ({"source": "en-GB", "target": "DE-de"}, "marian"),  # it came first
        ({"source": "en", "target": "fr"}, "nllb"),  # t5 has a lower priority
        ({"source": "en", "target": "it"}, "t5"),
        ({"source": "eng_Latn", "target": "zho_Hant"}, "nllb"),
        ({"source": "en", "target": "de", "model": "nllb"}, "nllb"),
    ],
)
def test_the_pair_chooses_the_model(translate, fields, model):
    reply = translate(**fields).json()
    assert (reply["model"], reply["translations"][0]["model"], reply["translations"][0]["source"]) == (
        model,
        model,
        "en",
    )


@pytest.mark.parametrize("source", [{}, {"source": "auto"}])
def test_each_texts_language_is_detected_and_chooses_its_model(translate, source):
    texts = [FRENCH, ENGLISH, "這個問題很難，我們應該怎麼辦？", "这个问题很难，我们应该怎么办？"]
    translations = translate(texts, target="de", **source).json()["translations"]
    expected = [("fr", "nllb"), ("en", "marian"), ("zh-Hant", "nllb"), ("zh-Hans", "nllb")]
    assert [(each["source"], each["model"]) for each in translations] == expected


def test_a_text_in_the_target_language_comes_back_with_a_warning(translate):
    [translation] = translate(GERMAN, target="de").json()["translations"]
    assert (translation["text"], translation["source"]) == (GERMAN, "de")
    assert "already" in translation["warnings"][0]


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "ja"},
        {"source": "fr", "target": "it", "pivot": False},
        {"target": "fr", "model": "marian"},
        {"target": ""},
    ],
)
def test_an_unserved_pair_is_refused_with_those_that_are_served(translate, fields):
    reply = translate(**fields)
    assert (reply.status_code, reply.json()["code"]) == (400, "invalid_request")
    assert "en→de" in reply.json()["error"]


def test_a_pair_that_no_model_serves_goes_through_a_third_language(translate):
    def one(text, **fields):
        return translate(text, checks="off", split="none", **fields).json()["translations"][0]

    english = one(FRENCH, source="fr", target="en")
    direct, pivoted = one(english["text"], source="en", target="it"), one(FRENCH, target="it")
    assert (direct["via"], pivoted["via"], pivoted["source"], pivoted["model"]) == (None, "en", "fr", "t5")
    assert pivoted["text"] == direct["text"]


def test_a_pivot_streams_every_segment_in_order_beside_texts_that_need_none(translate):
    texts = [f"{FRENCH}\n{{a}} {FRENCH}\n" * 3, ENGLISH]
    stream = translate(texts, target="it", stream=True).text
    *deltas, result = (json.loads(line[5:]) for line in stream.split("\n") if line.startswith("data:"))
    assert [each["via"] for each in result["translations"]] == ["en", None]
    for index, translation in enumerate(result["translations"]):
        assert "".join(delta["text"] for delta in deltas if delta["index"] == index) == translation["text"]
    assert result["translations"][0]["text"].count("{a}") == 3


def test_a_newcomer_takes_a_pair_only_by_priority_whatever_its_name_pairs_and_origin(tmp_path):
    def winner():
        with seqserve.open(tmp_path, load="on_demand") as models:
            return models.translate("Hello!", source="en", target="de", max_new_tokens=1, checks="off").model

    first = add_model(tmp_path, "t5")
    time.sleep(0.02)  # a tick of the file system's clock
    add_model(tmp_path, "marian", "acme")
    if arrival._birth_time(first):  # its place then outlasts its first version
        add_model(tmp_path, "t5", version=2)
        shutil.rmtree(first)
    for sums in tmp_path.rglob("SHA256SUMS"):  # as Optimum's folders and the exports of earlier releases lack it
        sums.unlink()
    assert winner() == "t5"
    (tmp_path / "acme/model.yaml").write_text("priority: 1")
    assert winner() == "acme"
