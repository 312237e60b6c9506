"""A file is heard as a player plays it: its timeline, its default track, and all of its sound."""

import struct

import numpy as np
import pytest

from seqserve.audio.decoding import Recording
from seqserve.errors import InvalidRequest, TooLarge
from tests.speech.test_audio import decoded, likeness, wav
from tests.support.media import Track, muxed
from tests.support.whisper import encoded, tones

HUM = (0.3 * np.sin(np.arange(32000) / 7)).astype(np.float32)  # two seconds


def sounding(samples):
    """When each stretch of sound starts and ends."""
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(1) > 0.05
    return (np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 100).tolist()


def pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


@pytest.mark.parametrize(("format", "codec"), [("matroska", "flac"), ("mp4", "aac"), ("mpegts", "mp2"), ("nut", "mp2")])
def test_sound_that_starts_after_the_picture_keeps_its_time(format, codec):
    samples, recording = decoded(muxed(format, [Track({3: HUM}, codec)], video_seconds=6))
    assert sounding(samples) == pytest.approx([3, 5], abs=0.1) and not recording.warnings


@pytest.mark.parametrize(("format", "codec"), [("matroska", "flac"), ("mp4", "aac"), ("mpegts", "mp2")])
def test_a_hole_in_the_timestamps_is_silence(format, codec):
    samples, recording = decoded(muxed(format, [Track({0: HUM, 9: HUM}, codec)]))
    assert sounding(samples) == pytest.approx([0, 2, 9, 11], abs=0.12) and not recording.warnings


def test_time_counts_from_the_containers_start_and_goes_on_where_its_clock_starts_again():
    late = muxed("matroska", [Track({50: HUM}, "flac")])
    broadcasts = [muxed("mpegts", [Track({start: HUM}, "mp2")]) for start in (70, 5, 5000)]
    assert (decoded(late)[1].duration, decoded(late)[1].warnings) == (pytest.approx(2, abs=0.01), [])
    assert decoded(b"".join(broadcasts))[1].duration == pytest.approx(6, abs=0.2)


def test_a_hole_counts_towards_the_limit_before_anything_is_decoded():
    recording = Recording(muxed("matroska", [Track({0: HUM, 90000: HUM}, "flac")]), 16000, 3600)
    with pytest.raises(TooLarge):
        list(recording.read())
    assert recording.duration == 0


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1), (0, 1, -1), (1, -0.8)])
def test_channels_do_not_cancel(signs):
    samples = decoded(wav(pcm(np.outer(tones(3), signs)), channels=len(signs)))[0]
    assert np.abs(samples) == pytest.approx(np.abs(tones(3)) * np.abs(signs).mean(), abs=1e-3)


def test_the_default_track_is_read_and_the_others_are_named():
    data = muxed("matroska", [Track({0: HUM}, title="Commentary"), Track({0: tones(2)}, is_default=True)])
    samples, recording = decoded(data)
    assert samples == pytest.approx(tones(2), abs=1e-3)
    assert recording.warnings == [
        "The file has 2 sound tracks: 0 (Commentary), 1. Track 1 was read; `track` chooses another."
    ]
    chosen = Recording(data, 16000, 60, track=0)
    assert np.concatenate(list(chosen.read())) == pytest.approx(HUM, abs=1e-3) and not chosen.warnings
    with pytest.raises(InvalidRequest, match=r"no sound track 2; it has 0 \(Commentary\), 1"):
        list(Recording(data, 16000, 60, track=2).read())


@pytest.mark.parametrize("stated", [0, 8000, 8002])
def test_a_wav_is_read_beyond_a_header_that_says_too_little(stated):
    data = bytearray(wav(pcm(tones(3))))
    data[4:8], data[40:44] = struct.pack("<I", stated + 36), struct.pack("<I", stated)
    assert decoded(bytes(data))[0] == pytest.approx(tones(3), abs=1e-3)


def test_wav_files_end_to_end_are_all_read():
    samples, recording = decoded(wav(pcm(HUM)) + wav(bytes([128]) * 8001, 8001, width=1) + encoded(HUM))
    assert sounding(samples) == pytest.approx([0, 2, 3, 5], abs=0.02) and not recording.warnings


@pytest.mark.parametrize("tag", [b"LIST" + struct.pack("<I", 9000), b"ID3\x04\0\0\0\0\x46\x28"], ids=["LIST", "ID3"])
def test_tags_after_a_wav_are_not_sound(tag):
    recording = decoded(wav(pcm(HUM)) + tag + b"\x55" * 9000)[1]
    assert (recording.duration, recording.warnings) == (2, [])


@pytest.mark.parametrize(
    "kind", [("aiff", "pcm_s16be"), ("ipod", "aac"), ("w64", "pcm_s16le"), ("ogg", "libopus"), ("webm", "libopus")]
)
def test_other_files_end_to_end_are_read_or_named(kind):
    recording = decoded(encoded(HUM, *kind) + encoded(tones(3), *kind))[1]
    assert recording.duration > 4.9 or "the rest was not read" in recording.warnings[0]


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        *(("mpegts", "aac"), ("mpeg", "mp2"), ("au", "pcm_mulaw"), ("avi", "libmp3lame"), ("asf", "wmav2")),
        *(("flv", "aac"), ("wv", "wavpack"), ("voc", "pcm_s16le"), ("caf", "alac"), ("wav", "g722")),
    ],
)
def test_what_ffmpeg_reads_from_bytes_is_taken(format, codec):
    samples, recording = decoded(muxed(format, [Track({0: tones(3)}, codec)]))
    assert likeness(np.pad(samples, (600, 0)), tones(3)) == pytest.approx(1, abs=0.15) and not recording.warnings


def test_gsm_in_wav_is_taken():
    """A block of 65 bytes is 320 samples, whatever its bits."""
    blocks = np.random.default_rng(0).bytes(65 * 50)
    form = struct.pack("<4sIHHIIHHHH", b"fmt ", 20, 0x31, 1, 8000, 1625, 65, 0, 2, 320)
    body = b"WAVE" + form + b"data" + struct.pack("<I", len(blocks)) + blocks
    samples, recording = decoded(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert (recording.duration, recording.warnings) == (2, []) and samples.std() > 0.01


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"hello", "not a sound file"),
        (np.random.default_rng(0).bytes(50000), "not a sound file"),
        (wav(b""), "holds no sound"),
        (muxed("matroska", [], video_seconds=1), "has no sound"),
        (wav(pcm(HUM)).replace(b"\x10\0\0\0\x01\0", b"\x10\0\0\0\x77\x77", 1), "codec"),
    ],
    ids=["empty", "text", "noise", "no samples", "only a picture", "an unknown codec"],
)
def test_only_a_damaged_file_is_called_damaged(data, words):
    with pytest.raises(InvalidRequest, match=words) as refusal:
        decoded(data)
    assert "damaged" not in str(refusal.value)
