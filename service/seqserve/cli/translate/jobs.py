"""Which file is translated into which language, where it is read from and where it is written."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from seqserve.errors import InvalidRequest
from seqserve.formats import FORMATS

STANDARD = Path("-")

_FIELD = re.compile(r"\{(\w+)\}")
_LANGUAGE = re.compile(r"(?<![^/._-])[a-z]{2}(?:[-_][A-Z][A-Za-z]{1,3})?(?=[/.])")


class Job(NamedTuple):
    file: Path
    target: str
    output: Path | None  # None for standard output


def plan(
    files: list[Path], targets: list[str], output: str | None, keeps_existing: bool, others: Sequence[Path] = ()
) -> list[Job]:
    """Raises InvalidRequest, before any work, where one translation would overwrite another, an input or `others`."""
    inputs = dict(
        each for given in files for each in (_inside(given, targets, output) if given.is_dir() else [(given, None)])
    )
    jobs = [
        Job(file, target, _output(output, file, target, folder))
        for file, folder in inputs.items()
        for target in targets
    ]
    if not jobs[0].output and (jobs[1:] or keeps_existing):
        need = "Several files or targets need" if jobs[1:] else "--keep-existing needs"
        raise InvalidRequest(f"{need} --output, such as --output 'out/{{target}}/{{name}}'.")
    read, written = {_identity(file) for file in [*inputs, *others] if file != STANDARD}, set()
    for job in jobs:
        if job.output and (path := _identity(job.output)) in read:
            raise InvalidRequest(
                f"The translation into {job.target} would overwrite the input {job.output}; give another --output."
            )
        if job.output and path in written:
            advice = "put {target} and {name} into --output, and {parent} for files of one name"
            raise InvalidRequest(f"Two translations would be written to {job.output}; {advice}.")
        written.add(job.output and path)
    return jobs


def _identity(path: Path) -> object:
    """The same for every name and link that a file has."""
    return ((status := path.stat()).st_dev, status.st_ino) if path.is_file() else os.path.realpath(path)


def _inside(folder: Path, targets: list[str], output: str | None) -> list[tuple[Path, Path | None]]:
    """The files of known formats at any depth, but for hidden ones and for those that are others' translations."""
    suffixes, found = {suffix for format in FORMATS.values() for suffix in format.suffixes}, []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        found += [
            Path(parent, name) for name in sorted(names) if name[0] != "." and Path(name).suffix.lower() in suffixes
        ]
    # An earlier run may have had other targets.
    codes = {code for file in found for code in _LANGUAGE.findall(file.relative_to(folder).as_posix())}
    made = set()
    for file in found:
        for target in {*targets, *(codes if re.search(r"\{(name|stem)\}", output or "") else ())}:
            if (path := _output(output, file, target, folder)) and os.path.realpath(path) != os.path.realpath(file):
                made.add(os.path.realpath(path))
    if not (files := [file for file in found if os.path.realpath(file) not in made]):
        raise InvalidRequest(f"The folder {folder} has no file of a known format.")
    return [(file, folder) for file in files]


def _output(template: str | None, file: Path, target: str, folder: Path | None) -> Path | None:
    """A file that was found in `folder` keeps its path from there."""
    if template is None or template == "-":
        return None
    suffix = ".po" if file.suffix == ".pot" else file.suffix
    fields = {"target": target, "name": file.stem + suffix, "stem": file.stem, "suffix": suffix, "parent": file.parent}
    if folder and not re.search(r"\{(name|stem|suffix)\}|\.\w+$", template):
        template = f"{template}/{{name}}"
    if folder and "{parent}" not in template:
        head, tail = os.path.split(template)
        template, fields["parent"] = str(Path(head, "{parent}", tail)), file.parent.relative_to(folder)
    named = _FIELD.findall(template)
    if unknown := [name for name in named if name not in fields]:
        raise InvalidRequest(f"--output has {{{unknown[0]}}}, but knows only {', '.join(f'{{{n}}}' for n in fields)}.")
    path = Path(_FIELD.sub(lambda field: str(fields[field[1]]), template))
    if path.is_dir() or template.endswith("/"):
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


def back_up(output: Path, content: bytes) -> Path:
    """Under a name that no file has."""
    names = (output.with_name(f"{output.name}{f'.{number}' * bool(number)}.bak") for number in count())
    write(path := next(name for name in names if not name.exists()), content)
    return path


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
