"""`translate_file`: a file's units are translated as the texts of one request, and put back."""

import time
from collections.abc import AsyncIterator, Iterator
from pathlib import PurePosixPath
from typing import get_args

from pydantic import ByteSize

from seqserve.contracts.files import FlaggedUnit, Progress, TranslateFileReply, TranslateFileRequest
from seqserve.contracts.schema import Delta, Flag, TranslateOptions, TranslateReply, TranslateRequest
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.formats import FORMATS, Format, Options, tmx
from seqserve.formats.files import File, identify
from seqserve.formats.memory import Memory
from seqserve.inference import slices
from seqserve.inference.call import Call, Size
from seqserve.tasks.task import Task
from seqserve.tasks.translate import task as translation

_QUICK_READ_S = 0.1  # a longer one takes many times the file's size in memory, so such files are read one at a time
_UNKNOWN_SIZE = Size(100)  # even a small file may unpack into a large one
_SEGMENT_CHARACTERS = 200
_KEPT = "It is an earlier translation, and was kept; its source may have changed since."
_FLAGGED_BEFORE = "The model's translation was flagged {} when it was made, and has not been corrected since."
_FLAGS: dict[str, Flag] = {flag: flag for flag in get_args(Flag)}  # a memory that was edited may name others


async def start(request: TranslateFileRequest, call: Call) -> AsyncIterator[Progress | TranslateFileReply]:
    """Read the file and queue its units. The iterator gives progress if it streams, and then the reply."""
    if request.target_prefix or (request.num_return_sequences or 1) > 1:
        raise InvalidRequest(
            "A file has one translation of each unit; leave out target_prefix and num_return_sequences."
        )
    call.catalog.router(request.model, request.version, request.source, request.target)  # refuses before any work
    call.resize(_UNKNOWN_SIZE)
    name = await call.compute(identify, request.name, request.file, request.format)
    format, file = FORMATS[name], await _read(request, name, call)
    options = {field: getattr(request, field) for field in TranslateOptions.model_fields}
    texts = await call.compute(lambda: [str(unit) for unit in file.units])
    call.resize(Size(max(len(texts) + len(file.kept), file.characters // _SEGMENT_CHARACTERS, 1)))
    units = [*file.units, *file.kept]
    listed = TranslateRequest.model_construct(text=[*texts, *[""] * len(file.kept)] or [""], **options)
    return _events(request, format, file, texts, call, await translation.start(listed, call, units))


async def _read(request: TranslateFileRequest, name: str, call: Call) -> File:
    format = FORMATS[name]
    settings, size = call.settings, max(len(request.file), len(request.existing or b""))
    most = settings.max_file_bytes if format.unpack else settings.max_text_bytes
    if size > most:
        raise TooLarge(f"The file is over this format's limit of {ByteSize(most).human_readable()}; split it.")
    file = File(format, Options.of(request), request.encoding)

    def reading() -> Iterator[object]:
        memory = None
        if request.memory is not None:
            memory = Memory(
                (yield from tmx.read(request.memory)), request.document or request.name, name, request.target
            )
        yield from file.read(request.file, request.existing, memory)

    def steps() -> Iterator[None]:
        for _ in reading():
            if file.count > settings.max_file_units or file.characters > settings.max_file_characters:
                limits = f"{settings.max_file_units:,} units or {settings.max_file_characters:,} characters"
                raise TooLarge(f"The file has over the limit of {limits} to translate; split it.")
            yield

    running, began, has_turn = steps(), time.monotonic(), False
    try:
        while not (await slices.advance(call, running))[1]:
            if not has_turn and time.monotonic() - began > _QUICK_READ_S:
                await call.executor.memory_intensive.acquire(call.context)
                has_turn = True
    finally:
        if has_turn:
            call.executor.memory_intensive.release()
    return file


async def _events(
    request: TranslateFileRequest,
    format: Format,
    file: File,
    texts: list[str],
    call: Call,
    events: AsyncIterator[Delta | TranslateReply],
) -> AsyncIterator[Progress | TranslateFileReply]:
    remaining = list(map(len, texts))
    total, done, told = sum(remaining), 0, 0
    async for event in events:
        if isinstance(event, TranslateReply):
            reply = event
        elif event.index < len(texts):
            step = min(len(event.text), remaining[event.index])
            remaining[event.index] -= step
            if ((done := done + step) - told) * 200 > total:
                yield Progress(done=(told := done), total=total)
    call.resize(_UNKNOWN_SIZE)
    source = reply.translations[0].source if texts or file.kept else ""
    written = file.write(
        [each.text for each in reply.translations], source, [each.flags for each in reply.translations]
    )
    await slices.collect(call, written)
    name = PurePosixPath(request.name.replace("\\", "/")).name
    yield TranslateFileReply(
        model=reply.model,
        version=reply.version,
        name=name[:-1] if name.endswith(".pot") else name,
        content=file.content,
        media_type=format.media_type,
        source=source,
        units=file.count,
        characters=file.characters,
        flagged=await call.compute(_flagged, file, reply),
        skipped=file.skipped,
        dropped=file.dropped,
        memory=file.memory,
        warnings=file.warnings,
        usage=reply.usage,
    )


def _flagged(file: File, reply: TranslateReply) -> list[FlaggedUnit]:
    found = []
    for each in file.occurrences:
        flags, warnings = [flag for flag, _ in each.faults], [warning for _, warning in each.faults]
        if (index := each.new if each.kept is None else len(file.units) + each.kept) is not None:
            checked = reply.translations[index]
            flags, warnings = [*checked.flags, *flags], [*checked.warnings, *warnings]
            if checked.warnings and each.kept is not None:
                warnings.append(_KEPT)
            if earlier := [_FLAGS[name] for name in each.flags.split() if name in _FLAGS and name not in flags]:
                flags, warnings = [*flags, *earlier], [*warnings, _FLAGGED_BEFORE.format(" and ".join(earlier))]
        if warnings:
            found.append(FlaggedUnit(unit=each.name, flags=list(dict.fromkeys(flags)), warnings=warnings))
    return found


TRANSLATE_FILE = Task(
    "translate_file",
    "Translate a file, changing only its text for people. The reply is the file, or JSON if `Accept` asks for it.",
    TranslateFileRequest,
    TranslateFileReply,
    start,
    events={"progress": Progress},
    body_limit=lambda settings: settings.max_file_bytes,
)
