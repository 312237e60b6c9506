"""One job's tokens as an output of `generate`. Workers never see text, so stop strings are found here."""

from bisect import bisect_left
from collections.abc import Sequence

from seqserve.contracts.messages import GenerateJob, Hypothesis
from seqserve.contracts.schema import Alternative, GenerateRequest, Output
from seqserve.inference.model import GeneratingModel

_CONTEXT = 4  # tokens before one that may change how it is spelt: a character has up to four bytes


class Writer:
    """What `add` and `finish` return adds up to the output's text."""

    def __init__(self, request: GenerateRequest, model: GeneratingModel, job: GenerateJob, warnings: list[str]) -> None:
        self._request, self._tokenizer, self._job, self._warnings = request, model.tokenizer, job, warnings
        self._stops, self._skip = request.stops, request.skip_special_tokens
        is_forced = job.first is not None or model.manifest.generation.forced_first is not None
        self._given = len(job.prefix) + is_forced if job.prefix else 0  # tokens, in which no stop string counts
        self._sent = 0
        self.tokens: list[int] = []
        self.has_stopped = False

    def add(self, tokens: list[int]) -> str:
        """Text that may be the start of a stop string is held back."""
        if self.has_stopped:
            return ""
        self.tokens += tokens
        text = self._tokenizer.settled(self.tokens, self._skip)
        if self._stops and self._find_stop(self.tokens, text) is not None:
            self.has_stopped = True
            return ""
        return self._unsent(text[: len(text) - max((_overlap(text, stop) for stop in self._stops), default=0)])

    def finish(self, hypotheses: Sequence[Hypothesis]) -> tuple[str, Output]:
        best, *others = map(self._alternative, hypotheses)
        return self._unsent(best.text), Output(**best.__dict__, alternatives=others, warnings=self._warnings)

    def _unsent(self, text: str) -> str:
        delta = text[self._sent :]
        self._sent += len(delta)
        return delta

    def _alternative(self, hypothesis: Hypothesis) -> Alternative:
        tokens, reason = hypothesis.tokens, hypothesis.finish_reason
        score, log_probs = hypothesis.score, hypothesis.log_probs
        text = self._decode(tokens)
        if self._stops and self._find_stop(tokens, text) is not None:
            count = bisect_left(range(len(tokens)), True, key=lambda end: self._holds_stop(hypothesis.tokens[:end]))
            tokens, reason = tokens[:count], "stop"
            text = self._decode(tokens)
            text = text[: self._find_stop(tokens, text)]
            if log_probs is not None:
                log_probs = log_probs[:count]
                score = sum(log_probs) / max(count - self._given, 1) ** self._job.search.length_penalty
        return Alternative(
            text=text,
            token_ids=tokens,
            score=score,
            token_log_probs=log_probs,
            token_texts=self._spellings(tokens) if self._request.token_texts else None,
            finish_reason=reason,
        )

    def _decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, self._skip)

    def _holds_stop(self, tokens: list[int]) -> bool:
        return self._find_stop(tokens, self._decode(tokens)) is not None

    def _find_stop(self, tokens: list[int], text: str) -> int | None:
        start = len(self._decode(tokens[: self._given])) if self._given else 0
        return min((place for stop in self._stops if (place := text.find(stop, start)) >= 0), default=None)

    def _spellings(self, tokens: list[int]) -> list[str]:
        """What each token adds to the text, with special tokens spelt out."""
        spellings = []
        for place in range(len(tokens)):
            before, after = (
                self._tokenizer.spell(tokens[max(place - _CONTEXT, 0) : end], skip_special=False).rstrip("\ufffd")
                for end in (place, place + 1)
            )
            spellings.append(after[len(before) :])
        return spellings


def _overlap(text: str, stop: str) -> int:
    """The length of the longest end of `text` with which `stop` begins."""
    return next((size for size in range(min(len(stop) - 1, len(text)), 0, -1) if text.endswith(stop[:size])), 0)
