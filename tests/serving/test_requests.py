"""What a request means: its model, its options, its limits, and what it leaves in metrics and logs."""

import json
from pathlib import Path

import pytest
import torch

from tests.serving.support import describe, multiplier, multiply, post_later, put, stream
from tests.support.checkpoints import MAX_TOKENS, SENTENCES, add_model, reference
from tests.support.server import serve, wait_for

TEXT = SENTENCES[0]
YAML_DEFAULTS = {"num_beams": 3, "max_new_tokens": 7, "num_return_sequences": 2}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add_model(store, "t5")
    add_model(store, "bart")
    (store / "t5" / "model.yaml").write_text("workers: 2")
    (store / "bart" / "model.yaml").write_text(json.dumps({"defaults": YAML_DEFAULTS}))
    put(store, "double", 1, multiplier(2))
    with serve(store, "--workers", "4", "--max-texts", "50", "--max-characters", "5000") as server:
        yield server


def generate(server, model="t5", **fields):
    return server.http.post("/v1/generate", json={"model": model, "input": TEXT, **fields})


def token_ids(response):
    assert response.status_code == 200, response.text
    [output] = response.json()["outputs"]
    return [each["token_ids"] for each in (output, *output["alternatives"])]


def expected(family, text=TEXT, **options):
    model, tokenizer = reference(family)
    rows = model.generate(**tokenizer(text, return_tensors="pt"), **options)[:, 1:].tolist()
    end = model.config.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


@pytest.mark.parametrize("options", [{}, {"num_beams": 2, "max_new_tokens": 12}, {"no_repeat_ngram_size": 1}])
def test_the_request_wins_over_model_yaml_and_that_over_the_checkpoint(server, options):
    assert token_ids(generate(server, "bart", **options)) == expected("bart", **YAML_DEFAULTS | options)


def test_a_default_that_contradicts_the_request_gives_way(server):
    greedy = expected("bart", num_beams=1, max_new_tokens=7)
    assert token_ids(generate(server, "bart", num_beams=1)) == greedy
    assert token_ids(generate(server, "bart", do_sample=True, top_k=1)) == greedy * 2


def test_with_no_length_set_anywhere_generate_stops_at_256_tokens(server):
    [output] = generate(server, min_new_tokens=255, repetition_penalty=0.01).json()["outputs"]
    assert len(output["token_ids"]) == 256


def test_samples_repeat_with_a_seed_and_differ_without(server):
    sample = {"do_sample": True, "temperature": 50, "min_new_tokens": 20, "max_new_tokens": 20}
    assert token_ids(generate(server, seed=1, **sample)) == token_ids(generate(server, seed=1, **sample))
    assert token_ids(generate(server, **sample)) != token_ids(generate(server, **sample))


def test_an_answer_is_the_same_alone_and_under_load(server):
    """Alone, a worker uses the idle cores too."""
    bodies = [{"model": "t5", "input": text, "scores": True, "max_new_tokens": 30} for text in SENTENCES]
    alone = [server.http.post("/v1/generate", json=body).json() for body in bodies]
    together = [post_later(server, "/v1/generate", body) for body in bodies]
    assert [each.result().json() for each in together] == alone


def test_the_output_begins_with_the_target_prefix(server):
    [output] = generate(server, target_prefix="The house", max_new_tokens=3).json()["outputs"]
    assert output["text"].startswith("The house")


def test_the_deltas_of_each_input_add_up_to_its_output(server):
    body = {"model": "t5", "input": SENTENCES[:3], "max_new_tokens": 20, "num_beams": 2}
    with stream(server, body) as events:
        *deltas, (_, result) = events
    assert result == server.http.post("/v1/generate", json=body).json()
    for index, output in enumerate(result["outputs"]):
        assert "".join(delta["text"] for _, delta in deltas if delta["index"] == index) == output["text"]


def test_scores_are_the_log_probabilities_of_transformers(server):
    model, tokenizer = reference("t5")
    inputs, targets = SENTENCES[:2], SENTENCES[2:4]
    reply = server.http.post("/v1/score", json={"model": "t5", "input": inputs, "target": targets}).json()
    for text, target, score in zip(inputs, targets, reply["scores"], strict=True):
        batch = tokenizer(text, text_target=target, return_tensors="pt")
        with torch.no_grad():
            wanted = model(**batch).logits[0].log_softmax(-1).gather(1, batch["labels"].T)[:, 0]
        assert score["token_log_probs"] == pytest.approx(wanted.tolist(), abs=1e-3)
        assert score["log_prob"] == pytest.approx(wanted.sum().item(), abs=1e-2)


@pytest.mark.parametrize(
    ("route", "fields", "code", "words"),
    [
        ("generate", {"model": None}, "invalid_request", "bart, t5"),
        ("generate", {"model": "../t5"}, "not_found", "bart, double, t5"),
        ("generate", {"version": "2"}, "not_found", "no version '2'"),
        ("generate", {"model": "double"}, "invalid_request", "use predict"),
        ("generate", {"num_beams": 17}, "invalid_request", "limit is 16"),
        ("generate", {"do_sample": True, "num_return_sequences": 17}, "invalid_request", "limit is 16"),
        ("generate", {"num_beams": 2, "do_sample": True}, "invalid_request", "Sampling with beams"),
        ("generate", {"num_return_sequences": 2}, "invalid_request", "raise num_beams"),
        ("generate", {"max_new_tokens": MAX_TOKENS + 1}, "invalid_request", f"limit is {MAX_TOKENS}"),
        ("generate", {"target_prefix": "a " * MAX_TOKENS}, "too_large", "target_prefix"),
        ("generate", {"input": ["a", "a " * MAX_TOKENS]}, "too_large", f"at most {MAX_TOKENS}"),
        ("generate", {"input": ["a"] * 51}, "too_large", "51 texts"),
        ("generate", {"input": ["a" * 2501] * 2}, "too_large", "5002 characters"),
        ("generate", {"source_language": "en"}, "invalid_request", "both"),
        ("score", {"input": ["a", "b"], "target": "a"}, "invalid_request", "2 inputs and 1 targets"),
        ("score", {"target": "a " * MAX_TOKENS}, "too_large", f"at most {MAX_TOKENS}"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, route, fields, code, words):
    reply = server.http.post(f"/v1/{route}", json={"model": "t5", "input": TEXT} | fields).json()
    assert reply["code"] == code
    assert words in reply["error"]


def test_the_model_may_be_left_out_where_only_one_fits(server):
    assert multiply(server, None).json() == {"model": "double", "version": "1", "outputs": {"y": [[2.0]]}}


def test_metrics_count_requests_and_tokens_by_model_and_version(server):
    labels = {"model": "t5", "version": "1"}
    names = ["input_tokens_total", "output_tokens_total", "request_duration_seconds_count"]
    names += ["queue_duration_seconds_count", "time_to_first_token_seconds_count"]
    before = [server.metric(name, **labels) for name in names]
    done = server.metric("requests_total", method="generate", code="ok", **labels)
    usage = generate(server, max_new_tokens=9).json()["usage"]
    read, written = len(reference("t5")[1](TEXT).input_ids), len(expected("t5", max_new_tokens=9)[0])

    assert usage == {"input_tokens": read, "output_tokens": written}
    assert [server.metric(name, **labels) - was for name, was in zip(names, before, strict=True)] == [
        read,
        written,
        1,
        1,
        1,
    ]
    assert server.metric("requests_total", method="generate", code="ok", **labels) == done + 1
    for name in ("batch_size_sum", "step_duration_seconds_sum", "state_bytes", "worker_memory_bytes", "model_ready"):
        assert server.metric(name, **labels) > 0
    level = describe(server, "t5")["optimization"]
    assert server.metric("model_info", runtime="onnx", provider="cpu", optimization=level, **labels) == 1


def test_the_log_is_json_with_request_ids_and_neither_it_nor_the_metrics_hold_a_text(server):
    for index, fields in enumerate([{"input": "zebra"}, {"input": "zebra " * 600}, {"source_language": "zebra"}]):
        body = {"model": "t5", "input": TEXT, "max_new_tokens": 2} | fields
        server.http.post("/v1/generate", json=body, headers={"X-Request-ID": f"mine-{index}"})
    generate(server, "giraffe")
    wait_for(lambda: "mine-2" in server.log)
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in server.log.split("\n")[:-1])
    assert "zebra" not in server.log
    metrics = server.http.get("/metrics").text
    assert "zebra" not in metrics
    assert "giraffe" not in metrics


def test_only_workers_load_a_runtime(server):
    def has_runtime(pid):
        libraries = Path(f"/proc/{pid}/maps").read_text()
        return "onnxruntime" in libraries or "libtorch" in libraries

    assert not has_runtime(server.process.pid)
    assert [has_runtime(worker.pid) for worker in server.workers()] == [True] * 4
