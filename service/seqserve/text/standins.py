"""A sentence with a stand-in for each protected span, and the check that a translation carried them all."""

from collections.abc import Callable, Sequence
from itertools import count, islice

import regex

from seqserve.text.marked import MARKS, SPAN, SPANS, UNSPACED, Marked

STYLES = ("X{}", "[{}]")  # the first reads as a name, and is the one that models carry best

_RUN = regex.compile(rf"[{SPANS}](?:[ .,:;/+=|-]{{0,3}}[{SPANS}])*")
_TOUCHES = regex.compile(rf"(?V1)[\w--{UNSPACED}]")
_LOOSE_STOP = regex.compile(r" [.,](?!\S)")
_IS_ADDRESS = regex.compile(r"\A[^<{][^/\\@.]*+.++(?<=\w)\Z")
_COMPOUND = regex.compile(r"-?(?=\p{Latin})")
_UNMARKED = str.maketrans("", "", MARKS)
# What a model may write for a symbol without having lost it.
_ALIKE = [
    regex.compile(forms) for forms in ('["“”„«»]', "[–—]|(?<= )-(?= )", r"…|\.\.\.", r"(?<!\w)['‘’‚]|['‘’](?!\w)")
]


def symbols(source: Marked) -> list[int]:
    """Where the source has entities that must come back as they were written; a letter belongs to its word."""
    if isinstance(source.written, str):
        return []
    text = source.text
    return [
        at
        for at, (character, written) in enumerate(zip(text, source.written, strict=True))
        if character != written and not regex.match(rf"[\w\s\xad{SPANS}{MARKS}]|(?<=\w)['’]\w", text, pos=at)
    ]


def without_symbols(source: Marked) -> Marked:
    return source.shrink((at, at + 1, SPAN) for at in symbols(source))


class Masked:
    """`text` is for the model. Spans with only a little punctuation between them share a stand-in."""

    def __init__(self, source: Marked, style: str = STYLES[0]) -> None:
        self._source = source
        runs = list(_RUN.finditer(source.text))
        self._pattern = regex.compile("(?i)" + regex.escape(style).replace(r"\{\}", r"\d+")) if runs else None
        self._typed = {found.upper() for found in self._pattern.findall(source.text)} if self._pattern else set()
        names = islice((name for number in count(1) if (name := style.format(number)) not in self._typed), len(runs))
        self._spans: dict[str, tuple[Marked, bool, bool]] = {}
        parts, done = [], 0
        for name, run in zip(names, runs, strict=True):
            # A stand-in that touches a word gets a space for the time being.
            left = bool(_TOUCHES.match(source.text[: run.start()].rstrip(MARKS)[-1:]))
            right = bool(_TOUCHES.match(source.text[run.end() :].lstrip(MARKS)))
            parts += [source.text[done : run.start()], " " * left, name, " " * right]
            self._spans[name] = source[run.start() : run.end()], left, right
            done = run.end()
        text = "".join([*parts, source.text[done:]])
        self.text = regex.sub(rf"(?<=[\d\]])[{MARKS}]+(?=X\d|\[\d)", " ", text).translate(_UNMARKED)

    def restore(self, output: str, write: Callable[[str], Sequence[str]]) -> Marked | None:
        """The translation with the spans in it, or None unless each came through exactly once."""
        target: Marked | None = Marked(Marked.of(output).text, write(output))
        if target and (positions := symbols(self._source)):
            target = self._restore_symbols(target, set(positions))
        if target is None or self._pattern is None:
            return target
        found = [name for name in self._pattern.finditer(output) if name[0].upper() not in self._typed]
        if sorted(name[0].upper() for name in found) != sorted(self._spans):
            return None
        parts, done = [], 0
        for name in found:
            span, left, right = self._spans[name[0].upper()]
            start = name.start() - (left and output[: name.start()].endswith(" "))
            parts += [target[done:start], span]
            done = name.end() + bool(
                (right and output.startswith(" ", name.end())) or _LOOSE_STOP.match(output, name.end())
            )
            # A model may make a compound of a stand-in, and "https://a.org-Seite" is another address.
            if not right and _IS_ADDRESS.search(str(span)) and (compound := _COMPOUND.match(output, done)):
                parts.append(Marked.of(" "))
                done = compound.end()
        return Marked.join([*parts, target[done:]])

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
