"""`seqserve bench` against a real server."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial

import onnx
import pytest

from seqserve.cli import main
from tests.support.checkpoints import add_model
from tests.support.server import serve

KEY = "a-test-key"
QUICK = ("--duration", "0.2", "--option", "max_new_tokens=3", "--option", "min_new_tokens=3")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add_model(store)
    (store / "double/1").mkdir(parents=True)
    graph = '<ir_version: 8, opset_import: ["": 17]> double (float[n, 2] x) => (float[n, 2] y) { y = Add(x, x) }'
    onnx.save(onnx.parser.parse_model(graph), store / "double/1/model.onnx")
    with serve(store, env={"SEQSERVE_API_KEYS": KEY}) as server:
        yield server


@pytest.fixture
def bench(server, monkeypatch, capsys, tmp_path):
    """Runs the command in a new folder, and gives its exit message, if any, and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQSERVE_URL", server.url)
    monkeypatch.setenv("SEQSERVE_API_KEY", KEY)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["seqserve", "bench", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, capsys.readouterr().out

    return run


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize(("method", "flags"), [("generate", ()), ("translate", ("--target", "de"))])
def test_the_counts_agree_with_the_servers(bench, server, protocol, method, flags):
    def counted():
        return server.metric("requests_total", method=method, code="ok")

    before, tokens_before = counted(), server.metric("output_tokens_total")
    url = server.url if protocol == "http" else f"grpc://{server.grpc_address}"
    status, output = bench("--url", url, "--model", "t5", *flags, *QUICK, "--clients=1,3", "--rate=20", "--json=-")
    runs = json.loads(output)["runs"]
    assert status == 0
    assert [(run["clients"], run["rate"]) for run in runs] == [(1, None), (3, None), (None, 20)]
    assert sum(run["requests"] for run in runs) + 1 == counted() - before  # and one to warm up
    tokens = sum(run["tokens_per_second"] * run["seconds"] for run in runs)
    assert tokens + 3 == pytest.approx(server.metric("output_tokens_total") - tokens_before)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_sends_the_users_own_text(bench, server, tmp_path, encoding):
    line = "Ein großer Hund. " * 10 + "Ende."
    usage = server.http.post(
        "/v1/generate", json={"input": line, "max_new_tokens": 1}, headers={"authorization": f"Bearer {KEY}"}
    ).json()["usage"]
    (tmp_path / "own.txt").write_bytes(f"{line}\r\n\r\n{line}\r\n".encode(encoding))
    before = server.metric("input_tokens_total")
    [run] = json.loads(bench("--text=own.txt", *QUICK, "--clients=1", "--json=-")[1])["runs"]
    assert server.metric("input_tokens_total") - before == (run["requests"] + 1) * usage["input_tokens"]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_it_measures_a_tensor_model(bench, server, tmp_path, protocol):
    (tmp_path / "inputs.jsonl").write_text('{"x": [[1, 2]]}\n{"x": [[0.5, 1], [2, 3]]}\n')
    url = server.url if protocol == "http" else f"grpc://{server.grpc_address}"
    before = server.metric("requests_total", model="double", code="ok")
    _, output = bench("--url", url, "--inputs=inputs.jsonl", "--duration=0.2", "--clients=2", "--json=-")
    [run] = json.loads(output)["runs"]
    assert (run["requests"] + 1, run["failures"]) == (server.metric("requests_total", model="double") - before, {})


def test_it_writes_a_table_json_and_a_plot(bench, tmp_path):
    status, output = bench(*QUICK, "--clients=1,2", "--rate=20", "--json=out.json", "--plot=out.svg")
    assert status == 0
    assert all(text in output for text in ("p99 ms", "1 client ", "2 clients", "20/s"))
    assert len(json.loads((tmp_path / "out.json").read_text())["runs"]) == 3
    assert all(text in (tmp_path / "out.svg").read_text() for text in ("Closed loop, p50", "Random arrivals, p99"))


def test_a_terminal_gets_a_progress_bar_and_an_interrupt_keeps_the_finished_runs(server):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "seqserve", "bench", "--url", server.url, "--api-key", KEY, *QUICK]
    command += ["--clients=2" + ",3" * 500]
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
    variables = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=variables, preexec_fn=restore) as run:
        os.close(terminal)
        shown = b""
        while b"3 clients" not in shown:
            shown += os.read(screen, 4096)
        run.send_signal(signal.SIGINT)
        with suppress(OSError):  # the terminal closes with the command, which would block if nobody read it
            while os.read(screen, 4096):
                pass
        output = run.stdout.read()
    os.close(screen)
    assert b"100%" in shown
    assert b"2 clients" in output
    assert run.returncode == 130


def test_a_file_that_cannot_be_written_leaves_the_table(bench):
    message, output = bench(*QUICK, "--clients=1", "--json=/dev/full")
    assert "No space left" in message
    assert "1 client" in output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--url", "localhost:8000"], "http://localhost:8000"),
        (["--api-key", "wrong"], "key"),
        (["--api-key", "clé\n"], "key"),
        (["--model", "absent"], "absent"),
        (["--target", "ja"], "ja"),
        (["--option", "num_beam=4"], "num_beam"),
        (["--option", "num_beams"], "NAME=VALUE"),
        (["--option", "stream=true"], "stream"),
        (["--clients", "1,x"], "--clients"),
        (["--rate", "0"], "--rate"),
        (["--duration", "inf"], "--duration"),
        (["--source", "en"], "--target"),
        (["--plot", "out.txt"], ".png"),
        (["--json", "absent/out.json"], "create the folder"),
        (["--text", "empty.txt"], "empty"),
        (["--text", "latin.txt"], "UTF-8"),
        (["--inputs", "plain.txt"], "Line 1"),
    ],
)
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_mistake_is_one_line_that_names_it(bench, server, tmp_path, protocol, arguments, said):
    for name, content in {"empty.txt": b"\n", "latin.txt": b"caf\xe9", "plain.txt": b"Hello"}.items():
        (tmp_path / name).write_bytes(content)
    message, output = bench("--url", server.url if protocol == "http" else f"grpc://{server.grpc_address}", *arguments)
    assert (output, message.count("\n")) == ("", 0)
    assert said in message


def test_a_wrong_port_is_explained(bench, server):
    assert "grpc://" in bench("--url", f"http://{server.grpc_address}")[0]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for scheme in ("http", "grpc"):
            assert "Is the server running?" in bench("--url", f"{scheme}://127.0.0.1:{unused.getsockname()[1]}")[0]
