"""Protected spans: what counts as one, and what happens when the model does not carry its placeholder token."""

import pytest

from tests.support.checkpoints import exported
from tests.support.pipeline import Pipeline

SPANS = {
    "placeholders": [
        *("{0}", "{}", "{name:>8}", "{{ user.name | upper }}", "${HOME}", "#{id}", "%{count}", "{% if a %}", "$PATH"),
        *(
            "%s",
            "%d",
            "%@",
            "%1$s",
            "%(name)s",
            "%.2f",
            "%1",
            "%APPDATA%",
            "<%= name %>",
            "[[Page]]",
            "[NAME]",
            ":name",
        ),
        *("$(pwd)", "__NAME__", "<0>", "&nbsp;"),
    ],
    "links": ["https://a.org/x_(y)?b=1&c=2#d", "www.a.de/b", "example.com", "ftp://10.0.0.1:21/a", "mailto:a@b.org"],
    "addresses": ["first.last+tag@mail.example.co.uk", "@anna", "#topic", "192.168.0.1"],
    "paths": [
        "/etc/hosts",
        "~/notes",
        "../a/b",
        "src/app/main.py",
        "README.md",
        "usr/local/bin",
        r"C:\Program Files\a.exe",
        r"\\host\share",
    ],
    "code": ["`rm the file`", "max_new_tokens", "--dry-run", "550e8400-e29b-41d4-a716-446655440000"],
    "emoji": ["🙂", "👍🏽", "👨‍👩‍👧", "🇩🇪", "❤️", "1️⃣", ":)"],
    "unknown characters": ["Erdős", "Łódź", "Erdo\u030bs", "東京", "Москва", "как", "<", "~", "10²", "𝐁𝐨𝐥𝐝"],
    "special tokens": ["</s>", "<pad>", "<unk>", "<extra_id_0>"],
}


@pytest.mark.parametrize("span", [span for spans in SPANS.values() for span in spans])
def test_the_model_gets_the_whole_sentence_with_a_placeholder(pipeline, span):
    text = f"We like {span} a lot, and {span}."
    assert pipeline.asked(text) == ["We like X1 a lot, and X2."]
    assert pipeline.translate(text, lambda source: "X2 und X1 sind gut.") == f"{span} und {span} sind gut."


@pytest.mark.parametrize(
    "text",
    [
        "Prices rose 5% since May, and 100%of us paid $20 and/or €3 on 1/2/2024.",
        "It’s “fine” – he said — for a café in Köln; really: 10:30, e.g. R&D.",
    ],
)
def test_ordinary_prose_reaches_the_model_as_it_is(pipeline, text):
    assert pipeline.asked(text) == [text]


def test_decomposed_accents_and_soft_hyphens_do_not_hide_a_word(pipeline):
    assert pipeline.asked("The cafe\u0301 is won\xadder\xadful.") == ["The café is wonderful."]


def test_spans_follow_their_placeholders(pipeline):
    assert pipeline.translate("{a} likes {b}.", lambda source: "X2 gefällt X1.") == "{b} gefällt {a}."


def test_a_link_is_not_joined_to_a_word_nor_parted_from_its_full_stop(pipeline):
    result = pipeline.translate(
        "The https://a.org page of {app} is new.", lambda source: "Die X1-Seite ist neu in X2 ."
    )
    assert result == "Die https://a.org Seite ist neu in {app}."


def test_a_placeholder_is_never_one_that_the_user_typed(pipeline):
    assert pipeline.asked("The X1 belongs to {name}.") == ["The X1 belongs to X2."]
    assert pipeline.translate("The X1 belongs to {name}.", str.upper) == "THE X1 BELONGS TO {name}."


def test_a_span_that_touches_a_word_still_does(pipeline):
    assert pipeline.asked(r"Hello\nworld") == ["Hello X1 world"]
    assert pipeline.translate(r"Hello\nworld", str.upper) == r"HELLO\nWORLD"


@pytest.mark.parametrize("fault", ["Hallo.", "Hallo X1 X1.", "Hallo X1 X2.", "Hallo X11."])
def test_a_lost_doubled_or_invented_placeholder_leads_to_another_style(pipeline, fault):
    model = {"Hello X1, come in.": fault, "Hello [1], come in.": "Hallo [1], komm herein."}
    assert pipeline.translate("Hello {name}, come in.", model.get) == "Hallo {name}, komm herein."


def test_the_words_around_a_span_are_translated_when_no_placeholder_comes_through(pipeline):
    model = {"Hello": "Hallo.", "come in.": "komm herein."}
    result = pipeline.translate("Hello {name}, come in.", lambda source: model.get(source, "Unsinn."))
    assert result == "Hallo {name}, komm herein."


def test_markdown_and_colour_codes_stay_with_their_words_unseen(pipeline):
    text = "**The end is near.** See _this_ and [the **big** guide](../a.md), \x1b[1mor not\x1b[0m. 2*3*4"
    assert pipeline.asked(text)[:2] == ["The end is near.", "See this and the big guide, or not."]
    expected = "**THE END IS NEAR.** SEE _THIS_ AND [THE **BIG** GUIDE](../a.md), \x1b[1mOR NOT\x1b[0m. 2*3*4"
    assert pipeline.translate(text, str.upper) == expected


def test_fenced_code_is_left_alone(pipeline):
    text = "Run this:\n```sh\nmake the\n\nthing\n```\nThen wait."
    assert pipeline.translate(text, str.upper) == "RUN THIS:\n```sh\nmake the\n\nthing\n```\nTHEN WAIT."


@pytest.mark.parametrize(("family", "token"), [("m2m100", "__de__"), ("nllb", "deu_Latn"), ("marian-multi", ">>fra<<")])
def test_a_language_token_typed_as_text_does_not_reach_the_model(family, token):
    pipeline = Pipeline(exported(family))
    assert pipeline.translate(f"The house {token} is big.", str.upper) == f"THE HOUSE {token} IS BIG."


def test_a_model_without_curly_quotes_is_given_straight_ones():
    assert Pipeline(exported("t5")).asked("We don’t like “it”.") == ['We don\'t like "it".']
