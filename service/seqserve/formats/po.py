"""gettext's catalogues and templates. An entry without a translation gets one, marked fuzzy; other lines stay."""

import gettext
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import regex
from babel.messages.plurals import get_plural

from seqserve.errors import InvalidRequest
from seqserve.formats import messages
from seqserve.formats.base import MAX_UNIT_CHARS, Entry, Format, Key, Options, Parts, broken, limit, newline_of
from seqserve.text.marked import Marked

_LINES = regex.compile(r"[^\r\n]++(?:\r\n?|\n)?|\r\n?|\n")
_FIELD = regex.compile(r'(?:(msgctxt|msgid(?:_plural)?|msgstr(?:\[\d{1,2}\])?)\s*+)?"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = regex.compile(r"\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(.))")
_MEANINGS = {"n": "\n", "r": "\r", "t": "\t", "a": "\a", "b": "\b", "f": "\f", "v": "\v", '"': '"', "\\": "\\"}
_WRITTEN = str.maketrans({meaning: "\\" + letter for letter, meaning in _MEANINGS.items()})
_AFTER = {"msgctxt": ("",), "msgid": ("", "msgctxt"), "msgid_plural": ("msgid",), "msgstr": ("msgid",)}
_AFTER |= {f"msgstr[{index}]": (f"msgstr[{index - 1}]" if index else "msgid_plural",) for index in range(100)}
_PRINTF_FLAG = regex.compile(r"(?:c|objc|python|php|perl|javascript|ruby|awk|lua|tcl|java-printf|go|boost)-format")
_PLURAL_FORMS = regex.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]{1,400})")
_CHARSET = regex.compile(rb'(?i)Content-Type:[^"]{0,40}charset=([\w.:-]{1,40})')
_WORD = regex.compile(r"[^ \n]*+[ \n]|[^ \n]++")
_REMARK = regex.compile(r"#\s+\S")  # a translator's
_SINGULAR = "Its singular is also that of 0 or 21, and so was made from the plural, which has the number; check it."
_LINE_CHARS = 77  # of a line's text, as gettext's tools wrap it


@dataclass(slots=True)
class _Message:
    comments: list[str] = field(default_factory=list)  # lines, with the blank ones above
    source: list[str] = field(default_factory=list)  # lines
    target: list[str] = field(default_factory=list)
    fields: dict[str, list[str]] = field(default_factory=dict)  # each keyword's strings

    def __getitem__(self, keyword: str) -> str:
        return "".join(self.fields.get(keyword, ()))

    @property
    def key(self) -> tuple[bool, str, str, str]:
        return "msgctxt" in self.fields, self["msgctxt"], self["msgid"], self["msgid_plural"]

    @property
    def is_header(self) -> bool:
        return bool(self.fields) and not any(self.key)

    @property
    def texts(self) -> list[str]:
        return [self[keyword] for keyword in self.fields if keyword.startswith("msgstr")]

    @property
    def flags(self) -> list[str]:
        lines = (line.strip()[2:] for line in self.comments if line.lstrip().startswith("#,"))
        return [flag.strip() for line in lines for flag in line.split(",")]

    def header(self, name: str) -> str:
        found = regex.search(rf"(?im)^{name}:(.*)", self["msgstr"])
        return found[1].strip() if found else ""


def read(text: str, options: Options) -> Parts:
    earlier, obsolete = {}, ""
    for message in _parse(options.earlier or ""):
        if message.fields:
            earlier[message.key] = message
            obsolete += "".join(line for line in message.comments if line.startswith("#~"))
        else:
            obsolete += "".join(message.comments)
        yield ""
    catalogue = _Catalogue(options, newline_of(text), earlier.pop((False, "", "", ""), None))
    if not catalogue.speaks(catalogue.earlier_header):
        raise InvalidRequest("The header of the existing translation names another language than the target.")
    is_first = True
    for message in _parse(text):
        if is_first:
            yield catalogue.header(message if message.is_header else None)
        if not message.fields:
            yield (
                "".join(message.comments)
                if "#~" not in obsolete
                else catalogue.newline * obsolete.startswith("#") + obsolete
            )
        elif not (is_first and message.is_header):
            yield from catalogue.entry(message, earlier.pop(message.key, None))
        is_first = False
    options.warnings += messages.unlabelled(catalogue.unlabelled, "Language")
    for old in earlier.values():  # those that the source has lost become obsolete, as with msgmerge
        if any(old.texts):
            lines = filter(None, map(str.strip, old.source + old.target))
            remarks = "".join(line.rstrip() + catalogue.newline for line in old.comments if _REMARK.match(line))
            yield catalogue.newline + remarks + "".join(f"#~ {line}{catalogue.newline}" for line in lines)


class _Catalogue:
    def __init__(self, options: Options, newline: str, earlier_header: _Message | None) -> None:
        self.newline, self.earlier_header = newline, earlier_header
        self.unlabelled = 0  # the file's own translations that were kept, if it does not name their language
        self._options = options
        self._is_labelled = False
        self._is_foreign = False  # the file's own translations are not in the target language
        self._is_keyed = False  # the msgids are keys, and the msgstrs are the source texts
        self._numbers: list[list[int]] = []  # sample numbers for each plural form

    def speaks(self, header: _Message | None) -> bool:
        language = header.header("Language") if header else ""
        return language in ("", "LANGUAGE") or messages.is_same_language(self._options.target, language)

    def header(self, own: _Message | None) -> str:
        """With the target's language and plural forms. Call it before `entry`."""
        target, source = self._options.target, (self._options.source or "auto").replace("auto", "en")
        self._is_labelled = bool(own and own.header("Language") not in ("", "LANGUAGE"))
        self._is_foreign = not self.speaks(own)
        self._is_keyed = bool(own and self._is_foreign and messages.is_same_language(source, own.header("Language")))
        if own and self._is_foreign and not self._is_keyed:
            self._options.warnings.append("The file's header names another language, so no translation was kept.")
        header = self.earlier_header or own or _Message([], [f'msgid ""{self.newline}'])
        is_targets = header.header("Language") not in ("", "LANGUAGE") and self.speaks(header)
        changes = {} if is_targets else {"Language": messages.tag(target, "_")}
        self._numbers = _numbers(header.header("Plural-Forms")) if is_targets else []
        if not self._numbers:
            changes["Plural-Forms"] = get_plural(messages.locale(target) or "en").plural_forms
            self._numbers = _numbers(changes["Plural-Forms"])
        if not header.header("Content-Type").lower().endswith("charset=utf-8"):
            changes["Content-Type"] = "text/plain; charset=UTF-8"
        written = "".join(header.target).rstrip("\r\n") + self.newline
        if changes:
            content = header["msgstr"].rstrip("\n")
            for name, value in changes.items():
                content, count = regex.subn(rf"(?im)^{name}:.*(?:\n(?![\w-]+:).*)*", f"{name}: {value}", content)
                content += "" if count else f"\n{name}: {value}"
            lines = ("", *(line + "\n" for line in content.strip("\n").split("\n")))
            written = "msgstr " + "".join(f'"{line.translate(_WRITTEN)}"{self.newline}' for line in lines)
        comments = header.comments if is_targets else self._flagged(header, False)
        return "".join([*comments, *header.source, written, "" if own else self.newline])

    def entry(self, message: _Message, old: _Message | None) -> Parts:
        is_plural = "msgid_plural" in message.fields
        count = len(self._numbers) if is_plural else 1
        kept = old if old and any(old.texts) else None if self._is_foreign else message
        texts = [*(kept.texts if kept else []), *[""] * count][:count]
        is_whole = bool(kept and all(texts) and len(kept.texts) == count)
        self.unlabelled += kept is message and any(texts) and not self._is_labelled
        is_printf = any(map(_PRINTF_FLAG.fullmatch, message.flags))
        entries = [self._entry(message, index, is_printf) for index in range(count)]
        yield from (replace(entry, held=text) for entry, text in zip(entries, texts, strict=True) if text)
        self._options.dropped += filter(None, kept.texts[count:] if kept else ())
        if is_whole and kept is message:
            yield "".join(message.comments + message.source + message.target)
            return
        if old:
            own = set(map(str.strip, message.comments))
            remarks = [line for line in old.comments if _REMARK.match(line) and line.strip() not in own]
            first = next((at for at, line in enumerate(message.comments) if line.strip()), len(message.comments))
            message.comments[first:first] = remarks
        yield "".join(self._flagged(message, not (kept and is_whole) or "fuzzy" in kept.flags) + message.source)
        if kept and is_whole:
            yield "".join(kept.target).rstrip("\r\n") + self.newline
            return
        yield from (entry.finish(text) if text else entry for entry, text in zip(entries, texts, strict=True))

    def _entry(self, message: _Message, form: int, is_printf: bool) -> Entry:
        is_plural, source = "msgid_plural" in message.fields, self._source(message, form)
        key: Key = (*filter(None, [message["msgctxt"]]), message["msgid"], *([form] if is_plural else []))
        write = partial(self._field, f"msgstr[{form}]" if is_plural else "msgstr")
        is_singular = is_plural and 1 in self._numbers[form] and 2 not in self._numbers[form]
        warning = _SINGULAR * (is_singular and source == message["msgid_plural"] != message["msgid"])
        return Entry(
            messages.mark(Marked.of(source), is_printf), messages.syntax(is_printf), key, write, warning=warning
        )

    def _source(self, message: _Message, form: int) -> str:
        one, many = message["msgid"], message["msgid_plural"]
        if self._is_keyed and all(message.texts) and "fuzzy" not in message.flags:  # a fuzzy one is out of date
            one, many = message.texts[0], message.texts[-1]
        if "msgid_plural" not in message.fields:
            return one
        # The form for 1 may be that for 0 or 21 too, and must then show the number.
        numbers = self._numbers[form]
        shows_number = sum(map(one.count, "%{")) >= sum(map(many.count, "%{"))
        return one if 1 in numbers and 2 not in numbers and (shows_number or numbers == [1]) else many

    def _flagged(self, message: _Message, is_fuzzy: bool) -> list[str]:
        """The comments. Flags stand below all others but the previous source."""
        if ("fuzzy" in message.flags) == is_fuzzy:
            return message.comments
        flags = ["fuzzy"] * is_fuzzy + [flag for flag in message.flags if flag not in ("fuzzy", "")]
        lines = [line for line in message.comments if not line.lstrip().startswith("#,")]
        at = next((at for at, line in enumerate(lines) if line.startswith("#|")), len(lines))
        return [*lines[:at], f"#, {', '.join(flags)}{self.newline}" if flags else "", *lines[at:]]

    def _field(self, keyword: str, text: str) -> str:
        lines = [""]
        for word in _WORD.findall(text):
            written = word.translate(_WRITTEN)
            if lines[-1] and len(lines[-1]) + len(written) > _LINE_CHARS:
                lines.append("")
            lines[-1] += written
            lines += [""] * word.endswith("\n")
        lines = [line for line in lines if line] or [""]
        if lines[1:] or len(keyword) + 1 + len(lines[0]) > _LINE_CHARS:
            lines.insert(0, "")
        return f"{keyword} " + "".join(f'"{line}"{self.newline}' for line in lines)


def _parse(text: str) -> Iterator[_Message]:
    """The file's messages. The last has no fields, and holds the text after the last entry."""
    limit(max(text.count("\n"), text.count("\r")), 500_000, "lines")
    message, keyword, number = _Message(), "", 0
    for number, line in enumerate((found[0] for found in _LINES.finditer(text)), 1):
        limit(len(line), MAX_UNIT_CHARS, "characters in one line")
        bare = line.strip()
        found = _FIELD.fullmatch(bare)
        if message.target and not (found and (found[1] or "msgstr").startswith("msgstr")):
            yield message
            message, keyword = _Message(), ""
        if found and found[1]:
            if keyword not in _AFTER.get(found[1], ()):
                raise broken("PO", number, f"{found[1]} cannot {f'follow {keyword}' if keyword else 'begin an entry'}")
            keyword = found[1]
        if found and keyword:
            message.fields.setdefault(keyword, []).append(_ESCAPE.sub(_meaning, found[2]))
            (message.target if keyword.startswith("msgstr") else message.source).append(line)
        elif not bare or bare.startswith("#"):
            (message.source if keyword else message.comments).append(line)
        else:
            raise broken("PO", number, "it should have a comment, or a keyword and a string between double quotes")
    if keyword and not message.target:
        raise broken("PO", number, "it ends before the msgstr of its last entry")
    yield from [message, _Message()] if keyword else [message]


def _outline(text: str, options: Options) -> Iterator[object]:
    return ((message.key, len(message.texts)) for message in _parse(text))


def _meaning(escape: "regex.Match[str]") -> str:
    code, octal, letter = escape.groups()
    return _MEANINGS.get(letter, escape[0]) if letter else chr(int(code, 16) if code else int(octal, 8))


def _numbers(plural_forms: str) -> list[list[int]]:
    """The result is empty if the header has no valid plural rule, as in a template."""
    if not (found := _PLURAL_FORMS.search(plural_forms)):
        return []
    try:
        forms = list(map(gettext.c2py(found[2]), range(200)))
    except (ValueError, ArithmeticError, SyntaxError):
        return []
    return [[number for number, form in enumerate(forms) if form == index] for index in range(int(found[1]))]


def _declared(data: bytes) -> str | None:
    found = _CHARSET.search(data, 0, 1 << 16)
    return found[1].decode() if found and found[1].upper() not in (b"CHARSET", b"ASCII") else None


FORMAT = Format(
    read,
    (".po", ".pot"),
    "text/x-gettext-translation",
    None,
    "merges",
    _declared,
    writes_utf8=True,
    has_messages=True,
    outline=_outline,
)
