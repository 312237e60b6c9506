"""Token-level requests to the real t5-small, against transformers."""

import json

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.export.compare import their_log_probs
from tests.support.checkpoints import reference

INPUT = "translate English to German: The house is wonderful, and the garden is large."
OUTPUT = "Das Haus ist wunderbar, und der Garten ist groß."


@pytest.fixture(scope="module")
def model():
    return AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("google-t5/t5-small")


def post(server, route="generate", **fields):
    given = {} if "input_ids" in fields else {"input": INPUT}
    return server.http.post(f"/v1/{route}", json={"model": "t5-small"} | given | fields)


def output(server, **fields):
    return post(server, **fields).json()["outputs"][0]


def test_ids_bad_words_and_each_tokens_score_are_those_of_transformers(server, channel, model, tokenizer):
    ids, banned = tokenizer(INPUT).input_ids, tokenizer(["wunderbar", "der Garten"], add_special_tokens=False).input_ids
    theirs = model.generate(torch.tensor([ids]), bad_words_ids=banned, return_dict_in_generate=True, output_scores=True)
    scores = model.compute_transition_scores(theirs.sequences, theirs.scores, normalize_logits=True)[0].tolist()
    options = {"bad_words": ["wunderbar", "der Garten"], "scores": True, "token_texts": True}
    ours = output(server, input_ids=[ids], **options)
    assert ours["token_ids"] == theirs.sequences[0, 1:].tolist() and "wunderbar" not in ours["text"]
    assert ours["token_log_probs"] == pytest.approx(scores, abs=1e-3)
    assert "".join(ours["token_texts"]) == ours["text"] + "</s>"
    request = pb.GenerateRequest(model="t5-small", input_ids=[pb.TokenIds(ids=ids)], **options)
    assert InferenceStub(channel).Generate(request).outputs[0].token_log_probs == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"scores": True}, {"num_beams": 2, "num_return_sequences": 2}], ids=str)
def test_an_output_ends_before_a_stop_string_that_spans_tokens_and_no_delta_shows_it(server, tokenizer, options):
    lines = post(server, stop=["Garten", "bar, un", "Haus war"], stream=True, **options).text.splitlines()
    *deltas, result = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
    [found] = result["outputs"]
    assert "".join(delta["text"] for delta in deltas) == found["text"] == "Das Haus ist wunder"
    assert (tokenizer.decode(found["token_ids"]), found["finish_reason"]) == ("Das Haus ist wunderbar, und", "stop")
    if "scores" in options:
        assert found["score"] == pytest.approx(sum(found["token_log_probs"]) / len(found["token_ids"]))


def test_a_stop_string_in_the_given_prefix_does_not_count(server):
    assert output(server, target_prefix="Das Haus ist", stop="ist")["text"] == OUTPUT.removesuffix("ist groß.")


def test_special_tokens_are_kept_on_request(server, model, tokenizer):
    text = "The <extra_id_0> walks in <extra_id_1> park"
    theirs = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=8)[0, 1:]
    found = output(server, input=text, skip_special_tokens=False, max_new_tokens=8)["text"]
    assert found == tokenizer.decode(theirs) and found.startswith("<extra_id_0>")


@pytest.mark.parametrize("repeats", [200, 50_000])
def test_a_long_input_is_refused_or_truncated_as_transformers_does_with_a_warning(server, repeats):
    text, options = "Hello there. " * repeats, {"model": "tiny", "scores": True, "max_new_tokens": 2}
    assert post(server, input=text, **options).status_code == 413
    cut = output(server, input=text, truncate=True, **options)
    ids = reference("nllb")[1](text[:9000], truncation=True).input_ids
    assert cut["token_log_probs"] == output(server, input_ids=[ids], **options)["token_log_probs"]
    assert "truncated to its first 512 tokens" in cut["warnings"][0]
    assert output(server, truncate=True, **options)["warnings"] == []


def test_a_temperature_of_zero_is_greedy_on_every_protocol(server, channel):
    options = {"temperature": 0, "do_sample": True}
    assert output(server, **options)["text"] == OUTPUT
    request = pb.GenerateRequest(model="t5-small", input=[INPUT], **options)
    assert InferenceStub(channel).Generate(request).outputs[0].text == OUTPUT
    triton = server.http.post("/v2/models/t5-small/generate", json={"text_input": INPUT, "parameters": options})
    assert triton.json()["text_output"] == OUTPUT
    translated = server.http.post("/v1/translate", json={"text": INPUT[29:], "source": "en", "target": "de"} | options)
    assert translated.json()["translations"][0]["text"] == OUTPUT


def test_one_input_is_scored_with_many_targets_in_their_order(server, model, tokenizer):
    targets, source = [OUTPUT[:length] for length in range(3, 39, 2)], tokenizer(INPUT).input_ids
    reply = post(server, "score", target=targets).json()
    assert len(reply["scores"]) == 18
    for index in (0, 9, 17):
        expected = their_log_probs(model, source, tokenizer(targets[index]).input_ids)
        assert reply["scores"][index]["token_log_probs"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input_ids": [[5, 32128]]}, "the id 32128"),
        ({"input_ids": [[5], []]}, "Input 1 has no tokens"),
        ({"input_ids": [[-1]]}, "input_ids.0.0"),
        ({"input_ids": [[5]], "input": "a"}, "not both"),
        ({"input_ids": [[5]], "source_language": "en", "target_language": "de"}, "put them into input_ids"),
        ({"input": None}, "'input' is missing"),
        ({"stop": [""]}, "'stop.0' is invalid"),
        ({"bad_words": [" "]}, "has no tokens"),
    ],
)
def test_a_wrong_request_names_its_fault(server, fields, message):
    response = post(server, **fields)
    assert response.status_code == 400 and message in response.json()["error"]
