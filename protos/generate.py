"""Regenerate the Python stubs in service/seqserve/v1; with --check, exit 1 if they differ from the .proto files."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PROTOS = Path(__file__).resolve().parent
SOURCE_ROOT = PROTOS.parent / "service"


def generate(folder: Path) -> None:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # where mypy-protobuf's plugins are
    for proto, outputs in {
        "inference": ["python", "mypy", "grpc_python", "mypy_grpc"],
        "open_inference": ["python", "mypy"],
    }.items():
        flags = [f"--{output}_out={'quiet:' if 'mypy' in output else ''}{folder}" for output in outputs]
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *flags, f"seqserve/v1/{proto}.proto"]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})


def check() -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        for fresh in Path(folder).rglob("*.py*"):
            shipped = SOURCE_ROOT / fresh.relative_to(folder)
            if not shipped.exists() or shipped.read_bytes() != fresh.read_bytes():
                sys.exit(f"{shipped} is out of date; run `python protos/generate.py`.")


if __name__ == "__main__":
    if "--check" in sys.argv:
        check()
    else:
        generate(SOURCE_ROOT)
