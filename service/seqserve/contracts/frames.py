"""Messages on a socket: MessagePack, each after its length."""

import hashlib
from typing import Any, Generic, TypeVar

import msgspec

from seqserve.contracts.context import DEFAULT_CONTEXT
from seqserve.contracts.messages import FRAME_LENGTH, Job

Message = TypeVar("Message")

_encoder = msgspec.msgpack.Encoder()


def frame(message: msgspec.Struct) -> bytearray:
    buffer = bytearray(FRAME_LENGTH.size)
    _encoder.encode_into(message, buffer, FRAME_LENGTH.size)
    FRAME_LENGTH.pack_into(buffer, 0, len(buffer) - FRAME_LENGTH.size)
    return buffer


def fingerprint(job: Job) -> bytes:
    """The same for jobs that differ in nothing but their ids and contexts."""
    plain = msgspec.structs.replace(job, id=0, context=DEFAULT_CONTEXT)
    return hashlib.blake2b(_encoder.encode(plain), digest_size=20).digest()


class Frames(Generic[Message]):
    """Turns bytes, cut anywhere, back into messages of the given types."""

    def __init__(self, types: Any) -> None:
        self._decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(types)
        self._buffer = bytearray()

    @property
    def is_midway(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes | memoryview) -> list[Message]:
        self._buffer += data
        messages, start = [], 0
        with memoryview(self._buffer) as view:
            while (body := start + FRAME_LENGTH.size) <= len(view):
                end = body + FRAME_LENGTH.unpack_from(view, start)[0]
                if end > len(view):
                    break
                messages.append(self._decoder.decode(view[body:end]))
                start = end
        del self._buffer[:start]
        return messages
