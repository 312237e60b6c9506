"""Running the jobs, and telling on standard error how they go."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from rich.console import Console
from rich.progress import Progress

from seqserve.cli.translate import datasets, jobs
from seqserve.cli.translate.jobs import Job
from seqserve.cli.translate.memory_file import MemoryFile
from seqserve.client.models import Models
from seqserve.contracts.files import TranslateFileReply
from seqserve.contracts.schema import Delta, TranslateReply
from seqserve.errors import InvalidRequest, Overloaded, TooLarge
from seqserve.formats import FORMATS, base, encodings
from seqserve.formats.files import File, identify
from seqserve.formats.pieces import pieces

T = TypeVar("T")

_STREAMED = ("text", "html")  # these can be cut into pieces, so they may be of any size
_PIECE = 100_000  # characters in a request
_LISTED_SKIPPED = 20
_ATTEMPTS = 30  # while the server is busy


class Options(NamedTuple):
    fields: Mapping[str, Any]  # of every request
    glossaries: Mapping[str, dict[str, str] | str | None]  # by target
    format: str | None
    columns: str | None
    encoding: str | None
    keeps_existing: bool
    patterns: Mapping[str, list[str]]  # include, exclude and protect, where they are given
    memory: MemoryFile | None
    fails_on_flags: bool


def run(models: Models, planned: list[Job], options: Options) -> bool:
    """Whether every job was done, and without flags if those count. A file that is refused does not stop the others."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    # Text that appears on the terminal is its own progress bar.
    is_quiet = not console.is_terminal or (not planned[0].output and sys.stdout.isatty())
    typed = jobs.read(jobs.STANDARD) if any(job.file == jobs.STANDARD for job in planned) else b""
    told: set[str] = set()  # the kinds of message
    with Progress(console=console, transient=True, redirect_stdout=False, disable=is_quiet) as progress:
        bar = progress.add_task("Translating", total=len(planned))
        for index, job in enumerate(planned):

            def advance(done: int, total: int, index: int = index) -> None:
                progress.update(bar, completed=index + done / max(total, 1))

            label = "" if job.file == jobs.STANDARD else f"{job.file}{f' → {job.target}' * bool(planned[1:])}: "
            try:
                data = typed if job.file == jobs.STANDARD else jobs.read(job.file)
                _Runner(models, job, options, partial(_tell, console, told, label), advance).translate(data)
            except (InvalidRequest, TooLarge) as error:
                _tell(console, told, label, "error", str(error))
            advance(1, 1)
    return "error" not in told and not (options.fails_on_flags and "warning" in told)


def _tell(console: Console, told: set[str], label: str, kind: str, message: str) -> None:
    """A key comes from the file, and must not reach the terminal as control codes."""
    told.add(kind)
    console.print("".join(each if each.isprintable() else " " for each in f"{kind}: {label}{message}"))


class _Runner(NamedTuple):
    models: Models
    job: Job
    options: Options
    tell: Callable[[str, str], None]
    advance: Callable[[int, int], None]

    def translate(self, data: bytes) -> None:
        job, options = self.job, self.options
        if not options.format:
            datasets.refuse_rows(job.file, data)
        is_prose = job.file.suffix[1:].lower() in ("", "en", options.fields["source"])  # as a corpus is named
        format = identify(job.file.name, data, options.format or ("text" if is_prose else None))
        keeps = options.keeps_existing or options.memory
        existing = jobs.read(job.output) if keeps and job.output and job.output.is_file() else b""
        if existing and not FORMATS[format].existing and not options.memory:
            return self.tell("note", f"{job.output} is kept as it is; --memory would bring it up to date.")
        if FORMATS[format].unpack and not job.output and sys.stdout.isatty():
            raise InvalidRequest("This file is not text, so it needs --output.")
        fields = {**options.fields, "format": format, "glossary": options.glossaries[job.target]}
        if format not in _STREAMED or options.memory or options.patterns:
            return self._file(data, existing, fields)
        content = self._text(data, fields)
        return jobs.write(job.output, content) if job.output else _show(content)

    def _file(self, data: bytes, existing: bytes, fields: dict[str, Any]) -> None:
        job, options, memory = self.job, self.options, self.options.memory
        fields |= {"name": job.file.name, "columns": options.columns, "encoding": options.encoding, **options.patterns}
        if memory:
            known = {name: fields[name] for name in ("source", "columns", "ignore_tags", "attributes") if fields[name]}
            file = File(FORMATS[fields["format"]], base.Options(job.target, **known), options.encoding)
            sent = memory.part(job, file, data)
            fields |= {
                "memory": sent.content(),
                "document": memory.document(job),
                "name": job.file.name * bool(job.output),
            }
        reply = _patiently(
            lambda: self.models.translate_file(
                data, job.target, existing=existing or None, progress=self.advance, **fields
            )
        )
        self._report(reply)
        if reply.dropped and job.output:
            self.tell(
                "warning",
                f"Not all of {job.output} could be kept; it is saved as {jobs.back_up(job.output, existing)}.",
            )
        if not job.output:
            _show(reply.content)
        elif reply.content != existing:
            jobs.write(job.output, reply.content)
        if memory:
            memory.update(job, sent, reply.memory)

    def _report(self, reply: TranslateFileReply) -> None:
        for warning in reply.warnings:
            self.tell("note", warning)
        for left in reply.skipped[:_LISTED_SKIPPED]:
            self.tell("skipped", f"{left.unit[:70]}: {left.text[:60]!r}. {left.reason}")
        for each in reply.flagged:
            flags = f" [{', '.join(each.flags)}]" * bool(each.flags)
            self.tell("warning", f"{each.unit[:70]}{flags}: {' '.join(each.warnings)}")
        if reply.skipped or (self.job.output and (reply.flagged or self.options.keeps_existing or self.options.memory)):
            counts = f"{len(reply.flagged)} flagged" + f", {len(reply.skipped)} skipped" * bool(reply.skipped)
            self.tell("note", f"{reply.units} translated into {self.job.output or 'standard output'}, {counts}.")

    def _text(self, data: bytes, fields: dict[str, Any]) -> bytes:
        """What is not yet on standard output."""
        format = FORMATS[fields["format"]]
        decoded = encodings.decode(data, self.options.encoding, format.declared(data))
        if decoded.is_assumed:
            self.tell("note", encodings.ASSUMED)
        # A page that names an older encoding is written in it, so that the name stays true.
        encoding = "utf-8" if decoded.encoding.startswith("utf") else decoded.encoding
        written, done, line = bytearray(), 0, 1
        for piece in pieces(decoded.text, _PIECE, format):
            received = 0
            for event in _patiently(partial(self._begin, piece, fields)):
                if isinstance(event, Delta):
                    (written.extend if self.job.output else _show)(event.text.encode(encoding, "xmlcharrefreplace"))
                    received += len(event.text)
                    self.advance(done + min(received, len(piece)), len(decoded.text))
                    continue
                [translation] = event.translations
                fields["source"] = translation.source
                for warning in translation.warnings:
                    self.tell("warning", f"{f'counting from line {line}: ' * bool(done)}{warning}")
            done, line = done + len(piece), line + piece.count("\n")
        return bytes(written)

    def _begin(self, piece: str, fields: dict[str, Any]) -> Iterator[Delta | TranslateReply]:
        """A refusal comes before the first event."""
        events = self.models.stream(piece, target=self.job.target, **fields)
        return chain([next(events)], events)


def _show(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def _patiently(request: Callable[[], T]) -> T:
    for _ in range(_ATTEMPTS - 1):
        try:
            return request()
        except Overloaded:
            time.sleep(1)
    return request()
