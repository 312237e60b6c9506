"""What is not for people stays, and a translation that changes more than prose is taken back."""

import json

import pytest
from markdown_it import MarkdownIt

from seqserve.errors import InvalidRequest
from seqserve.formats.files import identify
from tests.formats.support import asked, faults, finished, opened, saying, shout, translated


@pytest.mark.parametrize(
    ("name", "page", "units", "skipped"),
    [
        ("a.yml", "- id: home\n  translation: Home\n- id: Read more\n  translation: More", ["Home", "More"], []),
        (
            "a.yml",
            "en:\n  order: [day, month]\n  round_mode: default\n  unit: day",
            ["day"],
            ["order.0", "order.1", "round_mode"],
        ),
        (
            "a.json",
            '{"a": "MainPage", "b": "sans-serif", "c": "image/png", "d": "and/or"}',
            ["and/or"],
            ["a", "b", "c"],
        ),
        ("a.json", '{"a": "Call useState or reset() in {userName}."}', ["Call ◊ or ◊ in {userName}."], []),
        (
            "a.xml",
            '<c><name>Notes</name><name xml:lang="fr">Carnet</name><l>GPL-3.0-only</l><k>desktop</k></c>',
            ["Notes"],
            ["c.name", "c.l", "c.k"],
        ),
        (
            "a.xml",
            '<resources><string-array name="a_values"><item>Dark</item></string-array></resources>',
            [],
            ["a_values.0"],
        ),
        (
            "a.mdx",
            "export const a = {\n  b: 'Big }',\n\n  c: 'red',\n};\n\nimport taxes rose.",
            ["import taxes rose."],
            [],
        ),
        ("a.mdx", '<Card title="Our plans"\n  go={() => {\n\n  run }}>\nInside\n</Card>', ["Inside"], ["line 1"]),
        ("a.mdx", "Press <Key on={() => a > b} /> now\n\n{/* A\n\nremark */}", ["Press ◊ now"], []),
        ("a.md", "::a-card\n---\nsize: large\ntitle: Roses\n---\n#body\nRed\n::", ["Roses", "Red"], []),
        ("a.md", "{% highlight c %}\nint a;\n\nreturn a;\n{% endhighlight %}\nDone", ["Done"], []),
        ("a.md", '=== "Summer"\n\n    Warm\n\n:::tip[Be quick]\nRun\n:::', ["Summer", "Warm", "Be quick", "Run"], []),
        (
            "a.md",
            "*[PDF]: A format\n*[URL]: An address\n\nTerm\n:   Meaning",
            ["A format", "An address", "Term", "Meaning"],
            [],
        ),
        (
            "a.md",
            "Go on\n![A view](a(b(c)).png)\n\n[Send :mail-box:](a){ .big }",
            ["Go on", "‹A view›", "‹Send ◊›"],
            [],
        ),
        ("a.xml", '<resources><string-array name="a"><item>de</item></string-array></resources>', [], ["a.0"]),
        ("a.json", '{"type": "type", "a": {"type": "button"}}', ["type"], ["a.type"]),
        (
            "a.txt",
            "Use this:\n\nbody {\n  margin: 0;\n}\n\nwidth: 3em;\nfloat: right;\n",
            ["Use this:"],
            ["line 3", "line 7"],
        ),
        (
            "a.yml",
            "a: chapter1/2\nb: on/off\nstopScript: defaults write ignoreEvents true\nbadCommand: unknown command",
            ["on/off", "unknown command"],
            ["a", "stopScript"],
        ),
        ("a.md", "# Set up[[set-up]]\n\nSee [[a-page]]", ["Set up", "See ◊"], []),
        ("a.json", '["Type <code>some%</code> here"]', ["Type ◊ here"], []),
        (
            "a.dita",
            "<t><p>Run <cmdname>make</cmdname></p><indexterm>Tools <indexterm>old ones</indexterm></indexterm>"
            "<option>Dark red</option></t>",
            ["Run ◊", "Tools", "old ones", "Dark red"],
            [],
        ),
        ("a.md", "Text\n\n    This may be prose.", ["Text"], ["line 3"]),
    ],
)
def test_what_looks_like_a_programs_stays_and_is_listed(name, page, units, skipped):
    assert asked(name, page) == units
    assert [each.unit for each in opened(name, page).skipped] == skipped
    assert translated(name, page, str).replace("de:\n", "en:\n") == page


def test_patterns_of_keys_and_of_text_settle_the_rest():
    page = json.dumps({"menu": {"open": "Open", "page": "MainPage"}, "legal": {"terms": "Ask Acme Cloud"}})
    assert asked("a.json", page, exclude=["menu"], protect=[r"Acme \w+"]) == ["Ask ◊"]
    assert asked("a.json", page, include=["menu.*"], exclude=["*.open"]) == ["MainPage"]
    assert "'manu'" in opened("a.json", page, include=["manu"]).warnings[0]
    for pattern in ("(", "(a{999}){999}"):
        with pytest.raises(InvalidRequest, match="protect"):
            opened("a.json", page, protect=[pattern])


@pytest.mark.parametrize(
    ("message", "unit"),
    [
        ("$1 moved it to $2 for $10", "◊ moved it to ◊ for $10"),
        ("no cars | one car|{n} cars", "no cars ¶one car¶{n} cars"),
        ("{0} None|[1,*] Some {a|b}", "¶None¶Some {a|b}"),
        ("See [[Help:A|the help]] or [$1 this]", "See ‹the help› or ‹this›"),
        ("It '''is not''' ''$1'', and isn''t Jo''s", "It ‹is not› ‹◊›, and isn''t Jo''s"),
        ("{n, plural, one {# day} other {# days}}", "{n, plural, one {# day} few {# days} other {# days}}"),
        ("{n, plural, =1 {A day} few {Some} other {Days}}", "{n, plural, =1 {A day} few {Some} other {Days}}"),
    ],
)
def test_the_dialects_of_messages(message, unit):
    assert asked("a.json", json.dumps([message]), target="ro") == [unit]


@pytest.mark.parametrize(
    ("name", "page", "said"),
    [
        ("a.json", '["Good", "Bad {name}"]', "Schlecht {Name}"),
        ("a.json", '["Good", "Bad $1"]', "Schlecht 1 $"),
        ("a.json", '["Good", "Bad %count%"]', "Schlecht %c ount%"),
        ("a.json", """["Good", "Bad '''day'''"]""", "Schlechter ''Tag'''"),
        ("a.json", '["Good", "Bad|Worse"]', "A|B|C"),
        ("a.md", "Good\n\nBad [link](a)", "Schlecht [Link] (a)"),
        ("a.md", "Good\n\nBad **word**", "**Wort:**Schlecht"),
        ("a.md", "Good\n\nBad day", "3. Mai"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nGood.\n\n2\n00:00:03,000 --> 00:00:04,000\nBad\n", "1 --> 2"),
        ("a.xml", "<a><p>Good</p><p>Bad</p></a>", "\x0b"),
    ],
)
def test_a_translation_that_changes_more_than_prose_is_taken_back_and_flagged(name, page, said):
    file = finished(name, page, lambda unit: said if "Bad" in str(unit) else shout(unit))
    assert file.content.decode() == page.replace("Good", "GOOD")
    assert list(faults(file).values()) == ["structure"]


def test_a_heading_that_the_page_links_to_keeps_its_anchor():
    result = translated("a.md", "See [below](#our-hours).\n\n## Our hours\n\n## Other", saying("Zeiten"))
    assert '<h2><a id="our-hours"></a>Zeiten</h2>\n<h2>Zeiten</h2>' in MarkdownIt().render(result)
    assert translated("a.md", result, str) == result


def cues(*texts):
    return "WEBVTT\n\n" + "".join(f"00:0{at}.000 --> 00:0{at + 1}.000\n{text}\n\n" for at, text in enumerate(texts))


def test_signs_sounds_and_rolling_lines_are_units_of_their_own():
    assert asked("a.vtt", cues(r"{\an8}Years later", "Anna left.", "[SIGHS]", "and so", "We stay.")) == [
        *("Years later", "Anna left.", "SIGHS", "and so", "We stay.")
    ]
    assert asked("a.vtt", cues("we<00:00.400><c> walk</c>", "we walk\nand talk")) == ["we· walk", "we walk", "and talk"]


def test_the_lines_of_a_song_are_not_one_sentence():
    song = ("Anna owns an island", "Anna owns a boat", "I work all day", "and what have I got?")
    assert asked("a.vtt", cues(*song)) == [*song[:2], "I work all day and what have I got?"]


def test_a_cue_that_begins_as_the_last_did_is_a_new_sentence():
    assert asked("a.vtt", cues("Anna in a lab", "Anna with friends.")) == ["Anna in a lab", "Anna with friends."]


def test_a_line_never_begins_with_a_dash_that_would_be_another_speaker():
    assert "\n-" not in translated(
        "a.vtt", cues("They know you\nby your site."), saying("Sie kennen dich - an deiner Seite.")
    )


def test_a_named_placeholder_is_not_printfs():
    assert asked("a.strings", '"a" = "Wait %minutes% now"; "b" = "%count% of %ld%% or %dx%d";') == [
        *("Wait %minutes% now", "◊ of ◊◊ or ◊x◊")
    ]


def test_a_doubled_apostrophe_shows_that_java_formats_a_string():
    assert translated("a.properties", "a=Type ''@'' first", saying("D'abord '@'")) == "a=D''abord ''@''"


def test_po_forms_and_sources_that_cannot_be_trusted():
    page = 'msgid ""\nmsgstr "Language: en\\n"\n\n#, fuzzy\nmsgid "Closed"\nmsgstr "Open"\n\n'
    page += '#, c-format\nmsgid "One day"\nmsgid_plural "%d days"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    assert asked("a.po", page, target="fr") == ["Closed", "◊ days"]
    assert faults(finished("a.po", page, target="fr")) == {"One day.0": "plural"}


@pytest.mark.parametrize(
    ("name", "page", "format"),
    [
        ("a.json", "{}", "text"),
        ("a.md", "Text", "html"),
        ("a.properties", "a=b", "yaml"),
        ("a.xml", "<resources/>", "xml"),
        ("a.ftl", "a = b", "properties"),
        ("a.txt", '{"a": "b"}', "markdown"),
        ("a", '# A\nmsgid "a"\nmsgstr ""', "text"),
        ("a.dat", "a.b = One\na.c = Two", "text"),
    ],
)
def test_a_format_that_the_file_does_not_have_is_refused(name, page, format):
    with pytest.raises(InvalidRequest, match=f"not in the format {format}"):
        identify(name, page.encode(), format)


def test_a_format_that_the_file_may_have_is_taken():
    for name, page, format in [
        ("a.txt", "# A", "markdown"),
        ("a.bak", "{}", "json"),
        ("a.en", "Note: go.\nNow.", "text"),
    ]:
        assert identify(name, page.encode(), format) == format
