"""The real t5-small on kinds of text that it gets wrong by itself: each is put right or flagged."""

import json
import re

import pytest

LONG = (
    "The young baker, who had worked in the town for many years and who knew every customer by name, told the "
    "visitors that the oven had once been much larger, that the shop had been built by his uncle, that the roof had "
    "fallen in twice, and that the street had been closed for a whole summer, and then he explained how the millers "
    "had carried their flour over the river to the market, how the children had sold bread and cakes at the station, "
    "how the old men had left for the coast to look for work on the ships, and how he himself, after a long journey "
    "through Spain with very little money and only one small bag full of clothes, had finally come home again."
)


def translate(server, text, target, **fields):
    reply = server.http.post("/v1/translate", json={"text": text, "target": target, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()["translations"]


@pytest.mark.parametrize("target", ["de", "fr", "ro"])
def test_each_kind_comes_back_right_and_unflagged(server, target):
    right = {
        "The rent is £950.": r"950 ?(de )?(£|Pfund|livres|lire)|£950",
        "The fine was £275.": r"275 ?(de )?(£|Pfund|livres|lire)|£275",
        "The pool is 14 feet deep.": r"14 (Fuß|pieds|picioare)",
        "The hole is 9 inches wide.": r"9 (Zoll|pouces|inchi|inch)",
        "YOUR ORDER HAS ARRIVED": r"^IHRE? (BESTELLUNG|AUFTRAG)|^VOTRE COMMANDE|^(COMANDA|ORDINEA)",
        "Open the window.": r"^(Öffne|Ouvr|Deschid)",
        "They didn&#39;t see the dog.": r"(Hund|chien|câine)",
        "&Close the window": r"(?=.*&\w)(?=.*(Fenster|fen|ereastr))",
        "We sent it to \u2068{user}\u2069 yesterday.": r"\u2068\{user\}\u2069",
        "Type the next line::": r"[^:]::$",
        "Move %s's %d books?": r"%s.*%d",
        "Read <2>the book</2> today.": r"<2>[^<]*(Buch|livre|cartea)</2>",
        "{n, plural, one {We have # dog.} other {# dogs}}": r"^\{n, plural, one \{(Wir|Nous|Avem).*#.*\} other \{",
    }
    translations = translate(server, [*right, LONG], target)
    found = zip(right.values(), translations, strict=False)
    assert [each["text"] for pattern, each in found if each["flags"] or not re.search(pattern, each["text"])] == []
    assert not re.search(r",\s*,", translations[-1]["text"])


def test_every_shared_fault_of_plain_text_is_changed_or_flagged(shared_data, server):
    cases = map(json.loads, (shared_data / "cases" / "faults.jsonl").read_bytes().splitlines())
    for case in cases:
        if case["route"] == "/v1/translate" and "format" not in case["body"]:
            [translation] = translate(server, **case["body"])
            assert translation["text"] != case["got"] or translation["flags"], case["kind"]


def test_warn_changes_nothing_and_off_flags_nothing_and_flags_are_counted(server):
    before = server.metric("flags_total", flag="currency")
    [off], [warn] = (translate(server, "The deposit is £300.", "de", checks=checks) for checks in ("off", "warn"))
    assert (off["text"], off["flags"], off["warnings"]) == (warn["text"], [], [])
    assert (warn["flags"], "currency" in warn["warnings"][0]) == (["currency"], True)
    assert server.metric("flags_total", flag="currency") == before + 1


@pytest.mark.parametrize(
    ("target", "sentence"),
    [
        ("de", "Der Zug fährt um acht Uhr ab."),
        ("fr", "Le train part à huit heures."),
        ("ro", "Trenul pleacă la ora opt."),
    ],
)
def test_a_sentence_in_the_target_language_stays_among_those_that_are_translated(server, target, sentence):
    [translation] = translate(server, f"{sentence} The dog is old.", target)
    assert translation["text"].startswith(sentence) and "dog" not in translation["text"]
    assert translation["flagged"] == [{"start": 0, "end": len(sentence), "flags": ["language"]}]


def test_a_language_that_is_not_served_is_named(server):
    italian, english = translate(server, ["Domani andiamo al mare con i bambini perché fa caldo.", "Hello"], "de")
    assert (italian["source"], italian["flags"][0], english["source"], english["flags"]) == ("it", "language", "en", [])
    assert "Italian" in italian["warnings"][0]
