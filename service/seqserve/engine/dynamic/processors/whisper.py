"""Whisper's logits processors, with the results of those in transformers."""

import math
from functools import partial
from itertools import dropwhile

from seqserve.contracts.whisper import LANGUAGE_CONFIDENCE, NO_SPEECH
from seqserve.engine.dynamic.processors.base import LogitsProcessor, Reader, Rule
from seqserve.runtimes.arrays import ArrayOps
from seqserve.runtimes.graph import Array
from seqserve.store.manifest import Generation


class SpeechStart(LogitsProcessor):
    """Reads the probability of no speech, and the likeliest language, from the logits after the start token."""

    def reader(self, history: list[int]) -> Reader | None:
        return self._read if not self.outputs and history[-1] == self.generation.start else None

    def _read(self, logits: Array, arrays: ArrayOps) -> int | None:
        speech = self.generation.speech
        assert speech
        self.outputs[NO_SPEECH] = [math.exp(float(logits[speech.no_speech]) - _log_total(logits, arrays))]
        languages = list(speech.languages.values())
        return languages[int(logits[languages].argmax())] if languages else None


class LanguageConfidence(LogitsProcessor):
    """Reads the likeliest language's share of all languages' probability, from the same logits."""

    def reader(self, history: list[int]) -> Reader | None:
        return self._read if not self.outputs and history[-1] == self.generation.start else None

    def _read(self, logits: Array, arrays: ArrayOps) -> None:
        assert self.generation.speech
        among = logits[list(self.generation.speech.languages.values()) or [0]]
        self.outputs[LANGUAGE_CONFIDENCE] = [math.exp(float(among.max()) - _log_total(among, arrays))]


class Timestamps(LogitsProcessor):
    """Each piece of text stands between two timestamps, and time never runs backwards."""

    def reader(self, history: list[int]) -> None:
        self._history = history

    def rule(self, generated: list[int]) -> Rule:
        assert self.generation.speech
        stamps, prefix = self.generation.speech.timestamp_ids, self._history[: len(self._history) - len(generated)]
        opening = dropwhile(lambda token: token not in stamps, prefix)
        return partial(_restrict_timestamps, [*opening, *generated], self.generation)


def _restrict_timestamps(generated: list[int], generation: Generation, logits: Array, arrays: ArrayOps) -> None:
    speech, end = generation.speech, generation.ends[0]
    assert speech
    stamps = speech.timestamp_ids
    zero, added = stamps.start, stamps.stop  # the first timestamp, and the first word after the last
    logits[speech.no_timestamps] = -math.inf
    if not generated:
        logits[:zero] = logits[added:] = -math.inf
        if speech.latest_first_timestamp is not None:
            logits[zero + speech.latest_first_timestamp + 1 :] = -math.inf
        return
    latest = next((token for token in reversed(generated) if token in stamps), zero - 1)
    if generated[-1] not in stamps:  # within a piece, which takes some time
        logits[zero : latest + 1] = -math.inf
    elif len(generated) == 1 or generated[-2] in stamps:  # a piece has just opened
        logits[zero:added] = -math.inf
        return
    else:  # a piece has just closed: the next one opens, or the output ends
        logits[:end] = logits[zero:latest] = logits[added:] = -math.inf
    best_text = max(float(each.max()) for each in (logits[:zero], logits[added:]) if len(each))
    if _log_total(logits[zero:added], arrays) > best_text:
        logits[:zero] = logits[added:] = -math.inf


def _log_total(logits: Array, arrays: ArrayOps) -> float:
    peak = float(logits.max())
    return peak + math.log(float(arrays.xp.exp(logits - peak).sum())) if math.isfinite(peak) else peak
