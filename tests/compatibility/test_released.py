"""What a release promised holds for good. Add to these tests, and never take from them."""

import json
from pathlib import Path

import pytest

from seqserve.contracts.settings import Settings
from seqserve.store.config import ModelConfig
from tests.compatibility import interface


def agrees(found, released):
    """A reply may gain fields, and its numbers may be rounded otherwise."""
    if isinstance(released, dict):
        return all(name in found and agrees(found[name], value) for name, value in released.items())
    if isinstance(released, list):
        return len(found) == len(released) and all(map(agrees, found, released))
    return found == (pytest.approx(released, abs=1e-3) if isinstance(released, float) else released)


def test_a_released_store_opens_whole(release, server):
    released = json.loads((release / "answers.json").read_text())["models"]
    found = server.http.get("/v1/models").json()["models"]
    assert [model["state"] for model in found] == ["ready"] * 9, found
    for now, then in zip(found, released, strict=True):
        assert agrees(now, then), (now, then)


def test_a_released_store_answers_as_it_did(release, server):
    answers = json.loads((release / "answers.json").read_text())["answers"]
    assert len(answers) == 30
    for each in answers:
        reply = server.http.post(f"/v1/{each['method']}", json=each["request"]).json()
        assert agrees(reply, each["reply"]), (each, reply)


def test_every_released_name_is_still_there(release, server):
    released = Path(__file__).with_name(f"interface_{release.name}.txt").read_text().splitlines()
    found = {
        *interface.routes_and_fields(server),
        *interface.protos(),
        *interface.flags(),
        *interface.settings(Settings, ModelConfig),
        *interface.metrics(server),
        *interface.imports(),
    }
    assert [line for line in released if line not in found] == []


_TENSOR = {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [2, 3]}]}
_TEXT = {"text_input": "Thank you.", "parameters": {"max_tokens": 2}}


@pytest.mark.parametrize(
    ("route", "body", "holds"),
    [
        ("GET /", None, "<html"),
        ("GET /docs", None, "<html"),
        ("GET /metrics", None, "seqserve_model_ready"),
        ("GET /v2", None, '"extensions"'),
        ("GET /v2/health/live", None, ""),
        ("GET /v2/health/ready", None, ""),
        ("GET /v2/models/tensor/ready", None, ""),
        ("GET /v2/models/tensor/versions/1", None, '"platform"'),
        ("GET /v2/models/tensor/config", None, '"max_batch_size":8'),
        ("POST /v2/models/tensor/infer", _TENSOR, "[4.0,9.0]"),
        ("POST /v2/models/t5/generate", _TEXT, '"text_output"'),
        ("POST /v2/models/t5/versions/1/generate_stream", _TEXT, '"text_output"'),
        ("POST /v2/repository/index", {}, '"READY"'),
        ("POST /v2/repository/models/tensor/load", {}, ""),
        ("POST /v1/translate", {"text": "Thank you.", "source": "en", "target": "de"}, '"translations"'),
        ("POST /translate", {"q": "Thank you.", "source": "en", "target": "de"}, '"translatedText"'),
        ("POST /detect", {"q": "Thank you very much."}, '"confidence"'),
        ("GET /languages", None, '"targets"'),
        ("POST /v2/translate", {"text": ["Thanks."], "source_lang": "EN", "target_lang": "DE"}, '"billed_characters"'),
        ("GET /v2/languages", None, '"language"'),
        ("GET /v2/usage", None, '"character_count"'),
    ],
)
def test_released_routes_answer(server, route, body, holds):
    response = server.http.request(*route.split(), json=body, headers={"Authorization": "Bearer admin"})
    assert (response.status_code, holds in response.text) == (200, True), response.text
