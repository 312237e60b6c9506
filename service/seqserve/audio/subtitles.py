"""Segments as SRT and WebVTT. What was said stays text: it opens no tag, cue or timing line."""

import html
import re
from collections.abc import Iterable

from seqserve.contracts.speech import Segment

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"  # scripts

_SRT_MARKUP = re.compile(r"<(?=[/\w])|\{(?=\\)|--(?=>)")


def srt(segments: Iterable[Segment]) -> str:
    """SRT has no escapes, so a word joiner, which has no width, breaks up what would be markup."""
    cues = (_cue(each, ",", _SRT_MARKUP.sub("\\g<0>\u2060", each.text)) for each in segments)
    return "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))


def vtt(segments: Iterable[Segment]) -> str:
    return "WEBVTT\n\n" + "".join(_cue(each, ".", html.escape(each.text, quote=False)) for each in segments)


def clock(seconds: float, point: str = ".") -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"


def _cue(segment: Segment, point: str, text: str) -> str:
    return f"{clock(segment.start, point)} --> {clock(segment.end, point)}\n{' '.join(text.split())}\n\n"
