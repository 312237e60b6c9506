"""From samples to windows: levels, the speech detector, and where windows are cut."""

import tracemalloc

import numpy as np
import pytest

from seqserve.audio import levels, stretches
from seqserve.audio.decoding import Recording
from seqserve.audio.detector import SpeechDetector, any_sound
from seqserve.audio.omissions import Omissions
from seqserve.audio.windows import cut
from tests.speech.test_audio import wav
from tests.support.whisper import music, noise, sound

VOICE = sound(3.2)


def windows(*parts, detect=None):
    chunks = np.array_split(np.concatenate(parts, dtype=np.float32), 99)
    return list(filter(None, cut(stretches.find(chunks, detect or SpeechDetector(16000, 320), 320), 1500)))


def seconds(window):
    """Where each of its stretches starts and ends."""
    return [sample / 16000 for span in window.stretches(0, window.steps) for sample in window.place(*span)]


@pytest.mark.parametrize("decibels", [-75, -55, -35, -15])
def test_noise_is_not_speech_at_any_level(decibels):
    assert windows(noise(12, decibels)) == []


def test_music_is_at_most_doubtful_and_is_kept_apart_from_speech():
    *doubtful, speech = windows(music(10, seed=2), VOICE)
    assert all(each.is_doubtful for each in doubtful) and not speech.is_doubtful
    assert seconds(speech) == pytest.approx([9.8, 13.2], abs=0.25)


def test_long_pauses_are_left_out_and_short_ones_kept():
    [window] = windows(noise(7, -60), VOICE, noise(0.6, -60), VOICE, noise(40, -60), VOICE, noise(5, -60))
    assert seconds(window) == pytest.approx([6.8, 14.5, 53.8, 57.7], abs=0.3)


def test_ordinary_speech_reaches_the_model_unchanged():
    [window] = windows(samples := np.concatenate([noise(0.3, -60), VOICE[:-77]]))
    assert np.array_equal(window.samples, samples) and seconds(window) == [0, len(samples) / 16000]


@pytest.mark.parametrize(("gain", "offset"), [(1e-3, 0), (2e-4, 0.01), (30000, 0)])
def test_sound_is_brought_to_an_ordinary_level(gain, offset):
    [window] = windows(VOICE * gain + offset)
    assert 0.2 < np.ptp(window.samples) / 2 < 2.5 and np.corrcoef(window.samples, VOICE)[0, 1] > 0.98


def test_the_hiss_of_a_pause_is_not_made_to_swell():
    samples = np.concatenate([VOICE, np.random.default_rng(0).normal(0, 1e-3, 96000), VOICE], dtype=np.float32)
    assert np.array_equal(np.concatenate(list(levels.leveled(levels.in_blocks([samples], 7680)))), samples)


@pytest.mark.parametrize("delay", range(0, 2048, 512))
def test_a_short_word_is_found_wherever_it_falls_among_the_frames_that_are_skipped(delay):
    [window] = windows(VOICE, noise(4 + delay / 16000, -55), sound(0.32, seed=1), noise(2, -55))[-1:]
    assert seconds(window)[-1] > 7.5


def test_a_window_is_cut_at_its_deepest_pause_and_not_at_a_later_gap_between_syllables():
    samples = np.random.default_rng(0).normal(0, 0.1, 40 * 16000)
    samples[24 * 16000 :][:8000] /= 100
    samples[29 * 16000 :][:4800] /= 15
    assert 24 < seconds(windows(samples, detect=any_sound(320))[0])[1] < 24.5


def test_windows_meet_in_pauses_and_hold_every_sample_once():
    random = np.random.default_rng(0)
    words = [(random.normal(0, 0.1, random.integers(3000, 40000)), random.normal(0, 1e-3, 3200)) for _ in range(120)]
    samples = np.concatenate([part for pair in words for part in pair], dtype=np.float32)
    found = windows(samples, detect=any_sound(320))
    assert np.array_equal(np.concatenate([each.samples for each in found]), samples)
    starts = [each.place(0, 1)[0] for each in found[1:]]
    assert starts == np.cumsum([len(each.samples) for each in found])[:-1].tolist()
    assert all(20 * 16000 <= len(each.samples) <= 30 * 16000 for each in found[:-1])
    assert all(np.abs(samples[start - 500 : start + 500]).max() < 0.01 for start in starts)


@pytest.mark.parametrize(("pattern", "wanted"), [([100, 150, 150, 100], 600 * 16000), ([128] * 4, 0)])
def test_a_long_recording_is_never_in_memory_whole(pattern, wanted):
    data = wav(bytes(pattern) * 1000 * 600, rate=4000, width=1)  # 38 MB as samples
    tracemalloc.start()
    try:
        found = cut(stretches.find(Recording(data, 16000, 3600).read(), any_sound(320), 320), 1500)
        assert sum(len(each.samples) for each in found if each) == wanted
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


def omitted(*parts):
    """What stands out beside the windows that the detector is sure of."""
    omissions = Omissions(320)
    for window in windows(*omissions.measure(parts)):
        if not window.is_doubtful:
            omissions.exclude(window)
    return [second for span in omissions.spans() for second in span]


def test_a_tune_that_was_left_out_is_found_at_any_level_of_the_recording():
    parts = [VOICE, noise(3, -60), music(6, seed=2), noise(3, -60), VOICE]
    for gain in (1, 0.01):
        assert omitted(*(gain * part for part in parts)) == pytest.approx([6.2, 12.2], abs=1)
    assert omitted(music(6, seed=2)) == pytest.approx([0, 6], abs=0.5)


@pytest.mark.parametrize(
    "between",
    [
        noise(8, -22),
        noise(8, -50) + 0.2 * np.sign(np.sin(np.arange(128000) * 2 * np.pi * 59.7 / 16000)),
        np.zeros(128000),
        music(8, seed=2) / 30,
        np.concatenate([noise(3, -60), noise(0.8, -15), noise(3, -60)]),
    ],
    ids=["a loud fan", "a buzz", "silence", "music far away", "a door"],
)
def test_what_fills_ordinary_pauses_is_no_omission(between):
    assert omitted(VOICE, between, VOICE) == []
