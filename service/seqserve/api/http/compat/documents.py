"""What DeepL's and LibreTranslate's routes for documents have in common."""

from collections.abc import AsyncGenerator
from typing import Any

from pydantic import BaseModel, Field

from seqserve.api.http import downloads
from seqserve.api.http.endpoint import Stream
from seqserve.contracts.files import TranslateFileRequest
from seqserve.contracts.validation import validate
from seqserve.store.jobs import Status


class Upload(BaseModel):
    """Besides the file, the fields of our own that a refusal may ask for."""

    file: bytes = Field(repr=False)
    format: str | None = None
    columns: str | None = None
    encoding: str | None = None

    def request(self, name: str, **fields: Any) -> TranslateFileRequest:
        own = {field: getattr(self, field) for field in Upload.model_fields}
        return validate(TranslateFileRequest, own | fields | {"name": name[-1000:]})


def findings(document: Status) -> dict[str, list[str]]:
    return {"warnings": document.warnings, "flags": document.flags} if document.warnings else {}


def download(document: Status, pieces: AsyncGenerator[bytes, None]) -> Stream:
    return downloads.streamed(document.result_name, pieces, document.media_type)
