"""Encodings, broken files and files past a limit."""

import codecs

import pytest

from seqserve.errors import InvalidRequest, TooLarge
from seqserve.formats import encodings
from tests.formats.support import asked, opened, package, word_document

TEXT = "The café is small – it costs 5 €.\r\n\r\n“Good morning”\r\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_unicode_is_read_and_written_as_it_came(encoding, mark):
    decoded = encodings.decode(data := (mark + TEXT).encode(encoding))
    assert (decoded.text, decoded.encode(TEXT)) == (TEXT, data)


def test_other_bytes_are_windows_1252_unless_an_encoding_is_named():
    assert encodings.decode(codecs.BOM_UTF8 + TEXT.encode() + TEXT.encode("cp1252")).text == TEXT * 2
    assert "Windows-1252" in opened("a.txt", TEXT.encode("cp1252")).warnings[0]
    assert asked("a.txt", "Привет".encode("cp1251"), encoding="cp1251") == ["Привет"]


@pytest.mark.parametrize(
    ("name", "data", "options", "cause"),
    [
        ("a.txt", "Hi\nПривет, мир".encode("cp1251"), {}, "Line 2 .*--encoding"),
        ("a.txt", b"PK\x03\x04\x14\x00word/document.xml", {}, "not plain text"),
        ("a.txt", b"%PDF-1.7\n", {}, "not plain text"),
        ("a.txt", b"\xff\xfea\x00b", {}, "not valid utf-16"),
        ("a.txt", b"text", {"encoding": "klingon"}, "not an encoding"),
        ("a.xml", b'<?xml version="1.0" encoding="zlib"?><a/>', {}, "not an encoding"),
        ("a.pdf", b"text", {}, "no known format"),
        ("a.md", "Text", {"existing": "Text"}, "no keys"),
        ("a.po", 'msgid "a"\nmsgstr "b\n', {}, "line 2"),
        ("a.po", 'msgid "a"\n\nmsgid "b"\nmsgstr ""', {}, "line 3, msgid cannot follow msgid"),
        ("a.po", 'msgid "a"\n', {}, "ends before"),
        ("a.json", '{\n"a": "b",\n}', {}, "line [23]"),
        ("a.json", '{"a": "b"}', {"existing": "{"}, "existing translation is not valid JSON"),
        ("a.json", "", {}, "line 1"),
        ("a.yml", "a: b\nc: d: e\n", {}, "line 2"),
        ("a.yml", "a: b\nc: \x7f\n", {}, "line 2"),
        ("a.xml", '<!DOCTYPE a [\n<!ENTITY b "c">\n]>\n<a>\n<b></a>', {}, "line 5, mismatched tag"),
        ("a.xml", "<a>Salt & pepper</a>", {}, "&amp;"),
        ("a.xlf", "<a/>", {}, "not XLIFF"),
        ("a.strings", '"a" = "b";\n"c" = "d"\n"e" = "f";', {}, "line 2"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nOne\n\n2\nTwo\n", {}, "line 6, a cue has no line with its times"),
        ("a.srt", "1\n00:00:01,000 -> 00:00:02,000\nOne\n", {}, "line 2, the times"),
        ("a.vtt", "00:01.000 --> 00:02.000\nOne\n", {}, "WEBVTT"),
        ("a.csv", "id;name\n1;Desk", {}, "--columns.*'id', 'name'"),
        ("a.csv", "id;name\n1;Desk", {"columns": "title"}, "no column 'title'"),
        ("a.csv", "id,name\n1,Desk, big", {"columns": "name"}, "line 2, a row has more cells"),
        ("a.csv", 'id,name\n1,"Desk\n2,Lamp', {"columns": "name"}, "line 2, a quoted cell"),
        ("a.docx", word_document()[:-99], {}, "not a whole DOCX"),
        ("a.docx", package("", "workbook"), {}, "not a DOCX"),
        ("a.docx", package("<w:p>"), {}, "not valid XML"),
        ("a.docx", b"\xd0\xcf\x11\xe0", {}, "password"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_broken_file_is_refused_with_its_line_or_cause(name, data, options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        opened(name, data, **options)


@pytest.mark.parametrize(
    ("name", "make", "what"),
    [
        ("a.json", lambda: "[" * 100_000, "levels"),
        ("a.json", lambda: "[" + "[]," * 300_000 + "1]", "commas"),
        ("a.yml", lambda: "[" * 100, "levels"),
        ("a.xml", lambda: "<a>" * 1000 + "</a>" * 1000, "levels"),
        ("a.xml", lambda: "<a/>" * 900_000, "tags"),
        ("a.xml", lambda: "<a" + "".join(f' b{n}=""' for n in range(1001)) + "/>", "attributes"),
        ("a.csv", lambda: '"' * 2_000_000, "doubled quotes"),
        ("a.md", lambda: "*a* " * 20_000, "marks"),
        ("a.md", lambda: "-\n" * 200_000, "lines"),
        ("a.md", lambda: "> # a\nb\n" * 2000, "work for a line"),
        ("a.docx", lambda: package(" " * (25 << 20)), "unpacked XML"),
    ],
)
def test_a_file_past_a_limit_is_refused(name, make, what):
    with pytest.raises(TooLarge, match=what):
        opened(name, make())


def test_a_package_that_states_a_huge_size_is_not_unpacked():
    data = bytearray(package("", picture=b"x"))
    size = data.rindex(b"PK\x01\x02") + 24
    data[size : size + 4] = (1 << 30).to_bytes(4, "little")
    with pytest.raises(TooLarge, match="when unpacked"):
        opened("a.docx", bytes(data))


def test_aliases_in_yaml_are_not_expanded():
    page = "a0: &a0 Word\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}*a{n}]\n" for n in range(30))
    assert opened("a.yml", page).count == 1
