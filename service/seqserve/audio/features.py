"""The log-mel spectrogram that Whisper was trained on."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqserve.contracts.messages import NamedTensors, Tensor
from seqserve.store.manifest import Audio

Samples = NDArray[np.float32]  # one channel, from -1 to 1

_BLOCK_FRAMES = 256  # frames transformed at once, in double precision
_DYNAMIC_RANGE_DECADES = 8  # powers of ten kept below the loudest value


def log_mel(samples: Samples, audio: Audio, positions: int) -> NamedTensors:
    """The spectrogram of the samples, padded with silence to `positions` encoder positions."""
    frames = positions * audio.FRAMES_PER_POSITION
    padded = np.pad(np.pad(samples, (0, frames * audio.hop - len(samples))), audio.frame // 2, "reflect")
    audible_frames = min((len(samples) + audio.frame) // audio.hop + 1, frames)  # later frames hold only zeros
    hann = np.hanning(audio.frame + 1)[:-1]
    stretches = sliding_window_view(padded, audio.frame)[:: audio.hop][:audible_frames]
    power = np.empty((audio.frame // 2 + 1, audible_frames), np.float32)  # [bins, frames]
    for start in range(0, audible_frames, _BLOCK_FRAMES):
        spectrum = np.fft.rfft(stretches[start : start + _BLOCK_FRAMES] * hann)
        power[:, start : start + _BLOCK_FRAMES] = (spectrum.real**2 + spectrum.imag**2).T
    mel = np.zeros((audio.mels, frames), np.float32)
    # A band has few bins, and one matrix product would wake BLAS's threads, which spin on the workers' cores.
    for band, (bins, weights) in zip(mel, _filters(audio.mels, audio.sample_rate, audio.frame), strict=True):
        band[:audible_frames] = (weights * power[bins]).sum(0)
    levels = np.log10(np.maximum(mel, 1e-10))
    features = (np.maximum(levels, levels.max() - _DYNAMIC_RANGE_DECADES) + 4) / 4
    return NamedTensors(positions, {"features": Tensor("FP32", list(features.shape), features.tobytes())})


@cache
def _filters(mels: int, sample_rate: int, frame: int) -> list[tuple[NDArray[np.intp], Samples]]:
    """Each band's bins and their weights: triangles of one area, up to 8 kHz on Slaney's scale.

    That scale is linear up to 1 kHz, which is 15, and then rises by 27 for each factor of 6.4.
    """
    scale = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), mels + 2)
    edges = np.where(scale < 15, scale * 1000 / 15, 1000 * 6.4 ** ((scale - 15) / 27))
    hertz = np.fft.rfftfreq(frame, 1 / sample_rate)
    triangles = [np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in sliding_window_view(edges, 3)]
    return [(np.flatnonzero(each), each[each > 0, None].astype(np.float32)) for each in triangles]
