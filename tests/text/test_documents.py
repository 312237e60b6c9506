"""Where a text is cut, and what the model is given."""

import pytest

from seqserve.text.assembler import Assembler
from seqserve.text.checking.faults import Fault
from seqserve.text.splitting.sentences import sentences
from seqserve.text.steps import Candidates


@pytest.mark.parametrize(
    "expected",
    [
        ["The shop is closed.", "Anna has 3 cats.", "Call me at 5.", "Thanks!"],
        ["Ask Dr. Lee or Ms. Day at 5 p.m. ET about the U.S. troops.", "They know."],
        ['He said: "The shop is closed.', "Anna has three cats.", 'It rained in Oslo."', "Then he left."],
        ["She left.", "“The train was late again, as it is every day.", "We waited.”"],
        ['"Why did you go home so early today?" he asked.'],
        ['The show "Go! Go!" was sold out.'],
        ["Storm closes three schools", "The rain began on Monday, and vitamin A helps nobody."],
        ["i went home.", "it was late"],
        ["It costs 3.50 dollars, i.e. nearly nothing."],
        ["Click OK.", "Letters need an id.", "Anna told me.", "Read no. 5 and art. 7."],
    ],
    ids=lambda expected: expected[0][:20],
)
def test_a_paragraph_is_given_a_sentence_at_a_time(pipeline, expected):
    assert pipeline.asked(" ".join(expected)) == expected


def test_a_sentence_may_end_in_a_placeholder(pipeline):
    text = "Welcome, {name}. Letters wait at '%s'. Read `a.txt`. Anna left."
    assert pipeline.asked(text) == ["Welcome, X1.", "Letters wait at 'X1'.", "Read X1.", "Anna left."]


def test_sentences_are_found_all_along_a_line_longer_than_the_splitters_window(pipeline):
    expected = [f"Dr. Lee saw {number} dogs in the park." for number in range(400)]
    assert pipeline.asked(" ".join(expected)) == expected


@pytest.mark.parametrize("bullet", ["- ", "  * ", "•", "1. ", "12) ", "(a) ", "iv. ", "2.1 ", "## ", "> - [x] ", "✅ "])
def test_bullets_and_list_numbers_stay_out_of_the_models_reach(pipeline, bullet):
    text = f"{bullet}Open the door\r\n{bullet}Close it\r\n"
    assert pipeline.translate(text, lambda source: "Wort") == f"{bullet}Wort\r\n{bullet}Wort\r\n"


def test_a_number_that_begins_a_sentence_is_not_a_list_number(pipeline):
    assert pipeline.asked("1.2 million people came.") == ["1.2 million people came."]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("sentences", ["We won", "the match.", "It rained.", "Buy milk", "Buy bread"]),
        ("paragraphs", ["We won the match.", "It rained.", "Buy milk", "Buy bread"]),
        ("none", ["We won the match. It rained. Buy milk - Buy bread"]),
    ],
)
def test_split_says_what_a_line_break_means(pipeline, split, expected):
    assert pipeline.asked("We won\r\n  the match. It rained.\n\nBuy milk\n- Buy bread\n", split=split) == expected


def test_columns_are_translated_apart(pipeline):
    assert pipeline.asked("red car\tbig house\n| old man | new book |") == [
        "red car",
        "big house",
        "old man",
        "new book",
    ]


def test_white_space_inside_a_sentence_returns_between_the_same_words(pipeline):
    result = pipeline.translate("It costs 5\xa0€  in Oslo.", lambda source: "Es kostet heute wohl 5 € in Oslo.")
    assert result == "Es kostet heute wohl 5\xa0€  in Oslo."


@pytest.mark.parametrize(
    "text", ["", " \n", "...", "€12.30", "🙂🙂", "{name}: %s", "https://a.org", "1. 2. 3.", "東京"]
)
def test_the_model_is_not_asked_about_a_text_with_nothing_to_translate(pipeline, text):
    assert pipeline.asked(text) == []
    assert pipeline.translate(text, str.upper) == text


@pytest.mark.parametrize("split", ["sentences", "none"])
def test_a_long_sentence_is_cut_at_its_clauses(pipeline, split):
    text = "the dog runs over the green field, " * 100 + "and sleeps."
    pieces = pipeline.asked(text, split=split)
    assert " ".join(pieces) == text
    assert all(piece.endswith("field,") for piece in pieces[:-1])
    assert max(len(pipeline.tokenizer.encode(piece)) for piece in pieces) <= 48


def test_a_long_sentence_that_the_model_loses_its_way_in_is_translated_in_halves(pipeline):
    first, second = (
        "The old baker opened his shop in {village} at six,",
        "and the teacher drove to school with her old dog.",
    )
    model = {
        "The old baker opened his shop in X1 at six,": "Der alte Bäcker öffnete um sechs seinen Laden in X1.",
        second: ", und die Lehrerin fuhr mit ihrem alten Hund zur Schule.",
    }
    result = pipeline.translate(f"{first} {second}", lambda text: model.get(text, "Der Laden in X1."), checks="repair")
    assert result == (
        "Der alte Bäcker öffnete um sechs seinen Laden in {village}, "
        "und die Lehrerin fuhr mit ihrem alten Hund zur Schule."
    )


def test_a_cut_sentence_gains_no_full_stops(pipeline):
    result = pipeline.translate("the dog runs, " * 60 + "and sleeps.", lambda source: "Wort.")
    assert result.startswith("Wort, Wort, ")
    assert result.count(".") == 1


@pytest.mark.parametrize("unit", ["word ", "a-b,", "ab{x} ", "ab🙂", "qz&quot;", "<i>ab</i> "])
def test_no_segment_is_longer_than_the_model_takes(pipeline, unit):
    sources = pipeline.asked(unit * 1000, format="html", split="none")
    assert 0 < max(len(pipeline.tokenizer.source(source, pipeline.pair)) for source in sources) <= 512


@pytest.mark.parametrize(
    ("format", "unit"), [*(("text", unit) for unit in ("a", " ", "\u0301")), ("html", "<a "), ("html", "<!--")]
)
def test_a_million_characters_with_no_end_in_sight_are_split(pipeline, format, unit):
    """A search that is quadratic would take hours over these."""
    text = "ab " + unit * (1_000_000 // len(unit))
    assert "".join(map(str, pipeline.parts(text, format=format))) == text


def test_an_empty_translation_gives_way_to_its_source_with_a_warning(pipeline):
    document = pipeline.document("We won. It rained. We left.", lambda source: "" if "rained" in source else "Wort.")
    assert (document.texts(), document.faults) == (["Wort. It rained. Wort."], {Fault.EMPTY: 1})
    [warning] = document.warnings()
    assert "segment 2 of 3 was empty" in warning


def test_chinese_sentences_are_split_and_their_translations_spaced():
    text = "你好。我是学生！你呢？"
    parts = [text[start:end] for start, end in sentences(text, "zh")]
    assert parts == ["你好。", "我是学生！", "你呢？"]
    document = Assembler()
    places = [document.reserve(part) for part in parts]
    for place, result in zip(places, ["Hello.", "I am a student!", "And you?"], strict=True):
        document.fill(place, Candidates([result]))
    assert document.delta() == ("Hello. I am a student! And you?", [])
