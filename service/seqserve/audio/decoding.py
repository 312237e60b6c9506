"""A sound file's bytes as samples, through PyAV. FFmpeg is given nothing but those bytes to read."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from seqserve.audio.features import Samples
from seqserve.errors import InvalidRequest, TooLarge, Unavailable

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream

# Playlists and scripts, which name other files, are not among these. Nor is any picture or video decoded.
_CONTAINERS = "wav,w64,aiff,caf,mp3,aac,flac,ogg,mov,matroska,amr"
_CODECS = ("pcm_", "adpcm_", "mp2", "mp3", "aac", "flac", "alac", "vorbis", "opus", "libopus", "ac3", "eac3", "amr")
_UNKNOWN_SIZE_BYTES = 0x7FFF0000  # a WAV that was written to a pipe claims this or more
_SAMPLE_RATES_HZ = range(1000, 768001)
_ADVICE = "send WAV, MP3, FLAC, Ogg, M4A or WebM"
_NO_SAMPLES: Samples = np.zeros(0, np.float32)


class Recording:
    def __init__(self, data: bytes, sample_rate: int, max_seconds: float) -> None:
        self._data = data
        self._rate = sample_rate
        self._max_seconds = max_seconds
        self._count = 0
        self.warnings: list[str] = []

    @property
    def duration(self) -> float:
        """The seconds decoded so far."""
        return self._count / self._rate

    def read(self) -> Iterator[Samples]:
        """Mono samples in small chunks, some empty so that the caller can pause. Raises InvalidRequest or TooLarge."""
        with _open(self._data) as stream:  # a first pass that decodes nothing, so that a refusal is quick
            ticks, tick = 0, float(stream.time_base or 0)
            for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
                ticks += packet.duration or 0
                self._check(ticks * tick - 1)  # an encoder's padding counts here
                yield _NO_SAMPLES
        with _open(self._data) as stream:
            for samples in _resampled(self._frames(stream), self._rate):
                self._count += len(samples)
                self._check(self.duration)
                yield samples
            stated = self._stated_duration(stream)
        if not self._count:
            raise InvalidRequest(f"The file is empty, or too damaged to be decoded; {_ADVICE}.")
        if self.duration < min(stated - 1, 0.98 * stated):
            self.warnings.append(f"The file is cut short: it holds {self.duration:.1f} of its {stated:.1f} seconds.")

    def _frames(self, stream: "AudioStream") -> Iterator["AudioFrame | None"]:
        """Decode the packets. A damaged one is skipped with a warning, as media players do."""
        import av

        for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
            try:
                yield from packet.decode() or [None]
            except av.InvalidDataError:
                if not self.warnings:
                    self.warnings.append(f"The file is damaged at {self.duration:.1f} s; words may be missing.")
                yield None

    def _stated_duration(self, stream: "AudioStream") -> float:
        """What the header says, or 0."""
        container: Any = stream.container
        if container.format.name == "wav":  # FFmpeg goes by the file's size
            size = int.from_bytes(self._data[4:8], "little")
            return (
                self.duration * size / len(self._data)
                if size < _UNKNOWN_SIZE_BYTES and b"RIFF" in self._data[:4]
                else 0
            )
        if container.format.name in ("mp3", "aac") and not stream.start_time:  # no header, so a guess by the bit rate
            return 0
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        return float(container.duration or 0) / 1e6 if len(container.streams) == 1 else 0

    def _check(self, seconds: float) -> None:
        if seconds > self._max_seconds:
            raise TooLarge(f"The recording is longer than the limit of {self._max_seconds:g} seconds; split it.")


@contextmanager
def _open(data: bytes) -> Iterator["AudioStream"]:
    """The first audio stream."""
    try:
        import av
    except ImportError:
        raise Unavailable("This server cannot decode sound; install seqserve[audio].") from None

    options = {"format_whitelist": _CONTAINERS, "codec_whitelist": _decoders(), "protocol_whitelist": "none"}
    try:
        with av.open(io.BytesIO(data), "r", container_options=options, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise InvalidRequest(f"The file has no sound; {_ADVICE}.")
            stream = container.streams.audio[0]
            if not stream.codec_context or not stream.codec_context.name.startswith(_CODECS):
                raise InvalidRequest("The file's sound is in a codec that is not supported; convert it to FLAC or MP3.")
            yield stream
    except (av.FFmpegError, ValueError, OSError, IndexError):  # FFmpeg's own messages would not help a user
        raise InvalidRequest(f"The file is damaged, or is not a sound file; {_ADVICE}.") from None


@cache
def _decoders() -> str:
    import av

    return ",".join(name for name in av.codecs_available if name.startswith(_CODECS))


def _resampled(frames: Iterable["AudioFrame | None"], rate: int) -> Iterator[Samples]:
    """Resample to mono at `rate`. The input's rate and channels may change where files were concatenated."""
    import av

    resampler, known = av.AudioResampler(), None
    for frame in frames:
        converted = []
        if frame is not None:
            if frame.sample_rate not in _SAMPLE_RATES_HZ:
                raise InvalidRequest(f"The sample rate is {frame.sample_rate} Hz; it must be from 1 to 768 kHz.")
            if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != known:
                converted += resampler.resample(None)
                resampler, known = av.AudioResampler("flt", None, rate, frame_size=rate), shape
            frame.pts = None
            converted += resampler.resample(frame)
        yield _mixed(converted) if converted else _NO_SAMPLES
    yield _mixed(resampler.resample(None))


def _mixed(frames: list["AudioFrame"]) -> Samples:
    channels = [frame.to_ndarray().reshape(frame.samples, -1) for frame in frames if frame.samples]
    samples: Samples = np.concatenate([_NO_SAMPLES, *(each.sum(1) / np.float32(each.shape[1]) for each in channels)])
    if not np.abs(samples).max(initial=0) < 1e6:
        raise InvalidRequest("The file is damaged: it has samples that are not numbers, or far out of range.")
    return samples
