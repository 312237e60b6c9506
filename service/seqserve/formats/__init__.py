"""File formats: each turns bytes into units of marked text, and back."""

from seqserve.formats import (
    android,
    csv,
    docx,
    html,
    json,
    markdown,
    plain,
    po,
    properties,
    qt,
    resx,
    strings,
    subtitles,
    xcstrings,
    xliff,
    xml,
    yaml,
)
from seqserve.formats.base import Format, Options

__all__ = ["FORMATS", "Format", "Options"]

FORMATS: dict[str, Format] = {
    "text": plain.FORMAT,
    "html": html.FORMAT,
    "markdown": markdown.FORMAT,
    "xml": xml.FORMAT,
    "po": po.FORMAT,
    "xliff": xliff.FORMAT,
    "json": json.FORMAT,
    "yaml": yaml.FORMAT,
    "android": android.FORMAT,
    "strings": strings.FORMAT,
    "xcstrings": xcstrings.FORMAT,
    "properties": properties.FORMAT,
    "resx": resx.FORMAT,
    "ts": qt.FORMAT,
    "srt": subtitles.SRT,
    "vtt": subtitles.VTT,
    "csv": csv.FORMAT,
    "docx": docx.FORMAT,
}
