"""Finding added tokens, which are read whole. transformers has two ways, which differ for a `single_word`."""

from collections.abc import Collection, Iterator, Mapping

import regex

_LETTER = regex.compile(r"\w")


class AddedTokens:
    """The methods give a text's parts that are not empty, each with whether it is such a token."""

    def __init__(self, tokens: set[str], rules: Mapping[str, Collection[str]]) -> None:
        self._rules = {token: rules.get(token, ()) for token in tokens}
        self._pattern = regex.compile(r"(\L<tokens>)" if tokens else "((?!))", tokens=tokens, ignore_unused=True)

    def split(self, text: str) -> Iterator[tuple[str, bool]]:
        """As the `tokenizers` library does: a `single_word` beside a letter is part of the text around it."""
        done, strips_start = 0, False
        for found in self._pattern.finditer(text):
            (start, end), rules = found.span(), self._rules[found[0]]
            if "single_word" in rules and _LETTER.search(text[max(start - 1, 0) : start] + text[end : end + 1]):
                continue
            before = text[done:start].lstrip() if strips_start else text[done:start]
            if before := before.rstrip() if "lstrip" in rules else before:
                yield before, False
            yield found[0], True
            done, strips_start = end, "rstrip" in rules
        if rest := text[done:].lstrip() if strips_start else text[done:]:
            yield rest, False

    def split_as_python_tokenizers(self, text: str) -> Iterator[tuple[str, bool]]:
        """Those of Marian, M2M100 and ByT5 join a `single_word` to the first part that it touches, even to a token."""
        parts = ["", *filter(None, self._pattern.split(text)), ""]
        for place in range(1, len(parts) - 1):
            left, part, right = parts[place - 1 : place + 2]
            rules = self._rules.get(part, ())
            if "lstrip" in rules:
                parts[place - 1] = left.rstrip()
            if "rstrip" in rules:
                parts[place + 1] = right.lstrip()
            if "single_word" in rules and left[-1:] not in ("", " "):
                parts[place - 1 : place + 1] = parts[place - 1] + part, ""
            elif "single_word" in rules and right[:1] not in ("", " "):
                parts[place : place + 2] = "", part + parts[place + 1]
        return ((part, part in self._rules) for part in parts if part)
