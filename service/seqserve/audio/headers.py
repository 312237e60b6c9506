"""What a file's header says of its length, against what the file holds. FFmpeg believes the header."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from seqserve.errors import TooLarge

if TYPE_CHECKING:
    from av import AudioStream
    from av.container import InputContainer

_UNKNOWN_SIZE_BYTES = 0x7FFF0000  # a WAV that was written to a pipe claims this or more
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # which taggers append to any file
_MAX_CHUNKS, _MAX_JOINED_FILES = 100, 10_000
_OGG_HEADER_BYTES = 27
_MIN_UNREAD_BYTES = 2048  # less is padding
_SIZED_FORMATS = ("aiff", "au", "caf", "w64", "wav")  # their header alone says where the sound ends


class Part(NamedTuple):
    """A file within an upload."""

    data: bytes
    options: dict[str, str]  # for its demuxer


def parts(data: bytes) -> Iterator[Part]:
    """Each of several WAV files end to end, or else the one file. A WAV that outlasts its header is read to its end."""
    start = 0
    for _ in range(_MAX_JOINED_FILES):
        end = _end_of_chunks(data, start) if _is_wav(data, start) else len(data)
        following = next((at for at in (end, end - 1) if at > start and _is_wav(data, at)), None)  # padded or not
        if following is None:
            goes_on = len(data) - end > _MIN_UNREAD_BYTES and not data.startswith(_TAGS, end)
            yield Part(data[start:], {"ignore_length": "1"} if goes_on else {})
            return
        yield Part(data[start:following], {})
        start = following
    raise TooLarge(f"The file is over {_MAX_JOINED_FILES} WAV files end to end; convert it to one.")


def has_unread_sound(data: bytes, format: str, read: int) -> bool:
    """Whether more than tags and padding follows the last packet, which ends at the byte `read`."""
    if not read or len(data) - read <= _MIN_UNREAD_BYTES or _is_wav(data, 0):
        return False
    if format.startswith("mov"):
        return data.find(data[4:12], read) >= 0  # the start of another such file
    rest = data[read : read + 16].lstrip(b"\0")
    is_metadata = rest.startswith(_TAGS) or (_CHUNK_NAME.match(rest) and not rest.startswith(data[:4]))
    return format in _SIZED_FORMATS and not is_metadata


def stated_seconds(data: bytes, container: "InputContainer", stream: "AudioStream", decoded: float) -> float:
    """How long the header says the sound is, or 0. `decoded` is how long it was found to be."""
    if container.format.name == "wav":  # FFmpeg goes by the file's size
        size = int.from_bytes(data[4:8], "little")
        return decoded * size / len(data) if size < _UNKNOWN_SIZE_BYTES and _is_wav(data, 0) else 0
    if container.format.name in ("mp3", "aac") and not stream.start_time:  # no header, so a guess by the bit rate
        return 0
    if container.format.name in ("mpeg", "mpegts"):  # a guess by the last timestamp
        return 0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return ((container.duration or 0) - (container.start_time or 0)) / 1e6 if len(container.streams) == 1 else 0


def ends_within_a_page(data: bytes) -> bool:
    """Whether an Ogg file, which states no length, breaks off. A missing end-of-stream flag would not prove it."""
    at = 0
    while data.startswith(b"OggS", at):
        sizes = at + _OGG_HEADER_BYTES  # its last byte counts them
        body = sizes + sum(data[sizes - 1 : sizes])
        at = body + sum(data[sizes:body])
    return at > len(data)


def _is_wav(data: bytes, start: int) -> bool:
    return data.startswith(b"RIFF", start) and data.startswith(b"WAVE", start + 8)


def _end_of_chunks(data: bytes, start: int) -> int:
    """Where the well-formed chunks of a WAV file end."""
    at = start + 12
    for _ in range(_MAX_CHUNKS):
        end = at + 8 + (size := int.from_bytes(data[at + 4 : at + 8], "little"))
        if not _CHUNK_NAME.match(data, at) or _is_wav(data, at):
            break
        if end > len(data):  # cut short, if it is the sound; otherwise samples that look like a chunk's name
            return len(data) if data.startswith(b"data", at) else at
        at = end + size % 2
    return at
