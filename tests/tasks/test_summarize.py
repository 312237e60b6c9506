"""Summaries: against transformers where a text fits, and in rounds where it does not."""

import json
import shutil

import docx
import grpc
import pytest
from huggingface_hub import InferenceClient

from seqserve.export import export_checkpoint
from seqserve.formats import prose
from seqserve.tasks.summarize import numbers, parts
from seqserve.v1 import inference_pb2, inference_pb2_grpc
from tests.support import checkpoints, warm
from tests.support.server import serve

SETTINGS = {"num_beams": 3, "min_length": 6, "max_length": 12, "no_repeat_ngram_size": 2, "length_penalty": 2.0}
SHORT = " ".join(checkpoints.SENTENCES[:4])
LONG = "\n\n".join(" ".join(checkpoints.SENTENCES[start:]) for start in range(10))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store, folder = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("checkpoint") / "t5"
    shutil.copytree(checkpoints.checkpoint("t5"), folder)
    config = json.loads((folder / "config.json").read_text())
    config["task_specific_params"]["summarization"] = SETTINGS | {"prefix": "in short: "}
    (folder / "config.json").write_text(json.dumps(config))
    export_checkpoint(folder, store)
    checkpoints.add_model(store, "marian")
    with serve(store) as running:
        yield running


def summarize(server, text, **fields):
    return server.http.post("/v1/summarize", json={"text": text, **fields}).json()


def test_a_text_that_fits_gives_what_transformers_gives_by_every_protocol(server):
    model, tokenizer = checkpoints.reference("t5")
    [tokens] = model.generate(**tokenizer("in short: " + SHORT, return_tensors="pt"), **SETTINGS)
    expected = tokenizer.decode(tokens, skip_special_tokens=True)
    summaries = summarize(server, [SHORT, " \n"])["summaries"]
    assert expected and [(each["text"], each["passes"]) for each in summaries] == [(expected, 1), ("", 0)]
    hub = InferenceClient(f"{server.url}/hf/t5", token="any")
    assert {hub.summarization(text).summary_text for text in (SHORT, "in short: " + SHORT)} == {expected}
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = inference_pb2_grpc.InferenceStub(channel).Summarize(inference_pb2.SummarizeRequest(text=[SHORT]))
    assert reply.summaries[0].text == expected


def test_all_of_a_long_text_is_read_unless_it_is_truncated(server):
    size = len(checkpoints.reference("t5")[1](LONG).input_ids)
    reply = summarize(server, LONG)
    assert size > 2 * checkpoints.MAX_TOKENS and reply["usage"]["input_tokens"] > size
    assert reply["summaries"][0]["passes"] == 2
    [cut] = summarize(server, LONG, truncate=True)["summaries"]
    assert cut["passes"] == 1 and "truncated to its first 512 tokens" in cut["warnings"][0]


def test_the_rounds_end_even_if_summaries_may_be_as_long_as_their_parts(server):
    [summary] = summarize(server, LONG, num_beams=1, min_new_tokens=500, max_new_tokens=500)["summaries"]
    assert summary["passes"] > 1


def test_a_number_that_the_text_lacks_gets_a_warning(server):
    [summary] = summarize(server, SHORT, target_prefix="It costs 7531 a")["summaries"]
    assert "The summary has the number 7531, which the text lacks." in summary["warnings"]


def test_a_translation_model_is_not_taken_for_a_summariser(server):
    assert "is a translation model" in summarize(server, SHORT, model="marian")["error"]
    tasks = {each["name"]: each["tasks"] for each in server.http.get("/v1/models").json()["models"]}
    assert "summarize" in tasks["t5"] and "summarize" not in tasks["marian"]


def test_the_command_summarises_a_word_file(server, tmp_path):
    document = docx.Document()
    for paragraph in LONG.split("\n\n"):
        document.add_paragraph(paragraph[:5]).add_run(paragraph[5:]).bold = True
    document.save(tmp_path / "a.docx")
    done = warm.run("summarize", tmp_path / "a.docx", "--url", server.url)
    assert done.returncode == 0, done.stderr
    assert done.stdout == summarize(server, LONG)["summaries"][0]["text"].strip() + "\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", "<style>p {}</style><h1>Tea</h1><p>It is <b>hot</b>\n &amp; sweet.</p><p>12</p>"),
        ("a.md", "# Tea\n\nIt is **hot** & [sweet](http://example.com).\n\n```\ncode\n```\n\n12\n"),
        ("a.txt", "Tea\r\n\r\nIt is hot & sweet.\r\n\r\n\r\n12"),
    ],
)
def test_a_document_is_read_without_its_markup(name, content):
    assert prose.read(name, content.encode(), None, None) == ("Tea\n\nIt is hot & sweet.\n\n12", [])


def words(text):
    return len(text.split())


def test_parts_are_even_and_end_with_paragraphs_or_else_sentences():
    paragraph = "One two three. Four five\nsix."
    assert parts.split("\n\n".join([paragraph] * 4), words, 20) == [f"{paragraph}\n\n{paragraph}"] * 2
    assert parts.split(paragraph, words, 5) == ["One two three.", "Four five\nsix."]


@pytest.mark.parametrize("text", [LONG, "x" * 999, "a b " * 300, "这是一个句子。" * 90, "Hi." + " " * 999 + "Bye."])
def test_parts_fit_and_hold_all_of_the_text(text):
    found = parts.split(text, len, 50)
    assert max(map(len, found)) <= 50 and "".join("".join(found).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("summary", "invented"),
    [
        ("1200 people, 3 dogs and $2,000,000 in 2019, at 4.50 each, with 1.2.3 on 5 March.", []),
        ("120 people and 2 billion dollars.", ["120", "2 billion"]),
        ("10 games, 50 each, with 1.2.4.", ["10", "50", "1.2.4"]),
    ],
)
def test_numbers_are_compared_by_value(summary, invented):
    source = ["Some 1,200 people and three dogs played tennis.", "On 2019-03-05, $2 million bought 1.2.3 at 4.5 each."]
    assert numbers.invented(summary, source) == invented
