"""Bring the .proto file, its Python stubs and the client's fields in step with the schemas of the tasks.

With --check, write nothing, and exit 1 if any of them is out of step.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import client_fields
import proto_messages

from seqserve.tasks.table import TASKS

PROTOS = Path(__file__).resolve().parent
SOURCE_ROOT = PROTOS.parent / "service"
INFERENCE = PROTOS / "seqserve" / "v1" / "inference.proto"
CLIENT = SOURCE_ROOT / "seqserve" / "client"


def generated() -> Iterator[tuple[Path, str]]:
    """Each file and its text. The stubs are made from the .proto files as they are by then."""
    yield INFERENCE, proto_messages.completed(INFERENCE.read_text(), TASKS.values())
    yield CLIENT / "fields.py", client_fields.source(TASKS.values(), (CLIENT / "models.py").read_text())
    with tempfile.TemporaryDirectory() as folder:
        write_stubs(Path(folder))
        yield from ((SOURCE_ROOT / stub.relative_to(folder), stub.read_text()) for stub in Path(folder).rglob("*.py*"))


def write_stubs(folder: Path) -> None:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # where mypy-protobuf's plugins are
    for proto, outputs in {
        "inference": ["python", "mypy", "grpc_python", "mypy_grpc"],
        "open_inference": ["python", "mypy"],
    }.items():
        flags = [f"--{output}_out={'quiet:' if 'mypy' in output else ''}{folder}" for output in outputs]
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *flags, f"seqserve/v1/{proto}.proto"]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})


def main(check: bool) -> None:
    for file, text in generated():
        if not file.exists() or file.read_text() != text:
            if check:
                sys.exit(f"{file} is out of date; run `python protos/generate.py`.")
            file.write_text(text)


if __name__ == "__main__":
    try:
        main("--check" in sys.argv)
    except proto_messages.OutOfStepError as error:
        sys.exit(f"{INFERENCE}: {error}")
