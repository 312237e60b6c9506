"""Which file is translated into which language, where it is read from and where it is written."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from seqserve.errors import InvalidRequest

STANDARD = Path("-")

_FIELD = re.compile(r"\{(\w+)\}")


class Job(NamedTuple):
    file: Path
    target: str
    output: Path | None  # None for standard output


def plan(files: list[Path], targets: list[str], output: str | None, keeps_existing: bool) -> list[Job]:
    """Raises InvalidRequest, before any work, where one translation would overwrite another or an input."""
    jobs = [Job(file, target, _output(output, file, target)) for file in dict.fromkeys(files) for target in targets]
    if not jobs[0].output and (jobs[1:] or keeps_existing):
        need = "Several files or targets need" if jobs[1:] else "--keep-existing needs"
        raise InvalidRequest(f"{need} --output, such as --output 'out/{{target}}/{{name}}'.")
    inputs, written = {os.path.realpath(file) for file in files}, set()
    for job in jobs if jobs[1:] else ():
        if (path := os.path.realpath(job.output or "")) in written:
            advice = "put {target} and {name} into --output, and {parent} for files of one name"
            raise InvalidRequest(f"Two translations would be written to {job.output}; {advice}.")
        if path in inputs:
            raise InvalidRequest(f"The translation into {job.target} would overwrite the input {job.output}.")
        written.add(path)
    return jobs


def _output(template: str | None, file: Path, target: str) -> Path | None:
    if template in (None, "-"):
        return None
    suffix = ".po" if file.suffix == ".pot" else file.suffix
    fields = {"target": target, "name": file.stem + suffix, "stem": file.stem, "suffix": suffix, "parent": file.parent}
    named = _FIELD.findall(template or "")
    if unknown := [name for name in named if name not in fields]:
        raise InvalidRequest(f"--output has {{{unknown[0]}}}, but knows only {', '.join(f'{{{n}}}' for n in fields)}.")
    path = Path(_FIELD.sub(lambda field: str(fields[field[1]]), template or ""))
    if path.is_dir() or (template or "").endswith("/"):
        raise InvalidRequest(f"{path} is a folder; name a file in it, as in --output '{path / '{name}'}'.")
    if not named and not path.parent.is_dir():
        raise InvalidRequest(f"Cannot write {path}: create the folder {path.parent} first.")
    return path


def read(file: Path) -> bytes:
    if file == STANDARD:
        if sys.stdin.isatty():
            print("Type the text, then Ctrl-D.", file=sys.stderr)
        return sys.stdin.buffer.read()
    try:
        return file.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"Cannot read {file}: {error.strerror}. Give a file, or pipe the text in.") from None


def write(output: Path, content: bytes) -> None:
    """A file is replaced whole or not at all, and keeps its permissions and the links to it."""
    try:
        if output.exists() and not output.is_file():  # a pipe or a device
            output.write_bytes(content)
            return
        path = output.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".seqserve-{os.getpid()}.tmp")
        try:
            temporary.write_bytes(content)
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {output}: {error.strerror}.") from None
