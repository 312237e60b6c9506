"""Habits of writing that mislead a model: what it is given instead, and what comes back."""

import pytest

from seqserve.store.manifest import Manifest, TokenizerFiles
from seqserve.text.checking.faults import Fault
from seqserve.text.marked import UNKNOWN
from tests.support.checkpoints import exported
from tests.support.pipeline import Pipeline

CASES = [  # a text, the model as a table, and the result
    ("YOUR PDF FROM LONDON IS READY", {"Your PDF from London is ready": "Ihr PDF ist da"}, "IHR PDF IST DA"),
    ("HELLO {name}", {"Hello X1": "Hallo X1"}, "HALLO {name}"),
    ("Please DO NOT TOUCH the USB port.", {"Please do not touch the USB port.": "Nicht."}, "Nicht."),
    ("NASA", {"NASA": "Die NASA"}, "Die NASA"),
    ("Save &As...", {"Save As...": "Speichern als..."}, "Speichern &als..."),
    ("E&xit", {"Exit": "Beenden"}, "&Beenden"),
    ("_Close window", {"Close window": "Fenster schließen"}, "Fenster s_chließen"),
    ("Ask the R&D team", {"Ask the R&D team": "Frag R&D"}, "Frag R&D"),
    ("Set file_name now", {"Set X1 now": "Setze X1"}, "Setze file_name"),
    (
        "It isn&#x27;t a caf&eacute;.",
        {"It isn't a café.": "Ce n'est pas un café."},
        "Ce n&#x27;est pas un caf&eacute;.",
    ),
    ("Say &quot;yes&quot; now", {'Say "yes" now': "Sag „ja“"}, "Sag &quot;ja&quot;"),
    ("Ask \u2068Anna Lee\u2069 today", {"Ask X1 today": "Frag heute X1"}, "Frag heute \u2068Anna Lee\u2069"),
    ("See <0>this</0> now", {"See this now": "Sieh jetzt dies", "this": "dies"}, "Sieh jetzt <0>dies</0>"),
    ("A [b]red[/b] car", {"A red car": "Une voiture rouge", "red": "rouge"}, "Une voiture [b]rouge[/b]"),
    ("<i>one</i><i>two</i>", {"one": "eins", "two": "zwei"}, "<i>eins</i><i>zwei</i>"),
    ("For example::\n", {"For example:": "Zum Beispiel:"}, "Zum Beispiel::\n"),
    (
        "1. Run:\n   ~~~~\n   the end\n   ~~~~\nStop",
        {"Run:": "Los:", "Stop": "Halt"},
        "1. Los:\n   ~~~~\n   the end\n   ~~~~\nHalt",
    ),
    (
        "We have {n, plural, offset:1 =0 {no dogs} other {# dogs of {name}}} here.",
        {"We have X1 here.": "Hier sind X1.", "no dogs": "keine Hunde", "X1 dogs of X2": "X1-Hunde d'X2"},
        "Hier sind {n, plural, offset:1 =0 {keine Hunde} other {# Hunde d’{name}}}.",
    ),
    (
        "{g, select,\n male {He has {n, plural, other {# cats}}.}\n other {Nobody.}}",
        {"He has X1.": "Er hat X1.", "X1 cats": "X1 Katzen", "Nobody.": "Niemand."},
        "{g, select,\n male {Er hat {n, plural, other {# Katzen}}.}\n other {Niemand.}}",
    ),
]


@pytest.mark.parametrize(("text", "model", "expected"), CASES, ids=[case[0][:20] for case in CASES])
def test_the_model_reads_plain_prose(pipeline, text, model, expected):
    assert pipeline.translate(text, model.__getitem__) == expected


def test_a_long_message_is_translated_branch_by_branch(pipeline):
    message = "{day, select, " + "".join(f"d{number} {{We rest.}} " for number in range(200)) + "other {We rest.}}"
    assert pipeline.translate(message, lambda text: "Wir ruhen.") == message.replace("We rest", "Wir ruhen")


def test_a_wrapped_quotation_is_one_sentence_while_its_depth_stays(pipeline):
    text = "> We have turned\n> down the offer.\n>\n> > It was\n> > too low\n> We think\r\n> so."
    assert pipeline.asked(text, split="paragraphs") == [
        "We have turned down the offer.",
        "It was too low",
        "We think so.",
    ]


@pytest.mark.parametrize("piece", [", Wort,", "Wort, ,", "Wort;", "Wort,."])
def test_no_comma_is_doubled_where_pieces_join(pipeline, piece):
    result = pipeline.translate(
        "the dog runs, " * 60 + "and sleeps.", lambda text: "Wort." if "sleeps" in text else piece
    )
    assert set(result.split()) == {"Wort,", "Wort."}


@pytest.mark.parametrize("span", ["{{ a b c }}", "`the old dog`", "https://a.org/" + "b/" * 9000])
def test_no_span_or_sentence_is_cut_where_a_window_of_a_long_line_ends(pipeline, span):
    count = 20_000 // len(span) // 2 + 2
    assert pipeline.asked(f"We saw {span} there. " * count) == ["We saw X1 there."] * count


@pytest.fixture(scope="module")
def word_list(tmp_path_factory):
    folder, manifest = tmp_path_factory.mktemp("words"), Manifest.read(exported("t5"))
    (folder / "words.txt").write_text("\n".join(["<pad>", "</s>", "<unk>", "the", "dog", "sees", "a", "."]))
    manifest.tokenizer = TokenizerFiles(kind="words", file="words.txt", unknown=2, special=[0, 1], lowercase=True)
    manifest.write(folder)
    return Pipeline(folder)


def test_a_word_lists_unknown_words_stay_in_their_sentence_and_are_flagged(word_list):
    model = {f"The dog sees a {UNKNOWN}.": f"der hund sieht ein {UNKNOWN}."}
    document = word_list.document("The dog sees a zebra.\nZebras", model.__getitem__, checks="warn")
    assert (document.texts(), document.faults) == (["der hund sieht ein zebra.\nZebras"], {Fault.UNKNOWN_WORD: 2})
    assert word_list.tokenizer.encode(f"a {UNKNOWN}.") == [6, 2, 7]
    assert word_list.tokenizer.decode_marked([6, 2, 7, 1]) == f"a {UNKNOWN}."
