"""A sound file's bytes as the samples that a player would play, with silence where its timestamps leave a gap."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from seqserve.audio import headers
from seqserve.audio.containers import ADVICE, choose_track, opened
from seqserve.audio.features import Samples
from seqserve.audio.mixing import NO_SAMPLES, Mixer
from seqserve.errors import InvalidRequest, TooLarge

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream, Packet
    from av.container import InputContainer

_JITTER_S = 0.1  # a timestamp that is no further ahead leaves no gap
_RESTART_S = 0.5  # one that is further behind starts a new count, as where files were joined
_SPLICE_S = 600  # and so does one that is further ahead, in a format whose clock may jump
_SPLICED_FORMATS = ("mpeg", "mpegts", "ogg")


class _Timeline:
    """Lays a track's packets or frames end to end, in seconds from the start of the container."""

    def __init__(self, container: "InputContainer", stream: "AudioStream") -> None:
        self.end = 0.0
        self._origin = (container.start_time or 0) / 1e6
        self._tick = float(stream.time_base or 0)
        self._may_jump = container.format.name in _SPLICED_FORMATS

    def place(self, timestamp: int | None, seconds: float) -> float:
        """Returns the gap before it."""
        gap = 0.0 if timestamp is None else timestamp * self._tick - self._origin - self.end
        if gap < -_RESTART_S or (self._may_jump and gap > _SPLICE_S):
            self._origin += gap
            gap = 0.0
        gap = gap if gap > _JITTER_S else 0.0
        self.end += gap + seconds
        return gap


class Recording:
    def __init__(self, data: bytes, sample_rate: int, max_seconds: float, track: int | None = None) -> None:
        self._data, self._track = data, track
        self._rate = sample_rate
        self._max_seconds = max_seconds
        self._count = 0
        self._is_damaged = False
        self.warnings: list[str] = []

    @property
    def duration(self) -> float:
        """The seconds decoded so far."""
        return self._count / self._rate

    def read(self) -> Iterator[Samples]:
        """Mono samples in small chunks, some empty so that the caller can pause. Raises InvalidRequest or TooLarge."""
        yield from self._measure()
        for part in headers.parts(self._data):
            with opened(*part) as container:
                stream, began = choose_track(container, self._track)[0], self.duration
                for samples in self._samples(container, stream):
                    self._count += len(samples)
                    self._check(self.duration)
                    yield samples
                found = self.duration - began
                stated = headers.stated_seconds(part.data, container, stream, found)
            if found < min(stated - 1, 0.98 * stated):
                self.warnings.append(
                    f"The file is cut short: it holds {self.duration:.1f} of its {began + stated:.1f} seconds."
                )
            elif headers.ends_within_a_page(part.data):
                self.warnings.append(f"The file is cut short: it breaks off after {self.duration:.1f} seconds.")
        if not self._count:
            fault = "is too damaged to be decoded" if self._is_damaged else "holds no sound"
            raise InvalidRequest(f"The file {fault}; {ADVICE}.")

    def _measure(self) -> Iterator[Samples]:
        """A first pass that decodes nothing, so that a refusal is quick."""
        earlier = 0.0
        for part in headers.parts(self._data):
            with opened(*part) as container:
                stream, notices = choose_track(container, self._track)
                timeline, read = _Timeline(container, stream), 0
                for packet in filter(None, _packets(container, stream)):
                    timeline.place(packet.pts, float((packet.duration or 0) * (stream.time_base or 0)))
                    read = max(read, (packet.pos or 0) + packet.size)
                    self._check(earlier + timeline.end - 1)  # an encoder's padding counts here
                    yield NO_SAMPLES
                earlier += timeline.end
                self.warnings += notices
                if headers.has_unread_sound(part.data, container.format.name, read):
                    self.warnings.append(
                        f"The file goes on after the {earlier:.1f} seconds that its header states, and the rest was "
                        "not read; if it is several files joined, send each."
                    )
            yield NO_SAMPLES

    def _samples(self, container: "InputContainer", stream: "AudioStream") -> Iterator[Samples]:
        import av

        timeline, mixer = _Timeline(container, stream), Mixer(self._rate)
        for packet in _packets(container, stream):
            frames = None if packet is None else _decode(packet)
            if frames is None and not self._is_damaged:  # it is skipped, as media players do
                self._is_damaged = True
                self.warnings.append(f"The file is damaged at {timeline.end:.1f} s; words may be missing.")
            for frame in frames or ():
                if gap := timeline.place(frame.pts, frame.samples / (frame.sample_rate or 1)):
                    yield mixer.flush()
                    for left in range(round(gap * self._rate), 0, -self._rate):
                        yield np.zeros(min(left, self._rate), np.float32)
                try:
                    yield mixer.add(frame)
                except (av.FFmpegError, ValueError):
                    raise InvalidRequest("The sound's channels cannot be mixed; convert it to mono.") from None
            if not frames:
                yield NO_SAMPLES
        yield mixer.flush()

    def _check(self, seconds: float) -> None:
        if seconds > self._max_seconds:
            raise TooLarge(f"The recording is longer than the limit of {self._max_seconds:g} seconds; split it.")


def _packets(container: "InputContainer", stream: "AudioStream") -> Iterator["Packet[AudioStream] | None"]:
    """The last is None if the container breaks off."""
    import av

    try:
        yield from container.demux(stream)
    except (av.FFmpegError, ValueError, OSError, IndexError):
        yield None


def _decode(packet: "Packet[AudioStream]") -> list["AudioFrame"] | None:
    """None if the packet is damaged."""
    import av

    try:
        return packet.decode()
    except (av.FFmpegError, ValueError):
        return None
