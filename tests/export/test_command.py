"""`seqserve export` and the versions that it writes."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from seqserve.errors import ExportError
from seqserve.export import export_checkpoint
from seqserve.store.manifest import Manifest
from tests.support.checkpoints import checkpoint

WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, transformers=None); import seqserve.cli; seqserve.cli.main()"
)


def run(*arguments, cwd):
    command = [sys.executable, "-c", WITHOUT_TORCH, "export", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def entries(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_command_needs_neither_torch_nor_transformers_and_shows_progress(tmp_path):
    first, second = (run(checkpoint("marian"), "--precision", "int8", cwd=tmp_path) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert "100%" in first.stderr
    assert "Wrote model_store/marian/1" in first.stdout
    assert "up to date" in second.stdout
    assert entries(tmp_path / "model_store" / "marian") == ["1"]
    manifest = json.loads((tmp_path / "model_store" / "marian" / "1" / "manifest.json").read_text())
    assert (manifest["format"], manifest["runtime"], manifest["precision"]) == (2, "onnx", "int8")


def test_a_refusal_is_one_line_and_exit_status_one(tmp_path):
    result = run(checkpoint(), "--format", "torchscript", cwd=tmp_path)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert "seqserve[torch]" in line
    assert not entries(tmp_path)


def test_a_version_is_written_only_when_source_or_options_change(tmp_path):
    def export(source, **options):
        result = export_checkpoint(source, tmp_path / "store", name="model", **options)
        return result.folder.name, result.written

    moved = shutil.copytree(checkpoint(), tmp_path / "moved")
    assert export(checkpoint()) == ("1", True)
    assert export(moved) == ("1", False)
    assert export(moved, force=True) == ("2", True)
    assert export(moved, precision="int8") == ("3", True)
    assert export(moved) == ("4", True)
    weights = moved / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\x80\x3f")
    assert export(moved) == ("5", True)
    (tmp_path / "store" / "model" / "5" / "step.fused.onnx").unlink()
    assert export(moved) == ("6", True)


def test_the_next_version_follows_the_highest_number_and_other_files_stay(tmp_path):
    for name in ("9", "10", "old"):
        (tmp_path / "t5" / name).mkdir(parents=True)
    (tmp_path / "t5" / "model.yaml").write_text("workers: 1\n")
    export_checkpoint(f"{checkpoint()}/", tmp_path)
    assert entries(tmp_path / "t5") == ["10", "11", "9", "model.yaml", "old"]


def test_no_version_is_visible_until_it_is_whole(tmp_path):
    seen = []
    export_checkpoint(checkpoint(), tmp_path, progress=lambda _, done: seen.append((done, list(tmp_path.glob("t5/1")))))
    fractions = [done for done, _ in seen]
    assert len(set(fractions)) > 10
    assert fractions == sorted(fractions)
    assert not any(visible for _, visible in seen)
    assert Manifest.read(tmp_path / "t5" / "1").probes


def test_what_a_killed_export_left_is_no_version_and_is_cleared(tmp_path):
    script = """if True:
        import os, sys
        from seqserve.export import export_checkpoint
        export_checkpoint(*sys.argv[1:], progress=lambda _, done: done > 0.5 and os.kill(os.getpid(), 9))
    """
    assert subprocess.run([sys.executable, "-c", script, checkpoint(), tmp_path]).returncode == -signal.SIGKILL
    assert entries(tmp_path / "t5") == [".exporting"]
    export_checkpoint(checkpoint(), tmp_path)
    assert entries(tmp_path / "t5") == ["1"]


@pytest.mark.parametrize("format", ["onnx", "torchscript"])
def test_a_full_disk_is_reported_and_leaves_nothing(tmp_path, format):
    source, limits = checkpoint(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(ExportError, match="free some space"), ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        export_checkpoint(source, tmp_path, format=format)
    assert not entries(tmp_path)


def test_simultaneous_exports_of_one_source_write_one_version(tmp_path):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(export_checkpoint, [checkpoint()] * 3, [tmp_path] * 3))
    assert sorted(result.written for result in results) == [False, False, True]
    assert entries(tmp_path / "t5") == ["1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "torchscript", "precision": "int8"}, "int8 is for ONNX on a CPU"),
        ({"precision": "int4"}, "float32"),
        ({"name": "../outside"}, "cannot name a model"),
        ({"name": ""}, "cannot name a model"),
        ({"revision": "main"}, "is a folder"),
        ({"source": "./no/such/folder"}, "neither a folder nor a hub id"),
        ({"source": ""}, "neither a folder nor a hub id"),
        ({"source": __file__}, "is a file"),
        ({"store": __file__}, "Cannot write"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, arguments, message):
    with pytest.raises(ExportError, match=message):
        export_checkpoint(**{"source": checkpoint(), "store": tmp_path / "store"} | arguments)
    assert not entries(tmp_path)
