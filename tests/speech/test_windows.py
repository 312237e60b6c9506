"""What is made of a window's outputs, with the model's answers scripted."""

from functools import cache

import numpy as np
import pytest

from seqserve.audio.windows import Window, joined
from seqserve.contracts.messages import PLACEHOLDER, Aligned, AlignJob, Generated, Hypothesis, Search
from seqserve.contracts.speech import TranscribeRequest
from seqserve.store.manifest import Manifest
from seqserve.tasks.transcribe.language import Draft
from seqserve.tasks.transcribe.passes import Whisper
from seqserve.tasks.transcribe.transcriber import Transcriber, Transcript
from seqserve.text.tokenizers import Tokenizer
from tests.support.whisper import exported

LOOP = " again" * 20


def speech(start, end, pauses=(), is_doubtful=False):
    """The window between these seconds of a recording."""
    times = np.arange(round(start * 50), round(end * 50))
    samples = np.random.default_rng(0).normal(0, 0.1, (len(times), 320)).astype(np.float32)
    for pause in pauses:
        samples[np.abs(times - pause * 50) < 10] = 0
    return Window(samples.ravel(), 320, times, np.ones(len(times), np.float32), is_doubtful)


@cache
def model():
    manifest = Manifest.read(exported()).model_copy(update={"max_source_tokens": 1500, "max_target_tokens": 448})
    manifest.generation.speech.timestamps = 1501
    return manifest, Tokenizer(exported(), manifest)


def transcriber(**fields):
    request = TranscribeRequest(file=b"", **fields)
    whisper = Whisper(request, *model(), Search())
    return whisper, Transcriber(whisper, request)


def play(asking, outputs, no_speech=0.0, log_prob=-0.2, cut=()):
    """An output is text and seconds, after any (language, probability). The jobs in `cut` reach their limit."""
    (manifest, tokenizer), jobs, answers, outputs = model(), [], None, [list(each) for each in outputs]
    tokens = manifest.generation.speech
    while outputs:
        asked, answers = asking.send(answers), []
        for job in asked:
            output = outputs.pop(0)
            if isinstance(job, AlignJob):  # the second at which each token ends
                answers.append(Aligned(0, [round(second * 50) for second in output]))
                continue
            code, probability = output.pop(0) if isinstance(output[0], tuple) else ("en", 1)
            parts = (
                tokenizer.encode(x) if isinstance(x, str) else [tokens.timestamp_ids[round(x * 50)]] for x in output
            )
            written = [tokens.languages[code] if token == PLACEHOLDER else token for token in job.prefix]
            written += [token for part in parts for token in part]
            best = Hypothesis(written, "length" if len(jobs) in cut else "stop", log_probs=[log_prob] * len(written))
            answers.append(Generated(0, [best], {"no_speech": [no_speech], "language_confidence": [probability]}))
            jobs.append(job)
    with pytest.raises(StopIteration):
        asking.send(answers)
    return jobs


def transcribe(window, outputs, prompt=None, **answers):
    found = Transcript()
    jobs = play(transcriber(prompt=prompt)[1].transcribe(window, "en", found), outputs, **answers)
    return [(each.start, each.end, each.text, *each.flags) for each in found.segments], found.warnings, jobs


def test_times_count_from_the_start_of_the_recording_and_stay_within_it():
    segments, warnings, _ = transcribe(speech(30, 35), [[0, " One.", 2, 2.5, " Two.", 7]])
    assert (segments, warnings) == ([(30, 32, " One."), (32.5, 35, " Two.")], [])


@pytest.mark.parametrize("meeting", [2.6, 3, 3.4])
def test_a_timestamp_that_just_misses_a_join_is_not_moved_by_the_pause(meeting):
    window = joined([speech(10, 13), speech(50, 54)])
    [first, second] = transcribe(window, [[0, " One.", meeting, meeting, " Two.", 7]])[0]
    assert first[:2] + second[:2] == pytest.approx((10, 13, 50, 54), abs=0.41)


def test_a_segment_across_a_long_pause_is_parted_by_the_times_of_its_words():
    before, after = (len(model()[1].encode(text)) for text in (" One,", " two."))
    ends = [0.2, *np.linspace(1, 3.2, before), *np.linspace(5, 6.5, after), 7]
    segments = transcribe(joined([speech(10, 13), speech(50, 54)]), [[0, " One, two.", 7], ends])[0]
    assert segments == [(10, 13, " One,"), (50, 54, " two.")]


def test_an_export_that_cannot_time_words_decodes_each_side_of_the_pause_again(monkeypatch):
    monkeypatch.setattr(model()[0], "alignment", None)
    outputs = [[0, " One, two.", 7], [0, " One.", 3], [0, " Two.", 4]]
    assert transcribe(joined([speech(10, 13), speech(50, 54)]), outputs)[0] == [(10, 13, " One."), (50, 54, " Two.")]


@pytest.mark.parametrize(
    ("ending", "cut"),
    [([], []), ([4], []), ([4, " Tw"], [0]), ([8, " Late.", 10], [])],
    ids=["ends early", "opens a piece", "is cut", "skips speech"],
)
def test_where_an_output_stops_short_the_next_goes_on(ending, cut):
    segments, warnings, _ = transcribe(speech(0, 10), [[0, " One.", 4, *ending], [0, " Two.", 6]], cut=cut)
    assert (segments, warnings) == ([(0, 4, " One."), (4, 10, " Two.")], [])


def test_the_next_pass_begins_in_the_pause_that_a_timestamp_overshot():
    [first, second] = transcribe(speech(0, 10, pauses=[3.7]), [[0, " One.", 4], [0, " Two.", 6]])[0]
    assert 3.5 < first[1] == second[0] < 3.9


def test_a_short_word_after_a_pause_is_not_left_out():
    window = joined([speech(0, 4), speech(20, 20.8)])
    assert transcribe(window, [[0, " One.", 4], [0, " Yes.", 0.8]])[0] == [(0, 4, " One."), (20, 20.8, " Yes.")]


def test_a_window_has_a_limited_number_of_passes_and_then_a_warning():
    segments, warnings, _ = transcribe(speech(0, 20), [[0, " One.", 1]] * 4)
    assert segments[-1] == (3, 4, " One.", "length")
    assert warnings == ["The text from 00:00:03.000 to 00:00:20.000 is incomplete; check it."]


def test_a_window_that_repeats_itself_is_tried_again_in_halves():
    outputs = [[0, LOOP], [0, " One.", 12], [0.1, " Two.", 12.1]]
    segments, warnings, _ = transcribe(speech(0, 24.4, pauses=[12.2]), outputs, cut=[0])
    assert [each[2:] for each in segments] == [(" One.",), (" Two.",)] and not warnings
    assert segments[1][0] == pytest.approx(12.3, abs=0.15)


def test_a_short_one_is_sampled_and_flagged_if_that_does_not_help():
    assert transcribe(speech(0, 3), [[0, LOOP, 3], [0, " One.", 3]])[:2] == ([(0, 3, " One.")], [])
    segments, warnings, jobs = transcribe(speech(0, 3), [[0, LOOP, 3]] * 2)
    assert segments == [(0, 3, LOOP, "repetition")] and "repeats itself" in warnings[0]
    assert [job.search.do_sample for job in jobs] == [False, True]


def test_words_are_dropped_where_both_the_detector_and_the_model_doubt_them():
    sure, doubtful, output = speech(0, 2), speech(0, 2, is_doubtful=True), [[0, " you", 2]]
    assert transcribe(doubtful, output, no_speech=0.9)[:2] == ([], [])
    assert transcribe(doubtful, output)[0] == transcribe(sure, output, no_speech=0.9)[0] == [(0, 2, " you")]
    segments, warnings, _ = transcribe(sure, output, no_speech=0.9, log_prob=-1.5)
    assert (segments, warnings) == (
        [],
        ["The model found no words in what may be speech from 00:00:00.000 to 00:00:02.000."],
    )


PLAIN = [0, " Anna Lint came home.", 3, 3, " Then Anna Lint slept well.", 6]


def test_a_prompt_gives_its_spelling():
    outputs = [PLAIN, [0, " Ana Lindt came home.", 3, 3, " Then Ana Lindt slept well.", 6]]
    assert transcribe(speech(0, 6), outputs, "Ana Lindt")[0][0] == (0, 3, " Ana Lindt came home.")


def test_an_opening_that_a_prompt_skipped_is_begun_for_the_model():
    rest = [" came home.", 3, 3, " Then Anna Lindt slept well.", 6]
    segments, warnings, _ = transcribe(speech(0, 6), [PLAIN, [0, *rest], [" Lindt", *rest]], "Anna Lindt")
    assert (segments[0], warnings) == ((0, 3, " Anna Lindt came home."), [])


def test_later_speech_that_a_prompt_skipped_is_decoded_again():
    skipping, second = (
        [0, " Anna Lindt came home.", 3, 3, " Then slept well.", 6],
        [0, " Then Anna Lindt slept well.", 3],
    )
    segments = transcribe(speech(0, 6), [PLAIN, skipping, second, second], "Anna Lindt, Anna Lint")[0]
    assert segments == [(0, 3, " Anna Lindt came home."), (3, 6, " Then Anna Lindt slept well.")]


def test_a_prompt_that_keeps_costing_words_is_set_aside_with_a_warning():
    segments, warnings, _ = transcribe(speech(0, 6), [PLAIN, [0, " Well.", 6], [" well.", 6], [" well.", 6]], "Anna")
    assert "".join(each[2] for each in segments) == PLAIN[1] + PLAIN[4] and "prompt was not used" in warnings[0]


def languages(draft):
    return [(round(each.start), each.language, each.text) for each in draft.transcript.segments]


def test_a_change_of_language_is_found_within_the_window_before_one_in_another():
    draft = Draft(*transcriber(), speech(0, 16, pauses=[4, 8, 12]))
    play(draft.write(None), [[("de", 0.99), 0, " Eins, zwei.", 16]])
    play(draft.revise("de", "de"), [])
    phrases = [[("de", 0.97)], [("ru", 0.4)], [("en", 0.99)], [("en", 0.98)]]
    play(draft.revise("de", "en"), [*phrases, [0, " Eins.", 8], [0, " Two.", 8]])
    assert (languages(draft), draft.last_language) == ([(0, "de", " Eins."), (8, "en", " Two.")], "en")


def test_a_word_or_two_keep_the_language_around_them():
    draft = Draft(*transcriber(), speech(40, 41))
    play(draft.write(None), [[("ko", 0.95), 0, " Ya.", 1]])
    play(draft.revise("de", None), [[0, " Ja.", 1]])
    assert languages(draft) == [(40, "de", " Ja.")]
