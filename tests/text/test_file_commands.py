"""`seqserve translate` with many files and targets, and the Python API's `translate_file`."""

import io
import json
import socket
import subprocess
import sys

import pytest

import seqserve
from seqserve.cli.translate import glossary_file, jobs
from seqserve.errors import InvalidRequest
from tests.support import warm
from tests.support.checkpoints import t5_small

HOUSE, HAUS = "The house is big.", "Das Haus ist groß."


def test_many_files_and_targets_and_only_what_is_missing(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = {"en.json": json.dumps({"a": HOUSE, "b": "Yes"}), "a.md": f"# {HOUSE}", "bad.po": "msgid", "a.pdf": "Text"}
    for name, content in (inputs | {"terms.csv": "en;de;fr\nhouse;Gebäude;villa\n"}).items():
        (tmp_path / name).write_text(content)
    (german := tmp_path / "out" / "de").mkdir(parents=True)
    (german / "en.json").write_text('{"b": "Jawohl"}')
    (german / "a.md").write_text("Von Hand")
    flags = ["-t", "de,fr", "-o", "out/{target}/{name}", "--glossary", "terms.csv", "--keep-existing"]
    done = warm.run("translate", *inputs, *flags, SEQSERVE_URL=server.url)
    assert done.returncode == 1
    assert "bad.po → de: The input is not valid PO: on line 1" in done.stderr and "a.pdf → fr" in done.stderr
    written = {str(file.relative_to(german.parent)): file.read_text() for file in german.parent.glob("*/*")}
    assert written.keys() == {"de/en.json", "de/a.md", "fr/en.json", "fr/a.md"}
    assert json.loads(written["de/en.json"]) == {"a": "Das Gebäude ist groß.", "b": "Jawohl"}
    assert written["de/a.md"] == "Von Hand" and written["fr/a.md"].startswith("# La villa")


def test_a_folder_is_kept_up_to_date_with_a_memory(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (docs := tmp_path / "docs" / "guide").mkdir(parents=True)
    (docs / "a.md").write_text(f"{HOUSE}\n\nYes.\n")
    (docs / "b.json").write_text(json.dumps({"a": HOUSE, "b": "No."}))
    (docs / "logo.png").write_bytes(b"\x89PNG")

    def run():
        flags = ["-t", "de", "-o", "docs/{target}", "--memory", "de.tmx", "--exclude", "b", "--fail-on-flags"]
        return warm.run("translate", "docs", *flags, SEQSERVE_URL=server.url)

    assert (done := run()).returncode == 0 and "skipped: docs/guide/b.json → de: b: 'No.'" in done.stderr
    page, catalogue = sorted((tmp_path / "docs" / "de" / "guide").iterdir())
    page.write_text(page.read_text().replace("Ja.", "Jawohl.") + "\n# Von Hand\n")
    catalogue.write_text(catalogue.read_text().replace("Haus", "Haus 7"))
    (docs / "a.md").write_text(f"No.\n\n{HOUSE}\n\nYes.\n")
    assert (
        (done := run()).returncode == 1
        and "a [number]" in done.stderr
        and "1 translated into docs/de/guide/a.md" in done.stderr
    )
    assert page.read_text().startswith(f"Nein.\n\n{HAUS}\n\nJawohl.") and "Haus 7" in catalogue.read_text()
    assert "Von Hand" in "".join(each.read_text() for each in page.parent.glob("a.md*"))
    assert not (tmp_path / "docs" / "de" / "de").exists()


def test_a_store_needs_no_server(tmp_path):
    (table := tmp_path / "a.csv").write_text(f"id;text\nThe dog;{HOUSE}\n")
    store = t5_small("int8").parents[1]
    done = warm.run("translate", table, "-t", "de", "--columns", "text", "--model-store", store, SEQSERVE_WORKERS="1")
    assert (done.returncode, done.stdout, done.stderr) == (0, f"id;text\nThe dog;{HAUS}\n", "")


def test_the_usual_store_runs_where_the_usual_server_does_not(tmp_path):
    (tmp_path / "model_store").symlink_to(t5_small("int8").parents[1])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        program = f"from seqserve.cli import client, main; client.DEFAULT_URL = {url!r}; main()"
        command = [sys.executable, "-c", program, "translate", "-t", "de"]
        assert subprocess.check_output(command, input=HOUSE, text=True, cwd=tmp_path) == HAUS


def test_python_takes_a_path_bytes_or_an_open_file(server, tmp_path):
    (path := tmp_path / "a.yml").write_text(f"en:\n  a: {HOUSE}\n")
    told = []
    with seqserve.connect(server.url) as models, path.open("rb") as opened:
        replies = [
            models.translate_file(path, "de", progress=lambda *both: told.append(both)),
            models.translate_file(opened, "de"),
            models.translate_file(path.read_bytes(), "de", format="yaml"),
            models.translate_file(str(path), "de", existing=io.BytesIO(f"de:\n  a: {HAUS}".encode())),
        ]
        with pytest.raises(InvalidRequest, match="Cannot read"):
            models.translate_file(tmp_path / "absent.po", "de")
    assert {reply.content.decode() for reply in replies} == {f"de:\n  a: {HAUS}\n"}
    assert [reply.units for reply in replies] == [1, 1, 1, 0] and told == [(len(HOUSE), len(HOUSE))]


@pytest.mark.parametrize(
    ("files", "targets", "output", "cause"),
    [
        (["a.po"], ["de", "fr"], None, "need --output"),
        (["a.po"], ["de", "fr"], "b.po", "Two translations"),
        (["a/b.md", "c/b.md"], ["de"], "{target}/{name}", "Two translations"),
        (["en.json", "de.json"], ["de"], "{stem}{suffix}", "overwrite the input"),
        (["a.po"], ["de"], "./a.po", "overwrite the input"),
        (["a.po"], ["de"], "{lang}.po", "knows only"),
        (["a.po"], ["de"], ".", "is a folder"),
    ],
)
def test_outputs_that_would_lose_something_are_refused_first(files, targets, output, cause):
    with pytest.raises(InvalidRequest, match=cause):
        jobs.plan(list(map(jobs.Path, files)), targets, output, False)


def test_an_output_keeps_its_permissions_and_its_link(tmp_path):
    (file := tmp_path / "a").write_text("old")
    file.chmod(0o640)
    (link := tmp_path / "b").symlink_to(file)
    jobs.write(link, b"new")
    assert (file.read_text(), file.stat().st_mode & 0o777, sorted(tmp_path.iterdir())) == ("new", 0o640, [file, link])


@pytest.mark.parametrize(
    "table",
    [
        'house,Haus\n"red, old",rot\n',
        "\ufeffhouse\tHaus\r\n\r\nred, old\trot\r\n",
        "Our terms;\n;\nSource term;Target term\nhouse; Haus\nred, old;rot\n",
        'fr,DE,en\nmaison,Haus,house\nchien,,dog\n,rot,"red, old"\n',
        'English,German\nhouse,Haus\n"red, old",rot',
        'house,Haus,EN,DE\n"red, old",rot,EN,DE\n',
    ],
)
def test_a_glossary_as_people_save_it(table, tmp_path):
    (file := tmp_path / "terms.csv").write_bytes(table.encode())
    assert glossary_file.read(str(file), None, "de") == {"house": "Haus", "red, old": "rot"}


@pytest.mark.parametrize(
    ("table", "cause"),
    [("a,b\nc\n", "Line 2"), ("a,b\na,c\n", "second"), ("en,fr\na,b\n", "no column for de"), ("", "no terms")],
)
def test_a_doubtful_glossary_is_refused(table, cause, tmp_path):
    (file := tmp_path / "terms.csv").write_text(table)
    with pytest.raises(InvalidRequest, match=cause):
        glossary_file.read(str(file), None, "de")


@pytest.mark.parametrize(("name", "form"), [("a.md", "{}\n"), ("a.json", '{{"a": "{}"}}')])
def test_a_remembered_translation_keeps_its_flags_until_it_is_corrected(server, name, form):
    def run(**fields):
        reply = models.translate_file(source, "de", name=name, max_new_tokens=5, **fields)
        return reply, [each.flags for each in reply.flagged]

    source = form.format("The house is very big.").encode()  # cut so late that only its decoding shows it
    with seqserve.connect(server.url) as models:
        first, flags = run(memory=b"\n")
        second, again = run(memory=first.memory, existing=first.content)
        assert flags == again == run(memory=second.memory)[1] == [["length"]] and not second.units
        assert run(memory=second.memory, existing=form.format("Das Haus ist riesig groß.").encode())[1] == []
