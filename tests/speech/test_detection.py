"""From samples to windows: levels, the speech detector, and where windows are cut."""

import tracemalloc

import numpy as np
import pytest

from seqserve.audio import stretches
from seqserve.audio.decoding import Recording
from seqserve.audio.detector import SpeechDetector, any_sound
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


@pytest.mark.parametrize(("levels", "wanted"), [([100, 150, 150, 100], 600 * 16000), ([128] * 4, 0)])
def test_a_long_recording_is_never_in_memory_whole(levels, wanted):
    data = wav(bytes(levels) * 1000 * 600, rate=4000, width=1)  # 38 MB as samples
    tracemalloc.start()
    try:
        found = cut(stretches.find(Recording(data, 16000, 3600).read(), any_sound(320), 320), 1500)
        assert sum(len(each.samples) for each in found if each) == wanted
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()
