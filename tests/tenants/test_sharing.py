"""Several tenants on one real server."""

import fcntl
import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

import seqserve
from seqserve.v1 import inference_pb2 as pb
from tests.serving.support import ENDLESS, SHORT
from tests.support.server import wait_for
from tests.support.whisper import encoded, sound

GLOSSARY = {"name": "Shop", "source": "en", "target": "de", "entries": {"cart": "Warenkorb"}}
TRANSLATE = {"text": "Your cart.", "target": "de", "max_new_tokens": 4}


def generate(shared, tenant, **fields):
    return shared.ask(tenant, "POST", "/v1/generate", json=SHORT | fields)


def test_usage_adds_up_over_front_ends_and_protocols_and_is_in_the_log_and_the_metrics(shared):
    replies = [generate(shared, "counted").json() for _ in range(6)]
    files = {"file": ("a.wav", encoded(sound(1.5)))}
    replies.append(shared.ask("counted", "POST", "/v1/transcribe", files=files, data={"max_new_tokens": 4}).json())
    assert generate(shared, "counted", model="absent").status_code == 404
    tokens = {name: sum(reply["usage"][name] for reply in replies) for name in ("input_tokens", "output_tokens")}
    expected = {"tenant": "counted", "requests": 7, **tokens, "audio_seconds": 1.5}
    assert shared.ask("counted", "GET", "/v1/usage").json() == expected
    assert shared.call("counted", "GetUsage", pb.GetUsageRequest()) == pb.TenantUsage(**expected)
    with seqserve.connect(shared.server.url, api_key="counted-key") as models:
        assert models.usage().model_dump() == expected
    assert shared.server.metric("tenant_output_tokens_total", tenant="counted") == tokens["output_tokens"]

    def logged():
        lines = [line for line in shared.server.events("request") if line.get("tenant") == "counted"]
        return {name: sum(line.get(name, 0) for line in lines) for name in tokens}

    wait_for(lambda: logged() == tokens, "the log's lines")


def test_a_stream_that_is_left_early_still_counts(shared):
    def written():
        return shared.ask("environment", "GET", "/v1/usage").json()["output_tokens"]

    before, headers = written(), {"Authorization": "Bearer environment-key"}
    with shared.server.http.stream("POST", "/v1/generate", json=ENDLESS | {"stream": True}, headers=headers) as reply:
        next(reply.iter_lines())
    wait_for(lambda: written() > before, "the tokens to be counted")


def test_a_quota_holds_across_front_ends_and_each_protocol_says_so_in_its_own_shape(shared):
    assert [generate(shared, "rationed").status_code for _ in range(8)] == [200] * 2 + [429] * 6
    text = {"name": "text_input", "datatype": "BYTES", "shape": [1], "data": ["a"]}
    for path, body, message in [
        ("/v1/generate", SHORT | {"stream": True}, lambda reply: reply["error"]),
        ("/v2/models/t5/infer", {"inputs": [text]}, lambda reply: reply["error"]),
        ("/v2/translate", {"text": ["a"], "target_lang": "DE"}, lambda reply: reply["message"]),
        ("/openai/v1/completions", {"model": "t5", "prompt": "a"}, lambda reply: reply["error"]["message"]),
        ("/hf/t5", {"inputs": "a"}, lambda reply: reply["error"]),
        ("/detect", {"q": "a"}, lambda reply: reply["error"]),
    ]:
        reply = shared.ask("rationed", "POST", path, json=body)
        assert (reply.status_code, "quota of 2 requests" in message(reply.json())) == (429, True), path
        assert 1 < int(reply.headers["retry-after"]) <= 30
    in_body = shared.server.http.post("/translate", data={"q": "a", "target": "de", "api_key": "rationed-key"})
    assert (in_body.status_code, "'rationed'" in in_body.text) == (429, True)
    with pytest.raises(grpc.RpcError) as refusal:
        shared.call("rationed", "Generate", pb.GenerateRequest(input=["a"]))
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert int(dict(refusal.value.trailing_metadata())["retry-after"]) > 1
    assert shared.ask("rationed", "GET", "/v1/usage").json()["requests"] == 2
    assert shared.server.metric("tenant_over_quota_total", tenant="rationed") == 14
    assert shared.server.metric("requests_total", code="overloaded") == 0
    assert generate(shared, "alice").status_code == 200


def test_tokens_over_the_quota_are_a_debt(shared):
    assert generate(shared, "wordy", min_new_tokens=50, max_new_tokens=50).status_code == 200
    refused = wait_for(lambda: (reply := generate(shared, "wordy")).status_code == 429 and reply)
    assert int(refused.headers["retry-after"]) > 8 * 60


def test_the_result_cache_answers_only_the_tenant_that_filled_it(shared):
    def hits(tenant):
        before = shared.server.metric("result_cache_hits_total")
        generate(shared, tenant, input="Nobody else sent this.").raise_for_status()
        return shared.server.metric("result_cache_hits_total") - before

    assert [hits(tenant) for tenant in ("alice", "bob", "alice-hashed", "bob")] == [0, 0, 1, 1]


def test_keys_rotate_with_no_restart_and_a_bad_file_leaves_the_last_good_one(shared):
    def statuses(*tenants):
        return {shared.ask(tenant, "GET", "/v1/models").status_code for tenant in tenants for _ in range(6)}

    good, server = shared.file.read_text(), shared.server
    shared.file.write_text(good.replace("[counted-key]", "[rotated-key]"))
    wait_for(lambda: (statuses("counted"), statuses("rotated")) == ({401}, {200}), "the new key")
    shared.file.write_text(good + "late: {keys: [late-key}")
    assert "line 8" in server.wait_for_event("tenants file refused")["reason"]
    assert (statuses("rotated", "alice"), server.metric("tenants_file_refused")) == ({200}, 1)
    shared.file.write_text(good)
    wait_for(lambda: statuses("counted") == {200}, "the mended file")
    assert "-key" not in server.log + server.http.get("/metrics").text


def test_a_glossary_with_no_owner_serves_everyone_until_an_admin_gives_it_one(shared):
    id, folder = str(uuid.uuid4()), shared.data / "glossaries"
    header = {"format": 1, "id": id, "name": "Old", "created": "2026-01-02T03:04:05Z", "pairs": [{"entry_count": 1}]}
    folder.mkdir(exist_ok=True)
    (folder / f"{id}.jsonl").write_text(f'{json.dumps(header)}\n[{{"entries": {{"cart": "Korb"}}}}]\n')

    def use(tenant):
        return shared.ask(tenant, "POST", "/v1/translate", json=TRANSLATE | {"glossary": id}).status_code

    assert [use("alice"), use("bob"), shared.ask("bob", "DELETE", f"/v1/glossaries/{id}").status_code] == [
        200,
        200,
        403,
    ]
    assert shared.ask("ops", "POST", f"/v1/glossaries/{id}/assign", json={"tenant": "alise"}).status_code == 400
    with seqserve.connect(shared.server.url, api_key="ops-key") as models:
        assert models.assign_glossary(id, "alice").tenant == "alice"
    assert [use("alice"), use("bob"), use("ops")] == [200, 404, 404]

    (path := folder / f"{id}.jsonl").write_text(path.read_text().replace('"alice"', '"left"'))
    assert [id in shared.ask(tenant, "GET", "/v1/glossaries").text for tenant in ("ops", "alice")] == [True, False]
    assert shared.call("ops", "AssignGlossary", pb.AssignGlossaryRequest(id=id, tenant="bob")).tenant == "bob"
    assert shared.ask("bob", "DELETE", f"/v1/glossaries/{id}").status_code == 200


def test_a_request_that_comes_again_with_its_idempotency_key_stores_one_glossary(shared):
    def store(tenant, key):
        return shared.ask(tenant, "POST", "/v1/glossaries", {"Idempotency-Key": key}, json=GLOSSARY).json()["id"]

    first = store("alice", "1")
    again = shared.call("alice", "CreateGlossary", pb.NewGlossary(**GLOSSARY), [("idempotency-key", "1")]).id
    assert store("alice", "1") == again == first
    assert len({first, store("alice", "2"), store("ops", "1"), store("alice", ""), store("alice", "")}) == 5


def test_a_page_on_another_origin_stores_nothing(shared):
    page = {"Origin": "https://other.example", "Content-Type": "text/plain"}
    refused = shared.ask("alice", "POST", "/v1/glossaries", page, content=json.dumps(GLOSSARY | {"name": "Foreign"}))
    assert (refused.status_code, "--cors-origins" in refused.json()["error"]) == (403, True)
    assert "Foreign" not in shared.ask("alice", "GET", "/v1/glossaries").text


def test_a_stopped_supervisor_and_a_lock_that_is_never_freed_both_give_errors_in_good_time(shared):
    """Together, since each takes five seconds."""
    id = shared.ask("alice", "POST", "/v1/glossaries", json=GLOSSARY).json()["id"]
    supervisor = psutil.Process(shared.server.process.pid)

    def health():
        paths = ("/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready")
        return {shared.ask("alice", "GET", path).status_code for path in paths * 3}

    with (shared.data / "glossaries/.lock").open("a") as lock, ThreadPoolExecutor(81) as threads:
        fcntl.flock(lock, fcntl.LOCK_EX)
        writes = [threads.submit(shared.ask, "alice", "DELETE", f"/v1/glossaries/{id}") for _ in range(80)]
        assert shared.ask("alice", "POST", "/v1/translate", json=TRANSLATE | {"glossary": id}).status_code == 200
        supervisor.send_signal(signal.SIGSTOP)
        try:
            waiting = threads.submit(generate, shared, "alice")
            wait_for(lambda: health() == {503}, "the health checks to fail")
            assert (waiting.result().status_code, generate(shared, "alice").status_code) == (503, 503)
        finally:
            supervisor.send_signal(signal.SIGCONT)
        assert {(each.result().status_code, "locked" in each.result().text) for each in writes} == {(503, True)}
    wait_for(lambda: health() == {200}, "the health checks to pass")
    assert generate(shared, "alice").status_code == 200


def test_a_grpc_stream_outlives_frequent_pings(shared):
    pings = {"keepalive_time_ms": 100, "http2.max_pings_without_data": 0, "enable_http_proxy": 0}
    with grpc.insecure_channel(shared.server.grpc_address, [(f"grpc.{n}", v) for n, v in pings.items()]) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=1.5)
        with pytest.raises(grpc.RpcError) as end:
            list(watch)
    assert end.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
