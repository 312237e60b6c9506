"""The OpenAPI document, and generated requests: schemathesis's, and ours that get past the choice of a model."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.contracts.options import DecodingOptions

_EXTREMES = [0, 1, 2, 16, -20, 20, 1000, 2**31 - 1, 2**64, 5e-324, 0.001, 1.7e308, float("nan"), True, None]
_ODD = st.sampled_from([*_EXTREMES, "", " ", "1", "auto", "html", "never", "x-", "\0", "en_" * 30, [], [""], [[]], {}])
_OPTIONS = [*DecodingOptions.model_fields, "seed", "target_prefix"]
# For each route, a request that works and the fields to disturb.
_REQUESTS = {
    "/v1/generate": ({"model": "tiny", "input": "Hallo", "max_new_tokens": 4}, [*_OPTIONS, "input", "scores"]),
    "/v1/translate": ({"text": "Hallo", "source": "de", "target": "en", "max_new_tokens": 4}, _OPTIONS),
    "/translate": ({"q": "1", "target": "de"}, ["q", "source", "target", "format", "alternatives", "api_key"]),
    "/detect": ({"q": "a"}, ["q", "api_key"]),
    "/v2/translate": (
        {"text": ["1"], "target_lang": "DE"},
        ["text", "source_lang", "target_lang", "split_sentences", "tag_handling", "formality", "auth_key"],
    ),
    "/v2/models/tiny/generate": ({"text_input": "Hallo", "max_tokens": 4}, ["text_input", "parameters", "id", "top_k"]),
}


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


@pytest.mark.parametrize("name", ["translate", "generate", "score"])
def test_the_examples_work(server, document, name):
    reference = document["paths"][f"/v1/{name}"]["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    [example] = document["components"]["schemas"][reference.rpartition("/")[2]]["examples"]
    assert server.http.post(f"/v1/{name}", json=example | {"model": "t5-small"}).status_code == 200


@pytest.mark.interface
def test_schemathesis_finds_no_server_error_and_nothing_undocumented(guarded, tmp_path):
    # A 504 is the right answer to a tiny `timeout`, so only a 500 counts as a server error.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "504"]\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{guarded.server.url}/openapi.json"]
    command += ["--checks", checks, "--phases", "examples,coverage,fuzzing", "--max-examples", "20", "--seed", "1"]
    command += ["--tls-verify", str(guarded.authority), "--header", "Authorization: Bearer admin-key"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    paths = guarded.http.get("/openapi.json").json()["paths"]
    assert f"Tested: {sum(map(len, paths.values()))}" in result.stdout
    assert not guarded.server.events("unexpected exception") + guarded.server.events("request failed")


@pytest.mark.parametrize("path", _REQUESTS)
@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(data=st.data())
def test_odd_values_in_a_working_request_are_served_or_refused(server, path, data):
    working, names = _REQUESTS[path]
    odd = data.draw(st.dictionaries(st.sampled_from(names), _ODD, min_size=1, max_size=2))
    mode = (
        data.draw(st.sampled_from([{}, {"num_beams": 2}, {"do_sample": True}])) if "max_new_tokens" in working else {}
    )
    response = server.http.post(path, content=json.dumps(working | mode | odd))
    assert response.status_code in (200, 400, 413), response.text
    json.loads(response.text, parse_constant=pytest.fail)
