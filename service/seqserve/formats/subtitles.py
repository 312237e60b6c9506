"""SRT and WebVTT. The lines of a sentence are translated together, and the words shared among them again."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import regex

from seqserve.formats import markup, messages, rewrapping
from seqserve.formats.base import NEWLINE, Entry, Format, Options, Parts, broken, limit
from seqserve.text import languages
from seqserve.text.marked import CLOSE, OPEN, POINT, SPAN, Marked
from seqserve.text.splitting import sentences
from seqserve.text.units import PLAIN

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[,.:](\d{1,3}))?"
_TIMING = regex.compile(rf"\s*+{_TIME}\s*+-->\s*+{_TIME}(?:\s.*)?")
_LIKE_TIMING = regex.compile(r"-->|^\s*+\d++:\d\d[\d:,.]*+\s*+[-–—>]++\s*+\d++:\d\d")
_NOT_CUE = regex.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?!\S)")
_MARKUP = regex.compile(
    r"(?P<point>(?:</c>)?<\d[\d:.]{0,20}><c>|(?<=<\d[\d:.]{0,20}><c>[^<>]{0,99})</c>"  # live captions' timed words
    r"|<\d[\d:.]{0,20}>|\{\\[^{}]{0,200}\}|<rt\b[^<>]{0,99}>[^<>]{0,200}</rt>)"
    r"|(?P<tag></?[a-zA-Z][^<>]{0,300}>)|&#?\w{1,30};"
    r"|(?P<sound>\[(?=[A-Z]{2,40}\])|(?<=\[[A-Z]{2,40})\])"  # which elsewhere would be a placeholder
)
_LEADING = regex.compile(rf"[\s{POINT}{OPEN}♪♫]*+(?P<speaker>[-–—](?!\d)\s*+|>>\s*+)?")
_TRAILING = regex.compile(rf"(?r)[\s{POINT}{CLOSE}♪♫]*+")
_ENDS = regex.compile(rf"(?r)(?:[\p{{Sentence_Terminal}}…\])♪♫][\"'”’»{CLOSE}]*+)")
_ENDS_INSIDE = regex.compile(r"[.!?]\S{0,9} ")
_NEW_SPEAKER = regex.compile(r"[\[(♪♫]|\p{Lu}[\p{Lu}\d .]{1,30}:")
_CONTINUES = regex.compile(rf"[{OPEN}\"'“‘]*+(?:(?P<small>\p{{Ll}})|I\b)")
_CAPITALISED = regex.compile(r"\p{Lu}'?\p{Ll}|I \p{Ll}")

_STYLE = regex.compile(r"\{\\[^{}]{0,200}\}")
_WORD = regex.compile(r"\p{L}++")
_OPENERS = {"a", "an", "and", "but", "he", "how", "it", "let", "no", "she", "so", "that", "the", "there", "they"}
_OPENERS |= {"this", "we", "what", "when", "where", "who", "why", "yes", "you"}

_MAX_LINES = 200_000
_MAX_LINE_CHARS = 10_000
_MAX_PAUSE_S = 2.5  # seconds between two cues of one sentence
_MAX_GROUP_LINES = 16  # lines
_MAX_GROUP_CHARS = 400  # characters; captions that a machine wrote have no full stops


class _Cue(NamedTuple):
    name: str
    begins: float
    ends: float


class _Line(NamedTuple):
    """The words of a line, without the dash and the tags that stand around them all."""

    cue: _Cue
    start: int
    end: int
    marked: Marked
    is_new: bool  # another speaker's, a sound's description, or a sentence that begins in mid-line
    is_fixed: bool  # it has marks that must stay in this cue
    style: str  # the position or the look that is set before it
    is_alone: bool  # it is a sound's description, or it rolls up from one cue into the next


def read(text: str, options: Options, is_vtt: bool) -> Parts:
    lines: list[_Line] = []
    language = languages.parse(messages.tag(options.source or "auto").replace("auto", "en")).language
    for cue, start, written in _cue_lines(text, is_vtt):
        if cue and (line := _line(cue, start, written)).marked.text:
            lines += _divided(line, language)
        limit(len(lines), _MAX_LINES, "lines and sentences")
        yield ""
    lines = _with_rolling(lines)
    # A word that the file also has in small letters is no name, so with a capital it begins a sentence.
    openers = _OPENERS | {word for line in lines for word in _WORD.findall(line.marked.text) if word.islower()}
    is_punctuated = _is_punctuated(lines)
    done = 0
    for group in _sentences(lines, is_punctuated, openers):
        joined = Marked.join(part for line in group for part in (line.marked, Marked.of(" ")))[:-1]
        slots = [
            rewrapping.Slot(len(line.marked.text), text[before.end : line.start], line.cue is not before.cue)
            for before, line in pairwise([group[0], *group])
        ]
        finish, written = partial(rewrapping.share, slots), text[group[0].start : group[-1].end]
        yield text[done : group[0].start]
        yield Entry(joined, markup.SYNTAX if is_vtt else PLAIN, (group[0].cue.name,), finish, written)
        done = group[-1].end
    yield text[done:]


def _cue_lines(text: str, is_vtt: bool) -> Iterator[tuple[_Cue | None, int, str]]:
    """Every line with its position, and with its cue if it is that cue's text."""
    kind = "WebVTT" if is_vtt else "SRT"
    limit(max(text.count("\n"), text.count("\r")), _MAX_LINES, "lines")
    if is_vtt and not text.lstrip().startswith("WEBVTT"):
        raise broken(kind, 1, "it should begin with WEBVTT")
    lines, starts = NEWLINE.split(text), [0, *(found.end() for found in NEWLINE.finditer(text))]
    cue, is_remark, is_first = None, False, True  # whether the line is the first of its block
    for number, (start, (line, following)) in enumerate(zip(starts, pairwise([*lines, ""]), strict=True), 1):
        limit(len(line), _MAX_LINE_CHARS, "characters in one line")
        is_number, is_text = line.strip().isdecimal(), False
        if not line.strip():
            is_remark = False
        elif timing := _TIMING.fullmatch(line):
            cue, is_remark = _Cue(f"line {number + 1}", _seconds(timing, 1), _seconds(timing, 5)), False
        elif is_remark or (is_vtt and is_first and _NOT_CUE.match(line.lstrip())):
            is_remark = True
        elif _LIKE_TIMING.search(line) and (line.lstrip()[0].isdecimal() or is_first):
            raise broken(kind, number, f"the times should read 00:00:01{',.'[is_vtt]}000 --> 00:00:02{',.'[is_vtt]}500")
        elif (is_number or (is_first and is_vtt)) and _LIKE_TIMING.search(following[:_MAX_LINE_CHARS]):
            pass  # the cue's number or name
        elif not cue or (is_first and (is_number or (is_vtt and not lines[number - 2]))):
            raise broken(kind, number + (is_number and bool(following)), "a cue has no line with its times")
        else:
            is_text = True
        yield cue if is_text else None, start, line
        is_first = not line.strip()


def _seconds(timing: "regex.Match[str]", group: int) -> float:
    hours, minutes, seconds, fraction = (timing[group + index] or "0" for index in range(4))
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")


def _line(cue: _Cue, start: int, written: str) -> _Line:
    marked = Marked.of(written).shrink((*found.span(), _character(found)) for found in _MARKUP.finditer(written))
    leading = _LEADING.match(marked.text)
    trailing = leading and _TRAILING.match(marked.text, leading.end())
    assert leading and trailing
    first, last = leading.end(), trailing.start()
    pairs = rewrapping.elements(marked.text)
    for opening, closing in pairs.items():  # an element around only some of the words moves with them
        if first <= opening < last or first <= closing < last:
            first, last = min(first, opening), max(last, closing + 1)
    before, words = str(marked[:first]), marked[first:last]
    is_new = bool(leading["speaker"] or regex.search(r"<v[ .]|[♪♫]", before) or _NEW_SPEAKER.match(words.text))
    tags = sum(map(words.text.count, OPEN + CLOSE))
    is_fixed = POINT in words.text or tags > 2 * len(rewrapping.elements(words.text))
    start, style = start + len(before), "".join(_STYLE.findall(before))
    return _Line(cue, start, start + len(str(words)), words, is_new, is_fixed, style, before.endswith("["))


def _with_rolling(lines: list[_Line]) -> list[_Line]:
    """Live captions show a line again in the next cue. Translated alone, it is the same in both."""
    latest: dict[str, int] = {}
    for at, line in enumerate(lines):
        words = " ".join(line.marked.text.replace(POINT, "").split())
        first, latest[words] = latest.get(words), at
        if (
            first is not None
            and line.cue is not lines[first].cue
            and abs(line.cue.begins - lines[first].cue.ends) < 0.1
        ):
            lines[first], lines[at] = lines[first]._replace(is_alone=True), line._replace(is_alone=True)
    return lines


def _divided(line: _Line, language: str) -> Iterator[_Line]:
    """At the ends of sentences, so that each is shared only among the cues in which it is spoken."""
    text, start, done = line.marked.text, line.start, 0
    for _, end in sentences.sentences(text, language) if _ENDS_INSIDE.search(text) else ():
        words, following = line.marked[done:end], len(text) - len(text[end:].lstrip())
        if (
            end < following < len(text)
            and _ENDS.match(words.text)
            and words.text.count(OPEN) == words.text.count(CLOSE)
        ):
            yield line._replace(start=start, end=start + len(str(words)), marked=words)
            start, done, line = start + len(str(line.marked[done:following])), following, line._replace(is_new=True)
    yield line._replace(start=start, marked=line.marked[done:])


def _character(found: "regex.Match[str]") -> str:
    if found["tag"] or found["sound"]:
        return CLOSE if found[0].startswith(("</", "]")) else OPEN
    meaning = POINT if found["point"] else markup.prose(found[0]).text
    return SPAN if meaning in "\r\n" else meaning


def _is_punctuated(lines: list[_Line]) -> bool:
    """Whether sentences end with full stops. If not, as in songs, only a small letter shows that one goes on."""
    ends = [bool(_ENDS.match(line.marked.text)) for line in lines]
    capitals = sum(
        not end and bool(_CAPITALISED.match(line.marked.text)) for end, line in zip(ends, lines[1:], strict=False)
    )
    return 5 * sum(ends) > len(lines) and sum(ends) >= capitals


def _sentences(lines: list[_Line], is_punctuated: bool, openers: set[str]) -> Iterator[list[_Line]]:
    group: list[_Line] = []
    size = 0
    for line in lines:
        is_full = len(group) == _MAX_GROUP_LINES or (size > _MAX_GROUP_CHARS and line.cue is not group[-1].cue)
        if group and (is_full or not _continues(group, line, is_punctuated, openers)):
            yield group
            group, size = [], 0
        group.append(line)
        size += len(line.marked.text) + 1
    if group:
        yield group


def _continues(group: list[_Line], line: _Line, is_punctuated: bool, openers: set[str]) -> bool:
    last = group[-1]
    start = _CONTINUES.match(line.marked.text)
    is_lower_case = bool(start and (start["small"] or is_punctuated))
    is_abbreviated = regex.search(r"(?r)\b(?:Mrs?|Ms|Dr|St)\.\Z", last.marked.text)
    if last.is_alone or line.is_alone or (line.style and line.style != group[0].style):
        return False
    if line.is_new or (_ENDS.match(last.marked.text) and not is_abbreviated and not line.marked.text[0].islower()):
        return False
    if line.cue is last.cue and group[0].cue is last.cue:
        return True
    if line.is_fixed or any(each.is_fixed for each in group):
        return False
    if line.cue is last.cue:
        return True
    is_near = line.cue.begins - last.cue.ends <= _MAX_PAUSE_S
    is_title = last.marked.text.isupper() and not line.marked.text.isupper()
    first = "".join(_WORD.findall(line.marked.text)[:1])
    is_opener = first.istitle() and (first.lower() in openers or [first] == _WORD.findall(group[0].marked.text)[:1])
    is_apart = is_title or group[0].style != line.style or is_opener
    return is_near and (is_lower_case or last.marked.text.endswith(",") or (is_punctuated and not is_apart))


def _outline(text: str, options: Options, is_vtt: bool) -> Iterator[object]:
    """Every line that is not a cue's text: numbers, times and notes."""
    return (not cue and line.strip() for cue, _, line in _cue_lines(text, is_vtt))


SRT = Format(partial(read, is_vtt=False), (".srt",), "application/x-subrip", outline=partial(_outline, is_vtt=False))
VTT = Format(partial(read, is_vtt=True), (".vtt",), "text/vtt", outline=partial(_outline, is_vtt=True))
