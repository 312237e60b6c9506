"""`--model`: export what the store lacks, in another process, so that this one never imports a runtime."""

import os
import subprocess
import sys
from pathlib import Path

from seqserve.contracts import addresses
from seqserve.contracts.settings import Settings
from seqserve.errors import ExportError, Unavailable
from seqserve.telemetry import logs

# PR_SET_PDEATHSIG: if this process is killed, the export gets SIGTERM and cleans up.
_PROGRAM = """
import ctypes, signal, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGTERM)
from seqserve.cli import main
main()
"""


def export_if_absent(model: str, settings: Settings, quiet: bool = False) -> None:
    """`model` is [NAME=]SOURCE. Raises ExportError, which unless `quiet` the export has printed already."""
    name, is_named, source = model.partition("=")
    if not is_named or "/" in name:
        name, source = Path(os.path.normpath(Path(model).absolute())).name.removesuffix(".argosmodel"), model
    if _has_model(settings.store, name):
        logs.log("info", "export skipped", model=name, source=source, reason="The store has a model of this name.")
        return
    command = [sys.executable, "-P", "-c", _PROGRAM, "export", f"--store={settings.store}", f"--name={name}"]
    command += [f"--cache-dir={settings.cache_dir}"] if settings.cache_dir else []
    output = subprocess.PIPE if quiet else None
    with subprocess.Popen([*command, "--", source], stdout=output, stderr=output, errors="replace") as process:
        try:
            printed = process.communicate()[1] or ""
        finally:
            process.terminate()
    for line in printed.splitlines():
        if line.startswith("warning: "):
            logs.log("warning", "export warning", model=name, warning=line.removeprefix("warning: "))
    if process.returncode:
        raise ExportError(printed.rpartition("error: ")[2].strip() or f"{source} could not be exported.")


def _has_model(store: str, name: str) -> bool:
    if isinstance(place := addresses.locate(store), Path):
        return any(path.name.isdigit() for path in (place / name).glob("*"))
    from seqserve.buckets import publishing

    try:
        return publishing.has_versions(place, name)
    except Unavailable:
        return True  # no export could be written; the server starts from its mirror, or says why it cannot
