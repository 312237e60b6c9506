"""Bodies as people save and send them, and the parsers that read them."""

import codecs
import gzip
import json
import tracemalloc
import zlib
from contextlib import suppress
from urllib.parse import urlencode

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.api.http.transport import body, forms
from seqserve.errors import InvalidRequest, TooLarge

TEXT = "€ 5 – ©"  # nothing to translate, so it comes back as the server read it
SAVED = json.dumps({"text": TEXT, "target": "de"}, ensure_ascii=False, indent=2).replace("\n", "\r\n") + "\r\n"

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
strings = st.text('[]{}"\\ é😀\n', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=12,
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        *((SAVED.encode(name), {}) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        (codecs.BOM_UTF16_BE + SAVED.encode("utf-16-be"), {"Content-Type": "application/json; charset=utf-8"}),
        (json.dumps(json.loads(SAVED)).encode("utf-16-le"), {}),
        (SAVED.encode("cp1252"), {"Content-Type": "application/json; charset=windows-1252"}),
        (SAVED.encode("cp1252"), {"Content-Type": 'text/plain; Charset="ISO-8859-1"'}),
        (SAVED.encode(), {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(SAVED.encode()), {"Content-Encoding": "gzip"}),
        (gzip.compress(SAVED.encode()[:9]) + gzip.compress(SAVED.encode()[9:]), {"Content-Encoding": "GZIP"}),
        (zlib.compress(SAVED.encode()), {"Content-Encoding": "deflate"}),
        (zlib.compress(SAVED.encode(), wbits=-15), {"Content-Encoding": "deflate"}),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else " ".join(value.values()),
)
def test_a_body_is_read_however_it_was_saved(server, content, headers):
    for sent in (content, iter([content[:7], content[7:]])):
        assert (
            server.http.post("/v1/translate", content=sent, headers=headers).json()["translations"][0]["text"] == TEXT
        )


@pytest.mark.parametrize(
    ("content", "headers", "words"),
    [
        (SAVED.encode("cp1252"), {}, "not valid UTF-8 at byte 14"),
        (b'{"text": "\xff"}', {}, "not valid UTF-8 at byte 10"),
        (b'{"text": "\xed\xa0\x80"}', {}, "not valid UTF-8"),
        (rb'{"text": "\ud800", "target": "de"}', {}, "lone surrogate"),
        (rb'{"text": "\udc00 a", "target": "de"}', {}, "lone surrogate"),
        (rb'{"\ud800\u0041": 1}', {}, "lone surrogate"),
        (b'{"text": %s}' % (b"[" * 32 + b"]" * 32), {}, "nested more than 32"),
        (b'{"text": ' + b"[" * 1_000_000, {}, "nested more than 32"),
        (b'{"text": "a",\n}', {}, "trailing comma at line 2"),
        (b'{"seed": 1%s}' % (b"0" * 5000), {}, "not valid JSON"),
        (b"", {}, "empty"),
        (gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, "cannot be decompressed"),
        (b"{}", {"Content-Encoding": "br"}, "'br' is not supported"),
        (b"{}", {"Content-Type": "application/json; charset=zlib"}, "'zlib' is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("path", ["/v1/translate", "/v2/models/add/infer", "/v2/translate"])
def test_a_body_that_cannot_be_read_gets_a_400_that_says_why(server, path, content, headers, words):
    response = server.http.post(path, content=content, headers={"Content-Type": "application/json"} | headers)
    assert response.status_code == 400
    assert words in response.text or (path, content) == ("/v2/translate", b"")


@seeded
@given(values, st.integers(1, 4), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.booleans())
def test_json_is_read_exactly_when_it_is_shallow_enough(value, limit, encoding, ensure_ascii):
    data = json.dumps(value, ensure_ascii=ensure_ascii).encode(encoding)
    if depth(value) <= limit:
        assert body.parse_json(data, "", limit) == value
    else:
        with pytest.raises(InvalidRequest, match="nested"):
            body.parse_json(data, "", limit)


def test_brackets_in_a_long_string_are_not_nesting():
    value = [["[" * 600_000], ["]" * 300_000, [[]]]]
    assert body.parse_json(json.dumps(value).encode(), "", 4) == value
    with pytest.raises(InvalidRequest, match="nested"):
        body.parse_json(json.dumps(value).encode(), "", 3)


@seeded
@given(st.dictionaries(st.text("abq_", min_size=1), st.lists(st.text(max_size=8), min_size=1, max_size=3), min_size=1))
def test_forms_are_read_as_clients_write_them(fields):
    files = [(name, (None, value.encode())) for name, values in fields.items() for value in values]
    multipart = httpx.Request("POST", "http://test", files=files)
    assert forms.parse(multipart.read(), multipart.headers["content-type"]) == fields
    assert forms.parse(urlencode(fields, doseq=True).encode(), "") == fields


_SAMPLES = [SAVED.encode("utf-16"), gzip.compress(b"text" * 9, mtime=0), b"q=%C3%A9&a", b'{"a": ["\\u00e9", {}]}']
_SAMPLES.append(b'--b\r\nContent-Disposition: form-data; name="q"\r\n\r\ntext\r\n--b--\r\n')
_TYPES = ["", "multipart/form-data; boundary=b", "multipart/form-data", "a/b; charset=utf-16", "a/b;charset=\0"]


@settings(seeded, max_examples=500)
@given(st.sampled_from(_SAMPLES), st.integers(0, 70), st.integers(0, 9), st.binary(max_size=3), st.sampled_from(_TYPES))
def test_a_damaged_body_is_read_or_refused_and_never_crashes(sample, start, length, noise, content_type):
    data = sample[:start] + noise + sample[start + length :] or b"x"
    with suppress(InvalidRequest):
        json.dumps(body.parse_json(data, content_type, 1), ensure_ascii=False).encode()
    with suppress(InvalidRequest):
        json.dumps(forms.parse(data, content_type), ensure_ascii=False).encode()
    with suppress(InvalidRequest, TooLarge):
        assert len(body.decompress(data, 40)) <= 40


def test_a_small_body_that_would_be_huge_is_refused_before_it_is_built():
    compressed, lists = gzip.compress(bytes(64 << 20), 1), b"[" + b"[]," * 5_000_000 + b"[]]"
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            body.decompress(compressed, 1 << 20)
        with pytest.raises(TooLarge):
            body.parse_json(lists, "", 32)
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()
