"""Tokens as words, their times against transformers', and words as subtitles."""

from functools import partial

import numpy as np
import pytest
import torch

from seqserve.audio import cues, subtitles
from seqserve.audio.features import log_mel
from seqserve.contracts.messages import AlignJob, GenerateJob, Search
from seqserve.contracts.speech import Segment, Word
from seqserve.engine.alignment import AligningEngine
from seqserve.engine.dynamic.paged_kv_cache import NativeDecoder
from seqserve.runtimes import native, open_graph
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Manifest
from seqserve.tasks.transcribe import words
from tests.speech.test_engines import SOUNDS, their_features
from tests.speech.test_windows import model, transcriber
from tests.support.engine import answers, engine
from tests.support.whisper import exported, reference


def aligning(folder):
    manifest = Manifest.read(folder)
    graph = partial(open_graph, folder / manifest.alignment, RuntimeOptions(manifest.runtime))
    source = log_mel(SOUNDS[0], manifest.audio, manifest.max_source_tokens)
    return AligningEngine(engine(folder), manifest, graph), source


@pytest.fixture(scope="module")
def theirs():
    """The decoder's inputs, of which the first four are given, and the position at which each of the others ends."""
    from transformers import WhisperForConditionalGeneration

    eager = WhisperForConditionalGeneration.from_pretrained(reference()[0].name_or_path, attn_implementation="eager")
    mask = (torch.arange(200) < 160)[None]
    options = {"return_token_timestamps": True, "return_timestamps": False, "min_new_tokens": 14, "max_new_tokens": 14}
    found = eager.generate(
        their_features("whisper")[:1], attention_mask=mask, force_unique_generate_call=True, **options
    )
    return found["sequences"][0, :-1].tolist(), (found["token_timestamps"][0, 4:-1] * 50).round().int().tolist()


@pytest.mark.parametrize(
    ("format", "precision", "share"),
    [("onnx", "float32", 1), ("torchscript", "float32", 1), ("onnx", "float16", 0.9), ("torchscript", "float16", 0.9)],
)
def test_tokens_end_where_transformers_says(theirs, format, precision, share):
    (tokens, wanted), (running, source) = theirs, aligning(exported("whisper", format, precision))
    assert np.mean(np.equal(answers(running, [AlignJob(0, source, tokens, 4, 80)])[0].ends, wanted)) >= share
    assert len(set(wanted)) > 3, "all tokens have one place, so this proves little"


@pytest.mark.skipif(not native.paths(), reason="the native operators are not built")
@pytest.mark.parametrize(("precision", "share"), [("float32", 1), ("int8", 0.9)])
def test_on_the_native_operators_words_need_no_weights_of_their_own(theirs, precision, share):
    folder, options = exported(precision=precision), RuntimeOptions(native=native.paths()[0])
    manifest = Manifest.read(folder)
    decoder, without = (
        NativeDecoder(folder, each, manifest.graphs[0], options)
        for each in (manifest, manifest.model_copy(update={"alignment": None}))
    )
    running = AligningEngine(engine(folder), manifest, partial(decoder.open, manifest.alignment))
    job = AlignJob(0, log_mel(SOUNDS[0], manifest.audio, manifest.max_source_tokens), theirs[0], 4, 80)
    assert np.mean(np.abs(np.subtract(answers(running, [job])[0].ends, theirs[1])) <= 5) >= share
    assert decoder.weights.nbytes == without.weights.nbytes


def test_a_bad_or_cancelled_alignment_harms_no_other_job(theirs):
    running, source = aligning(exported())
    running.add(AlignJob(9, source, theirs[0], 4, 80))
    running.cancel(9)
    jobs = [
        GenerateJob(0, source, Search(5)),
        AlignJob(1, source, [1, 10**6], 1, 80),
        AlignJob(2, source, theirs[0], 4, 80),
    ]
    found = answers(running, jobs)
    assert sorted(found) == [0, 1, 2] and (found[1].code, found[2].ends) == ("invalid_request", theirs[1])


def test_a_checkpoint_that_names_heads_which_it_lacks_is_exported_without_them():
    assert Manifest.read(exported("distil-whisper")).alignment is None


@pytest.mark.parametrize(
    "wanted",
    [
        [" He", " said,", " \"don't", ' go!"', " (twice)", " ill", "-disposed", " 3.5%"],
        [" ¿Qué", " pasó?", " Grüße", " 🙂", " Quoi ?"],
        ["你", "好，", "「世", "界」。", "GPU", "で"],
    ],
)
def test_a_word_has_its_punctuation_and_whole_characters(wanted):
    tokens = model()[1].encode("".join(wanted))
    assert [word.text for word in words.split(transcriber()[0], tokens)] == wanted


def segment(text, start, end, pause_after=None):
    """With words of equal length, if there is a pause of two seconds after one of them."""
    parts, timed = text.split(), []
    for number, part in enumerate(parts if pause_after else ()):
        at = start + (end - start - 2) * number / len(parts) + 2 * (number > parts.index(pause_after))
        timed.append(Word(text=f" {part}", start=at, end=at + (end - start - 2) / len(parts), probability=1))
    return Segment(start=start, end=end, text=text, token_ids=[], words=timed)


def test_a_long_sentence_is_cut_at_its_comma_into_even_lines():
    text = (
        " The ferry left the harbour long before anyone had woken, and by noon the island was only a line in the haze."
    )
    first, second = cues.cut([segment(text, 10, 16.5)], 60)
    assert first.text == "The ferry left the harbour\nlong before anyone had woken,"
    assert second.text == "and by noon the island was\nonly a line in the haze."
    assert (first.start, first.end, second.start, second.end) == pytest.approx((10, 13.4, 13.4, 16.5), abs=0.1)


def test_a_cue_ends_at_a_pause_and_stays_long_enough_to_be_read():
    found = cues.cut(
        [segment("Wait here for me", 0, 3.2, "Wait"), segment("No.", 3.4, 3.4), segment("Go!", 9, 9.1)], 9.5
    )
    assert [(each.text, round(each.start, 1), round(each.end, 1)) for each in found] == [
        *(("Wait", 0, 1), ("here for me", 2.3, 3.3), ("No.", 3.4, 4.4), ("Go!", 9, 9.5))
    ]


@pytest.mark.parametrize(
    ("text", "columns"), [("今天天气很好，我们一起去公园散步吧。" * 6, 21), ("la " * 150, 42), ("x" * 200, 42)]
)
def test_no_line_is_too_wide_and_no_cue_too_long_in_any_script(text, columns):
    found = cues.cut([segment(text, 0, 30)], 30)
    assert "".join("".join(each.text.split()) for each in found) == "".join(text.split())
    assert all(len(lines := each.text.split("\n")) <= 2 and max(map(len, lines)) <= columns for each in found)
    assert all(0 < each.end - each.start <= 7.001 for each in found)


def test_subtitles_keep_what_was_said_as_text():
    found = cues.cut([segment(" Tom & Jerry.", 58, 59.9996), segment(" a <b>\n\n1 --> 2", 3661.5, 3662.04)], 3662.04)
    assert subtitles.srt(found) == (
        "1\n00:00:58,000 --> 00:01:00,000\nTom & Jerry.\n\n"
        "2\n01:01:01,500 --> 01:01:02,040\na <\u2060b> 1 --\u2060> 2\n\n"
    )
    assert subtitles.vtt(found) == (
        "WEBVTT\n\n00:00:58.000 --> 00:01:00.000\nTom &amp; Jerry.\n\n"
        "01:01:01.500 --> 01:01:02.040\na &lt;b&gt; 1 --&gt; 2\n\n"
    )
