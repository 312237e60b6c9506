"""Decode with a prompt, and lose no speech to it.

Whisper takes a prompt for the text before the window, so it skips words that the prompt holds. An output without the
prompt shows where.
"""

from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from seqserve.audio.windows import Window
from seqserve.tasks.transcribe import words
from seqserve.tasks.transcribe.passes import Output, Pass, Whisper

_MAX_ATTEMPTS = 3
_MIN_LIKENESS = 0.3  # the share of words that two outputs have in common
_SLACK_STEPS = 15  # between two outputs' timestamps for one pause
_MIN_SKIPPED_LETTERS = 10  # a smaller difference may be the prompt's own spelling, or its way with fillers


class _Skip(NamedTuple):
    at: int  # among the prompted tokens
    opening: int  # how many of the plain tokens end with the first skipped word


def prompted(whisper: Whisper, window: Window, plain: Output) -> Pass[Output | None]:
    """An output that skips nothing of `plain`, though it may stop early. None if the model gives no such output."""
    opening = 0
    for _ in range(_MAX_ATTEMPTS):
        output = yield from whisper.decode(window, plain.guess.language, None, True, plain.tokens[:opening])
        if output.repeats:
            return None
        output.log_probs[:opening] = plain.log_probs[:opening]
        output.guess, output.no_speech = plain.guess, plain.no_speech
        if not (skip := _first_skip(whisper, plain, output)):
            return output
        stamps = whisper.speech.timestamp_ids
        # What is closed before the skipped speech begins is kept, and the rest is decoded as a window of its own.
        begins = max((token for token in plain.tokens[: skip.opening] if token in stamps), default=0)
        safe = range(stamps.start + 1, min(begins + _SLACK_STEPS, stamps.start + window.steps))
        closings = [at for at in range(1, skip.at) if output.tokens[at] in safe and output.tokens[at - 1] not in stamps]
        if closings:
            kept = output.tokens[: closings[-1] + 1]
            return replace(output, tokens=kept, log_probs=output.log_probs[: len(kept)], stops_short=True)
        opening = max(skip.opening, opening + 1)
    return None


def _first_skip(whisper: Whisper, plain: Output, output: Output) -> _Skip | None:
    heard, written = words.split(whisper, plain.tokens), words.split(whisper, output.tokens)
    before, after = ([_letters(word.text) for word in each] for each in (heard, written))
    named = {_letters(word.text) for word in words.split(whisper, whisper.prompt)}
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    if matcher.ratio() < _MIN_LIKENESS and 2 * len(output.tokens) > len(plain.tokens):
        return None  # written another way throughout, as in another script, so the words cannot be compared
    for change, first, last, start, end in matcher.get_opcodes():
        missing, instead = len("".join(before[first:last])), len("".join(after[start:end]))
        is_long = missing - instead >= _MIN_SKIPPED_LETTERS and missing > 2 * instead
        if is_long or (change == "delete" and missing and (not first or named.issuperset(before[first:last]))):
            return _Skip(written[start].first if start < len(written) else len(output.tokens), heard[first].last)
    return None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
