"""Whisper in the engines, against transformers, on tiny checkpoints of each shape."""

import copy
import json
from functools import cache

import numpy as np
import pytest
import torch

from seqserve.audio.features import log_mel
from seqserve.contracts.messages import PLACEHOLDER, GenerateJob, ScoreJob, Search
from seqserve.contracts.speech import TranscribeRequest
from seqserve.contracts.whisper import LANGUAGE_CONFIDENCE, NO_SPEECH, SPEECH_START, TIMESTAMPS
from seqserve.export import export_checkpoint
from seqserve.store.manifest import Audio, Manifest
from seqserve.tasks.transcribe.passes import Whisper
from seqserve.text.tokenizers import Tokenizer
from tests.support import static
from tests.support.engine import answers, engine
from tests.support.whisper import KINDS, exported, reference, tones

SOUNDS = [tones(seconds, seed) for seed, seconds in enumerate([2, 0.4, 1.3, 1.9, 1])]
CAP = 16


@cache
def their_features(kind):
    return reference(kind)[1](SOUNDS, sampling_rate=16000, return_tensors="pt").input_features


@cache
def expected(kind, timestamps, num_beams):
    """With the detected language and the task, and without the start token or padding."""
    model = reference(kind)[0]
    options = {"return_timestamps": timestamps, "num_beams": num_beams, "max_new_tokens": CAP}
    rows = model.generate(their_features(kind), force_unique_generate_call=True, **options)[:, 1:].tolist()
    end = model.generation_config.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


def generated(running, folder, timestamps, num_beams):
    """Each sound joins the running batch a step after the last."""
    manifest = Manifest.read(folder)
    speech = manifest.generation.speech
    prefix = [PLACEHOLDER, speech.tasks["transcribe"]] if speech.languages else []
    prefix += [] if timestamps else [speech.no_timestamps]
    search = Search(max_new_tokens=CAP, num_beams=num_beams)
    sources = [log_mel(each, manifest.audio, manifest.max_source_tokens) for each in SOUNDS]
    processors = [SPEECH_START, TIMESTAMPS] if timestamps else [SPEECH_START]
    jobs = [GenerateJob(n, source, search, prefix=prefix, processors=processors) for n, source in enumerate(sources)]
    found = answers(running, jobs, apart=1)
    return [found[job.id] for job in jobs]


@pytest.mark.parametrize(
    ("kind", "format", "form"),
    [
        *((kind, "onnx", 0) for kind in KINDS),
        ("whisper", "onnx", -1),
        ("whisper", "onnx", "native"),
        ("whisper", "torchscript", 0),
    ],
)
def test_languages_text_and_timestamps_equal_transformers(kind, format, form):
    folder = exported(kind, format)
    for timestamps, num_beams in [(False, 1), (True, 1), (True, 3)]:
        found = generated(engine(folder, form), folder, timestamps, num_beams)
        assert [each.hypotheses[0].tokens for each in found] == expected(kind, timestamps, num_beams)
    assert len(set(map(tuple, expected(kind, True, 1)))) > 3, "the checkpoint ignores its input, so this proves little"


@pytest.mark.parametrize(
    ("kind", "format", "place"),
    [
        ("whisper", "onnx", "imitated"),
        ("whisper.en", "onnx", "cpu"),
        ("whisper", "torchscript", "cpu"),
        *(pytest.param("whisper", format, "cuda", marks=pytest.mark.gpu) for format in ("onnx", "torchscript")),
    ],
)
def test_the_static_engine_gives_the_same(kind, format, place):
    folder = exported(kind, format)
    for timestamps, num_beams in [(False, 1), (True, 1), (True, 3)]:
        found = generated(static.engine(folder, place), folder, timestamps, num_beams)
        assert [each.hypotheses[0].tokens for each in found] == expected(kind, timestamps, num_beams)
        assert [each.outputs[NO_SPEECH][0] for each in found] == pytest.approx(no_speech(kind), rel=0.02)


@pytest.mark.parametrize("place", [None, "cpu"], ids=["dynamic", "static"])
def test_each_job_in_a_batch_gets_only_the_processors_that_it_asks_for(place):
    folder = exported()
    manifest = Manifest.read(folder)
    source = log_mel(SOUNDS[0], manifest.audio, manifest.max_source_tokens)
    timed, plain = (expected("whisper", timestamps, 1)[0] for timestamps in (True, False))
    jobs = [
        GenerateJob(0, source, Search(CAP), prefix=timed[:2], processors=[TIMESTAMPS]),
        GenerateJob(1, source, Search(CAP), prefix=plain[:3], processors=[SPEECH_START]),
        GenerateJob(2, source, Search(CAP), processors=["grammar"]),
    ]
    found = answers(static.engine(folder, place) if place else engine(folder), jobs)
    assert (found[0].hypotheses[0].tokens, found[0].outputs) == (timed, {})
    assert (found[1].hypotheses[0].tokens, list(found[1].outputs)) == (plain, [NO_SPEECH])
    assert (found[2].code, found[2].message) == ("invalid_request", "This model has no processor 'grammar'.")


ENGINES = pytest.mark.parametrize(
    "start", [engine, lambda folder: static.engine(folder, "cpu")], ids=["dynamic", "static"]
)


@ENGINES
def test_an_output_goes_on_from_the_timestamps_in_its_prefix(start):
    manifest, wanted = Manifest.read(exported()), expected("whisper", True, 1)[0]
    source = log_mel(SOUNDS[0], manifest.audio, manifest.max_source_tokens)
    jobs = [
        GenerateJob(count, source, Search(CAP + 2 - count), prefix=wanted[:count], processors=[TIMESTAMPS])
        for count in range(2, len(wanted) - 1)
    ]
    assert [each.hypotheses[0].tokens for each in answers(start(exported()), jobs).values()] == [wanted] * len(jobs)


@ENGINES
def test_the_confidence_in_a_language_is_its_share_among_the_languages(start):
    manifest, model = Manifest.read(exported()), reference()[0]
    with torch.no_grad():
        logits = model(
            their_features("whisper")[:1], decoder_input_ids=torch.tensor([[manifest.generation.start]])
        ).logits
    wanted = logits[0, 0, list(model.generation_config.lang_to_id.values())].softmax(0).max()
    source = log_mel(SOUNDS[0], manifest.audio, manifest.max_source_tokens)
    job = GenerateJob(0, source, Search(1), processors=[LANGUAGE_CONFIDENCE])
    assert answers(start(exported()), [job])[0].outputs == {
        LANGUAGE_CONFIDENCE: [pytest.approx(float(wanted), abs=2e-3)]
    }


@pytest.fixture(scope="module")
def with_added_word(tmp_path_factory):
    """A checkpoint that writes a new word wherever the usual one writes a certain token. Also returns both ids."""
    folder, (model, processor) = tmp_path_factory.mktemp("added"), copy.deepcopy(reference())
    old = expected("whisper", True, 1)[0][3]
    processor.tokenizer.add_tokens(["Zorblax"])
    table = model.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False).weight.data
    table[-1] = table[old]
    model.generation_config.suppress_tokens += [old]
    model.save_pretrained(folder / "checkpoint")
    processor.save_pretrained(folder / "checkpoint")
    return export_checkpoint(folder / "checkpoint", folder / "store").folder, old, len(table) - 1


@ENGINES
def test_a_word_that_was_added_to_the_vocabulary_is_no_timestamp(start, with_added_word):
    folder, old, new = with_added_word
    wanted = [[new if token == old else token for token in each] for each in expected("whisper", True, 1)]
    assert [each.hypotheses[0].tokens for each in generated(start(folder), folder, True, 1)] == wanted


def test_an_added_word_is_in_the_text_and_may_be_in_the_prompt_of_an_older_export_too(with_added_word):
    folder = with_added_word[0]
    stored = json.loads((folder / "manifest.json").read_text())
    del stored["generation"]["speech"]["timestamps"]
    manifest = Manifest.model_validate(stored)
    whisper = Whisper(TranscribeRequest(file=b"", prompt="Zorblax"), manifest, Tokenizer(folder, manifest), Search())
    assert whisper.text([manifest.generation.speech.no_timestamps + 101, *whisper.prompt]) == " Zorblax"


@cache
def no_speech(kind):
    model, processor = reference(kind)
    starts = torch.full((len(SOUNDS), 1), model.config.decoder_start_token_id)
    with torch.no_grad():
        probabilities = model(their_features(kind), decoder_input_ids=starts).logits[:, 0].softmax(1)
    return probabilities[:, processor.tokenizer.convert_tokens_to_ids("<|nospeech|>")].tolist()


@pytest.mark.parametrize("kind", ["whisper", "whisper.en"])
def test_the_probability_of_no_speech_is_read_after_the_start_token(kind):
    folder, wanted = exported(kind), no_speech(kind)
    assert [each.outputs[NO_SPEECH][0] for each in generated(engine(folder), folder, True, 1)] == pytest.approx(
        wanted, rel=0.02
    )


@pytest.mark.parametrize(
    ("format", "precision", "tolerance"),
    [("onnx", "int8", 0.6), ("onnx", "float16", 0.05), ("torchscript", "float16", 0.05)],
)
def test_lower_precisions_stay_near_transformers(format, precision, tolerance):
    folder, model = exported("whisper", format, precision), reference()[0]
    manifest, target = Manifest.read(folder), np.random.default_rng(1).integers(5, 200, 30).tolist()
    job = ScoreJob(0, log_mel(SOUNDS[0], manifest.audio, manifest.max_source_tokens), target)
    inputs = torch.tensor([[manifest.generation.start, *target[:-1]]])
    with torch.no_grad():
        wanted = model(their_features("whisper")[:1], decoder_input_ids=inputs).logits[0].log_softmax(1)
    errors = np.abs(answers(engine(folder), [job])[0].log_probs - wanted[range(30), target].numpy())
    assert 1e-4 < errors.mean() < tolerance


@pytest.mark.parametrize(("mels", "seconds"), [(80, 30), (80, 29.99), (80, 0.01), (128, 7.3)])
def test_features_equal_transformers(mels, seconds):
    from transformers import WhisperFeatureExtractor

    samples = tones(seconds) + np.random.default_rng(0).normal(0, 0.01, round(seconds * 16000)).astype(np.float32)
    ours = log_mel(samples, Audio(mels=mels, sample_rate=16000, frame=400, hop=160), 1500)
    theirs = WhisperFeatureExtractor(mels)(samples, sampling_rate=16000).input_features[0]
    assert np.abs(np.frombuffer(ours.tensors["features"].data, np.float32).reshape(mels, -1) - theirs).max() < 1e-3
