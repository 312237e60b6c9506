"""Decoded frames of any rate and layout as one channel at the model's rate."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from seqserve.audio.features import Samples
from seqserve.errors import InvalidRequest

if TYPE_CHECKING:
    from av import AudioFrame, AudioResampler

NO_SAMPLES: Samples = np.zeros(0, np.float32)

_SAMPLE_RATES_HZ = range(1000, 768001)
_OPPOSED_CORRELATION = -0.25  # below this, a channel is taken to be wired the wrong way round


class Mixer:
    """The rate and the channels may change from frame to frame, as they do where files were joined."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._resampler: AudioResampler | None = None
        self._shape: tuple[str, str, int] | None = None
        self._inverted: set[int] = set()  # channels

    def add(self, frame: "AudioFrame") -> Samples:
        """The samples that are ready, which come about a second at a time. Raises InvalidRequest."""
        import av

        if frame.sample_rate not in _SAMPLE_RATES_HZ:
            raise InvalidRequest(f"The sample rate is {frame.sample_rate} Hz; it must be from 1 to 768 kHz.")
        shape = (frame.format.name, frame.layout.name, frame.sample_rate)
        earlier = NO_SAMPLES if shape == self._shape else self.flush()
        if not self._resampler:
            self._resampler, self._shape = av.AudioResampler("flt", None, self._rate, frame_size=self._rate), shape
        frame.pts = None
        return self._mix(earlier, self._resampler.resample(frame))

    def flush(self) -> Samples:
        resampler, self._resampler = self._resampler, None
        return self._mix(NO_SAMPLES, resampler.resample(None) if resampler else [])

    def _mix(self, earlier: Samples, frames: list["AudioFrame"]) -> Samples:
        blocks = [self._average(each.to_ndarray().reshape(each.samples, -1).T) for each in frames if each.samples]
        return np.concatenate([earlier, *blocks]) if blocks else earlier

    def _average(self, channels: NDArray[np.generic]) -> Samples:
        """A channel that would cancel those before it is inverted, until it agrees with them again."""
        total, *others = block = np.array(channels, np.float32, order="C")  # [channels, samples]
        if not np.abs(block).max() < 1e6:
            raise InvalidRequest("The file is damaged: it has samples that are not numbers, or far out of range.")
        for number, channel in enumerate(others):
            product, spread = ((total - total.mean()) * channel).mean(), total.std() * channel.std()
            if product < _OPPOSED_CORRELATION * spread:
                self._inverted.add(number)
            elif product > 0:
                self._inverted.discard(number)
            total += -channel if number in self._inverted else channel
        return np.asarray(total / len(block))
