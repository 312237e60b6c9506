"""Uploads: a file and its form's fields, read into a request."""

from urllib.parse import quote_plus

import httpx
import pytest
from pydantic import BaseModel

from seqserve.api.http.transport import forms
from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest


class Upload(BaseModel):
    file: bytes
    existing: bytes | None = None
    target: str = ""
    glossary: dict[str, str] | str | None = None
    stop: list[str] | None = None


def fitted(**parts):
    sent = httpx.Request("POST", "http://test", files=parts)
    form = forms.parse(sent.read(), sent.headers["content-type"], forms.file_fields(Upload))
    return form, forms.fit(Upload, {name: value for name, [value] in form.items()}, Settings())


def test_a_file_keeps_its_bytes_and_loses_its_folder():
    content = bytes(range(256)) + b"\r\n--\r\n\r\n"
    form, fields = fitted(file=("../é/größe.po", content), target=(None, "{de"), existing=("", b""), stop=(None, ""))
    assert (form["file"][0].name, fields) == ("größe.po", {"file": content, "target": "{de"})


def test_objects_and_lists_may_be_json():
    assert fitted(glossary=(None, '{"a": "b"}'), stop=(None, '["x"]'))[1] == {"glossary": {"a": "b"}, "stop": ["x"]}
    assert fitted(glossary=(None, "an-id"), stop=(None, "x"))[1] == {"glossary": "an-id", "stop": ["x"]}
    with pytest.raises(InvalidRequest, match="'glossary' is not valid JSON"):
        fitted(glossary=(None, "{a"))


def test_a_file_sent_as_a_plain_field_is_refused():
    with pytest.raises(InvalidRequest, match="file=@FILE"):
        forms.fit(Upload, {"file": "app.po"}, Settings())


@pytest.mark.parametrize("lead", ["", "a", "ab"])
def test_an_escape_is_read_wherever_a_long_value_is_cut(lead):
    text = lead + "é€" * 20_000
    assert forms.parse(b"q=" + quote_plus(text).encode(), "") == {"q": [text]}
