"""What a release promised holds for good. Add to these tests, and never take from them."""

import re
from pathlib import Path

import pytest

from tests.compatibility import interface
from tests.compatibility.replies import agrees, ask

pytestmark = pytest.mark.interface

COUNTS = {"bd44e58": (9, 30), "d22e088": (16, 52)}  # models and answers
INT8_TOLERANCE = 0.25  # of a token's log-probability: each set of operators rounds int8 in its own way


def released_lines(release):
    return Path(__file__).with_name(f"interface_{release.name}.txt").read_text().splitlines()


def test_a_released_store_opens_whole(release, record, server):
    found = {model["name"]: model for model in server.http.get("/v1/models").json()["models"]}
    assert [model["state"] for model in found.values()] == ["ready"] * COUNTS[release.name][0], found
    for then in record["models"]:
        assert agrees(found[then["name"]], then), (found[then["name"]], then)


def test_a_released_store_answers_as_it_did(release, record, server):
    assert len(record["answers"]) == COUNTS[release.name][1]
    for each in record["answers"]:
        reply, then = ask(server, release, each["method"], each["request"]), each["reply"]
        if not each["request"]["model"].endswith("int8"):
            assert agrees(reply, then), (each, reply)
        elif each["method"] == "score":
            for now, score in zip(reply["scores"], then["scores"], strict=True):
                assert now["token_log_probs"] == pytest.approx(score["token_log_probs"], abs=INT8_TOLERANCE)
        else:  # a random model's search turns on the rounding
            assert reply["usage"]["input_tokens"] == then["usage"]["input_tokens"], (each, reply)
            assert reply["usage"]["output_tokens"] > 0


def test_every_released_name_is_still_there(release, server):
    found = interface.lines(server)
    assert [line for line in released_lines(release) if line not in found and not line.startswith("serves ")] == []


@pytest.mark.parametrize("release", ["d22e088"], indirect=True)
def test_every_released_route_is_still_served(release, server):
    """Other products' routes too, which the OpenAPI document leaves out."""

    def is_served(verb, path):
        path = re.sub(r"\{.*?\}", "absent", path)
        response = server.http.request(verb, path, headers={"Authorization": "Bearer admin"})
        unknown = server.http.request(verb, f"/unknown{path}", headers={"Authorization": "Bearer admin"})
        return response.status_code not in (405, 500) and response.text != unknown.text.replace("/unknown", "")

    routes = [line.split()[1:] for line in released_lines(release) if line.startswith("serves ")]
    assert routes and not is_served("GET", "/v1/absent") and not is_served("PUT", "/v1/models")
    assert [route for route in routes if not is_served(*route)] == []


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
