"""An `.argosmodel` is a ZIP file of one folder."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from seqserve.errors import ExportError
from seqserve.export.sources import Source
from seqserve.families.ctranslate2.files import ARGOS_MODEL, needed

_MAX_EXPANSION = 100  # times the package's size; weights hardly compress


@contextmanager
def unpacked(source: Source) -> Iterator[Source]:
    """A folder is given back as it is. Raises ExportError."""
    if source.folder.is_dir():
        yield source
        return
    with TemporaryDirectory() as temporary:
        try:
            _unpack(source.folder, Path(temporary))
        except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ExportError(f"{source.folder.name} cannot be unpacked ({error}); fetch it again.") from error
        yield replace(source, folder=Path(temporary))


def _unpack(package: Path, folder: Path) -> None:
    """Only the files that an import reads, whose names cannot leave `folder`."""
    with zipfile.ZipFile(package) as archive:
        roots = [name.removesuffix(ARGOS_MODEL) for name in archive.namelist() if name.endswith(ARGOS_MODEL)]
        if len(roots) != 1:
            raise ExportError(
                f"{package.name} must hold one {ARGOS_MODEL}, and has {len(roots)}; is it a translation package?"
            )
        inside = {
            each.filename.removeprefix(roots[0]): each
            for each in archive.infolist()
            if each.filename.startswith(roots[0])
        }
        members = {name: inside[name] for name in needed(inside) if name in inside}
        if sum(each.file_size for each in members.values()) > _MAX_EXPANSION * package.stat().st_size:
            raise ExportError(f"{package.name} unpacks to over {_MAX_EXPANSION} times its size, which no model does.")
        (folder / ARGOS_MODEL).parent.mkdir()
        for name, member in members.items():
            with archive.open(member) as packed, (folder / name).open("wb") as file:
                shutil.copyfileobj(packed, file)
