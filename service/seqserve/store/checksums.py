"""`SHA256SUMS`: a version's files and their digests, as `sha256sum` writes and checks them."""

import hashlib
import re
from pathlib import Path

from seqserve.errors import ModelError
from seqserve.store import manifest
from seqserve.store.manifest import Manifest

FILE_NAME = "SHA256SUMS"

_LINE = re.compile(r"([0-9a-fA-F]{64}) [ *](?:\./)?(.+)")


def write(version: Path) -> None:
    """A manifest then names the file, so that a copy which lacks it is known to be incomplete."""
    if (version / manifest.FILE_NAME).exists():
        Manifest.read(version).model_copy(update={"checksums": FILE_NAME}).write(version)
    lines = []
    for path in sorted(version.rglob("*")):
        if path.is_file() and path != version / FILE_NAME:
            with path.open("rb") as file:
                lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(version)}\n")
    (version / FILE_NAME).write_text("".join(lines), encoding="utf-8")


def parse(content: bytes) -> dict[str, str]:
    """Each file's digest, by its path in the version. Raises ModelError."""
    digests = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if found := _LINE.fullmatch(line):
            digests[found[2]] = found[1].lower()
        elif line.strip():
            raise ModelError(f"Line {number} of {FILE_NAME} is not a digest and a name; write it with `sha256sum`.")
    digests.pop(FILE_NAME, None)  # `sha256sum * > SHA256SUMS` may list its own empty output
    return digests
