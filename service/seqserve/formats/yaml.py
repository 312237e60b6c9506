"""YAML catalogues. Only string values are translated, each in its own style where that can hold the translation."""

import json
import textwrap
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from sys import intern

import regex
import yaml

from seqserve.formats import nested
from seqserve.formats.base import NEWLINE, Format, Member, Options, Parts, broken, limit, line_of, newline_of
from seqserve.formats.nested import Scalar, String

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_EVENTS = 500_000
_RESOLVER = yaml.resolver.Resolver()
_STRING = "tag:yaml.org,2002:str"
_PROPERTIES = regex.compile(r"(?:[&!]\S*+\s++(?:#[^\r\n]*+\s++)*+){0,2}")
_BLOCK = regex.compile(r"([|>][^\r\n]*+)(?:[ ]*+[\r\n]++)*+( *+)")
_UNPRINTABLE = regex.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_DASH = regex.compile(r"(?r)-\s+")
_SYMBOL = regex.compile(r":[\w.]++")  # Ruby's, which Rails reads as a reference to another key


@dataclass(slots=True)
class _Level:
    is_mapping: bool
    is_flow: bool
    is_key: bool  # it is a key itself, or inside one
    name: str | int = 0
    key: Scalar | None = None
    count: int = 0

    @property
    def wants_key(self) -> bool:
        return self.is_mapping and self.count % 2 == 0


def read(text: str, options: Options) -> Parts:
    strings: list[String] = []
    roots: list[Scalar] = []
    levels, newline = [_Level(False, False, False)], newline_of(text)  # the first is that of the documents
    try:
        for count, event in enumerate(yaml.parse(text, _LOADER)):
            limit(count, _MAX_EVENTS, "keys and values")
            level = levels[-1]
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                levels.append(_Level(is_mapping, bool(event.flow_style), level.is_key or level.wants_key))
                limit(len(levels) - 1, nested.MAX_DEPTH, "levels")
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                levels.pop()
            elif isinstance(event, yaml.ScalarEvent) and not level.is_key:
                scalar = _scalar(text, event, level.is_flow, newline)
                if level.wants_key:
                    level.key, level.name = scalar, intern(scalar.text)
                    roots += [scalar] * (len(levels) == 2)
                elif _is_string(event):
                    path = tuple(each.name for each in levels[1:])
                    strings.append(String(path, level.key, scalar, "," if level.is_flow else ""))
                limit(len(strings) + len(roots), nested.MAX_STRINGS, "strings")
            elif not isinstance(event, yaml.NodeEvent):
                continue
            levels[-1].count += 1
            if not levels[-1].is_mapping:
                levels[-1].name = levels[-1].count
            yield ""
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise broken("YAML", line, f"{error.problem}{began}") from None
    except yaml.reader.ReaderError as error:
        raise broken("YAML", line_of(text, max(0, text.find(chr(error.character)))), error.reason) from None
    yield from nested.parts(text, strings, roots, options)


def _members(text: str, options: Options) -> Generator[str, None, Member]:
    """Call it only with a text that `read` has taken."""
    stack, key = [Member((), 0, len(text), "list")], None
    for event in yaml.parse(text, _LOADER):
        assert event.start_mark and event.end_mark
        parent, start, end = stack[-1], event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.ScalarEvent):
            end = start + len(text[start:end].rstrip())
        if isinstance(event, yaml.CollectionEndEvent):
            # A block's own end lies past the comments that follow it.
            stack.pop().end = end if parent.separator or not parent.children else parent.children[-1].end
            parent.inside = parent.inside and (parent.inside[0], parent.end)
        elif isinstance(event, yaml.NodeEvent) and parent.kind == "mapping" and key is None:
            if isinstance(event, yaml.CollectionStartEvent):  # no catalogue has such a key
                return Member((), 0, 0)
            key = Member((getattr(event, "value", "*"),), start, end)
        elif isinstance(event, yaml.NodeEvent):
            dash = _DASH.match(text, max(0, start - 200), start)
            member = key or Member((len(parent.children),), dash.start() if dash else start, end)
            key_end, member.end, key = key.end if key else start, end, None
            parent.children.append(member)
            if isinstance(event, yaml.CollectionStartEvent):
                member.kind = "mapping" if isinstance(event, yaml.MappingStartEvent) else "list"
                member.inside, member.separator = (key_end, 0), "," * bool(event.flow_style)
                stack.append(member)
            elif isinstance(event, yaml.ScalarEvent) and _is_string(event):
                member.value = event.value
            else:  # an alias's anchor may be missing from another file
                member.kind = "setting" if isinstance(event, yaml.ScalarEvent) and event.value else "fixed"
        yield ""
    top = next(iter(stack[0].children), stack[0])
    top.inside = (0, len(text) if len(stack[0].children) == 1 else top.end)
    return nested.named(top)


def _is_string(event: yaml.ScalarEvent) -> bool:
    if event.tag not in (None, "!", _STRING):
        return False
    return bool(event.style or event.tag) or (_reads_as_string(event.value) and not _SYMBOL.fullmatch(event.value))


def _reads_as_string(plain: str) -> bool:
    return len(plain) > 200 or _RESOLVER.resolve(yaml.ScalarNode, plain, (True, False)) == _STRING  # type: ignore[no-untyped-call]


def _scalar(text: str, event: yaml.ScalarEvent, is_flow: bool, newline: str) -> Scalar:
    """Without its anchor and tag, and a block without the line breaks at its end."""
    assert event.start_mark and event.end_mark
    properties = _PROPERTIES.match(text, event.start_mark.index, event.end_mark.index)
    start = properties.end() if properties else event.start_mark.index
    written = text[start : event.end_mark.index].rstrip(" \t\r\n")
    if event.style in ("|", ">"):
        return Scalar(event.value.rstrip("\n"), start, start + len(written), partial(_block, written, newline))
    return Scalar(event.value, start, start + len(written), partial(_inline, event.style or "", is_flow))


def _inline(style: str, is_flow: bool, text: str) -> str:
    if style != '"' and text.isprintable():
        if style == "'":
            return "'" + text.replace("'", "''") + "'"
        is_safe = regex.fullmatch(r"[\w(¿¡„«“](?:(?!: | #).)*+(?<![ :])", text) and _reads_as_string(text)
        if is_safe and not (is_flow and regex.search(r"[][{},?:]", text)):
            return text
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))


def _block(written: str, newline: str, text: str) -> str:
    found = _BLOCK.match(written)
    assert found
    header, margin = found[1], found[2]
    if (
        text[:1].isspace()
        or not 0 < len(margin) < 100
        or regex.match(r"[|>][+-]?\d", header)
        or _UNPRINTABLE.search(text)
    ):
        return _inline('"', False, text + "\n" * ("-" not in header[:3]))
    lines = NEWLINE.split(text)
    if header.startswith(">"):  # where a line break is a space, unless a blank or indented line is beside it
        width = max(60, *(len(line) - len(margin) for line in NEWLINE.split(written)))
        folded, is_after_prose = [], False
        for line in lines:
            is_prose = bool(line) and not line[0].isspace()
            folded += [""] * (is_prose and is_after_prose)
            wraps = is_prose and line == " ".join(line.split())
            folded += textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False) if wraps else [line]
            is_after_prose = is_prose or (is_after_prose and not line)
        lines = folded
    return newline.join([header, *(line and margin + line for line in lines)])


FORMAT = Format(read, (".yaml", ".yml"), "application/yaml", existing="keys", has_messages=True, members=_members)
