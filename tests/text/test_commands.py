"""`seqserve translate` and `seqserve models`, as processes, and the files that people give them."""

import json
import os
import pty
import socket
import subprocess
import sys

from seqserve.formats import FORMATS, pieces

TEXT = "The café is small – it costs 5 €.\r\n\r\n“Good morning”\r\n"


def run(server, *arguments, data=b"", **streams):
    command = [sys.executable, "-m", "seqserve", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(
        command, input=data, env=os.environ | {"SEQSERVE_URL": server.url, "TERM": "xterm"}, **streams
    )


def expected(server, text, **fields):
    reply = server.http.post("/v1/translate", json={"text": text, "target": "de", **fields})
    return reply.json()["translations"][0]["text"]


def test_a_large_file_is_sent_in_pieces_that_end_between_paragraphs_or_blocks():
    paragraph, block = "One line\nand the next.\n\n", "<pre>a\n\n<p>b</p></pre>"
    assert list(pieces.pieces(paragraph * 4, 60, FORMATS["text"])) == [paragraph * 2] * 2
    assert list(pieces.pieces(block * 3, 5, FORMATS["html"])) == [block] * 3


def test_standard_input_is_translated_with_its_layout(server):
    done = run(server, "translate", "--target", "de", data=(TEXT + "Yes\u2028No").encode("utf-16"))
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.decode() == expected(server, TEXT + "Yes\u2028No")
    assert "klein" in done.stdout.decode() and done.stdout.count(b"\r\n") == 3


def test_a_file_beyond_one_request_keeps_its_order_and_shows_progress(server, tmp_path):
    gap = " " * 999 + "\n"
    file = tmp_path / "notes.txt"
    file.write_text(f"The dog is old.\n{gap * 1100}The house is big.\n")
    terminal, stderr = pty.openpty()
    done = run(server, "translate", file, "-t", "de", "-o", tmp_path / "de.txt", stderr=stderr)
    assert done.returncode == 0
    assert (tmp_path / "de.txt").read_text() == f"Der Hund ist alt.\n{gap * 1100}Das Haus ist groß.\n"
    assert b"100%" in os.read(terminal, 1 << 16)
    os.close(terminal), os.close(stderr)


def test_a_page_is_html_by_its_name_and_stays_in_the_encoding_that_it_declares(server, tmp_path):
    page = '<meta charset="iso-8859-1"><p title="the café">The house is big.</p>'
    (tmp_path / "index.html").write_bytes(page.encode("latin-1"))
    done = run(server, "translate", tmp_path / "index.html", "-t", "de")
    assert done.stdout.decode("latin-1") == page.replace("The house is big.", "Das Haus ist groß.")


def test_a_failure_is_one_line_and_leaves_the_output_file_alone(server, tmp_path):
    (tmp_path / "out.txt").write_text("earlier")
    done = run(server, "translate", "-t", "ja", "-o", tmp_path / "out.txt", data=b"Hello")
    assert (done.returncode, done.stderr.count(b"\n"), (tmp_path / "out.txt").read_text()) == (1, 1, "earlier")
    assert "en→de" in done.stderr.decode()


def test_a_server_that_is_not_running_is_named_with_the_fix(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run(server, "models", "--url", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"seqserve serve" in done.stderr


def test_models_prints_a_table_or_json(server):
    heading, row = run(server, "models").stdout.decode().splitlines()
    assert heading.split()[:3] == ["Model", "Version", "State"]
    assert row.split()[:5] == ["t5-small", "1", "ready", "onnx", "cpu"]
    assert "en → de, fr, ro" in row
    assert json.loads(run(server, "models", "--json").stdout) == server.http.get("/v1/models").json()
