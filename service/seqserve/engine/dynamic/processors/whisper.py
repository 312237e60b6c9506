"""Whisper's logits processors, with the results of those in transformers."""

import math
from functools import partial

from seqserve.contracts.whisper import NO_SPEECH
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


class Timestamps(LogitsProcessor):
    """Each piece of text stands between two timestamps, and time never runs backwards."""

    def rule(self, generated: list[int]) -> Rule:
        return partial(_restrict_timestamps, generated, self.generation)


def _restrict_timestamps(generated: list[int], generation: Generation, logits: Array, arrays: ArrayOps) -> None:
    speech, end = generation.speech, generation.ends[0]
    assert speech
    zero = speech.no_timestamps + 1
    logits[speech.no_timestamps] = -math.inf
    if not generated:
        logits[:zero] = -math.inf
        if speech.latest_first_timestamp is not None:
            logits[zero + speech.latest_first_timestamp + 1 :] = -math.inf
        return
    latest = max(generated)
    if generated[-1] < zero:  # within a piece, which takes some time
        logits[zero : latest + 1] = -math.inf
    elif len(generated) == 1 or generated[-2] >= zero:  # a piece has just opened
        logits[zero:] = -math.inf
        return
    else:  # a piece has just closed: the next one opens, or the output ends
        logits[:end] = logits[zero:latest] = -math.inf
    if _log_total(logits[zero:], arrays) > float(logits[:zero].max()):
        logits[:zero] = -math.inf


def _log_total(logits: Array, arrays: ArrayOps) -> float:
    peak = float(logits.max())
    return peak + math.log(float(arrays.xp.exp(logits - peak).sum())) if math.isfinite(peak) else peak
