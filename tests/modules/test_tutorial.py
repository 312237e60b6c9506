"""examples/tutorial_gru.py, whose modules have no mask and whose vocabulary has no unknown token."""

import runpy
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from seqserve.contracts.messages import ScoreJob
from seqserve.export import export_modules
from tests.support.engine import answers, engine
from tests.support.server import serve


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tutorial")):
        names = runpy.run_path(str(Path(__file__).parents[2] / "examples/tutorial_gru.py"), run_name="tutorial")
    return SimpleNamespace(**names | {"version": folder / names["version"]})


def test_it_translates_text_as_people_type_it_and_names_a_word_that_it_lacks(example):
    texts = ["J'ai froid.", "Elle est très gentille.", "Tu es prêt?"]
    with serve(example.version.parents[1]) as server:
        reply = server.http.post("/v1/translate", json={"text": texts, "source": "fr", "target": "en"}).json()
        refusal = server.http.post("/v1/generate", json={"input": "J'ai faim."})
        ids = server.http.post("/v1/generate", json={"input_ids": [example.sources[-1, :6].tolist()]}).json()
    assert ids["outputs"][0]["text"] == "we are at home"  # the source's vocabulary is the larger
    assert [each["text"] for each in reply["translations"]] == ["i am cold", "she is very kind", "are you ready?"]
    assert refusal.status_code == 400 and "lacks 'faim'" in refusal.text


@pytest.mark.parametrize("format", ["onnx", "torchscript"])
def test_a_ragged_batch_scores_as_the_modules_do_on_padded_sources(example, tmp_path, format):
    version = example.version
    if format == "torchscript":  # and with dictionaries from word to id, which lack the first two
        source, target = (
            {word: token for token, word in words.items() if token > 1}
            for words in (example.source_words, example.target_words)
        )
        options = {"start": 0, "end": 1, "pad_to": 10, "name": "m", "store": tmp_path, "format": format}
        version = export_modules(
            example.encoder, example.decoder.forward_step, source, target_tokenizer=target, **options
        )
    targets = example.targets.flip(0)  # wrong ones, whose scores are not all near zero
    expected = example.decoder(*example.encoder(example.sources), targets).log_softmax(2).gather(2, targets[..., None])
    jobs = [ScoreJob(n, row[row > 0].tolist(), targets[n].tolist()) for n, row in enumerate(example.sources)]
    found = answers(engine(version), jobs, apart=1)
    torch.testing.assert_close(
        torch.tensor([found[job.id].log_probs for job in jobs]), expected[..., 0], atol=1e-4, rtol=1e-4
    )
