"""The glossaries of requests: stored ones, and those that come with a request."""

import asyncio
import time
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeVar

from seqserve.admission.executor import Executor
from seqserve.admission.tenants import Tenants
from seqserve.contracts import lookup
from seqserve.contracts.context import DEFAULT_TENANT, RequestContext
from seqserve.contracts.glossaries import Dictionary, Glossary, GlossaryInfo, GlossaryList
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote
from seqserve.errors import Forbidden, InvalidRequest, TooLarge, Unavailable
from seqserve.store import folders
from seqserve.store.glossaries import GlossaryFolder, missing
from seqserve.text import languages
from seqserve.text.glossary import Terms

T = TypeVar("T")
Info = TypeVar("Info", bound=GlossaryInfo)

_IDS = uuid.uuid5(uuid.NAMESPACE_URL, "seqserve:glossaries")  # the namespace of ids that follow from a request
_INLINE_TERMS = 500  # up to here, reading a request's terms costs less than handing them to a thread
_REMEMBERED_TERMS = 20_000  # a client sends the same terms again and again, so the last few lists are kept
_LONGEST_NAME = 1024
_MOST_DICTIONARIES = 200
_CHARACTERS_A_TERM = 60  # on average, both sides together, at the limit on terms


class Termbase:
    """A glossary, ready for matching."""

    def __init__(self, dictionaries: Sequence[Dictionary]) -> None:
        self._dictionaries = [(own.source, own.target, Terms(own.entries)) for own in dictionaries]

    def terms(self, source: str | None, target: str) -> Terms | None:
        """Those for the pair, or for any source where that is None. A region does not matter."""
        fitting = (terms for *pair, terms in self._dictionaries if all(map(_fits, pair, (source, target))))
        return next(fitting, None)

    def require(self, source: str | None, target: str) -> Terms:
        if (terms := self.terms(source, target)) is not None:
            return terms
        pairs = ", ".join(f"{source or 'any'}→{target or 'any'}" for source, target, _ in self._dictionaries[:30])
        asked = f"{quote(source)} into {quote(target)}" if source else quote(target)
        raise InvalidRequest(f"The glossary has no terms for {asked}; its pairs are: {pairs or 'none'}.")


class Glossaries:
    """Methods raise `SeqserveError`. Other processes may change the folder at any time.

    A glossary belongs to the tenant that stored it, and does not exist for any other. One that was stored with no key
    has no owner: every tenant may use it, and so none may change it, unless it is an admin or the only one.
    """

    def __init__(self, settings: Settings, executor: Executor, tenants: Tenants | None = None) -> None:
        """`open` needs no `tenants`."""
        self._executor = executor
        self._tenants = tenants
        self._most_terms = settings.max_glossary_terms
        self._path = settings.data_folder / "glossaries"
        self._folder = GlossaryFolder(self._path)

    async def create(
        self, name: str, dictionaries: Sequence[Dictionary], context: RequestContext, idempotency_key: str | None = None
    ) -> GlossaryInfo:
        """A request that comes again with its `idempotency_key`, to any replica, gets the glossary of the first."""
        owner = None if context.tenant == DEFAULT_TENANT else context.tenant

        def check_and_name() -> str | None:
            _checked(name, dictionaries, self._most_terms)
            terms = (
                [(own.source, own.target, sorted(own.entries.items())) for own in dictionaries]
                if idempotency_key
                else []
            )
            return idempotency_key and str(uuid.uuid5(_IDS, ascii((owner, idempotency_key, name, terms))))

        id = await asyncio.to_thread(check_and_name)
        return await self._write(lambda folder: folder.create(name, dictionaries, owner, id))

    async def update(self, id: str, change: Callable[[Glossary], None], context: RequestContext) -> GlossaryInfo:
        """`change` edits `name` and `dictionaries` in place, in a thread, while no one else can."""

        def checked(glossary: Glossary) -> None:
            self._require_owner(id, glossary.tenant, context)
            change(glossary)
            _checked(glossary.name, glossary.dictionaries, self._most_terms)

        return await self._write(lambda folder: folder.update(id, checked))

    async def assign(self, id: str, tenant: str) -> GlossaryInfo:
        """Give any glossary another owner. It is for admins."""
        if tenant not in (names := self._tenants.names if self._tenants else []):
            raise InvalidRequest(f"That is not a tenant's name; the server has {lookup.listed(sorted(names))}.")
        return await self._write(lambda folder: folder.update(id, lambda glossary: setattr(glossary, "tenant", tenant)))

    async def delete(self, id: str, context: RequestContext) -> None:
        def check() -> None:
            try:
                owner = self._folder.info(id).tenant
            except Unavailable:  # a broken file, which somebody must be able to remove
                owner = None
            self._require_owner(id, owner, context)

        await self._write(lambda folder: folder.delete(id, check))

    async def read(self, id: str, context: RequestContext) -> Glossary:
        return self._visible(await asyncio.to_thread(self._folder.read, id), context)

    async def info(self, id: str, context: RequestContext) -> GlossaryInfo:
        return self._visible(await asyncio.to_thread(self._folder.info, id), context)

    async def all(self, context: RequestContext) -> GlossaryList:
        infos = await asyncio.to_thread(self._folder.infos)
        return GlossaryList(glossaries=[info for info in infos if self._sees(info.tenant, context)])

    async def open(self, glossary: Mapping[str, str] | str, context: RequestContext) -> Termbase:
        """A request's `glossary`."""
        if isinstance(glossary, str):
            owner, termbase = await asyncio.to_thread(
                lambda: _loaded(self._path, glossary, self._folder.revision(glossary))
            )
            if owner not in (None, context.tenant):
                raise missing(glossary)
            return termbase
        if len(glossary) <= _INLINE_TERMS:
            return _checked("", [Dictionary.model_construct(entries=dict(glossary))], self._most_terms)
        read = _remembered if len(glossary) <= _REMEMBERED_TERMS else _remembered.__wrapped__
        return await self._executor.run(context, read, tuple(glossary), tuple(glossary.values()), self._most_terms)

    async def _write(self, work: Callable[[GlossaryFolder], T]) -> T:
        """The deadline runs from now, so writes that queue behind a stopped replica's lock all fail in good time."""
        folder = GlossaryFolder(self._path, time.monotonic() + folders.LOCK_TIMEOUT_S)
        return await asyncio.get_running_loop().run_in_executor(self._writer, work, folder)

    @cached_property
    def _writer(self) -> ThreadPoolExecutor:
        """Its own, since it may wait for the lock."""
        return ThreadPoolExecutor(1, "glossaries")

    def _is_admin(self, context: RequestContext) -> bool:
        return bool(self._tenants and self._tenants.get(context.tenant).admin)

    def _sees(self, owner: str | None, context: RequestContext) -> bool:
        """An admin also sees those whose owner is no longer a tenant, in order to give them another."""
        if owner is None or owner == context.tenant:
            return True
        return self._tenants is not None and owner not in self._tenants and self._is_admin(context)

    def _visible(self, info: Info, context: RequestContext) -> Info:
        if not self._sees(info.tenant, context):
            raise missing(info.id)
        return info

    def _require_owner(self, id: str, owner: str | None, context: RequestContext) -> None:
        if not self._sees(owner, context):
            raise missing(id)
        if owner or context.tenant == DEFAULT_TENANT or not (tenants := self._tenants) or self._is_admin(context):
            return
        if any(name != context.tenant and not tenants.get(name).admin for name in tenants.names):
            raise Forbidden(
                f"The glossary {id} has no owner, and other tenants may use it; "
                "ask an admin to give it to you, or store a copy."
            )


def _checked(name: str, dictionaries: Sequence[Dictionary], most_terms: int) -> Termbase:
    entries = [own.entries for own in dictionaries]
    characters = sum(sum(map(len, side)) for own in entries for side in (own.keys(), own.values()))
    for what, count, limit in (
        ("terms", sum(map(len, entries)), most_terms),
        ("characters", characters, most_terms * _CHARACTERS_A_TERM),
        ("language pairs", len(dictionaries), _MOST_DICTIONARIES),
        ("characters in its name", len(name), _LONGEST_NAME),
    ):
        if count > limit:
            raise TooLarge(f"The glossary has {count} {what} and the limit is {limit}; make it smaller.")
    for code in (code for own in dictionaries for code in (own.source, own.target) if code is not None):
        if not languages.is_language(code):
            raise InvalidRequest(f"{quote(code)} is not a language's code; give one such as 'de' or 'pt-BR'.")
    return Termbase(dictionaries)


@lru_cache(maxsize=4)
def _remembered(terms: tuple[str, ...], translations: tuple[str, ...], most_terms: int) -> Termbase:
    return _checked("", [Dictionary.model_construct(entries=dict(zip(terms, translations, strict=True)))], most_terms)


@lru_cache(maxsize=8)
def _loaded(folder: Path, id: str, revision: Hashable) -> tuple[str | None, Termbase]:
    """With its owner."""
    glossary = GlossaryFolder(folder).read(id)
    return glossary.tenant, Termbase(glossary.dictionaries)


def _fits(own: str | None, asked: str | None) -> bool:
    return not own or not asked or languages.parse(own).language == languages.parse(asked[:40]).language
