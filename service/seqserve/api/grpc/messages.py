"""From bytes to a protobuf message, unless it would be out of all proportion to them, and back."""

from typing import Any, TypeVar

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError, Message

from seqserve.api.exchange import MAX_INLINE_BYTES
from seqserve.api.values import Tally
from seqserve.contracts.cancellation import checkpoint
from seqserve.errors import InvalidRequest

Kind = TypeVar("Kind", bound=Message)
Outgoing = Message | list[bytes]  # or its pieces on the wire

_VARINT, _DELIMITED = 0, 2  # wire types
_FIXED_SIZES = {1: 8, 3: 0, 4: 0, 5: 4}  # of the other wire types
_AS_SENT = (Field.TYPE_BYTES, Field.TYPE_FLOAT, Field.TYPE_DOUBLE)  # they take no more memory than their bytes
_PIECE = 1 << 20


def parse(data: bytes, kind: type[Kind], max_values: int) -> Kind:
    """Raises TooLarge or InvalidRequest."""
    try:
        if 2 * len(data) > min(max_values, MAX_INLINE_BYTES):
            _count(memoryview(data), kind.DESCRIPTOR, Tally(max_values))
        return kind.FromString(data)
    except (DecodeError, IndexError, KeyError):
        raise InvalidRequest(f"The message is not a {kind.__name__}, or a string in it is not UTF-8.") from None


def field(message: Any, name: str, *pieces: bytes) -> list[bytes]:
    """A field of bytes, or a message, as it is sent. Large tensors go this way: protobuf would copy them four times."""
    head = bytearray()
    for value in message.DESCRIPTOR.fields_by_name[name].number << 3 | _DELIMITED, sum(map(len, pieces)):
        while value > 127:
            head.append(value & 127 | 128)
            value >>= 7
        head.append(value)
    return [bytes(head), *pieces]


def _count(data: memoryview, descriptor: Any, tally: Tally) -> None:
    """Follow the wire format. No request's type holds itself, so the depth is that of our protos."""
    at = 0
    while at < len(data):
        checkpoint()
        tally.add(objects=1)
        tag, at = _varint(data, at)
        if tag & 7 not in (_VARINT, _DELIMITED):
            at += _FIXED_SIZES[tag & 7]
            continue
        size, at = _varint(data, at)
        if tag & 7 == _VARINT:
            continue
        field, at = descriptor.fields_by_number.get(tag >> 3), at + size
        if not size or not field or field.type in _AS_SENT:
            continue
        if field.type == Field.TYPE_MESSAGE:
            _count(data[at - size : at], field.message_type, tally)
        elif field.type == Field.TYPE_STRING:
            tally.add(text_bytes=size)
        else:  # packed integers, each of which ends in a byte under 128
            for start in range(at - size, min(at, len(data)), _PIECE):
                tally.add(int(np.count_nonzero(np.frombuffer(data[start : min(start + _PIECE, at)], np.uint8) < 128)))


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise DecodeError
