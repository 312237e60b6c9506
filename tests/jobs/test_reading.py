"""Rows as people save them."""

import pytest

from seqserve.errors import InvalidRequest
from seqserve.rows import BrokenRow, open_table

CLEAN = [{"id": "1", "text": "Grüße, Tom"}, {"id": "2", "text": 'a "b"\nc'}]
CSV = 'id,text\n1,"Grüße, Tom"\n2,"a ""b""\nc"\n'
SEMICOLONS = 'id;text\r\n1;Grüße, Tom\r\n2;"a ""b""\nc"\r\n'


def table(tmp_path, content, name="in.csv", wanted=("text",)):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_table(tmp_path / name, wanted)


@pytest.mark.parametrize("wanted", [(), ("TEXT",)])
@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.encode("utf-8-sig"),
        SEMICOLONS.encode("cp1252"),
        SEMICOLONS.replace(";", "\t").encode("utf-16"),
        "sep=;\n" + SEMICOLONS,
        "Reviews, 2024;\n;\n" + SEMICOLONS + ";\n\n",
        "Reviews\n\n" + CSV,
        'id, text\n1, "Grüße, Tom"\n\n2, "a ""b""\nc"',
        'id,text,,\n1,"Grüße, Tom",,\n2,"a ""b""\nc",,\n',
    ],
)
def test_a_csv_gives_the_clean_files_rows(tmp_path, content, wanted):
    found = table(tmp_path, content, wanted=wanted)
    assert (list(found.rows()), found.count, found.find("Text")) == (CLEAN, 2, "text")


@pytest.mark.parametrize("wanted", [(), ("text",)])
def test_a_single_column_keeps_its_commas_and_quotes(tmp_path, wanted):
    texts = ["Well, yes.", '"No," she said.', "Fine."]
    assert [row["text"] for row in table(tmp_path, "\n".join(["text", *texts]), wanted=wanted).rows()] == texts


@pytest.mark.parametrize(
    ("name", "content"), [("in.csv", "id,text\n1,a\n2,b,c\n3,d\n"), ("in.jsonl", '{"id": 1}\n\n{"id\n{"id": 3}')]
)
def test_a_broken_row_names_its_line_and_the_rest_are_read(tmp_path, name, content):
    first, broken, last = table(tmp_path, content, name).rows()
    assert isinstance(broken, BrokenRow) and broken.error.startswith("Line 3")
    assert (int(first["id"]), int(last["id"])) == (1, 3)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("in.csv", "id;body\n1;a\n", "no column 'text'.*'id', 'body'"),
        ("in.csv", 'id,text\n1,"a\n2,b\n', "Line 2.*quoted cell"),
        ("in.csv", "text,text\na,b\n", "Two columns"),
        ("in.csv", "text\nПривет всем\n".encode("cp1251"), "Line 2.*--encoding"),
        ("in.xlsx", b"PK\3\4", "not plain text"),
        ("in.json", '[{"text": "a"}]', "one JSON document"),
        ("in.parquet", "text\n", "cannot be read as Parquet"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, name, content, words):
    with pytest.raises(InvalidRequest, match=words):
        found = table(tmp_path, content, name)
        list(found.rows([found.find("text")]))
