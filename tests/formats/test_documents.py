"""Markdown, XML, subtitles, tables and Word documents."""

import csv
import io
import zipfile

import docx
import pytest
import yaml
from lxml import etree
from markdown_it import MarkdownIt

from tests.formats.support import HOSTILE, asked, package, saying, shout, translated, word_document


@pytest.mark.parametrize(
    ("page", "units"),
    [
        ("Read the [manual][m].\n\n[m]: https://a.org 'The title'", ["Read the ‹manual›."]),
        ("> [!TIP]\n> Save your\n> work.", ["Save your work."]),
        ("Type:\n\n    the code\n\n- An item\n\n  ````\n  ```\n  more code\n  ````", ["Type:", "An item"]),
        ("It is $a + b$, not $5 or $6.\n\n$$\nthe sum\n$$\nSo on", ["It is ◊, not $5 or $6.", "So on"]),
        ("| Name | Use \\| not |\n|---|---|\n| `a` Name | Name |", ["Name", "Use | not", "◊ Name"]),
        ("# The title {#id} #\n\nOther\n===\nOne  \nTwo\\\nThree", ["The title", "Other", "One", "Two", "Three"]),
        (
            "A ***big* dog** ``a ` b`` and snake_case_name[^1]\n\n[^1]: The note",
            ["A ‹‹big› dog› ◊ and snake_case_name·", "The note"],
        ),
        ('[![The logo](a.png)](https://a.org/(b) "t") at <https://a.org> <kbd>Esc</kbd>', ["‹‹The logo›› at ◊ ◊"]),
        ('<div align="left">\n<b>Bold</b> words\n</div>\n\n<!-- A\n\nremark -->', ["‹Bold› words"]),
        (
            '!!! note "The title"\n\n    Inside\n\n!!! warning\n    Care\n\n:::tip\nBody\n:::',
            ["The title", "Inside", "Care", "Body"],
        ),
        ("import Tabs from '@theme/Tabs';\n\n1. First\n   goes on\n\t- Second", ["First goes on", "Second"]),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_markdowns_prose_is_translated(page, units, newline):
    page = page.replace("\n", newline)
    assert asked("a.md", page) == units
    assert translated("a.md", page, str) == page


def test_a_link_whose_text_is_its_label_still_finds_its_address():
    result = translated(
        "a.md", "See [the docs] and [more][].\n\n[the docs]: /a\n[more]: /b", lambda unit: shout(unit).replace("E", "X")
    )
    assert MarkdownIt().render(result) == '<p>SXX <a href="/a">THX DOCS</a> AND <a href="/b">MORX</a>.</p>\n'


def test_front_matter_keeps_its_keys_and_settings():
    page = "---\ntitle: Getting started\nlayout: post\ndescription: 'It''s new'\nsummary: >\n  Long\n---\nText"
    front = yaml.safe_load(translated("a.md", page, saying(HOSTILE)).split("---")[1])
    assert front == {"title": HOSTILE, "layout": "post", "description": HOSTILE, "summary": "Long\n"}


def test_xml_elements_are_inline_where_their_parent_has_text():
    page = '<?xml version="1.0"?>\n<a b="Word"><c>%s</c>\n <d>%s <e>%s</e><!-- x -->'
    page += ' &amp;\n %s<p>%s</p></d><f translate="no">Six</f><g>true</g></a>'
    words = ("One", "Two", "three", "four", "Five")
    assert asked("a.xml", page % words) == ["One", "Two ‹three›· & four", "Five"]
    assert translated("a.xml", page % words) == page % tuple(map(str.upper, words))
    assert etree.fromstring(translated("a.xml", b"<a><b>Text</b></a>", saying(HOSTILE)))[0].text == HOSTILE
    assert etree.fromstring(translated("a.xml", b"<a><![CDATA[Text]]></a>", saying(HOSTILE))).text == HOSTILE


def test_the_tag_lists_say_what_is_kept_split_and_joined():
    page = "<a><b>It was </b><b>late</b><c>Ask <d>Anna</d> or <e>her</e></c></a>"
    assert asked("a.xml", page) == ["It was", "late", "Ask ‹Anna› or ‹her›"]
    lists = {"non_splitting_tags": ["b"], "ignore_tags": ["d"], "splitting_tags": ["e"]}
    assert asked("a.xml", page, **lists) == ["‹It was ›‹late›", "Ask ◊ or", "her"]
    assert asked("a.xml", page, outline_detection=False, splitting_tags=["c"])[0] == "‹It was ›‹late›"


def test_no_entity_is_fetched_or_expanded(tmp_path):
    (tmp_path / "secret").write_text("Secret")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    page = f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}<!ENTITY s SYSTEM "file://{tmp_path}/secret">]>'
    page += '<a b="&e12;">%s &e12; &s;</a>'
    assert translated("a.xml", page % "Say") == page % "SAY"


@pytest.mark.parametrize(
    "page", ['<?xml version="1.0" encoding="ISO-8859-1"?><p>%s</p>', "<meta charset=latin1><p>%s</p>"]
)
def test_a_page_stays_in_the_encoding_that_it_declares(page):
    name, data = "a.xml" if "xml" in page else "a.html", (page % "Café").encode("latin-1")
    assert asked(name, data) == ["Café"]
    assert translated(name, data, saying("Früh ță")) == (page % "Früh &#539;&#259;").encode("latin-1")


SRT = """1
00:00:01,000 --> 00:00:02,000 X1:40
{\\an8}<i>%s</i>
<i>%s</i>

2
00:00:02,100 --> 00:00:03,000
%s

3
00:00:09,000 --> 00:00:10,000
- Who?
- Me.
"""


def test_a_sentence_over_lines_and_cues_is_translated_whole_and_shared_out_again():
    page = SRT % ("When the rain", "had stopped,", "John went <b>back home</b>.")
    assert asked("a.srt", page) == ["When the rain had stopped, John went ‹back home›.", "Who?", "Me."]

    def model(said):
        return lambda unit: said if "rain" in str(unit) else str(unit)

    said = "Als der Regen aufgehört hatte, ging John <b>nach Hause</b>."
    assert translated("a.srt", page, model(said)) == SRT % (
        "Als der Regen",
        "aufgehört hatte,",
        "ging John <b>nach Hause</b>.",
    )
    for said in ("Ja", "Ja nein", "雨がやんだ"):
        cues = translated("a.srt", page, model(said)).split("\n\n")
        assert len(cues) == 3 and all(
            any(map(str.isalpha, cue.split("\n", 2)[2].replace("an8", "").replace("i>", ""))) for cue in cues
        )


def test_a_sentence_stays_in_the_cues_in_which_it_is_spoken():
    page = SRT % ("Ask Dr. Lee", "about it. We", "went home.")
    assert asked("a.srt", page)[:2] == ["Ask Dr. Lee about it.", "We went home."]
    assert translated("a.srt", page).startswith(SRT.split("\n\n")[0] % ("ASK DR. LEE", "ABOUT IT. WE"))


def test_webvtt_keeps_all_but_the_words():
    page = (
        "WEBVTT - A film\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nNOTE A remark\nof two lines\n\nintro\n"
        "00:01.000 --> 00:02.000 line:0\n<v Anna>%s <00:01.500><c.loud>%s</c> &amp;\n\n00:02.000 --> 00:03.000\n \n%s"
    )
    assert translated("a.vtt", page % ("Come", "here", "stay")) == page % ("COME", "HERE", "STAY")
    assert asked("a.vtt", page % ("Come", "here", "stay")) == ["Come ·‹here› &", "stay"]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_a_table_keeps_its_separator_its_title_and_the_other_columns(separator):
    page = '\ufeffOur goods\r\n\r\nid,"name", Description \r\n"1",Chair,"%s\n""%s"""\r\n'
    page += ",,\r\n2,Desk,%s\r\n3\r\n4,Lamp,=SUM(A1)"
    page = page.replace(",", separator)
    assert translated("a.csv", page % ("Red", "old", "Big"), columns="description") == page % ("RED", "OLD", "BIG")


@pytest.mark.parametrize(("said", "cell"), [("=1+1", "'=1+1"), ("@a", "'@a"), ("-a", "'-a"), ('a;"b"', 'a;"b"')])
def test_no_translation_becomes_a_formula_or_another_cell(said, cell):
    result = translated("a.csv", "id;text\n1;Word\n", saying(said), columns="text")
    assert list(csv.reader(io.StringIO(result), delimiter=";")) == [["id", "text"], ["1", cell]]


def test_a_tables_existing_rows_are_known_by_their_first_other_column():
    result = translated("a.csv", "text,id\nNew,c\nOld,a\n", columns="text", existing="text,id\nAlt,a\n")
    assert result == "text,id\nNEW,c\nAlt,a\n"


def test_a_word_document_keeps_its_styles_and_every_other_part():
    data = word_document()
    assert set(asked("a.docx", data)) == {
        "The header",
        "The footer",
        "The house is ‹very old›.¶It is <red>.",
        "The cell",
    }
    result = translated("a.docx", data)
    document = docx.Document(io.BytesIO(result))
    [paragraph] = document.paragraphs
    assert (paragraph.text, paragraph.style.name) == ("THE HOUSE IS VERY OLD.\tIT IS <RED>.", "Quote")
    assert [run.text for run in paragraph.runs if run.bold] == ["VERY OLD"]
    assert document.tables[0].cell(0, 0).text == "THE CELL"
    assert document.sections[0].footer.paragraphs[0].text == "THE FOOTER"
    old, new = zipfile.ZipFile(io.BytesIO(data)), zipfile.ZipFile(io.BytesIO(result))
    changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
    assert old.namelist() == new.namelist() and len(changed) == 3


def test_an_index_is_not_a_word_of_its_own():
    two = '<w:r><w:rPr><w:vertAlign w:val="%sscript"/></w:rPr><w:t>2</w:t></w:r>'
    body = f"<w:p><w:r><w:t>Our CO</w:t></w:r>{two % 'sub'}<w:r><w:t> per m</w:t></w:r>{two % 'super'}</w:p>"
    assert asked("a.docx", package(body)) == ["Our CO◊ per m·"]


def test_links_fields_notes_tracked_changes_and_text_boxes():
    def run(content, style=""):
        return f'<w:r>{style}<w:t xml:space="preserve">{content}</w:t></w:r>'

    def field(code, shown):
        begin, separate, end = (
            f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end")
        )
        return f"{begin}<w:r><w:instrText>{code}</w:instrText></w:r>{separate}{run(shown)}{end}"

    def body(case):
        link = f'<w:hyperlink w:anchor="a">{run(case("the guide"), "<w:rPr><w:u/></w:rPr>")}</w:hyperlink>'
        box = f"<w:r><w:drawing><w:txbxContent><w:p>{run(case('A box'))}</w:p></w:txbxContent></w:drawing></w:r>"
        note, deleted = (
            '<w:r><w:footnoteReference w:id="1"/></w:r>',
            "<w:del><w:r><w:delText>not</w:delText></w:r></w:del>",
        )
        words = [
            run(case("See ")),
            link,
            note,
            deleted,
            run(case(" on page ")),
            field("PAGE", "two"),
            run(case(" or ")),
        ]
        return f"<w:p><w:pPr/>{box}{''.join(words)}{field('HYPERLINK x', case('here'))}</w:p>"

    data = package(body(str), "footnotes")
    assert asked("a.docx", data) == ["A box", "See ‹the guide›·· on page ◊ or ‹here›"]
    assert body(str.upper) in zipfile.ZipFile(io.BytesIO(translated("a.docx", data))).read("word/a.xml").decode()
