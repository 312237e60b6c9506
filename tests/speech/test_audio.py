"""Sound files to samples."""

import io
import struct
import wave

import numpy as np
import pytest

from seqserve.audio.decoding import Recording
from seqserve.errors import InvalidRequest, TooLarge
from tests.support.whisper import encoded, tones


def decoded(data, limit=600):
    recording = Recording(data, 16000, limit)
    return np.concatenate(list(recording.read())), recording


def wav(frames, rate=16000, channels=1, width=2):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes(frames)
    return file.getvalue()


def likeness(found, wanted):
    """The correlation at the best shift: some encoders put silence first."""
    return np.correlate(np.pad(found, (0, 2000)), wanted[:8000])[:2000].max() / np.square(wanted[:8000]).sum()


@pytest.mark.parametrize(
    ("format", "codec", "rate", "layout"),
    [
        ("wav", "pcm_s16le", 8000, "mono"),
        ("wav", "pcm_s24le", 96000, "5.1"),
        ("wav", "pcm_mulaw", 8000, "mono"),
        ("mp3", "libmp3lame", 44100, "stereo"),
        ("flac", "flac", 22050, "stereo"),
        ("ogg", "libopus", 48000, "mono"),
        ("ipod", "aac", 44100, "stereo"),
        ("webm", "libopus", 48000, "stereo"),
    ],
)
def test_every_format_gives_the_same_sound(format, codec, rate, layout):
    samples, recording = decoded(encoded(tones(1.5, rate=rate), format, codec, rate, layout))
    assert likeness(samples, tones(1.5)) == pytest.approx(1, abs=0.1)
    assert recording.duration == pytest.approx(1.5, abs=0.06)
    assert not recording.warnings


@pytest.mark.parametrize("channels", [1, 2, 11])
def test_channels_are_averaged_exactly(channels):
    levels = np.random.default_rng(0).integers(-30000, 30000, (5000, channels), np.int16)
    assert decoded(wav(levels.tobytes(), channels=channels))[0] == pytest.approx(levels.mean(1) / 32768, abs=1e-6)


def test_joined_files_may_differ_in_rate_and_channels():
    parts = [encoded(tones(1, rate=r), "adts", "aac", r, layout) for r, layout in [(44100, "stereo"), (16000, "mono")]]
    assert decoded(b"".join(parts))[1].duration == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    "data",
    [
        b"RIFF\xff\xff\xff\xffWAVEfmt ",
        encoded(tones(), "ipod", "aac")[:3000],
        encoded(np.full(1000, np.nan, np.float32)),
    ],
    ids=["header", "half an m4a", "not numbers"],
)
def test_a_broken_file_is_refused(data):
    with pytest.raises(InvalidRequest, match="damaged"):
        decoded(data)


@pytest.mark.parametrize(
    "kind", [("flac", "flac"), ("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("webm", "libopus"), ("ogg", "libopus")]
)
def test_a_file_that_was_cut_short_gives_what_it_has_and_a_warning(kind):
    data = encoded(tones(7), *kind)
    _, recording = decoded(data[: len(data) // 2])
    assert 2 < recording.duration < 4
    assert "cut short" in recording.warnings[-1]


@pytest.mark.parametrize(
    "script",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{0}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {0.name}\n",
        "{0}",
        "file:{0}",
    ],
)
def test_a_file_that_an_upload_names_is_not_opened(script, tmp_path, monkeypatch):
    (path := tmp_path / "private.mp3").write_bytes(encoded(tones(), "mp3", "libmp3lame"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidRequest, match="not a sound file"):
        decoded(script.format(path).encode())


def test_a_recording_past_the_limit_is_refused_before_any_of_it_is_decoded():
    recording = Recording(encoded(np.zeros(40 * 16000, np.float32), "flac", "flac"), 16000, 30)
    with pytest.raises(TooLarge, match="limit of 30 seconds"):
        list(recording.read())
    assert recording.duration == 0


def test_a_rate_that_would_stretch_a_few_bytes_over_hours_is_refused():
    data = bytearray(wav(bytes(400)))
    data[24:32] = struct.pack("<II", 1, 2)
    with pytest.raises(InvalidRequest, match="sample rate is 1 Hz"):
        decoded(bytes(data))
