"""`seqserve evaluate` and the gate on speech, summaries, forecasts and tensors, each with a worse version 2."""

import io
import json
import shutil
import wave

import onnx.parser
import pytest
import sacrebleu

import seqserve
from seqserve.cli import evaluate
from tests.serving.support import multiplier, put
from tests.support import checkpoints, whisper

SPOKEN = {"language": "en", "vad": False, "timestamps": False, "max_new_tokens": 8, "temperature": 0}


def graph(signature, nodes):
    text = f'<ir_version: 9, opset_import: ["" : 18]> g {signature} {{ {nodes} }}'
    return onnx.parser.parse_model(text).SerializeToString()


def recording(seed):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, whisper.RATE, 0, "NONE", ""))
        sound.writeframes((whisper.sound(seed=seed) * 32767).astype("<i2").tobytes())
    return file.getvalue()


def summaries(family):
    model, tokenizer = checkpoints.reference(family)
    texts = [f"in short: {each}" for each in checkpoints.SENTENCES[:3]]
    ids = model.generate(**tokenizer(texts, return_tensors="pt", padding=True), max_new_tokens=8)
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def examples(name, lines):
        (store / name / "examples.jsonl").write_text("\n".join(map(json.dumps, lines)))

    store = tmp_path_factory.mktemp("store")
    for number, factor in ((1, 1), (2, 1.5)):
        put(store, "predict", number, multiplier(factor))
    examples("predict", [{"inputs": {"x": [[x]]}, "reference": {"y": [[x]]}} for x in (2, -6)])

    for number, nodes in ((1, "y = Identity(x)"), (2, "y = Add(x, x)")):  # the first repeats the last two steps
        put(store, "forecast", number, graph("(float[n, 2] x) => (float[n, 2] y)", nodes))
    (store / "forecast/model.yaml").write_text("forecast: {context: 2}")
    lines = [([[9, 1, 3]], [1, 3]), ([[9, 5, 7]], [4, None, None])]  # each reference implies a horizon
    examples("forecast", [{"series": series, "reference": right} for series, right in lines])

    for number, family in ((1, "t5"), (2, "flan-t5")):
        checkpoints.add_model(store, family, "summarize", number)
    (store / "summarize/model.yaml").write_text("summarize: {prefix: 'in short: '}")
    pairs = zip(checkpoints.SENTENCES, summaries("t5"), strict=False)
    examples("summarize", [{"text": text, "max_new_tokens": 8, "reference": right} for text, right in pairs])

    whisper.add_model(store, name="transcribe")
    (store / "transcribe/calls").mkdir()
    for seed in range(2):
        (store / f"transcribe/calls/{seed}.wav").write_bytes(recording(seed))
    with seqserve.open(store, load="on_demand", workers=1) as models:  # what version 1 hears is right
        heard = [models.transcribe(recording(seed), **SPOKEN).text for seed in range(2)]
    shutil.copytree(whisper.exported("distil-whisper"), store / "transcribe/2")
    examples("transcribe", [{"file": f"calls/{n}.wav", **SPOKEN, "reference": text} for n, text in enumerate(heard)])
    return store


@pytest.fixture(scope="module")
def gated(store):
    with seqserve.open(store, workers=1, data_dir=store / ".data") as models:
        return {each.name: each for each in models.models().models}


@pytest.mark.parametrize("task", ["predict", "forecast", "summarize", "transcribe"])
def test_evaluate_and_the_gate_give_the_same_scores_and_the_worse_version_is_held_back(
    store, gated, task, capsys, monkeypatch
):
    monkeypatch.setenv("SEQSERVE_WORKERS", "1")
    evaluate.command(task, store=str(store), as_json=True)
    report = json.loads(capsys.readouterr().out)
    first, second = (each["evaluation"] for each in report["versions"])
    assert (report["task"], [each["errors"] for each in report["versions"]]) == (task, [[], []])
    if task == "predict":
        assert (first["wape"], second) == (0, pytest.approx({"wape": 50, "mae": 2, "rmse": 5**0.5}))
    elif task == "forecast":  # errors of 0, 0 and 1, and then of 1, 3 and 6, against references that sum to 8
        assert (first["wape"], second["wape"]) == pytest.approx((100 / 8, 100 * 10 / 8))
    elif task == "summarize":
        expected = sacrebleu.corpus_chrf(summaries("flan-t5"), [summaries("t5")]).score
        assert (first["chrf"], second["chrf"]) == pytest.approx((100, expected))
    else:
        assert first["wer"] == 0 and second["wer"] >= 100  # two random models share no word
    [comparison] = report["comparisons"]
    assert not comparison["is_better"] and comparison["most_different"]

    versions = gated[task].versions
    assert [each.evaluation for each in versions] == [pytest.approx(each, rel=1e-5) for each in (first, second)]
    assert (gated[task].version, [bool(each.held_back) for each in versions]) == ("1", [False, True])
