"""Files that are uploaded by one request and fetched by another, as DeepL's and LibreTranslate's clients do it.

The process that takes an upload translates it. If that process ends first, the next that is asked about it takes over.
"""

import asyncio
import contextvars
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from seqserve.admission.controller import Controller, Permit
from seqserve.contracts.context import RequestContext
from seqserve.contracts.files import TranslateFileReply, TranslateFileRequest
from seqserve.contracts.settings import Settings
from seqserve.errors import Internal, Overloaded, SeqserveError, Unavailable
from seqserve.formats.files import identify
from seqserve.inference.call import internal
from seqserve.store.documents import Document, DocumentFolder
from seqserve.telemetry import logs, metrics

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_QUICK = 2  # seconds for which an upload waits for its outcome; DeepL's client sleeps for 5 between two looks
_ATTEMPTS = 5
_MIN_COST_BYTES = 1 << 20  # of a caller's allowance, since even a small file may unpack into a large one
_MOST_WARNINGS = 100
_PIECE = 128 << 10

_threads = ThreadPoolExecutor(4, "documents")  # they may wait for the folder's lock, which must hold up nothing else


class Documents:
    """Methods raise `SeqserveError`."""

    def __init__(
        self,
        settings: Settings,
        controller: Controller,
        translate: Callable[[TranslateFileRequest, RequestContext], Awaitable[TranslateFileReply]],
    ) -> None:
        self._lifetime = settings.document_lifetime
        self._folder = DocumentFolder(settings.data_folder / "documents", settings.max_stored_bytes, self._lifetime)
        self._controller, self._translate = controller, translate
        self._jobs: dict[str, asyncio.Task[SeqserveError | None]] = {}

    async def translate(self, request: TranslateFileRequest, context: RequestContext) -> tuple[str, Document]:
        """Translate a file now, and keep the result under an id, with an empty key."""
        await _run(self._folder.require_room, len(request.file))
        reply = await self._translate(request, context)
        document = await _run(_done, Document(), reply)
        return await _run(self._folder.create, document, "", reply.content), document

    async def submit(self, request: TranslateFileRequest, context: RequestContext) -> tuple[str, str]:
        """Gives the id and the key of a document that may be unfinished. What fails quickly is raised here."""
        request.format = await _run(identify, request.name, request.file, request.format)
        key = secrets.token_hex(32).upper()
        fields = request.model_dump(exclude={"file"}, exclude_defaults=True)
        document = Document(request=fields, tenant=context.tenant, client=context.client)
        id = await _run(self._folder.create, document, key, request.file)
        job = self._start(id)
        try:
            await asyncio.wait([job], timeout=_QUICK)
            if job.done() and not job.cancelled() and (error := job.result()):
                raise error
        except BaseException:  # nobody will learn its id
            job.cancel()
            await asyncio.shield(self.delete(id))
            raise
        return id, key

    async def status(self, id: str, key: str) -> Document:
        document = await _run(self._folder.read, id, key)
        if not document.is_finished and id not in self._jobs:
            self._start(id)
        return document

    async def content(self, id: str) -> AsyncGenerator[bytes, None]:
        """The translation of a document whose `status` is done."""
        with await _run(self._folder.translation, id) as file:
            yield b""
            while piece := await _run(file.read, _PIECE):
                yield piece

    async def delete(self, id: str) -> None:
        await _run(self._folder.delete, id)

    async def maintain(self) -> None:
        """Delete documents as they expire, and end the work on them. Cancelling it ends all work."""
        try:
            while True:
                with suppress(Unavailable):  # whoever stores a document is told
                    await _run(self._folder.sweep)
                for id, job in list(self._jobs.items()):
                    if not await _run(self._folder.has, id):
                        job.cancel()
                await asyncio.sleep(min(max(self._lifetime, 1), 60))
        finally:
            for job in self._jobs.values():
                job.cancel()

    def _start(self, id: str) -> asyncio.Task[SeqserveError | None]:
        context = contextvars.Context()  # it outlives the request, of which it keeps only the id
        context.run(logs.request_id.set, logs.request_id.get())
        job = self._jobs[id] = asyncio.create_task(self._work(id), context=context)
        job.add_done_callback(lambda _: self._jobs.pop(id))
        return job

    async def _work(self, id: str) -> SeqserveError | None:
        """Gives what went wrong, which the record says too if it is final."""
        try:
            if upload := await _run(self._folder.claim, id):
                with upload:
                    document = await _run(self._folder.read, id, None)
                    context = RequestContext(document.tenant, document.client)
                    permit = Permit(self._controller, context, line="documents")
                    try:
                        await permit.reserve(max(await _run(upload.seek, 0, 2), _MIN_COST_BYTES))
                        await _run(upload.seek, 0)
                        await self._attempt(id, await _run(upload.read), context)
                    finally:
                        permit.release()
        except Exception as error:
            return error if isinstance(error, SeqserveError) else internal(error)
        return None

    async def _attempt(self, id: str, content: bytes, context: RequestContext) -> None:
        document = await _run(self._folder.read, id, None)
        if document.is_finished:
            return
        try:
            if document.attempts >= _ATTEMPTS:
                raise Internal(f"The server stopped {_ATTEMPTS} times while it translated this document; split it.")
            document.state, document.attempts = "translating", document.attempts + 1
            await _run(self._folder.update, id, document)
            reply = await self._translate(TranslateFileRequest(file=content, **document.request), context)
        except Overloaded:
            await _run(self._folder.update, id, _queued(document, attempts=document.attempts - 1))
            raise
        except SeqserveError as error:
            may_pass = isinstance(error, Unavailable) and document.attempts < _ATTEMPTS
            await _run(self._folder.update, id, _queued(document) if may_pass else _failed(document, error))
            raise
        try:
            await _run(self._folder.update, id, await _run(_done, document, reply), reply.content)
        except SeqserveError as error:
            await _run(self._folder.update, id, _failed(document, error))
            raise
        metrics.DEEPL_CHARACTERS.inc(reply.characters)


def _queued(document: Document, **changes: int) -> Document:
    return document.model_copy(update={"state": "queued", **changes})


def _failed(document: Document, error: SeqserveError) -> Document:
    return Document(key_digest=document.key_digest, state="error", error=str(error))


def _done(document: Document, reply: TranslateFileReply) -> Document:
    warnings = reply.warnings + [f"{each.unit}: {warning}" for each in reply.flagged for warning in each.warnings]
    if (rest := len(warnings) - _MOST_WARNINGS) > 0:
        warnings[_MOST_WARNINGS:] = [f"There are {rest} more warnings; /v1/translate/file gives all of them."]
    return Document(
        key_digest=document.key_digest,
        state="done",
        name=reply.name,
        media_type=reply.media_type,
        characters=reply.characters,
        warnings=warnings,
        flags=sorted({flag for each in reply.flagged for flag in each.flags}),
    )


def _run(function: Callable[[*Arguments], T], *arguments: *Arguments) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)
