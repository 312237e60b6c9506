import cProfile
import pstats
import random
import re

import html5lib
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.errors import TooLarge
from seqserve.formats import FORMATS, Options
from seqserve.text.steps import Beams, Candidates


def html(pipeline, page, model):
    return pipeline.translate(page, model if callable(model) else model.__getitem__, format="html")


def test_a_sentence_is_translated_across_its_tags_which_follow_their_words(pipeline):
    model = {
        "I have read the new book today.": "Ich habe heute das neue Buch gelesen.",
        "read": "lesen",
        "new book": "neues Buch",
        "book": "Buch",
    }
    page = '<p>I have <i>read</i> the <a href="/b?x=1&amp;y=2">new <B class=k>book</B></a> today.</p>'
    expected = '<p>Ich habe heute das <a href="/b?x=1&amp;y=2">neue <B class=k>Buch</B></a> <i>gelesen</i>.</p>'
    assert html(pipeline, page, model) == expected


@pytest.mark.parametrize(
    "kept",
    [
        "<script>if (a<b) write('<p>the end</p>')</script>",
        "<STYLE>p > a { color: red }</STYLE>",
        "<pre>the <b>old</b>\n  text</pre>",
        "<code>the <code>inner</code> code</code>",
        "<textarea>typed <b>text</textarea>",
        '<div translate="no">the <div>big</div> name</div>',
        "<span TRANSLATE=NO>the name</span>",
        "<b class='x notranslate'>the name</b>",
        "<!-- a <b>note</b> -->",
        "<!DOCTYPE html>",
        """<img alt="a > b" title='the "best"'>""",
        "<svg><text>the label</text></svg>",
    ],
)
def test_what_is_not_prose_is_left_alone(pipeline, kept):
    assert html(pipeline, f"<div>see {kept} here</div>", str.upper) == f"<div>SEE {kept} HERE</div>"


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<p translate=no>one<p>two", "<p translate=no>one<p>TWO"),
        ("<ul><li translate=no>one<ul><li>two</ul></ul>six", "<ul><li translate=no>one<ul><li>two</ul></ul>SIX"),
        ("<p title='translate=no'>one</p>", "<p title='translate=no'>ONE</p>"),
        ("<b>It is cold. Go</b> home.", "<b>IT IS COLD. GO</b> HOME."),
        ("one <b>two <i>six</b> ten</i> end", "ONE <b>TWO <i>SIX</b> TEN</i> END"),
        ("<b>Note:</b> see (<i>this</i>) and <u>“that”</u>.", "<b>NOTE:</b> SEE (<i>THIS</i>) AND <u>“THAT”</u>."),
        ("Water<sup><a href=#n>[1]</a></sup> is wet.", "WATER<sup><a href=#n>[1]</a></sup> IS WET."),
        ("<p>\n  the red\n  car\n</p>", "<p>\n  THE RED\n  CAR\n</p>"),
        ("the end <a href=", "THE END <a href="),
    ],
)
def test_markup_keeps_its_place_however_it_is_nested(pipeline, page, expected):
    assert html(pipeline, page, str.upper) == expected


def test_blocks_line_breaks_and_menus_end_a_sentence_and_a_wrapped_line_does_not(pipeline):
    page = "<h1>Big news</h1><td>red\ncar<br>old man</td><a href=a>Home</a> | <a href=b>About us</a>"
    assert pipeline.asked(page, format="html") == ["Big news", "red car", "old man", "Home", "About us"]


def test_an_unknown_element_is_inline_only_inside_a_sentence(pipeline):
    page = "<my-title>Big news</my-title><my-text>Press <button>Save</button> now.</my-text>"
    assert pipeline.asked(page, format="html") == ["Big news", "Press Save now.", "Save"]


def test_entities_are_read_as_characters_and_come_back_as_they_were_written(pipeline):
    model = {'Tom & Ann don’t say "café" — it is 5 km…': "Tom & Ann sag’n nicht „Café“ – es sind 5 km..."}
    page = "Tom &amp; Ann don&rsquo;t say &quot;caf&eacute;&#34; &mdash; it is 5&nbsp;km&hellip;"
    expected = "Tom &amp; Ann sag&rsquo;n nicht &quot;Caf&eacute;&#34; &mdash; es sind 5&nbsp;km&hellip;"
    assert html(pipeline, page, model) == expected


def test_an_entity_that_the_model_spells_out_is_protected_instead(pipeline):
    model = {"Salt & pepper": "Salz und Pfeffer", "Salt X1 pepper": "Salz X1 Pfeffer"}
    assert html(pipeline, "Salt &amp; pepper", model) == "Salz &amp; Pfeffer"


def test_model_output_is_escaped(pipeline):
    assert html(pipeline, "<p>Hello</p>", lambda source: "<img src=x> & so") == "<p>&lt;img src=x&gt; &amp; so</p>"


def test_a_bare_angle_bracket_does_not_become_a_tag(pipeline):
    assert html(pipeline, "<p>small <5</p>", lambda source: "klein X1 b") == "<p>klein &lt;b</p>"


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ('<p title="the top" id="the top">hello</p>', '<p title="THE TOP" id="the top">HELLO</p>'),
        ("<p><img src=cat.png ALT=cat></p>", '<p><img src=cat.png ALT="CAT"></p>'),
        (
            "see <img alt='a cat'> and <a title='my page' href=x>this</a> now",
            "SEE <img alt='A CAT'> AND <a title='MY PAGE' href=x>THIS</a> NOW",
        ),
        ("<a title='go home' href=x>home</a>", "<a title='GO HOME' href=x>HOME</a>"),
        ('<textarea placeholder="your name">typed</textarea>', '<textarea placeholder="YOUR NAME">typed</textarea>'),
        ('<nav aria-label="salt &amp; pepper">', '<nav aria-label="SALT &amp; PEPPER">'),
        ('<input value="send" type=Submit><input value="me">', '<input value="SEND" type=Submit><input value="me">'),
        ('<meta content="our shop" name="description">', '<meta content="OUR SHOP" name="description">'),
        ("<html><p>hello", '<html lang="de"><p>HELLO'),
        ("<html lang=en-GB><p lang='en'>hi <i lang=fr>toi</i>", "<html lang=\"de\"><p lang='de'>HI <i lang=fr>TOI</i>"),
    ],
)
def test_attributes_that_people_read_are_translated_on_request(pipeline, page, expected):
    assert pipeline.translate(page, str.upper, format="html", attributes=True) == expected
    assert re.findall("<.*?>", html(pipeline, page, str.upper)) == re.findall("<.*?>", page)


@pytest.mark.parametrize(
    "kept",
    [
        '<img translate="no" alt="a cat">',
        '<span class=notranslate title="a name"><img alt="a cat"></span>',
        '<div translate=no lang=en><p title="a name">text</p></div>',
        '<meta name="viewport" content="some width">',
        '<button value="send">1</button>',
        '<!-- <img alt="a cat"> -->',
        "<script>write('<img alt=cat>')</script>",
    ],
)
def test_other_attributes_are_left_alone(pipeline, kept):
    assert pipeline.translate(f"see {kept} here", str.upper, format="html", attributes=True) == f"SEE {kept} HERE"


@pytest.mark.parametrize("value", ['"a cat"', "'a cat'", "cat"])
@pytest.mark.parametrize("page", ["<img alt={}>", "see <img alt={}> here"])
def test_a_translation_stays_inside_its_attribute(pipeline, page, value):
    written = "l'x\" onload=\"y' onerror='z <b> & so"
    result = pipeline.translate(
        page.format(value), lambda text: written if "cat" in text else text, format="html", attributes=True
    )
    assert [element.attrib for element in html5lib.parseFragment(result)] == [{"alt": written}]


@pytest.mark.parametrize(
    ("page", "most"),
    [("word " * 200_001, "1,000,000"), ("<b>" * 20_002, "20,000"), (f"<img alt='{'word ' * 1001}'>", "5,000")],
    ids=["text", "elements", "attribute"],
)
def test_a_paragraph_past_a_limit_is_refused(page, most):
    with pytest.raises(TooLarge, match=most):
        list(FORMATS["html"].read(page, Options(attributes=True)))


_WORDS = st.sampled_from(["red", "house", "Straße", "l'eau", "дом", "12,500.75", "10 000", "3:45", "2024", "किताब"])
_ITEMS = st.lists(st.tuples(st.lists(_WORDS, min_size=1, max_size=3), st.integers(0, 2)), min_size=1, max_size=6)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(items=_ITEMS, answer=st.lists(_WORDS, min_size=1, max_size=8), gap=st.sampled_from([" ", ", "]))
def test_no_element_is_emptied_splits_a_word_or_number_or_is_glued(pipeline, items, answer, gap):
    marked = ("<b>" * depth + " ".join(words) + "</b>" * depth for words, depth in items)
    result = html(pipeline, f"so {', '.join(marked)} now", lambda source: f"Wort{gap}{gap.join(answer)}")
    assert result.count("<b>") == result.count("</b>") == sum(depth for _, depth in items)
    assert not re.search(r"<b>\W*</b>", result)
    assert not regex.search(r"\w(</?b>)+\w|\d(</?b>)*[.,:](</?b>)+\d|\d(</?b>)+[.,:]\d|10(</?b>)* (<b>)+000", result)
    assert not re.search("10(</b>)+ 000", result)


def test_elements_that_outnumber_the_translations_words_are_translated_apart(pipeline):
    model = {"steam ship": "Dampfschiff", "steam": "Dampf", "ship": "Schiff"}
    assert html(pipeline, "<b>steam</b> <i>ship</i>", model) == "<b>Dampf</b> <i>Schiff</i>"


@pytest.mark.parametrize("kept", ['<i class="icon"></i>', "<b>*</b>", "<b>→</b>"])
def test_an_element_without_words_keeps_its_content_and_its_spaces(pipeline, kept):
    assert html(pipeline, f"see {kept} here", str.upper) == f"SEE {kept} HERE"


def test_escaped_tags_of_an_android_string_are_an_element(pipeline):
    page = '<resources><string name="a">Read the &lt;b>history&lt;/b> of the year</string></resources>'
    model = {"Read the history of the year": "Lire une histoire annuelle", "history": "histoire"}
    assert "une &lt;b>histoire&lt;/b> annuelle" in pipeline.translate(page, model.__getitem__, format="android")


def _calls(pipeline, page):
    profile = cProfile.Profile()
    assert profile.runcall(html, pipeline, page, str.upper).lower() == page
    return pstats.Stats(profile).total_calls


def test_the_work_does_not_grow_with_a_spans_written_size(pipeline):
    page = "see <em>" + "red house " * 7 + '<img src="data:{}"> ' + "old man " * 6 + "goes home</em> now"
    short = _calls(pipeline, page.format("ab"))
    assert _calls(pipeline, page.format(random.Random(0).randbytes(500_000).hex())) < 1.2 * short


def test_the_work_grows_no_faster_than_the_elements(pipeline):
    assert _calls(pipeline, "<b>red</b> old " * 1000) < 12 * _calls(pipeline, "<b>red</b> old " * 100)


@pytest.mark.parametrize(
    "other, checks, expected",
    [
        ("Klicken Sie 2 Mal auf Speichern.", "repair", "Klicken Sie 2 Mal auf <b>Speichern</b>."),
        ("Klicken Sie 7 Mal auf Speichern.", "repair", "Klicken Sie 2 Mal auf die Taste."),
        ("Klicken Sie 2 Mal auf Speichern.", "warn", "Klicken Sie 2 Mal auf die Taste."),
    ],
)
def test_a_beam_that_has_an_elements_words_is_chosen_unless_it_has_a_fault(pipeline, other, checks, expected):
    def model(source):
        first = "Speichern" if source == "Save" else "Klicken Sie 2 Mal auf die Taste."
        return Candidates([first, other] if isinstance(source, Beams) else [first])

    result = pipeline.translate("Please click <b>Save</b> 2 times.", model, format="html", checks=checks)
    assert (result if "<b>" in expected else result.replace("<b>", "").replace("</b>", "")) == expected
