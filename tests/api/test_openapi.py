"""The OpenAPI document, and schemathesis run against it."""

import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


@pytest.mark.parametrize("name", ["translate", "generate", "score"])
def test_the_examples_work(server, document, name):
    reference = document["paths"][f"/v1/{name}"]["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    [example] = document["components"]["schemas"][reference.rpartition("/")[2]]["examples"]
    assert server.http.post(f"/v1/{name}", json=example | {"model": "t5-small"}).status_code == 200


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
    assert "Tested: 10" in result.stdout
    assert not guarded.server.events("unexpected exception") + guarded.server.events("request failed")
