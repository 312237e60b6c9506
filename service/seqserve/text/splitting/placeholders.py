"""A sentence with a placeholder token for each protected span, and the check that a translation carried them all."""

import re
from collections.abc import Callable, Sequence
from itertools import count, islice

import regex

from seqserve.text.marked import ACCELERATOR, MARKS, SPAN, SPANS, UNKNOWN, UNSPACED, Marked

STYLES = ("X{}", "[{}]")  # the first reads as a name, and is the one that models carry best

_RUN = re.compile(rf"[{SPANS}](?:[ .,:;/+=|-]{{0,3}}[{SPANS}])*")
_TOUCHES = regex.compile(rf"(?V1)[\w--{UNSPACED}]")
_LOOSE_STOP = regex.compile(r" [.,](?!\S)")
_STANDS_ALONE = regex.compile(r"\A(?:[^<{][^/\\@.]*+.++(?<=\w)|#|%[\d$]*+l*+[diu])\Z")  # an address or a count
_COMPOUND = regex.compile(r"-?(?=\p{Latin})")
_UNNUMBERED = regex.compile(
    r"[\u2066-\u2068]?(?:%[-+#0]?[\d*]*(?:\.[\d*]+)?[lhz]{0,2}[a-zA-Z@]|\{(?:[:!][^{}]*)?\})\u2069?"
)
_MARK = re.compile(f"[{MARKS}]")
_BETWEEN_NAMES = regex.compile(rf"(?<=[\d\]])[{MARKS}]+(?=X\d|\[\d)")
_IN_WORD = regex.compile(rf"[\w\s\xad{SPANS}{MARKS}{ACCELERATOR}]|(?<=\w)['’]\w")
_UNMARKED = str.maketrans("", "", MARKS)
# What a model may write for a symbol without having lost it.
_ALIKE = [
    regex.compile(forms) for forms in ('["“”„«»]', "[–—]|(?<= )-(?= )", r"…|\.\.\.", r"(?<!\w)['‘’‚]|['‘’](?!\w)")
]


def symbols(source: Marked) -> list[int]:
    """The positions of entities that must be restored as they were written, except those inside a word."""
    if isinstance(source.written, str):
        return []
    text = source.text
    return [
        at
        for at, (character, written) in enumerate(zip(text, source.written, strict=True))
        if character != written and not _IN_WORD.match(text, at)
    ]


def without_symbols(source: Marked) -> Marked:
    return source.shrink((at, at + 1, SPAN) for at in symbols(source))


class Masked:
    """`text` is for the model. Spans with only a little punctuation between them share a placeholder token.

    In the style UNKNOWN each is the model's unknown token, and they are taken to keep their order.
    """

    def __init__(self, source: Marked, style: str = STYLES[0]) -> None:
        self._source, self._is_anonymous = source, style == UNKNOWN
        style = STYLES[0] if self._is_anonymous else style
        self._spans: dict[str, tuple[Marked, bool, bool]] = {}
        self._pattern: regex.Pattern[str] | None = None
        self._typed: set[str] = set()  # what looks like a placeholder token in the source itself
        self.text = self._mask(style) if _RUN.search(source.text) else source.text
        if _MARK.search(self.text):
            self.text = _BETWEEN_NAMES.sub(" ", self.text).translate(_UNMARKED)
        if self._is_anonymous and self._pattern:
            self.text = self._pattern.sub(lambda name: UNKNOWN if name[0] in self._spans else name[0], self.text)

    def _mask(self, style: str) -> str:
        source, runs = self._source, list(_RUN.finditer(self._source.text))
        self._pattern = regex.compile("(?i)" + regex.escape(style).replace(r"\{\}", r"\d+"))
        self._typed = {found.upper() for found in self._pattern.findall(source.text)}
        names = islice((name for number in count(1) if (name := style.format(number)) not in self._typed), len(runs))
        parts, done = [], 0
        for name, run in zip(names, runs, strict=True):
            # A placeholder token that touches a word gets a space, which `restore` removes.
            left = bool(_TOUCHES.match(source.text[: run.start()].rstrip(MARKS)[-1:]))
            right = bool(_TOUCHES.match(source.text[run.end() :].lstrip(MARKS)))
            parts += [source.text[done : run.start()], " " * left, name, " " * right]
            self._spans[name] = source[run.start() : run.end()], left, right
            done = run.end()
        return "".join([*parts, source.text[done:]])

    def is_carried(self, output: str) -> bool:
        """Whether each placeholder token came through exactly once."""
        return not self._spans or sorted(self._names(output)) == sorted(self._spans)

    def is_in_order(self, output: str) -> bool:
        """Whether unnumbered format specifiers, such as %s, which a program fills in order, have kept their order."""
        if len(self._spans) < 2:
            return True
        unnumbered = [
            name for name, (span, _, _) in self._spans.items() if any(map(_UNNUMBERED.fullmatch, span.written))
        ]
        return not unnumbered[1:] or [name for name in self._names(output) if name in unnumbered] == unnumbered

    def restore(self, output: str, write: Callable[[str], Sequence[str]], unknown: str = "") -> Marked | None:
        """The translation with the spans in it, or None unless it carries them. `unknown` spells that token."""
        if not self.is_carried(output):
            return None
        output = self._named(output)
        if UNKNOWN in output:
            output = " ".join(output.replace(UNKNOWN, unknown).split())
        target: Marked | None = Marked(Marked.of(output).text, write(output))
        if target and (positions := symbols(self._source)):
            target = self._restore_symbols(target, set(positions))
        if target is None or self._pattern is None:
            return target
        found = [name for name in self._pattern.finditer(output) if name[0].upper() not in self._typed]
        if len(found) != len(self._spans):
            return None
        parts, done = [], 0
        for name in found:
            span, left, right = self._spans[name[0].upper()]
            start = name.start() - (left and output[: name.start()].endswith(" "))
            before = target[done:start]
            # In a message format, an apostrophe before a brace would quote it.
            if before.text.endswith("'") and before.text[-2:-1].isalpha() and span.written[0][:1] in ("{", "#"):
                before = Marked.join([before[:-1], Marked.of("’")])
            parts += [before, span]
            done = name.end() + bool(
                (right and output.startswith(" ", name.end())) or _LOOSE_STOP.match(output, name.end())
            )
            # A model may make a compound of a placeholder token, and "https://a.org-Seite" is another address.
            if not right and _STANDS_ALONE.search(str(span)) and (compound := _COMPOUND.match(output, done)):
                parts.append(Marked.of(" "))
                done = compound.end()
        return Marked.join([*parts, target[done:]])

    def _names(self, output: str) -> list[str]:
        found = map(str.upper, self._pattern.findall(self._named(output)) if self._pattern else ())
        return [name for name in found if name not in self._typed]

    def _named(self, output: str) -> str:
        if not self._is_anonymous or output.count(UNKNOWN) != len(self._spans):
            return output
        names = iter(self._spans)
        return regex.sub(UNKNOWN, lambda _: next(names), output)

    def _restore_symbols(self, target: Marked, positions: set[int]) -> Marked | None:
        source, written = self._source, list(target.written)
        for symbol in {source.text[at] for at in positions}:
            forms = next((forms for forms in _ALIKE if forms.match(symbol)), regex.compile(regex.escape(symbol)))
            own, found = list(forms.finditer(source.text)), list(forms.finditer(target.text))
            if len(own) != len(found):
                return None
            for old, new in zip(own, found, strict=True):
                if old.start() in positions:
                    written[new.start() : new.end()] = [source.written[old.start()], *[""] * (len(new[0]) - 1)]
        return Marked(target.text, written)
