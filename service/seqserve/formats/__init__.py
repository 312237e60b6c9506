"""File formats: each turns bytes into units of marked text, and back."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache

from seqserve.formats.base import Format, Options

__all__ = ["FORMATS", "Format", "Options"]

_PLACES = {
    "text": "plain:FORMAT",
    "html": "html:FORMAT",
    "markdown": "markdown:FORMAT",
    "xml": "xml:FORMAT",
    "po": "po:FORMAT",
    "xliff": "xliff:FORMAT",
    "json": "json:FORMAT",
    "yaml": "yaml:FORMAT",
    "android": "android:FORMAT",
    "strings": "strings:FORMAT",
    "xcstrings": "xcstrings:FORMAT",
    "properties": "properties:FORMAT",
    "resx": "resx:FORMAT",
    "ts": "qt:FORMAT",
    "srt": "subtitles:SRT",
    "vtt": "subtitles:VTT",
    "csv": "csv:FORMAT",
    "docx": "docx:FORMAT",
}
_imported = cache(pkgutil.resolve_name)


class _Formats(Mapping[str, Format]):
    """A format is imported when it is first used, since most commands need one or none."""

    def __getitem__(self, name: str) -> Format:
        format: Format = _imported(f"{__name__}.{_PLACES[name]}")
        return format

    def __iter__(self) -> Iterator[str]:
        return iter(_PLACES)

    def __len__(self) -> int:
        return len(_PLACES)


FORMATS = _Formats()
