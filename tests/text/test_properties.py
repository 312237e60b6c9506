"""Whatever the text and whatever the model does to it, nothing that is not prose is lost."""

import re
from collections import Counter

import html5lib
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seqserve.text.checking.faults import Fault
from seqserve.text.steps import Candidates

seeded = settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))

WORDS = ["The", "house", "is", "big", "and", "Dr.", "Anna", "don't", "U.S.", "12", "café", "cafe\u0301", "X1", "[1]"]
PUNCTUATION = [".", ". ", "! ", "?", ", ", '"', "“", "”", "(", ")", " - ", "...", "。", "1. ", "* ", "**", "[", "](a)"]
SPACES = [" ", " ", " ", "  ", "\t", "\n", "\r\n", "\n\n", "\r", "\xa0", "\u2028", "\u200b", "\ufeff"]
PROTECTED = [
    "{name}",
    "{{a.b}}",
    "%1$s",
    "https://a.org/b?c=d",
    "me@b.org",
    "👨‍👩‍👧",
    "🇩🇪",
    "Erdős",
    "東京",
    "</s>",
    "3½",
]
MARKUP = [
    *("<p>", "</p>", "<b>", "</b>", "<i>", "</I>", '<a href="x>y">', "</a>", "<br/>", "<img alt='a b'>", "<li>"),
    *("<code>", "</code>", "<script>", "</script>", '<span translate="no">', "</span>", "<sup>", "</sup>", "<!--"),
    *("-->", "<", ">", "&", "&amp;", "&lt;", "&nbsp;", "&quot;", "&#233;", "&#0;", "&#xfdd2;", "&hellip;", "&copy"),
]
MODELS = {
    "shouts": str.upper,
    "reverses": lambda text: " ".join(reversed(text.split())),
    "forgets": lambda text: "Wort",
    "stutters": lambda text: f"{text} {text}",
    "never ends": lambda text: Candidates(["Wort"], frozenset([Fault.CUT])),
    "is silent": lambda text: "",
    "writes markup": lambda text: f"<script>{text}</p> & <!--",
}


def mixture(*vocabularies, wild=()):
    return st.lists(st.one_of(*map(st.sampled_from, vocabularies), *wild), max_size=50).map("".join)


anything = st.text() | mixture(
    WORDS, WORDS, PUNCTUATION, SPACES, PROTECTED, MARKUP, ["\ufdd2"], wild=[st.text(max_size=3)]
)
splits = st.sampled_from(["sentences", "paragraphs", "none"])
models = st.sampled_from(sorted(MODELS))
prose = mixture(WORDS, [" "], [" "], PUNCTUATION, [" &amp; ", "&nbsp;", "\n", " &lt; ", "&quot;", "<br>", "<img>"])
trees = st.recursive(
    prose,
    lambda children: st.tuples(st.sampled_from(["b", "em", "span", "code"]), prose, st.lists(children, max_size=3)).map(
        lambda node: f"{node[1]}<{node[0]}>{' '.join(node[2])}</{node[0]}>"
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("format", ["text", "html"])
@seeded
@given(text=anything, split=splits)
def test_an_identity_translator_returns_any_text_unchanged(pipeline, format, text, split):
    assert "".join(map(str, pipeline.parts(text, format=format, split=split))) == text
    assert pipeline.translate(text, lambda source: source, format=format, split=split, checks="warn") == text


@pytest.mark.parametrize("format", ["text", "html"])
@seeded
@given(text=anything, model=models, split=st.sampled_from(["sentences", "none"]))
def test_line_breaks_and_outer_white_space_survive_any_model(pipeline, format, text, model, split):
    result = pipeline.translate(text, MODELS[model], format=format, split=split, checks="repair")
    assert Counter(re.findall("[\r\n\u2028\t]", result)) == Counter(re.findall("[\r\n\u2028\t]", text))
    assert result.startswith(text[: len(text) - len(text.lstrip())])
    assert result.endswith(text[len(text.rstrip()) :])


@seeded
@given(words=st.lists(st.sampled_from([*WORDS, *PROTECTED, ".", ",", "\n"])), model=models, split=splits)
def test_protected_spans_come_back_once_each_from_any_model(pipeline, words, model, split):
    result = pipeline.translate(" ".join(words), MODELS[model], split=split, checks="repair")
    assert {span: result.count(span) for span in PROTECTED} == {span: words.count(span) for span in PROTECTED}


@seeded
@given(body=trees, model=models, split=splits)
def test_a_browser_builds_the_same_elements_from_any_models_translation(pipeline, body, model, split):
    def shape(element):
        return element.tag, sorted(map(shape, element))

    page = f"<div>{body}</div>"
    result = pipeline.translate(page, MODELS[model], format="html", split=split)
    parser = html5lib.HTMLParser(strict=True, namespaceHTMLElements=False)
    assert shape(parser.parseFragment(result)) == shape(parser.parseFragment(page))
    assert all(result.count(entity) == page.count(entity) for entity in ("&nbsp;", "&quot;"))
