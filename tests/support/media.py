"""Containers with several tracks, a picture, and timestamps of a test's choosing."""

import io
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

RATE = 16000


class Track(NamedTuple):
    sounds: dict  # samples, by the second at which they start
    codec: str = "flac"
    is_default: bool = False
    title: str = ""


def muxed(format, tracks, video_seconds=0):
    file, packets = io.BytesIO(), []
    with av.open(file, "w", format=format) as container:
        if video_seconds:
            video = container.add_stream("mpeg4", rate=2, width=32, height=32)
        streams = [container.add_stream(each.codec, rate=RATE, layout="mono", bit_rate=64000) for each in tracks]
        for track, stream in zip(tracks, streams, strict=True):
            stream.disposition = int(track.is_default)
            stream.metadata.update({"title": track.title} if track.title else {})
        container.start_encoding()
        for number in range(2 * video_seconds):
            picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            picture.pts = number
            packets += video.encode(picture)
        packets += video.encode(None) if video_seconds else []
        for track, stream in zip(tracks, streams, strict=True):
            size = stream.codec_context.frame_size or 1024
            for second, samples in track.sounds.items():
                for at in range(0, len(samples), size):
                    frame = av.AudioFrame.from_ndarray(samples[None, at : at + size], format="flt", layout="mono")
                    frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), round(second * RATE) + at
                    packets += stream.encode(frame)
            packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return file.getvalue()
