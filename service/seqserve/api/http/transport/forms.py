"""Forms, URL-encoded or multipart, and the files in them."""

import io
import math
from collections import deque
from collections.abc import Collection, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, get_args, get_origin
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel
from python_multipart.multipart import MultipartParser, parse_options_header

from seqserve.api.http.transport import body
from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

_DISPOSITION = b"content-disposition"
_MAX_FIELDS = 10_000
_MAX_PART_HEADERS = 1 << 20  # bytes, of all parts together
_PIECE = 1 << 16  # unescaping takes twenty times the memory of what it is given


class File(NamedTuple):
    name: str  # without any folder; empty where the client gave none
    content: bytes


def parse(
    data: bytes, content_type: str, files: Collection[str] = (), max_text: float = math.inf
) -> dict[str, list[Any]]:
    """Each field's values: a `File` for the fields in `files`, and text for the others, of `max_text` bytes in all."""
    fields: dict[str, list[Any]] = {}
    try:
        is_multipart = content_type.lower().startswith("multipart/")
        pairs = _parts(data, content_type, files, max_text) if is_multipart else _pairs(data, content_type, max_text)
        for count, (name, value) in enumerate(pairs):
            if count == _MAX_FIELDS:
                raise ValueError
            fields.setdefault(name.removesuffix("[]"), []).append(value)
    except ValueError:
        raise InvalidRequest(
            f"The form cannot be read; it must be whole, in UTF-8, and of at most {_MAX_FIELDS} fields."
        ) from None
    return fields


@cache
def file_fields(model: type[BaseModel] | None) -> frozenset[str]:
    """The fields that hold bytes, which makes the request an upload."""
    return frozenset(
        n for n, field in (model.model_fields if model else {}).items() if bytes in _kinds(field.annotation)
    )


def fit(model: type[BaseModel], fields: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """A form's fields as `model` wants them.

    A file gives its bytes and an empty field is left out. Lists and objects may be JSON, and a list one bare item.
    """
    fitted = {}
    for name, value in fields.items():
        kinds = _kinds(model.model_fields[name].annotation) if name in model.model_fields else set()
        if value in ("", File("", b"")):  # as a browser sends what was not filled in
            continue
        if isinstance(value, File):
            value = value.content
        elif bytes in kinds:
            raise InvalidRequest(f"The field {quote(name)} must be one file in a multipart form: curl -F {name}=@FILE.")
        elif isinstance(value, str) and dict in kinds and value.lstrip().startswith("{"):
            value = _json(name, value, settings)
        elif isinstance(value, str) and list in kinds and str not in kinds:
            value = _json(name, value, settings) if value.lstrip().startswith("[") else [value]
        fitted[name] = value
    return fitted


def _json(name: str, value: str, settings: Settings) -> Any:
    try:
        return body.parse_json(value.encode(), "", settings.max_json_depth, settings.max_values)
    except InvalidRequest as error:
        raise InvalidRequest(str(error).replace("The body", f"The field {quote(name)}")) from None


def _kinds(annotation: Any) -> set[Any]:
    """The outermost types of a union."""
    origin = get_origin(annotation)
    if origin in (None, list, dict):
        return {origin or annotation}
    members = (member for member in get_args(annotation) if isinstance(member, type) or get_origin(member))
    return set().union(*map(_kinds, members))


def _check_text(size: int, limit: float) -> None:
    if size > limit:
        raise TooLarge(f"The form's fields other than files are over {limit} bytes (--max-text-bytes); shorten them.")


def _pairs(data: bytes, content_type: str, max_text: float) -> Iterator[tuple[str, str]]:
    _check_text(len(data), max_text)
    charset = body.charset(content_type) or "utf-8"
    pairs = body.decode(data, content_type).split("&", _MAX_FIELDS)
    if len(pairs) > _MAX_FIELDS:
        raise ValueError
    for pair in filter(None, pairs):
        name, _, value = pair.replace("+", " ").partition("=")
        yield _unescape(name, charset), _unescape(value, charset)


def _unescape(text: str, charset: str) -> str:
    if "%" not in text:
        return text
    data, pieces, start = text.encode(charset), [], 0
    while start < len(data):
        checkpoint()
        end = start + _PIECE
        if (cut_escape := data.find(b"%", end - 2, end)) > 0:
            end = cut_escape
        pieces.append(unquote_to_bytes(data[start:end]))
        start = end
    return b"".join(pieces).decode(charset)


def _parts(data: bytes, content_type: str, files: Collection[str], max_text: float) -> Iterator[tuple[str, str | File]]:
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise ValueError
    parts, text_bytes = _Parts(), 0
    parser = MultipartParser(boundary, parts.callbacks())
    for start in range(max(data.find(b"--" + boundary), 0), len(data), _PIECE):  # after any preamble
        checkpoint()
        parser.write(data[start : start + _PIECE])
        while parts.finished:
            disposition, value = parts.finished.popleft()
            options = parse_options_header(disposition)[1]
            name = options.get(b"name", b"").decode()
            file_name = options.get(b"filename", b"").decode(errors="replace").replace("\\", "/").rpartition("/")[2]
            _check_text(text_bytes := text_bytes + (0 if name in files else len(value)), max_text)
            yield name, File(file_name, value) if name in files else value.decode()
        if parts.is_whole:
            return
    raise ValueError


class _Parts:
    """Gathers what python-multipart's parser finds."""

    def __init__(self) -> None:
        self.finished: deque[tuple[bytes, bytes]] = deque()  # each part's Content-Disposition and content
        self.is_whole = False
        self._header, self._disposition, self._content = bytearray(), b"", io.BytesIO()
        self._header_bytes = 0

    def callbacks(self) -> "MultipartCallbacks":
        return {
            "on_header_field": self._extend_header,
            "on_header_value": self._extend_header,
            "on_header_end": self._end_header,
            "on_part_data": self._extend_content,
            "on_part_end": self._end_part,
            "on_end": self._end,
        }

    def _extend_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        self._header_bytes += end - start
        if self._header_bytes > _MAX_PART_HEADERS:
            raise ValueError

    def _end_header(self) -> None:
        if self._header.lower().startswith(_DISPOSITION):
            self._disposition = bytes(self._header[len(_DISPOSITION) :])
        self._header.clear()

    def _extend_content(self, data: bytes, start: int, end: int) -> None:
        self._content.write(data[start:end])

    def _end_part(self) -> None:
        self.finished.append((self._disposition, self._content.getvalue()))
        self._disposition, self._content = b"", io.BytesIO()

    def _end(self) -> None:
        self.is_whole = True
