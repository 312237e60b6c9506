"""What d22e088 added to the promise: stored glossaries and documents, and the programs in its docs."""

import re
import textwrap

import numpy as np
import pytest

import seqserve
from tests.compatibility.replies import agrees
from tests.support.server import wait_for

pytestmark = [pytest.mark.interface, pytest.mark.parametrize("release", ["d22e088"], indirect=True)]


def test_stored_glossaries_are_whole(record, server):
    listed = server.http.get("/v1/glossaries").json()["glossaries"]
    assert sorted(each["name"] for each in listed) == ["Größe", "Two pairs"]
    for then in record["glossaries"]:
        assert agrees(server.http.get(f"/v1/glossaries/{then['id']}").json(), then)


@pytest.mark.parametrize("number", range(4), ids=["done", "queued", "translating", "error"])
def test_a_stored_document_reaches_its_outcome(record, server, number):
    then = record["documents"][number]
    path, key = f"/v2/document/{then['id']}", {"document_key": then["key"]}

    def outcome():
        status = server.http.post(path, data=key).raise_for_status().json()
        return status if status["status"] in ("done", "error") else None

    assert server.http.post(path, data={"document_key": "another"}).status_code == 404
    status = wait_for(outcome, "the document")
    assert (status["status"], status.get("error_message")) == (then["status"], then.get("error_message"))
    if then["status"] == "done":
        assert server.http.post(f"{path}/result", data=key).text == then["content"]


def test_the_python_methods_give_the_released_replies(release, record, server):
    first = {each["method"]: each for each in reversed(record["answers"])}
    with seqserve.connect(server.url) as models:
        for method in ("translate", "generate", "score"):
            reply = getattr(models, method)(**first[method]["request"])
            assert agrees(reply.model_dump(), first[method]["reply"])
        for method, results in (("translate", "translations"), ("generate", "outputs")):
            *deltas, reply = models.stream(**first[method]["request"])
            text = first[method]["reply"][results][0]["text"]
            assert "".join(each.text for each in deltas if each.index == 0) == getattr(reply, results)[0].text == text

        speech = first["transcribe"]["request"] | {"file": release / first["transcribe"]["request"]["file"]}
        *_, streamed = models.stream(**speech)
        assert models.transcribe(**speech).text == streamed.text == first["transcribe"]["reply"]["text"]

        file = models.translate_file(b"Thank you.\n\nThe house is wonderful.\n", "de", source="en", name="letter.txt")
        assert file.content.decode() == record["documents"][0]["content"]
        assert models.predict({"x": np.array([[2, 3]])}, model="tensor").outputs["y"].tolist() == [[4, 9]]
        assert models.glossary(record["glossaries"][0]["id"]).dictionaries[0].entries["house"] == "Gebäude"
        with pytest.raises(seqserve.errors.NotFound):
            models.generate("Thank you.", model="absent")


def test_the_examples_of_extending_the_server_still_run(release):
    page, names = (release / "docs" / "extend-the-server.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?) *```", page, re.DOTALL):
        exec(textwrap.dedent(example), names)
    parts = list(names["FORMAT"].read("greeting = Hello\n", names["Options"]))
    assert [part if isinstance(part, str) else part.key for part in parts] == ["greeting = ", ("greeting",), "\n"]
    assert [route.path for route in names["ROUTES"]] == ["/into/{language}"]
