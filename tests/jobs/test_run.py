"""`seqserve run`."""

import csv
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqserve
from seqserve.cli.run import plan
from seqserve.errors import InvalidRequest
from seqserve.rows import open_table, output
from tests.jobs.support import OPTIONS, generated, jsonl, numbered, outputs, parsed
from tests.support import checkpoints, warm, whisper
from tests.support.server import wait_for

SHORT = ("--set", "max_new_tokens=4")


def test_a_killed_run_does_only_the_rest_and_mixes_nothing(server, models, faults, tmp_path):
    rows, source, target = numbered(200), tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_bytes(jsonl(rows))
    command = ("run", "generate", source, "--output", target, "--batch-size", "8", "--model", "t5", *SHORT)
    remote = {"SEQSERVE_URL": server.url, "SEQSERVE_API_KEY": "ours"}
    journal = tmp_path / ".out.jsonl.rows"
    with faults.on("slow"), Path("/dev/null").open("w") as nowhere:
        process = warm.start(command, remote, nowhere, nowhere)
        try:
            wait_for(lambda: journal.exists() and journal.stat().st_size, "a first batch")
        finally:
            process.kill()
            process.wait(60)
    kept = 8 * journal.read_bytes().count(b"\n")
    journal.write_bytes(journal.read_bytes() + b'[99,[{"outp')
    assert "options have changed" in warm.run(*command, "--set", "num_beams=2", **remote).stderr
    source.write_bytes(jsonl(rows[::-1]))
    assert "input has changed" in warm.run(*command, **remote).stderr
    source.write_bytes(jsonl(rows))
    checkpoints.add_model(tmp_path / "newer", "t5", version=2)
    assert "version has changed" in warm.run(*command, "--model-store", tmp_path / "newer").stderr
    assert not target.exists()
    before = server.metric("requests_total", code="ok")
    assert warm.run(*command, **remote).stderr.endswith("0 flagged, 0 failed.\n")
    assert "has finished before" in warm.run(*command, **remote).stderr
    assert server.metric("requests_total", code="ok") - before == (len(rows) - kept) / 8
    assert outputs(parsed(target.read_bytes())) == generated(models, rows)


def test_a_pattern_of_files_gives_a_row_for_each(server, models, tmp_path):
    (tmp_path / "a.wav").write_bytes(sound := whisper.encoded(whisper.sound()))
    (tmp_path / "b.wav").write_bytes(b"no sound")
    arguments = tmp_path / "*.wav", "-o", tmp_path / "out.jsonl", *SHORT, "--url", server.url, "--api-key", "ours"
    done = warm.run("run", "transcribe", *arguments)
    good, bad = parsed((tmp_path / "out.jsonl").read_bytes())
    assert (good["file"], good["output"]) == (str(tmp_path / "a.wav"), models.transcribe(sound, **OPTIONS).text)
    assert (done.returncode, done.stderr.endswith("1 failed.\n"), bad["error"] in done.stderr) == (0, True, True)


def test_the_callable_for_map_batches_adds_the_results_to_a_batch(server, models):
    rows = numbered(3)
    run = seqserve.RunBatches("generate", options=OPTIONS, url=server.url, api_key="ours")
    table, failed = run(pa.Table.from_pylist(rows)), run({"id": [0], "input": pa.nulls(1, pa.string())})
    run.close()
    assert outputs(table.to_pylist()) == generated(models, rows)
    assert failed.schema == table.schema and "no value" in failed["error"][0].as_py()


@pytest.mark.parametrize("name", ["in.jsonl", "link.jsonl"])
def test_the_input_is_never_overwritten(tmp_path, name):
    (tmp_path / "in.jsonl").write_bytes(jsonl(numbered(1)))
    (tmp_path / "link.jsonl").symlink_to("in.jsonl")
    arguments = "generate", {}, None, [str(tmp_path / "in.*")], str(tmp_path / name), None, 8
    with pytest.raises(InvalidRequest, match="overwrite the input"), plan.planned(*arguments):
        pass


def test_a_partitioned_folder_keeps_the_columns_that_are_in_its_names(tmp_path):
    rows = [{"input": "Yes.", "lang": lang, "day": "007"} for lang in (None, "de/AT", "en")]
    pq.write_to_dataset(pa.Table.from_pylist(rows), folder := tmp_path / "run=1", partition_cols=["lang", "day"])
    for given in (folder, folder / "*/*/*.parquet"):
        with plan.planned("generate", {}, None, [str(given)], str(tmp_path / "out.parquet"), None, 8) as run:
            assert list(run.table.rows()) == pa.Table.from_batches(output.as_arrow(run.table)[1]).to_pylist() == rows


def test_text_never_becomes_a_formula_in_a_csv(tmp_path):
    (tmp_path / "in.jsonl").write_bytes(jsonl([{"=name": "@cell", "count": -2}] * 3))
    results = [{"output": each, "flags": [], "warnings": ["+1 more"], "error": None} for each in ("=1+1", " -x", -0.5)]
    output.write(file := io.BytesIO(), "csv", open_table(tmp_path / "in.jsonl"), lambda: results)
    header, *rows = csv.reader(io.StringIO(file.getvalue().decode()))
    assert header == ["'=name", "count", "output", "flags", "warnings", "error"]
    assert rows == [["'@cell", "-2", each, "", "'+1 more", ""] for each in ("'=1+1", "' -x", "-0.5")]


def test_translate_points_jsonl_to_run(server, tmp_path):
    (tmp_path / "rows").write_bytes(jsonl(numbered(2)))
    done = warm.run("translate", "--to", "de", tmp_path / "rows", "--url", server.url, "--api-key", "ours")
    assert (done.returncode, done.stdout, "seqserve run translate" in done.stderr) == (1, "", True)
