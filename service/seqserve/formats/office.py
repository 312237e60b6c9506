"""The zip package of an Office document, opened within limits."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from seqserve.contracts.charsets import Decoded
from seqserve.errors import InvalidRequest
from seqserve.formats import encodings
from seqserve.formats.base import Opened, limit

SEPARATOR = "\f"  # between the parts in the opened text; XML cannot hold it

_MAX_MEMBERS = 10_000
_MAX_UNPACKED_BYTES = 256 << 20  # bytes, of all members; pictures are copied a piece at a time
_MAX_XML_BYTES = 24 << 20  # bytes, of the parts that are read
_CHUNK_BYTES = 1 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


def unpack(data: bytes, kind: str, choose: Callable[[str], Iterator[str]]) -> Opened:
    """The parts that `choose` names, given the package's table of content types."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidRequest(f"The input has a password, or is in the older binary format; save it as a plain {kind}.")
    limit(data.count(b"PK\x01\x02"), _MAX_MEMBERS, "files in its package")
    try:
        package = zipfile.ZipFile(io.BytesIO(data))
        members = package.infolist()
        # A member is never read past the size that it states.
        limit(sum(member.file_size for member in members), _MAX_UNPACKED_BYTES, "bytes when unpacked")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise NotImplementedError("its compression is not Office's")
        if len(set(package.namelist())) < len(members):
            raise ValueError("two of its parts have one name")
        if damaged := package.testzip():
            raise ValueError(f"{damaged[:80]} fails its checksum")
        table = package.getinfo("[Content_Types].xml")
        limit(table.file_size, _CHUNK_BYTES, "bytes in its table of content types")
        names = {name.lower() for name in choose(_read(package, table).text)}
        chosen = [member for member in members if member.filename.lower() in names]
        limit(sum(member.file_size for member in chosen), _MAX_XML_BYTES, "bytes of unpacked XML")
        parts = {member.filename: _read(package, member) for member in chosen}
    except KeyError:
        parts = {}
    except _ZIP_ERRORS as error:
        raise InvalidRequest(f"The input is not a whole {kind} file ({error}); save it again.") from None
    if not parts or any(SEPARATOR in part.text for part in parts.values()):
        raise InvalidRequest(f"The input is a zip file, but not a {kind} document; check its name and format.")
    text = SEPARATOR.join(part.text for part in parts.values())
    return Opened(text, partial(_pack, package, {name: part._replace(text="") for name, part in parts.items()}))


def _read(package: zipfile.ZipFile, member: zipfile.ZipInfo) -> Decoded:
    with package.open(member) as part:
        return encodings.decode(part.read(member.file_size))


def _pack(package: zipfile.ZipFile, parts: dict[str, Decoded], text: str) -> bytes:
    texts, packed = dict(zip(parts, text.split(SEPARATOR), strict=True)), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as translated:
        for member in package.infolist():
            copy = zipfile.ZipInfo(member.filename, member.date_time)
            copy.compress_type = member.compress_type
            with package.open(member) as old, translated.open(copy, "w") as new:
                if member.filename in parts:
                    new.write(parts[member.filename].encode(texts[member.filename]))
                    continue
                while piece := old.read(_CHUNK_BYTES):
                    new.write(piece)
    return packed.getvalue()
