"""A seeded search for input whose cost grows faster than its length, in our parsers, splitters and regular expressions.

python -m benchmarks.growth
python -m benchmarks.growth --seed 7 --patterns 200 --only html

It repeats a short pattern, and then ten times as often. A format joins by being in `FORMATS`, with a line in `FRAMES`
if its text must stand inside something. A regular expression joins by being a module's constant.
"""

import argparse
import importlib
import pkgutil
import random
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import regex
from rich.markup import escape

import seqserve
from benchmarks import harness
from seqserve.errors import SeqserveError
from seqserve.formats import FORMATS, Options, tmx
from seqserve.formats.files import File
from seqserve.formats.memory import Memory
from seqserve.store.manifest import Manifest
from seqserve.text import detection
from seqserve.text.assembler import Assembler
from seqserve.text.checking import locales
from seqserve.text.checking.checks import Checker
from seqserve.text.draft import Draft
from seqserve.text.glossary import Terms
from seqserve.text.languages import Pairs
from seqserve.text.splitting.splitter import Splitter
from seqserve.text.steps import Candidates
from seqserve.text.tokenizers import Tokenizer

Subject = Callable[[str], object]

FRAGMENTS = [
    *"aA1 \n\t.,:;!?-_*#&%$@/\\|`~'\"()[]{}<>=+",
    *("Hi", "The dog ", "AB ", ". ", "\r\n", "\n\n", "    ", "> ", "- ", "1. ", "12,345", "£5", " feet", "X1", "::"),
    *(
        "\ufdfa",
        "\u0301\u0316",
        "🇩🇪",
        "\u200d",
        "👍🏽",
        "東",
        "。",
        "\u0e01\u0e49",
        "ő",
        "\u2068",
        "\u2069",
        "\xa0",
        "\ufdd2",
    ),
    *("<b>", "</b>", "<a ", "<!--", "<p>", "&amp;", "&#39;", "[a](", "```\n", "**", "http://", "a@b", "%s", "{a}"),
    *("{n, plural, one {", "{n, select, a {b c}}", "}}", 'msgid "a"\n', "k: v\n", '"a":', "00:00:01.000 --> "),
    *("$1", "{{PLURAL:$1|", "[[a|", "''", "'''", "%a%", "<code>", "\\\n", "a=b\n", "export const ", "<A ", "{/*", "aB"),
]
FRAMES = {
    "xml": "<a>{}</a>",
    "po": 'msgid "{}"\nmsgstr ""\n',
    "xliff": '<xliff version="1.2"><file><body><trans-unit id="1">'
    "<source>{}</source></trans-unit></body></file></xliff>",
    "json": '{{"a": "{}"}}',
    "yaml": "a: {}\n",
    "android": '<resources><string name="a">{}</string></resources>',
    "strings": '"a" = "{}";\n',
    "xcstrings": '{{"sourceLanguage": "en", "strings": {{"{}": {{}}}}}}',
    "properties": "a={}\n",
    "resx": '<root><data name="a"><value>{}</value></data></root>',
    "ts": "<TS><context><message><source>{}</source></message></context></TS>",
    "srt": "1\n00:00:01,000 --> 00:00:02,000\n{}\n",
    "vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\n{}\n",
    "csv": "text\n{}\n",
}
# What stands before, around each, between and after many entries.
CATALOGUES = {
    "markdown": ("", "## Step {0}\n\nSee [it](#step-{0}).", "\n\n", ""),
    "po": ("", 'msgid "Step {0}"\nmsgstr ""', "\n\n", "\n"),
    "xliff": (
        '<xliff version="1.2"><file><body>',
        '<trans-unit id="{0}"><source>Step {0}</source></trans-unit>',
        "",
        "</body></file></xliff>",
    ),
    "json": ("[", '"Step {0}"', ",", "]"),
    "yaml": ("", "a{0}: Step {0} # note", "\n", ""),
    "xcstrings": ('{"sourceLanguage": "en", "strings": {', '"Step {0}": {{}}', ",", "}}"),
    "properties": ("", "# note\na{0}=Step {0}", "\n", ""),
    "resx": ("<root>", '<data name="a{0}"><value>Step {0}</value></data>', "", "</root>"),
    "ts": ("<TS><context>", "<message><source>Step {0}</source></message>", "", "</context></TS>"),
    "srt": ("", "{0}\n00:00:01,000 --> 00:00:02,000\nStep {0}.", "\n\n", ""),
}
_PACKAGES = ("text", "formats", "api", "inference", "audio", "contracts", "store")
_MOST_GROWTH = 25  # for ten times the input: twelve, and room for a noisy clock
_MEASURABLE = 0.02  # seconds


class Pattern(NamedTuple):
    head: str
    unit: str
    tail: str

    def text(self, length: int) -> str:
        return self.head + self.unit * (length // len(self.unit)) + self.tail


def patterns(seed: int, count: int, fragments: list[str] = FRAGMENTS) -> Iterator[Pattern]:
    generator = random.Random(seed)
    for _ in range(count):
        sizes = generator.randint(0, 2), generator.randint(1, 3), generator.randint(0, 1)
        yield Pattern(*("".join(generator.choices(fragments, k=size)) for size in sizes))


def text_subjects(folder: Path) -> dict[str, Subject]:
    """The text layer with a model's tokenizer, and a model that gives its words in reverse."""
    manifest = Manifest.read(folder)
    tokenizer, terms = Tokenizer(folder, manifest), Terms({"dog": "Hund", "a a a": "b", "ő": "o"})
    splitter, pair = Splitter(tokenizer, manifest.max_source_tokens), Pairs(manifest).require("en", "de")
    checker = Checker("repair", locales.of("en"), locales.of("de"), splitter.lexicon, terms)

    def translate(split: str, text: str) -> None:
        draft = Draft(splitter, pair, checker, Assembler(), split)
        for segment in filter(None, draft.segments(FORMATS["text"].read(text, Options()))):
            while segment.asks:
                segment.answer([Candidates([" ".join(ask.split()[::-1])]) for ask in segment.asks])

    subjects: dict[str, Subject] = {
        f"split={each}": partial(translate, each) for each in ("sentences", "paragraphs", "none")
    }
    return subjects | {
        "tokenizer": partial(_or_refused, tokenizer.encode),
        "detection": lambda text: detection.detect(text, ["en"]),
        "glossary": partial(_or_refused, lambda text: Terms(dict.fromkeys(re.findall("(?s).{1,1000}", text), "a"))),
    }


def format_subjects() -> dict[str, Subject]:
    def read(name: str, frame: str, text: str) -> None:
        deque(FORMATS[name].read(frame.format(text), Options(target="de", is_file=True)), maxlen=0)

    names = [name for name, format in FORMATS.items() if not format.unpack]
    bare = {name: partial(read, name, "{}") for name in names}
    framed = {f"{name}, framed": partial(read, name, FRAMES[name]) for name in names if name in FRAMES}
    return {name: partial(_or_refused, subject) for name, subject in (bare | framed).items()}


def update(name: str, source: str, changed: str) -> None:
    """A file's whole way with a memory, and then that of its next version. The model changes one word."""
    content, memory = None, b""
    for text in (source, changed):
        file = File(FORMATS[name], Options(target="de"))
        deque(file.read(text.encode(), content, Memory(tmx.load(memory), "a", name, "de")), maxlen=0)
        deque(file.write([str(unit).replace("Step", "Schritt") for unit in file.units], "en"), maxlen=0)
        content, memory = file.content, file.memory


def file_subjects() -> dict[str, Subject]:
    def one_unit(name: str, text: str) -> None:
        update(name, *[FRAMES.get(name, "{}").format(f"Step {text}")] * 2)

    names = [name for name, format in FORMATS.items() if not format.unpack]
    return {f"{name}, updated": partial(_or_refused, partial(one_unit, name)) for name in names}


def many_entries(name: str, text: str) -> None:
    """As many as `text` has characters, of which every third is new in the next version."""
    head, entry, between, tail = CATALOGUES[name]
    old, new = range(len(text)), (number + len(text) * (number % 3 == 0) for number in range(len(text)))
    update(name, *(head + between.join(map(entry.format, numbers)) + tail for numbers in (old, new)))


def expressions() -> dict[str, Any]:
    found = {}
    for module in pkgutil.walk_packages(seqserve.__path__, "seqserve."):
        if module.name.split(".")[1] in _PACKAGES:
            for name, value in vars(importlib.import_module(module.name)).items():
                values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
                for index, each in enumerate(values):
                    if isinstance(each, re.Pattern | regex.Pattern) and isinstance(each.pattern, str):
                        found.setdefault(
                            each, f"{module.name.removeprefix('seqserve.')}.{name}" + f"[{index}]" * (each is not value)
                        )
    return {name: expression for expression, name in found.items()}


def _or_refused(subject: Subject, text: str) -> None:
    with suppress(SeqserveError):
        subject(text)


def _seconds(subject: Subject, text: str) -> float:
    start = time.thread_time()
    subject(text)
    return time.thread_time() - start


def _worst(subject: Subject, tried: Iterable[Pattern], length: int) -> tuple[float, float, Pattern] | None:
    return max(_too_fast(subject, tried, length), default=None)


def _too_fast(subject: Subject, tried: Iterable[Pattern], length: int) -> Iterator[tuple[float, float, Pattern]]:
    """The patterns that grow too fast, each after its seconds and its growth."""
    for pattern in tried:
        if (long := _seconds(subject, pattern.text(length))) > _MEASURABLE:
            short = min(_seconds(subject, pattern.text(length // 10)) for _ in range(2))
            if long > _MOST_GROWTH * short and (long := _seconds(subject, pattern.text(length))) > _MOST_GROWTH * short:
                yield long, long / short, pattern


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patterns", type=int, default=60, help="for each subject")
    parser.add_argument("--length", type=int, default=20_000, help="characters of the longer input")
    parser.add_argument("--only", default="", help="the subjects whose names have this")
    options = parser.parse_args()
    folder = next(harness.exported(harness.MODEL, "int8").glob("*/1"))

    rows = []
    for name, subject in (text_subjects(folder) | format_subjects() | file_subjects()).items():
        tried = patterns(options.seed, options.patterns) if options.only in name else ()
        # The shorter text may fit one window and take a short cut, so a suspect is tried at ten times the length.
        if worst := _worst(
            subject, [each[2] for each in _too_fast(subject, tried, options.length)], 10 * options.length
        ):
            rows.append([name, f"{worst[0]:.2f}", f"{worst[1]:.0f}", escape(ascii(tuple(worst[2])))])
    for name in (name for name in CATALOGUES if options.only in f"{name}, many entries"):
        if worst := _worst(partial(many_entries, name), [Pattern("", "a", "")], options.length // 5):
            rows.append([f"{name}, many entries", f"{worst[0]:.2f}", f"{worst[1]:.0f}", ""])
    is_linear = not rows
    for name, expression in expressions().items():
        # Its own characters are likelier to slow it down. A search that fails at every position is the worst use.
        own = [*FRAGMENTS, *regex.findall(r"\w{2,}|[^\w\\]", expression.pattern)[:200]]
        search = partial(lambda expression, text: deque(expression.finditer(text), maxlen=0), expression)
        tried = patterns(options.seed, options.patterns, own) if options.only in name else ()
        if worst := next(_too_fast(search, tried, options.length // 8), None):  # one is enough, and each is slow
            rows.append([name, f"{worst[0]:.2f}", f"{worst[1]:.0f}", escape(ascii(tuple(worst[2])))])
    harness.show(["Subject", "Seconds", "Growth for ten times the input", "Head, unit and tail"], rows)
    print("A regular expression above is harmless if it is only matched at one place, or against a bounded text.")
    sys.exit(not is_linear)


if __name__ == "__main__":
    main()
