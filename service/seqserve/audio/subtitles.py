"""Cues as SRT and WebVTT. What was said stays text: it opens no tag, cue or timing line."""

import html
import re
from collections.abc import Iterable

from seqserve.contracts.speech import Cue

_SRT_MARKUP = re.compile(r"<(?=[/\w])|\{(?=\\)|--(?=>)")


def srt(cues: Iterable[Cue]) -> str:
    """SRT has no escapes, so a word joiner, which has no width, breaks up what would be markup."""
    blocks = (_block(each, ",", _SRT_MARKUP.sub("\\g<0>\u2060", each.text)) for each in cues)
    return "".join(f"{number}\n{block}" for number, block in enumerate(blocks, 1))


def vtt(cues: Iterable[Cue]) -> str:
    return "WEBVTT\n\n" + "".join(_block(each, ".", html.escape(each.text, quote=False)) for each in cues)


def clock(seconds: float, point: str = ".") -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"


def _block(cue: Cue, point: str, text: str) -> str:
    return f"{clock(cue.start, point)} --> {clock(cue.end, point)}\n{text}\n\n"
