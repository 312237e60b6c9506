"""DeepL's and LibreTranslate's documents: jobs of `translate_file` that are found by an id and a key."""

import asyncio
import hmac
import math
import time
from contextlib import suppress
from typing import Literal

from seqserve import errors
from seqserve.contracts.context import RequestContext
from seqserve.contracts.files import TranslateFileRequest
from seqserve.errors import NotFound, Unavailable
from seqserve.formats.files import identify
from seqserve.jobs import threads
from seqserve.jobs.service import Jobs, identity
from seqserve.store import documents
from seqserve.store.jobs import Record, Status

_UPLOAD_WAIT_S = 2  # for an outcome; DeepL's client sleeps for 5 between two looks
_POLL_INTERVAL_S = 0.5
_MISSING = "There is no such document: its id or key is wrong, or it has expired. Upload it again."


class Documents:
    """Methods raise `SeqserveError`."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self.content = jobs.content

    async def translate(
        self, request: TranslateFileRequest, context: RequestContext, idempotency_key: str | None
    ) -> tuple[str, Status]:
        """LibreTranslate's way: wait for the translation, which is kept under an id with no key."""
        id, _, status = await self._add(request, context, idempotency_key, "libretranslate", math.inf)
        return id, status

    async def submit(
        self, request: TranslateFileRequest, context: RequestContext, idempotency_key: str | None
    ) -> tuple[str, str]:
        """DeepL's way: the id and the key of a document that may be unfinished. What fails quickly is raised here."""
        id, key, _ = await self._add(request, context, idempotency_key, "deepl", _UPLOAD_WAIT_S)
        return id, key

    async def status(self, id: str, key: str, context: RequestContext) -> Status:
        """Of a DeepL document, for its tenant."""
        return await self._find(id, "deepl", key, context.tenant)

    async def linked(self, id: str) -> Status:
        """Of a LibreTranslate document, for whoever has its link."""
        return await self._find(id, "libretranslate", "", None)

    async def fetched(self, id: str) -> None:
        """It stays a little longer, in case the download broke off."""
        await threads.short(self._jobs.folder.mark_fetched, id)

    async def _add(
        self,
        request: TranslateFileRequest,
        context: RequestContext,
        idempotency_key: str | None,
        protocol: Literal["deepl", "libretranslate"],
        patience_s: float,
    ) -> tuple[str, str, Status]:
        """Gives the document's id, its key and its status."""
        jobs, deadline = self._jobs, time.monotonic() + patience_s
        request.format = await threads.short(identify, request.name, request.file, request.format)
        record = jobs.new_record("translate_file", request.name, context, protocol=protocol)
        options = request.model_dump(exclude={"file"}, exclude_defaults=True)
        id, secret = await threads.short(identity, idempotency_key, record, options, request.file)
        record.key_digest = documents.digest(key := secret if protocol == "deepl" else "")
        await jobs.add(id, record, options, request.file)
        try:
            while not (status := await jobs.status(id, record)).is_finished and time.monotonic() < deadline:
                if status.error:  # such as a full disk, which its sender should hear of now
                    raise Unavailable(status.error)
                await jobs.runner.wait(id, min(deadline - time.monotonic(), _POLL_INTERVAL_S))
            if status.state == "failed":
                raise errors.from_code(status.error_code, status.error or "")
        except BaseException:  # nobody will learn its id
            await asyncio.shield(jobs.remove(id))
            raise
        return id, key, status

    async def _find(self, id: str, protocol: str, key: str, tenant: str | None) -> Status:
        with suppress(NotFound):
            record = await threads.short(self._record, id)
            is_own = tenant is None or record.tenant in (None, tenant)
            if is_own and record.protocol == protocol and hmac.compare_digest(record.key_digest, documents.digest(key)):
                return await self._jobs.status(id, record)
        raise NotFound(_MISSING)

    def _record(self, id: str) -> Record:
        documents.migrate(self._jobs.host.settings.data_folder / "documents", self._jobs.folder, id)
        return self._jobs.folder.record(id)
