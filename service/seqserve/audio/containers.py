"""Open an upload with FFmpeg, which is given nothing but those bytes to read, and choose its sound track."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from seqserve.errors import InvalidRequest, Unavailable

if TYPE_CHECKING:
    from av import AudioStream
    from av.container import InputContainer

ADVICE = "send WAV, MP3, FLAC, Ogg, M4A, a video, or another file that FFmpeg plays"

# Playlists, scripts and other formats that name further files or addresses. No protocol is allowed them either.
_INDIRECT_FORMATS = {
    *("hls", "dash", "webm_dash_manifest", "concat", "imf", "sdp", "rtp", "rtsp", "sap"),
    *("avisynth", "vapoursynth", "lavfi", "sbg", "image2", "vobsub", "mlv"),
}
_SIGNATURES = (b"WAVE", b"AIFF", b"ftyp", b"OggS", b"fLaC", b"\x1aE\xdf\xa3")  # within a file's first 12 bytes
# With FFmpeg's small packets, handing them to Python is most of the work. It looks for DTS in the first so many.
_WAV_OPTIONS = {"max_size": "65536", "max_probe_packets": "1"}
_MAX_LISTED_TRACKS, _MAX_LABEL_CHARS = 8, 40


@contextmanager
def opened(data: bytes, options: dict[str, str]) -> Iterator["InputContainer"]:
    """`options` are the demuxer's. Raises InvalidRequest."""
    try:
        import av
    except ImportError:
        raise Unavailable("This server cannot decode sound; install seqserve[audio].") from None

    options = options | _allowed() | (_WAV_OPTIONS if data.startswith(b"WAVE", 8) else {})
    try:
        container = av.open(io.BytesIO(data), "r", container_options=options, metadata_errors="ignore")
    except (av.FFmpegError, ValueError, OSError):  # FFmpeg's own messages would not help a user
        if any(signature in data[:12] for signature in _SIGNATURES):
            raise InvalidRequest("The file is damaged or cut short, so that its header cannot be read.") from None
        raise InvalidRequest(f"The file is {'not a sound file' if data else 'empty'}; {ADVICE}.") from None
    with container:
        yield container


def choose_track(container: "InputContainer", wanted: int | None) -> tuple["AudioStream", list[str]]:
    """The wanted track, or else the one that a player takes, with a warning that names the others."""
    tracks = container.streams.audio
    if not tracks:
        raise InvalidRequest(f"The file has no sound; {ADVICE}.")
    listed = ", ".join(_describe(number, track) for number, track in enumerate(tracks[:_MAX_LISTED_TRACKS]))
    if wanted is not None and wanted >= len(tracks):
        raise InvalidRequest(f"The file has no sound track {wanted}; it has {listed}.")
    defaults = (number for number, track in enumerate(tracks) if track.disposition & type(track.disposition).default)
    chosen = next(defaults, 0) if wanted is None else wanted
    if not tracks[chosen].codec_context:
        raise InvalidRequest(f"The codec of sound track {chosen} is not supported; convert it to FLAC or MP3.")
    notice = f"The file has {len(tracks)} sound tracks: {listed}. Track {chosen} was read; `track` chooses another."
    return tracks[chosen], [notice] if wanted is None and len(tracks) > 1 else []


def _describe(number: int, track: "AudioStream") -> str:
    labels = [track.metadata.get(key, "und")[:_MAX_LABEL_CHARS] for key in ("language", "title")]
    label = ", ".join(filter(str.isprintable, (each for each in labels if each != "und")))
    return f"{number} ({label})" if label else str(number)


@cache
def _allowed() -> dict[str, str]:
    """Every format that is whole in itself and every decoder of sound, but no device and no decoder of pictures."""
    import av

    formats = [av.ContainerFormat(name) for name in av.formats_available if name not in _INDIRECT_FORMATS]
    decoders = []
    for name in av.codecs_available:
        with suppress(ValueError):  # it only encodes
            decoders += [name] * (av.Codec(name, "r").type == "audio")
    return {
        "format_whitelist": ",".join(each.name for each in formats if each.is_input and not each.no_file),
        "codec_whitelist": ",".join(decoders),
        "protocol_whitelist": "none",
    }
