"""What is made of a window's outputs, with the model's answers scripted."""

import numpy as np
import pytest

from seqserve.audio.windows import Window
from seqserve.contracts.messages import Generated, Hypothesis, Search
from seqserve.contracts.speech import TranscribeRequest
from seqserve.store.manifest import Manifest
from seqserve.tasks.transcribe.whisper import Transcriber, Transcript
from seqserve.text.tokenizers import Tokenizer
from tests.support.whisper import exported, sound

LOOP = " again" * 20
HISS = np.random.default_rng(0).normal(0, 0.01, 32000).astype(np.float32)


def transcribe(samples, outputs, no_speech=0.0, log_prob=-0.2, cut=(), start=0):
    """An output is text and seconds. The jobs numbered in `cut` reach their limit. Also returns the jobs."""
    folder = exported()
    manifest = Manifest.read(folder).model_copy(update={"max_source_tokens": 1500})
    tokenizer, zero = Tokenizer(folder, manifest), manifest.generation.speech.no_timestamps + 1
    transcriber = Transcriber(TranscribeRequest(file=b"", language="en"), manifest, tokenizer, Search())
    found, jobs, answer = Transcript(), [], None
    asking = transcriber.transcribe(Window(start, samples, 320), found)
    for number, output in enumerate(outputs):
        jobs.append(asking.send(answer))
        parts = (tokenizer.encode(part) if isinstance(part, str) else [zero + round(part * 50)] for part in output)
        tokens = [*jobs[-1].prefix, *(token for part in parts for token in part)]
        best = Hypothesis(tokens, "length" if number in cut else "stop", log_probs=[log_prob] * len(tokens))
        answer = Generated(0, [best], {"no_speech": [no_speech]})
    with pytest.raises(StopIteration):
        asking.send(answer)
    return [(each.start, each.end, each.text, *each.flags) for each in found.segments], found.warnings, jobs


def test_times_count_from_the_start_of_the_recording_and_stay_within_it():
    segments, warnings, _ = transcribe(sound(5), [[0, " One.", 2, 2.5, " Two.", 7]], start=1500)
    assert (segments, warnings) == ([(30, 32, " One."), (32.5, 35, " Two.")], [])


@pytest.mark.parametrize(
    ("ending", "cut"), [([], []), ([4], []), ([4, " Tw"], [0])], ids=["ends early", "opens a piece", "is cut"]
)
def test_where_an_output_stops_short_the_next_goes_on(ending, cut):
    segments, warnings, _ = transcribe(sound(10), [[0, " One.", 4, *ending], [0, " Two.", 6]], cut=cut)
    assert (segments, warnings) == ([(0, 4, " One."), (4, 10, " Two.")], [])


def test_a_window_has_a_limited_number_of_passes_and_then_a_warning():
    segments, warnings, _ = transcribe(sound(20), [[0, " One.", 1]] * 4)
    assert segments[-1] == (3, 4, " One.", "length")
    assert warnings == ["The text from 00:00:03.000 to 00:00:20.000 is incomplete; check it."]


def test_a_long_silence_before_the_speech_does_not_move_its_time():
    samples = np.concatenate([np.zeros(12 * 16000, np.float32), sound(2)])
    assert transcribe(samples, [[0.2, " One.", 2.2]])[0] == [(12, 14, " One.")]


def test_a_window_that_repeats_itself_is_tried_again_in_halves():
    samples = np.concatenate([sound(12), np.zeros(6400, np.float32), sound(12)])
    segments, warnings, _ = transcribe(samples, [[0, LOOP], [0, " One.", 12], [0.1, " Two.", 12.1]], cut=[0])
    assert [each[2:] for each in segments] == [(" One.",), (" Two.",)] and not warnings
    assert segments[1][0] == pytest.approx(12.4, abs=0.15)


def test_a_short_one_is_sampled_and_flagged_if_that_does_not_help():
    assert transcribe(sound(3), [[0, LOOP, 3], [0, " One.", 3]])[:2] == ([(0, 3, " One.")], [])
    segments, warnings, jobs = transcribe(sound(3), [[0, LOOP, 3]] * 2)
    assert segments == [(0, 3, LOOP, "repetition")] and "repeats itself" in warnings[0]
    assert [job.search.do_sample for job in jobs] == [False, True]


def test_words_heard_in_noise_are_dropped_and_a_doubtful_drop_is_told():
    assert transcribe(HISS, [[0, " you", 2]], no_speech=0.9)[:2] == ([], [])
    assert transcribe(sound(2), [[0, " you", 2]], no_speech=0.9)[0] == [(0, 2, " you")]
    segments, warnings, _ = transcribe(sound(2), [[0, " you", 2]], no_speech=0.9, log_prob=-1.5)
    assert (segments, warnings) == ([], ["No speech was found in the sound from 00:00:00.000 to 00:00:02.000."])
