"""One caller's large requests wait for each other, so that together they take little of the server's memory."""

import asyncio
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from seqserve.tasks.transcribe.task import one_of_many

SMALL = 4 << 10  # bytes that are never counted: a connection costs more, and a sentence must always get through
ORDERS = (256 << 10, 4 << 20)  # the largest body of each lane but the last
RAW = 8  # text takes so many times more memory to work on than sound or a binary tensor of its size
_LEAST_SOUND = 128 << 10  # what any recording counts, since the shortest takes a whole window
_FEW = 2  # recordings


def identify(headers: Mapping[str, str], address: str) -> int:
    """A key at an address, the same in every process. Whoever invents addresses counts as many callers."""
    forwarded = headers.get("x-forwarded-for", "").partition(",")[0]
    return zlib.crc32(ascii((headers.get("authorization"), forwarded or address)).encode())


def _weight(size: int, method: str | None) -> int:
    if method == "transcribe":
        return max(size // RAW, _LEAST_SOUND)
    return size // RAW if method == "predict" else size


@dataclass(slots=True)
class _Lane:
    free: int
    inside: dict[object, int] = field(default_factory=dict)
    oversize: object = None  # one request is let in beyond the room, so that any one fits
    waiting: OrderedDict[object, tuple[int, asyncio.Event]] = field(default_factory=OrderedDict)

    def advance(self) -> None:
        while self.waiting:
            holder, (weight, admitted) = next(iter(self.waiting.items()))
            if weight <= self.free:
                self.free -= weight
                self.inside[holder] = weight
            elif self.oversize is None:
                self.oversize = holder
            else:
                return
            del self.waiting[holder]
            admitted.set()


class Lanes:
    """Each caller has one for each order of size, so that no request waits for far larger ones."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lanes: dict[Hashable, _Lane] = {}
        self._places: dict[object, tuple[Hashable, int]] = {}  # each holder's lane and size

    async def enter(self, holder: object, caller: Hashable, size: int, method: str | None) -> None:
        """Wait until the request may have `size` bytes. It may ask again as it grows, and must `leave`.

        `method` is the facade's, or None for a body that is text whatever its method.
        """
        name = caller, sum(size > largest for largest in ORDERS)
        old_name, old_size = self._places.get(holder, (name, SMALL))
        if size <= old_size:
            return
        if name != old_name:
            self.leave(holder)
        lane = self._lanes.setdefault(name, _Lane(self._room))
        self._places[holder] = name, size
        if lane.oversize is not holder:
            is_inside = holder in lane.inside
            lane.free += lane.inside.pop(holder, 0)
            lane.waiting[holder] = _weight(size, method), (admitted := asyncio.Event())
            lane.waiting.move_to_end(holder, last=not is_inside)
            lane.advance()
            await admitted.wait()
            if method == "transcribe":
                one_of_many.set(len(lane.inside) > _FEW)

    def leave(self, holder: object) -> None:
        if place := self._places.pop(holder, None):
            lane = self._lanes[place[0]]
            lane.free += lane.inside.pop(holder, 0)
            lane.oversize = None if lane.oversize is holder else lane.oversize
            lane.waiting.pop(holder, None)
            lane.advance()
            if not lane.inside and lane.oversize is None:
                del self._lanes[place[0]]
