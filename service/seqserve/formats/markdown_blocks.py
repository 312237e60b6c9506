"""A Markdown document's blocks. markdown-it finds them, with rules for the code that site generators put among them."""

from collections.abc import Collection, Generator
from functools import cache
from typing import Any

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.footnote import footnote_plugin

from seqserve.contracts.cancellation import checkpoint
from seqserve.errors import TooLarge
from seqserve.formats.base import limit

_MAX_TOKENS = 250_000
_MAX_STEPS_PER_LINE = 30  # some nestings make the parser read the same lines again and again
_LINES_PER_SLICE = 200
_MAX_CODE_CHARS = 50_000  # in one piece of foreign syntax

_TAB = regex.compile(r'(?m)^([ \t]*+)===[!+]{0,2}(?= +")')  # MkDocs's, whose body is indented as an admonition's is
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\(?s:.))*+`"""
# Brackets with all that is inside them. A quotation mark that does not close is an apostrophe in a tag's text.
_DEFINITIONS = (
    rf"(?(DEFINE)(?P<braces>\{{(?:[^{{}}\"'`/]++|/\*(?s:.*?)\*/|{_STRING}|(?&braces)|[\"'`/])*+\}})"
    rf"(?P<round>[(\[](?:[^()\[\]{{}}\"'`]++|{_STRING}|(?&braces)|(?&round)|[\"'`])*+[)\]])"
    r"""(?P<attributes>(?:[^<>{}"']++|"[^"]*+"|'[^']*+'|(?&braces))*+))"""
)
_FOREIGN = regex.compile(
    _DEFINITIONS + "(?:"
    # MDX's imports and exports end at the first blank line outside brackets.
    r"(?:import\s++(?:['\"{*]|type\s|\w++(?:,|\s++from\s))"
    r"|export\s++(?:const|let|var|default|function|async|class|[{*]))"
    rf"(?:(?<=\{{)[^{{}}]*+\}})?(?:[^\n(\[{{\"'`]++|{_STRING}|(?&braces)|(?&round)"
    r"|\n(?![ \t]*+\n)(?!\Z)|[^\n])*+"
    # Templates that hold code.
    r"|\{%-? *+(?P<liquid>highlight|comment|mermaid|katex)\b(?s:.*?)\{%-? *+end(?P=liquid) *+-?%\}"
    r"|\{\{[<%] *+(?P<hugo>highlight|code[\w-]*+|mermaid|math|katex)\b[^\n]*+"
    r"(?s:.*?)\{\{[<%] *+/ *+(?P=hugo) *+[>%]\}\}"
    # A Nuxt component's properties.
    r"|(?P<component>::++[\w-]++[^\n]*+\n[ \t]*+---\n(?s:.*?)\n[ \t]*+---)"
    # Lines of nothing but components' tags, expressions and shortcodes.
    r"|(?:(?:</?(?:[A-Z][\w.]*+(?<!\b[A-Z]++\d?)(?&attributes))?>|<[a-z][\w-]*+\s(?=[^<>]{0,2000}?=\{)(?&attributes)>"
    r"|(?&braces))[ \t]*+)++"
    r")[ \t]*+(?=\n)"
)
_MAY_BE_FOREIGN = ("import", "export", "{", "<", "::")


class _Pause(Exception):
    pass


class _Tokens(list[Token]):
    def append(self, token: Token) -> None:
        limit(len(self), _MAX_TOKENS, "Markdown blocks and cells")
        super().append(token)


def blocks(lines: list[str]) -> Generator[str, None, tuple[list[Token], Collection[str]]]:
    """The tokens, and the labels that links may refer to. A token of the type `foreign` is code or unknown syntax."""
    text = _TAB.sub(r"\1!!! tab", "\n".join(lines).replace("\0", "\ufffd") + "\n")
    environment: dict[str, Any] = {"steps": _MAX_STEPS_PER_LINE * len(lines) + 1000, "pause": 0, "known": {}}
    state = StateBlock(text, parser(), environment, _Tokens())
    while True:
        environment["pause"] = state.line + _LINES_PER_SLICE
        try:
            parser().block.tokenize(state, state.line, state.lineMax)
        except _Pause:
            yield ""
        else:
            break
    return state.tokens, environment.get("references", {})


@cache
def parser() -> MarkdownIt:
    made = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(admon_plugin)
    made.use(footnote_plugin, inline=False)
    anywhere: Any = {"alt": ["paragraph", "reference", "blockquote", "list"]}
    made.block.ruler.before("table", "count", _count, anywhere)
    made.block.ruler.before("fence", "maths", _maths, anywhere)
    made.block.ruler.before("fence", "foreign", _foreign, anywhere)
    return made


def _foreign(state: StateBlock, line: int, end: int, is_silent: bool) -> bool:
    start = state.bMarks[line] + state.tShift[line]
    if not state.src.startswith(_MAY_BE_FOREIGN, start):
        return False
    # Inside a paragraph, these are a word or a placeholder that a line happens to begin with.
    if (
        is_silent
        and state.src.startswith(("import", "export", "{"), start)
        and not state.src.startswith(("{%", "{{<"), start)
    ):
        return False
    if (last := state.env["known"].get(start)) is None:
        found = _FOREIGN.match(state.src, start, start + _MAX_CODE_CHARS, partial=True)
        state.env["steps"] -= len(found[0]) // 200 if found else 0
        last = state.env["known"][start] = line + found[0].count("\n") + 1 if found and not found.partial else 0
    if not line < last <= end:
        return False
    if not is_silent:
        state.push("foreign", "", 0).map = [line, last]
        state.line = last
    return True


def _count(state: StateBlock, line: int, end: int, is_silent: bool) -> bool:
    checkpoint()  # the parser cannot pause inside a list
    state.env["steps"] -= 1
    if state.env["steps"] < 0:
        raise TooLarge("The Markdown's quotations and lists nest past the limit on the work for a line; flatten them.")
    if not is_silent and not state.level and line >= state.env["pause"]:
        raise _Pause
    return False


def _maths(state: StateBlock, line: int, end: int, is_silent: bool) -> bool:
    """From a line that opens with `$$` to the one that closes it, with no blank line between."""

    def content(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]

    if not state.src.startswith("$$", state.bMarks[line] + state.tShift[line]) or "$$" in content(line)[2:]:
        return False
    for last in range(line + 1, end):
        if state.isEmpty(last):
            break
        if "$$" in content(last):
            state.line = state.line if is_silent else last + 1
            return True
    return False
