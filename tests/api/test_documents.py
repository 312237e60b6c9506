"""Stored documents, through DeepL's real client and as LibreTranslate's clients send them."""

import io

import deepl
import docx
import httpx
import pytest

from tests.api.test_routes import HAUS, HOUSE
from tests.support.server import wait_for


def client(server):
    return deepl.DeepLClient("any key", server_url=server.url)


def finished(translator, handle):
    def status():
        found = translator.translate_document_get_status(handle)
        return found if found.done or not found.ok else None

    return wait_for(status, "the document")


def test_deepl_translates_a_word_document_with_a_glossary(server, tmp_path):
    source, translator = docx.Document(), client(server)
    source.add_paragraph().add_run(HOUSE).bold = True
    source.save(tmp_path / "in.docx")
    glossary = translator.create_glossary("Homes", "EN", "DE", {"house": "Gebäude"})
    before = translator.get_usage().character.count
    status = translator.translate_document_from_filepath(
        tmp_path / "in.docx", tmp_path / "out.docx", source_lang="EN", target_lang="DE", glossary=glossary
    )
    [run] = docx.Document(tmp_path / "out.docx").paragraphs[0].runs
    assert run.text.endswith("Gebäude ist wunderbar.") and run.bold
    assert status.billed_characters == len(HOUSE) == translator.get_usage().character.count - before


def test_a_deepl_document_needs_its_key_and_can_be_fetched_again_if_a_download_breaks_off(server):
    translator = client(server)
    handle = translator.translate_document_upload(HOUSE, filename="größe.txt", target_lang="DE")
    assert finished(translator, handle).done
    wrong = [(handle.document_id, "0" * 64), (handle.document_id, ""), ("0" * 32, handle.document_key), ("x", "y")]
    for method in (translator.translate_document_get_status, translator.translate_document_download):
        for each in wrong:
            with pytest.raises(deepl.DeepLException, match="Not found"):
                method(deepl.api_data.DocumentHandle(*each))
    assert server.http.get(f"/download_file/{handle.document_id}").status_code == 404
    response = translator.translate_document_download(handle)
    assert (response.text, "gr%C3%B6%C3%9Fe.txt" in response.headers["content-disposition"]) == (HAUS, True)
    assert translator.translate_document_download(handle).text == HAUS
    assert server.http.get(f"/v1/jobs/{handle.document_id}").status_code == 404


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.pdf", {}, "no known format"),
        ("a.json", {}, "line 1"),
        ("a.txt", {"target_lang": "JA"}, "en→de"),
        ("a.txt", {"output_format": "docx"}, "output_format"),
        ("a.txt", {"formality": "more"}, "formality"),
    ],
)
def test_a_document_that_cannot_be_translated_is_refused_with_its_cause(server, name, options, words):
    with pytest.raises(deepl.DeepLException, match=words):
        client(server).translate_document(HOUSE, io.BytesIO(), filename=name, **{"target_lang": "DE"} | options)


def test_libretranslate_translates_a_file_and_gives_its_address(server):
    def upload(name, **keywords):
        fields, file = {"source": "auto", "target": "de", "api_key": ""}, {"file": (name, f"<p>{HOUSE}</p>")}
        return server.http.post("/translate_file", data=fields, files=file, **keywords)

    address = upload("my page #1.html").json()["translatedFileUrl"]
    assert address.startswith(f"{server.url}/download_file/") and address.endswith(".html")
    for _ in range(2):
        response = httpx.get(address, trust_env=False)
        assert response.text == f"<p>{HAUS}</p>"
        assert response.headers["content-disposition"].startswith("attachment")
    proxy = {"X-Forwarded-Host": "example.org", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/mt/"}
    assert (
        upload("a.html", headers=proxy).json()["translatedFileUrl"].startswith("https://example.org/mt/download_file/")
    )
    refused = upload("a.pdf")
    assert (refused.status_code, "no known format" in refused.json()["error"]) == (400, True)
    assert server.http.get("/download_file/..%2Fglossaries%2F.lock").status_code == 404
