"""A text's translation, put together in order as its segments finish in any order."""

import regex

from seqserve.text.marked import UNSPACED
from seqserve.text.segment import Output, join

# Chinese sentences follow each other without a space, and their English translations must not.
_UNSPACED_END = regex.compile(rf"[{UNSPACED}。！？，、；：」』）]")
_SPACED_END = regex.compile(rf"(?V1)[\w.!?,;:\"”’)--{UNSPACED}]")


class Document:
    def __init__(self) -> None:
        self._parts: list[Output | None] = []
        self._sources: dict[int, str] = {}  # each segment's last character, by its place in `_parts`
        self._given = 0

    def keep(self, text: str) -> None:
        if text:
            self._parts.append(Output([text]))

    def reserve(self, source: str) -> int:
        """A place for a segment's result."""
        self._sources[len(self._parts)] = source[-1:]
        self._parts.append(None)
        return len(self._parts) - 1

    def fill(self, place: int, result: Output) -> None:
        """Call it only once the whole text has been kept or reserved."""
        ending = result.texts[0][-1:]
        touches_next = place + 1 in self._sources and ending != self._sources[place]
        if touches_next and _UNSPACED_END.match(self._sources[place]) and _SPACED_END.match(ending):
            result = result._replace(texts=[text + " " for text in result.texts])
        self._parts[place] = result

    def delta(self) -> str:
        """The text that has become final since the last call."""
        settled = []
        while self._given < len(self._parts) and (part := self._parts[self._given]):
            settled.append(part.texts[0])
            self._given += 1
        return "".join(settled)

    def result(self) -> Output:
        return join([part for part in self._parts if part])

    def warnings(self) -> list[str]:
        """They name segments by number, and never quote them."""
        results = [self._parts[place] for place in self._sources]
        cut = [number for number, result in enumerate(results, 1) if result and result.cut]
        empty = [number for number, result in enumerate(results, 1) if result and result.empty]
        faults = (
            (cut, "was cut at its length limit; raise max_new_tokens, or try num_beams if it repeats itself"),
            (empty, "was empty, so the source stands in its place; rephrase it, or try num_beams"),
        )
        return [
            f"The translation of {_listed(numbers)} of {len(results)} {fault}." for numbers, fault in faults if numbers
        ]


def _listed(numbers: list[int]) -> str:
    rest = f" and {len(numbers) - 10} more" if numbers[10:] else ""
    return f"segment{'s' if numbers[1:] else ''} {', '.join(map(str, numbers[:10]))}{rest}"
