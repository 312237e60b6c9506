"""Where a start tag has text for people, and its language."""

from collections.abc import Iterator

import regex

from seqserve.formats import messages
from seqserve.formats.base import limit

_MAX_VALUE_CHARS = 5000  # characters
_NAME = regex.compile(r"<[^\s/>]++")
_ATTRIBUTE = regex.compile(r"""([^\s/=>]++)(?:\s*+=\s*+(?|(")([^"]*+)"?|(')([^']*+)'?|()([^\s>]*+)))?""")
_PROSE = {"alt", "title", "placeholder", "aria-label"}
_LANGUAGES = {"lang", "xml:lang"}
_RELEVANT = {*_PROSE, *_LANGUAGES, "value", "type", "content", "name", "property", "translate", "class"}
_DESCRIPTIONS = {"description", "og:description", "twitter:description"}


class Attributes:
    def __init__(self, name: str, tag: str) -> None:
        self._name, self._tag = name, tag
        self._start = found.end() if (found := _NAME.match(tag)) else 0
        self._found: dict[str, regex.Match[str]] = {}
        for attribute in _ATTRIBUTE.finditer(tag, self._start):
            if (key := attribute[1].lower()) in _RELEVANT:
                self._found.setdefault(key, attribute)  # a browser ignores a second one

    def __getitem__(self, key: str) -> str:
        return (self._found[key][3] or "").lower() if key in self._found else ""

    def opt_out(self) -> bool:
        return self["translate"] == "no" or "notranslate" in self["class"].split()

    def prose(self) -> Iterator[tuple[str, str]]:
        """The tag in pieces, each with the quotation mark that it stands between if it is prose."""
        done = 0
        for key, found in self._found.items():
            if self._is_prose(key) and (value := found[3]):
                limit(len(value), _MAX_VALUE_CHARS, f"characters in one `{key}` attribute")
                added = "" if found[2] else '"'  # a translation may have spaces
                yield self._tag[done : found.start(3)] + added, ""
                yield value.replace('"', "&quot;") if added else value, found[2] or added
                yield added, ""
                done = found.end(3)
        yield self._tag[done:], ""

    def in_language(self, source: str, target: str) -> str:
        """The page's root always gets `target`, and another element only in the place of `source`."""
        tag, code, is_root = self._tag, messages.tag(target), self._name == "html"
        for key, found in reversed(self._found.items()):
            if key in _LANGUAGES and (
                is_root or (source and self[key] and messages.is_same_language(source, self[key]))
            ):
                quote = found[2] or '"'
                tag = f"{tag[: found.end(1)]}={quote}{code}{quote}{tag[found.end() :]}"
        if is_root and "lang" not in self._found:
            return f'{tag[: self._start]} lang="{code}"{tag[self._start :]}'
        return tag

    def _is_prose(self, key: str) -> bool:
        if key == "value":  # that of <button> is never shown
            return self._name == "input" and self["type"] in ("button", "submit", "reset")
        if key == "content":
            return self._name == "meta" and not _DESCRIPTIONS.isdisjoint((self["name"], self["property"]))
        return key in _PROSE and self._name not in ("link", "style")  # whose titles name sets of styles
