"""Language codes, the pairs that a model serves, and how the model is asked for each."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import langcodes
from langcodes.registry_parser import parse_registry

from seqserve.errors import InvalidRequest, ModelError
from seqserve.store.manifest import Languages, Manifest
from seqserve.text.language_groups import members

_MAX_CODE_CHARS = 35  # what BCP 47 asks implementations to allow
_MAX_LISTED_PAIRS = 30
# Models' own codes that BCP 47's registry lacks, or does not lead to the usual one.
_OWN_CODES = {"pob": "pt-BR", "zhs": "zh-Hans", "zht": "zh-Hant", "ns": "nso", "kor_hang": "ko", "ko-hang": "ko"}
_USUAL_LANGUAGES = {"pbt": "ps", "quy": "qu", "fuv": "ff", "zlm": "ms"}
_TWI = re.compile(r"(?i)twi?(?![a-z])")  # the registry folds it into Akan, and NLLB has both


@dataclass(frozen=True, slots=True)
class Pair:
    """`source` and `target` are BCP 47. `before` and `after` surround the source ids; the last two open the target."""

    source: str = ""
    target: str = ""
    prefix: str = ""
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    start: int | None = None
    first: int | None = None


RAW = Pair()  # the model as it is, asked for nothing


class Code(NamedTuple):
    tag: str  # BCP 47
    language: str
    script: str | None  # the likeliest where none is stated, so that zh-TW is not zh
    region: str | None


@lru_cache(maxsize=4096)
def parse(code: str) -> Code:
    """Read a code in any case and style. One that is not a language's matches only itself."""
    try:
        stated = langcodes.Language.get(_OWN_CODES.get(code.lower(), code)).prefer_macrolanguage()
    except ValueError:
        return Code(code, code.lower(), None, None)
    if stated.language in _USUAL_LANGUAGES:
        stated = stated.update_dict({"language": _USUAL_LANGUAGES[stated.language]})
    language = "no" if stated.language == "nb" else stated.language or code.lower()
    tag = "tw" if _TWI.match(code) else stated.simplify_script().to_tag()
    return Code(tag, language, stated.maximize().script, stated.territory)


def is_language(code: str) -> bool:
    return len(code) <= _MAX_CODE_CHARS and langcodes.tag_is_valid(parse(code).tag)


def name(code: str) -> str:
    """The English name: "Portuguese (Brazil)" for pt-BR."""
    language, *rest = (_names().get(subtag, subtag) for subtag in parse(code).tag.split("-"))
    return f"{language} ({', '.join(rest)})" if rest else language


@cache
def _names() -> dict[str, str]:
    registry = parse_registry()  # type: ignore[no-untyped-call]
    subtags = {entry["Subtag"]: entry["Description"][0] for entry in registry if "Subtag" in entry}
    names = {subtag: description.partition(" (")[0] for subtag, description in subtags.items()}
    return names | {"Hans": "simplified", "Hant": "traditional", "el": "Greek"}


def closest(wanted: str, codes: Iterable[str]) -> str | None:
    """The one of `codes` in the same language and script: itself, or of its region, or of no region, or any.

    A bare language also finds a script other than its likeliest, unless it is Chinese, whose bare code names one.
    """
    if len(wanted) > _MAX_CODE_CHARS:
        return None
    goal = parse(wanted)
    spoken = [code for code in codes if parse(code).language == goal.language]
    alike = [code for code in spoken if parse(code).script == goal.script]
    if not alike and wanted.isalpha() and "-" not in goal.tag and goal.language != "zh":
        alike = spoken
    return max(
        alike,
        key=lambda code: (
            code.lower() == wanted.lower(),
            parse(code).region == goal.region,
            not parse(code).region,
            parse(code).tag[:3].rstrip("-") == goal.tag[:3].rstrip("-"),
        ),
        default=None,
    )


def describe(table: Mapping[str, Sequence[str]]) -> str:
    """Served pairs for an error message, in bounded length."""
    pairs = [f"{source}→{target}" for source, targets in table.items() for target in targets]
    rest = f" and {len(pairs) - _MAX_LISTED_PAIRS} more (see /v1/models)" if len(pairs) > _MAX_LISTED_PAIRS else ""
    return ", ".join(pairs[:_MAX_LISTED_PAIRS]) + rest or "none"


def merged(offers: Iterable["Pairs"], pivots: bool = True) -> Mapping[str, Sequence[str]]:
    """Each source's targets over several models, with those that it reaches through one other language."""
    return _merged(tuple(offers), pivots)


@lru_cache(maxsize=8)
def _merged(offers: tuple["Pairs", ...], pivots: bool) -> dict[str, list[str]]:
    direct: dict[str, dict[str, None]] = {}
    for pairs in offers:
        for source, targets in pairs.table().items():
            direct.setdefault(source, {}).update(dict.fromkeys(targets))
    every = {target for targets in direct.values() for target in targets}
    onward = {via: direct.get(closest(via, direct) or "", {}).keys() for via in every} if pivots else {}
    table = {}
    for source, own in direct.items():
        table[source] = list(own)
        missing = {target for target in every - own.keys() if parse(target).language != parse(source).language}
        for via in own if pivots else ():
            table[source] += sorted(reached := missing & onward[via])
            missing -= reached
    return table


class Pairs:
    """The pairs of a manifest, or those that `model.yaml` declares. Raises ModelError for one that cannot be."""

    def __init__(self, manifest: Manifest, declared: Sequence[Languages] | None = None) -> None:
        self._tokens = manifest.language_tokens
        self._prefixes: dict[str, dict[str, str]] = {}  # by the model's own codes for source and target
        self._groups: dict[str, list[str]] = {}  # a request may name a group as its source; it stands for a member
        for group in manifest.languages:
            for source in self._sources(group):
                targets = [target for target in group.targets if parse(target) != parse(source)]
                self._prefixes.setdefault(source, {}).update(dict.fromkeys(targets, group.prefix))
        if declared:
            self._prefixes = self._declare(declared)
        self._count = sum(map(len, self._prefixes.values()))
        # Every request asks, and a model may have hundreds of languages.
        self.into = lru_cache(maxsize=256)(self._into)
        self.find = lru_cache(maxsize=1024)(self._find)

    def __len__(self) -> int:
        return self._count

    @cached_property
    def sources(self) -> list[str]:
        """The source languages, in BCP 47."""
        return [self._tag(source) for source, targets in self._prefixes.items() if targets]

    def table(self) -> dict[str, list[str]]:
        """Each source's targets, in BCP 47."""
        tags = {code: self._tag(code) for code in set(self._prefixes).union(*self._prefixes.values())}
        return {tags[source]: [tags[code] for code in codes] for source, codes in self._prefixes.items() if codes}

    def groups(self) -> list[tuple[list[str], list[str]]]:
        """The table in short, as sources and targets: each source translates into each other target."""
        table = self.table()
        alike: dict[frozenset[str], list[str]] = {}
        for source, targets in table.items():
            alike.setdefault(frozenset([source, *targets]), []).append(source)
        return [(sources, sorted(codes) if sources[1:] else table[sources[0]]) for codes, sources in alike.items()]

    def _into(self, target: str) -> list[str]:
        """The sources that translate into `target`, in BCP 47."""
        codes = set().union(*self._prefixes.values())
        if (found := closest(target, sorted(codes))) is None:
            return []
        alike = {code for code in codes if parse(code)[1:3] == parse(found)[1:3]}  # in language and script
        return [self._tag(source) for source, targets in self._prefixes.items() if not alike.isdisjoint(targets)]

    def _find(self, source: str, target: str) -> Pair | None:
        if group := self._groups.get(source.lower()):
            return next(filter(None, (self.find(member, target) for member in group)), None)
        own_source = closest(source, self._prefixes)
        own_target = own_source and closest(target, self._prefixes[own_source])
        return self._pair(own_source, own_target) if own_source and own_target else None

    def require(self, source: str | None, target: str | None) -> Pair:
        """For `generate` and `score`: the raw model where neither is given. Raises InvalidRequest."""
        if source is None and target is None:
            return RAW
        if source is None or target is None:
            raise InvalidRequest("Give both source_language and target_language, or neither.")
        if pair := self.find(source, target):
            return pair
        raise InvalidRequest(
            f"This model does not translate {source[:_MAX_CODE_CHARS]!r} into {target[:_MAX_CODE_CHARS]!r}; "
            f"its pairs are: {describe(self.table())}."
        )

    def _sources(self, group: Languages) -> Iterator[str]:
        for code in group.sources:
            if (found := members(code)) != [code] and not (self._tokens and self._tokens.source):
                if code.lower() not in found:  # ZH is also zh
                    self._groups[code.lower()] = found
                yield from found
            else:
                yield code

    def _pair(self, source: str, target: str) -> Pair:
        tags, prefix = (self._tag(source), self._tag(target)), self._prefixes[source][target]
        if not (tokens := self._tokens):
            return Pair(*tags, prefix)
        source_ids = (tokens.ids[source],) if tokens.source else ()
        target_id = tokens.ids.get(target)
        in_source = (target_id,) if tokens.target == "source" and target_id is not None else ()
        return Pair(
            *tags,
            prefix,
            before=in_source + (source_ids if tokens.source == "first" else ()),
            after=source_ids if tokens.source == "last" else (),
            start=target_id if tokens.target == "start" else None,
            first=target_id if tokens.target == "forced" else None,
        )

    def _tag(self, code: str) -> str:
        # mBART gives every language a region that means nothing: en_XX, and ar_AR for Arabic.
        is_mbart = self._tokens and self._tokens.source and re.fullmatch("[a-z]{2}_[A-Z]{2}", code)
        return parse(code[:2] if is_mbart else code).tag

    def _declare(self, groups: Sequence[Languages]) -> dict[str, dict[str, str]]:
        needs_prefix = any(any(targets.values()) for targets in self._prefixes.values())
        prefixes: dict[str, dict[str, str]] = {}
        for group in groups:
            targets = [self._own(code, is_source=False) for code in group.targets]
            for source in (self._own(code, is_source=True) for code in self._sources(group)):
                known = self._prefixes.get(closest(source, self._prefixes) or "", {})
                for target in (target for target in targets if target != source):
                    prefix = group.prefix or (known.get(closest(target, known) or "", "") if needs_prefix else "")
                    if needs_prefix and not prefix:
                        raise ModelError(
                            f"model.yaml declares {source}→{target}, which this model has no task prefix for; "
                            f"give that entry a `prefix`, or choose among {describe(self.table())}."
                        )
                    prefixes.setdefault(source, {})[target] = prefix
        return prefixes

    def _own(self, code: str, *, is_source: bool) -> str:
        if not self._tokens or (is_source and not self._tokens.source):
            return code
        if own := closest(code, self._tokens.ids):
            return own
        raise ModelError(f"model.yaml declares the language {code!r}, which this model has no token for; remove it.")
