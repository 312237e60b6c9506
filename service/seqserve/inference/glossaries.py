"""The glossaries of requests: stored ones, and those that come with a request."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from seqserve.admission.executor import Executor
from seqserve.contracts.context import RequestContext
from seqserve.contracts.glossaries import Dictionary, Glossary, GlossaryInfo, GlossaryList
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.store.glossaries import GlossaryFolder
from seqserve.text import languages
from seqserve.text.glossary import Terms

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
    """Methods raise `SeqserveError`. Other processes may change the folder at any time."""

    def __init__(self, settings: Settings, executor: Executor) -> None:
        self._executor = executor
        self._most_terms = settings.max_glossary_terms
        self._path = settings.data_folder / "glossaries"
        self._folder = GlossaryFolder(self._path)

    async def create(self, name: str, dictionaries: Sequence[Dictionary]) -> GlossaryInfo:
        await asyncio.to_thread(_checked, name, dictionaries, self._most_terms)
        return await asyncio.to_thread(self._folder.create, name, dictionaries)

    async def update(self, id: str, change: Callable[[Glossary], None]) -> GlossaryInfo:
        """`change` edits `name` and `dictionaries` in place, in a thread, while no one else can."""

        def checked(glossary: Glossary) -> None:
            change(glossary)
            _checked(glossary.name, glossary.dictionaries, self._most_terms)

        return await asyncio.to_thread(self._folder.update, id, checked)

    async def delete(self, id: str) -> None:
        await asyncio.to_thread(self._folder.delete, id)

    async def read(self, id: str) -> Glossary:
        return await asyncio.to_thread(self._folder.read, id)

    async def info(self, id: str) -> GlossaryInfo:
        return await asyncio.to_thread(self._folder.info, id)

    async def all(self) -> GlossaryList:
        return GlossaryList(glossaries=await asyncio.to_thread(self._folder.infos))

    async def open(self, glossary: Mapping[str, str] | str, context: RequestContext) -> Termbase:
        """A request's `glossary`."""
        if isinstance(glossary, str):
            return await asyncio.to_thread(lambda: _loaded(self._path, glossary, self._folder.revision(glossary)))
        if len(glossary) <= _INLINE_TERMS:
            return _checked("", [Dictionary.model_construct(entries=dict(glossary))], self._most_terms)
        read = _remembered if len(glossary) <= _REMEMBERED_TERMS else _remembered.__wrapped__
        return await self._executor.run(context, read, tuple(glossary), tuple(glossary.values()), self._most_terms)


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
def _loaded(folder: Path, id: str, revision: Hashable) -> Termbase:
    return Termbase(GlossaryFolder(folder).read(id).dictionaries)


def _fits(own: str | None, asked: str | None) -> bool:
    return not own or not asked or languages.parse(own).language == languages.parse(asked[:40]).language
