"""Exported modules and the translator example, through a real server."""

import io
import json
import random
import re
import runpy
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
import torch

from seqserve.export import export_modules
from tests.modules import zoo
from tests.modules.compare import eager
from tests.support.server import serve

EXAMPLE = Path(__file__).parents[2] / "examples/translator"
NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "sechs"}
TEXTS = ["b a d", "C", "f e e d a b a g"]


def run(script, *arguments, folder):
    """What the script prints. It runs in this process, which has torch imported already."""
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
        patch.chdir(folder)
        patch.syspath_prepend(EXAMPLE)
        patch.setattr("sys.argv", [script, *arguments])
        runpy.run_path(str(EXAMPLE / script), run_name="__main__")
    return printed.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture(scope="module")
def training(folder):
    """What the example prints when it learns to translate lists of numbers."""
    chance = random.Random(0)
    for part, count in (("train", 1500), ("test", 30)):
        lines = [chance.choices(list(NUMBERS), k=chance.randint(2, 5)) for _ in range(count)]
        (folder / f"{part}.en").write_text("".join(" ".join(line) + "\n" for line in lines), "utf-8")
        (folder / f"{part}.de").write_text("".join(" ".join(map(NUMBERS.get, line)) + "\n" for line in lines), "utf-8")
    return run("train.py", "train.en", "train.de", "--width", "32", "--epochs", "12", folder=folder)


@pytest.fixture(scope="module")
def models(folder):
    """By name: the modules, and their own tokenizer's `encode` and `decode`."""
    torch.manual_seed(0)
    modules = [module.eval() for module in zoo.lstms()]
    limits = {"store": folder / "model_store", "max_source_tokens": 40, "defaults": {"max_new_tokens": 6}}

    capitals = [*zoo.WORDS[:4], *map(str.upper, zoo.WORDS[4:])]
    options = {"target_tokenizer": capitals, "lowercase": True, "source_end": "</s>"}
    export_modules(*modules, zoo.WORDS, name="words", **options, **limits)

    table = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(zoo.WORDS)}, "<unk>"))
    table.add_special_tokens(zoo.WORDS[:4])
    table.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    frame = [("<s>", zoo.START), ("</s>", zoo.END)]
    table.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=frame)
    table.save(str(folder / "tokenizer.json"))
    export_modules(*modules, folder / "tokenizer.json", name="json", **limits)

    ids = {"unk_id": zoo.UNKNOWN, "pad_id": zoo.PAD, "bos_id": zoo.START, "eos_id": zoo.END}
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(zoo.WORDS[4:-1]), model_writer=trained, model_type="char", minloglevel=2, **ids
    )
    (folder / "letters.model").write_bytes(trained.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    export_modules(*modules, str(folder / "letters.model"), name="pieces", **limits)

    return modules, {
        "words": (
            lambda text: [*map(zoo.WORDS.index, text.lower().split()), zoo.END],
            lambda ids: " ".join(capitals[token] for token in ids if token not in (zoo.PAD, zoo.START, zoo.END)),
        ),
        "json": (lambda text: table.encode(text).ids, table.decode),
        "pieces": (pieces.encode, lambda ids: pieces.decode(ids).strip()),
    }


@pytest.fixture(scope="module")
def server(folder, training, models):
    with serve(folder / "model_store") as server:
        yield server


@pytest.mark.parametrize("name", ["words", "json", "pieces"])
def test_each_kind_of_tokenizer_gives_its_own_ids_and_text(server, models, name):
    modules, (encode, decode) = models[0], models[1][name]
    reply = server.http.post("/v1/generate", json={"model": name, "input": TEXTS, "scores": True}).json()
    assert reply["usage"]["input_tokens"] == sum(len(encode(text)) for text in TEXTS)
    for text, output in zip(TEXTS, reply["outputs"], strict=True):
        tokens, log_probs = eager(*modules, encode(text), steps=6)
        assert (output["token_ids"], output["text"]) == (tokens, decode(tokens))
        assert output["score"] == pytest.approx(sum(log_probs) / len(tokens), abs=2e-5)


def test_a_source_beyond_the_verified_length_is_refused(server):
    reply = server.http.post("/v1/generate", json={"model": "words", "input": "a " * 40})
    assert reply.json()["code"] == "too_large"


def test_the_request_that_the_example_shows_gets_the_translation(server, training, folder):
    assert "Training" in training
    assert "100%" in training
    command = shlex.split(next(line for line in training.splitlines() if "curl" in line))
    reply = server.http.post(command[1].removeprefix("localhost:8000"), json=json.loads(command[-1])).json()
    assert reply["translations"][0]["text"] == (folder / "train.de").read_text("utf-8").splitlines()[0]


def test_the_example_scores_the_same_through_http_as_in_eager_pytorch(server, folder):
    printed = run("evaluate.py", "test.en", "test.de", "--url", server.url, folder=folder)
    served, by_hand = map(float, re.findall(r"BLEU ([\d.]+)", printed))
    assert served == by_hand > 70
    assert "identical: 30 of 30" in printed
