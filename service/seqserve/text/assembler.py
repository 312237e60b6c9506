"""A text's translation, put together in order as its segments finish in any order."""

from collections import deque
from dataclasses import dataclass
from io import StringIO

import regex

from seqserve.contracts.schema import FlaggedSpan
from seqserve.text.checking.faults import Fault, flags
from seqserve.text.marked import UNSPACED
from seqserve.text.steps import Candidates

# Chinese sentences follow each other without a space, and their English translations must not.
_UNSPACED_END = regex.compile(rf"[{UNSPACED}。！？，、；：」』）]")
_SPACED_END = regex.compile(rf"(?V1)[\w.!?,;:\"”’)--{UNSPACED}]")
_MAX_LISTED_SEGMENTS = 10


@dataclass(slots=True)
class Pending:
    """A segment's position in the text, which waits for its translation."""

    ending: str  # its source's last character
    result: Candidates | None = None


class Assembler:
    """Joins kept text and translated segments in order. Finished parts are stored as plain text, to save memory."""

    def __init__(self, ranks: int = 1, max_flagged: int = 1000) -> None:
        """`ranks` is the number of texts to build: the translation and its alternatives."""
        self._texts = [StringIO() for _ in range(ranks)]
        self._pending: deque[str | Pending] = deque()
        self._segments = self._given = self._given_flagged = 0
        self._needs_space = False
        self._max_flagged = max_flagged
        self._numbers: dict[Fault, list[int]] = {}  # the numbers of the first segments with each fault
        self.faults: dict[Fault, int] = {}  # how many segments have each
        self.flagged: list[FlaggedSpan] = []

    def keep(self, text: str) -> None:
        if text:
            self._pending.append(text)
            self._settle()

    def reserve(self, source: str) -> Pending:
        self._pending.append(place := Pending(source[-1:]))
        return place

    def fill(self, place: Pending, result: Candidates) -> None:
        place.result = result
        self._settle()

    def delta(self) -> tuple[str, list[FlaggedSpan]]:
        """The text that has become final since the last call, and its flagged sentences."""
        best = self._texts[0]
        if best.tell() == self._given:
            return "", []
        best.seek(self._given)
        text, flagged = best.read(), self.flagged[self._given_flagged :]
        self._given, self._given_flagged = self._given + len(text), len(self.flagged)
        return text, flagged

    def texts(self) -> list[str]:
        """The best first. A segment with fewer alternatives than the others repeats its best."""
        return [text.getvalue() for text in self._texts]

    def warnings(self) -> list[str]:
        return [fault.warning(self._listed(fault)) for fault in Fault if fault in self.faults] if self.faults else []

    def _settle(self) -> None:
        pending = self._pending
        while pending and (isinstance(part := pending[0], str) or part.result):
            pending.popleft()
            if isinstance(part, str):
                self._write([part])
                self._needs_space = False
            elif part.result:
                self._add(part.ending, part.result)

    def _add(self, source_ending: str, result: Candidates) -> None:
        if self._needs_space:
            self._write([" "])
        start, ending = self._texts[0].tell(), result.texts[0][-1:]
        self._write(result.texts)
        self._needs_space = ending != source_ending and bool(
            _UNSPACED_END.match(source_ending) and _SPACED_END.match(ending)
        )
        self._segments += 1
        for fault in result.faults:
            self.faults[fault] = self.faults.get(fault, 0) + 1
            if self.faults[fault] <= _MAX_LISTED_SEGMENTS:
                self._numbers.setdefault(fault, []).append(self._segments)
        if result.faults and len(self.flagged) < self._max_flagged:
            self.flagged.append(FlaggedSpan(start=start, end=self._texts[0].tell(), flags=flags(result.faults)))

    def _write(self, texts: list[str]) -> None:
        for rank, text in enumerate(self._texts):
            text.write(texts[rank if rank < len(texts) else 0])

    def _listed(self, fault: Fault) -> str:
        numbers, count = self._numbers[fault], self.faults[fault]
        rest = f" and {count - len(numbers)} more" if count > len(numbers) else ""
        return f"segment{'s' if count > 1 else ''} {', '.join(map(str, numbers))}{rest} of {self._segments}"
