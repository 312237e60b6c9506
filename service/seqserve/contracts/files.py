"""The request and the reply of a file's translation."""

import base64
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from seqserve.contracts.schema import Reply, TranslateOptions, Usage


def _from_base64(value: Any) -> Any:
    return base64.b64decode(value) if isinstance(value, str) else value


# pydantic's own has the alphabet for URLs, which `atob` and `base64 -d` refuse.
_Content = Annotated[
    bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json"),
]


_Patterns = Annotated[list[Annotated[str, Field(min_length=1, max_length=500)]], Field(max_length=100, fail_fast=True)]


class TranslateFileRequest(TranslateOptions):
    file: bytes = Field(repr=False)
    name: str = Field("", max_length=1000, description="By default, the name under which `file` is uploaded.")
    format: str | None = Field(None, description="By default, that of the name and, for .xml, of the root element.")
    columns: str | None = Field(None, description="The columns of a table to translate, by name, with commas.")
    existing: bytes | None = Field(None, repr=False, description="An earlier translation, whose entries are kept.")
    memory: bytes | None = Field(None, repr=False, description="A translation memory in TMX; the reply has it updated.")
    document: str = Field("", max_length=1000, description="What `memory` calls this translation; by default, `name`.")
    include: _Patterns = Field([], description="Patterns of keys, such as `menu.*`. Only these are translated.")
    exclude: _Patterns = Field([], description="Patterns of keys that are not translated.")
    protect: _Patterns = Field([], description="Regular expressions for text that must stay as it is.")
    encoding: str | None = Field(None, description="Needed only if it is neither Unicode nor declared in the file.")
    stream: bool = Field(False, description="Answer with `progress` events, then one `result` or `error` event.")


class Progress(BaseModel):
    """In characters of the text to translate."""

    done: int
    total: int


class FlaggedUnit(BaseModel):
    unit: str = Field(description="Its key, or its line or paragraph.")
    flags: list[str]
    warnings: list[str]


class SkippedUnit(BaseModel):
    unit: str = Field(description="Its key, or its line or paragraph.")
    text: str = Field(description="Its first 200 characters.")
    reason: str


class TranslateFileReply(Reply):
    name: str
    content: _Content = Field(repr=False, description="The translated file, in base64.")
    media_type: str
    source: str = Field(description="The language that was stated or detected; empty if the file has no words.")
    units: int = Field(description="The paragraphs, messages or cells that were translated.")
    characters: int = Field(description="In those units, with each different unit counted once.")
    flagged: list[FlaggedUnit]
    skipped: list[SkippedUnit] = Field([], description="Text that may be for people, and was left as it is.")
    dropped: list[str] = Field([], description="What `existing` has that neither the result nor the memory holds.")
    memory: _Content = Field(b"", repr=False, description="The request's `memory`, updated, in base64.")
    warnings: list[str] = Field(description="About the file as a whole.")
    usage: Usage
