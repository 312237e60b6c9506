"""Files through the real model: the route, gRPC, and Markdown and XML as texts."""

import base64
import io
import json

import docx
import grpc
import polib
import pytest
from lxml import etree

from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.formats.support import word_document

HOUSE, HAUS = "The house is big.", "Das Haus ist groß."
AS_JSON = {"Accept": "application/json"}


def post(server, name, content, headers=None, existing=None, **fields):
    files = {"file": (name, content)} | ({"existing": ("old", existing)} if existing else {})
    return server.http.post("/v1/translate/file", data={"target": "de", **fields}, files=files, headers=headers)


def text(server, content, format, **fields):
    reply = server.http.post("/v1/translate", json={"text": content, "target": "de", "format": format, **fields})
    return reply.json()["translations"][0]["text"]


def test_the_reply_is_the_file_as_a_download(server):
    response = post(server, "../größe.pot", f'#, c-format\nmsgid "{HOUSE}"\nmsgstr ""\n')
    assert polib.pofile(response.text).find(HOUSE).msgstr == HAUS
    assert response.headers["x-seqserve-flagged"] == "0"
    assert response.headers["content-disposition"].endswith("filename*=UTF-8''gr%C3%B6%C3%9Fe.po")


def test_json_names_the_flagged_units_and_only_what_is_missing_is_translated(server):
    source = {"a": "Yes", "b": {"c": "The old dog sleeps in the garden of the house every day."}, "d": "12"}
    reply = post(server, "en.json", json.dumps(source), AS_JSON, '{"a": "Jawohl"}', max_new_tokens=3).json()
    content = json.loads(base64.b64decode(reply["content"], validate=True))
    assert (content["a"], content["d"], reply["name"], reply["units"]) == ("Jawohl", "12", "en.json", 1)
    assert [each["unit"] for each in reply["flagged"]] == ["b.c"] and reply["flagged"][0]["warnings"]
    assert reply["usage"]["output_tokens"] > 0


def test_a_file_with_nothing_to_translate_comes_back(server):
    assert post(server, "a.json", "[1]").content == b"[1]"


def test_a_word_document_opens_with_its_bold_words(server):
    document = docx.Document(io.BytesIO(post(server, "a.docx", word_document()).content))
    assert document.paragraphs[0].text.startswith("Das Haus ist sehr alt.\t")
    assert [run.text for run in document.paragraphs[0].runs if run.bold] == ["sehr alt"]


def test_a_stream_tells_its_progress(server):
    lines = post(server, "a.md", f"# {HOUSE}\n\nThe dog is old.\n", stream="true").text.splitlines()
    assert [line for line in lines if line.startswith("event")] == ["event: progress"] * 2 + ["event: result"]
    assert base64.b64decode(json.loads(lines[-2][5:])["content"]).decode() == f"# {HAUS}\n\nDer Hund ist alt.\n"


@pytest.mark.parametrize("stream", [False, True])
def test_a_large_file_is_whole_in_json(server, stream):
    numbers = [10**999] * 2000
    text = post(server, "a.json", json.dumps([*numbers, HOUSE]), AS_JSON, stream=stream).text
    reply = json.loads(text.splitlines()[-2][5:] if stream else text)
    assert json.loads(base64.b64decode(reply["content"], validate=True)) == [*numbers, HAUS]


@pytest.mark.parametrize(
    ("name", "content", "fields", "status", "cause"),
    [
        ("a.json", '{\n"a": }', {}, 400, "line 2"),
        ("a.pdf", "Text", {}, 400, "no known format"),
        ("a.txt", "Text", {"format": "word"}, 400, "is unknown"),
        ("a.txt", "Text", {"target": "ja"}, 400, "pairs served"),
        ("a.txt", "Text", {"num_return_sequences": 2}, 400, "one translation"),
        ("a.txt", "ab " * 700_000, {}, 413, "2,000,000 characters"),
        ("a.txt", " " * (9 << 20), {}, 413, "8.0MiB"),
    ],
    ids=range(7),
)
def test_a_refusal_names_its_cause(server, name, content, fields, status, cause):
    response = post(server, name, content, **fields)
    assert response.status_code == status and cause in response.json()["error"]


def test_grpc_translates_a_file(server):
    request = pb.TranslateFileRequest(file=f"a,b\n{HOUSE},Yes\n".encode(), name="a.csv", columns="a", target="de")
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = InferenceStub(channel).TranslateFile(request)
        *progress, last = InferenceStub(channel).TranslateFileStream(request)
    assert (reply.content.decode(), reply.units) == (f"a,b\n{HAUS},Yes\n", 1)
    assert last.result == reply and progress[-1].progress.total == len(HOUSE)


def test_markdown_is_a_format_of_texts(server):
    page = '---\nlayout: post\n---\n> [!NOTE]\n> %s\n\n    print("the house")\n\n[%s][house]\n\n[house]: /a'
    assert text(server, page % (HOUSE, HOUSE), "markdown") == page % (HAUS, HAUS)


def test_xml_may_be_a_fragment_with_elements_to_ignore(server):
    result = text(server, "The house of <x>the dog</x> is <b>big</b>.", "xml", ignore_tags=["x"])
    assert "Haus" in result and [each.text for each in etree.fromstring(f"<a>{result}</a>")] == ["the dog", "groß"]
    assert server.http.post("/v1/translate", json={"text": "<a>", "target": "de", "format": "xml"}).status_code == 400
