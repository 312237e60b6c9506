"""The inputs and targets of `generate` and `score`, as tokens within a model's limits."""

from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from seqserve.contracts.schema import RawRequest
from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.inference import sizes, slices
from seqserve.inference.call import Call, Size
from seqserve.inference.model import GeneratingModel
from seqserve.text import unreadable
from seqserve.text.languages import RAW, Pair


class Source(NamedTuple):
    tokens: list[int]
    pair: Pair
    warnings: list[str]


class Target(NamedTuple):
    tokens: list[int]
    warnings: list[str]


def measure(request: RawRequest, settings: Settings, others: list[str]) -> Size:
    """`others` are the request's other texts. Raises where it has no input, or is past a limit."""
    if request.input is None and request.input_ids is None:
        raise InvalidRequest("The field 'input' is missing; add it, or 'input_ids'.")
    if request.input is not None and request.input_ids is not None:
        raise InvalidRequest("Give input or input_ids, not both.")
    rows = request.input_ids or []
    if (count := sum(map(len, rows))) > (most := settings.max_characters):
        raise TooLarge(f"The request has {count} token ids and the limit is {most}; send several requests.")
    return sizes.of_texts(settings, request.inputs or [" " * len(row) for row in rows], others)


async def sources(request: RawRequest, model: GeneratingModel, call: Call, truncate: bool = False) -> list[Source]:
    asked = model.pairs.require(request.source_language, request.target_language)
    if request.input_ids and asked is not RAW and asked.start is None and asked.first is None:
        raise InvalidRequest("This model takes its languages in its source; put them into input_ids instead.")
    tokenizer, limit = model.tokenizer, model.manifest.max_source_tokens

    def prepare(index: int, given: str | list[int]) -> Source:
        if isinstance(given, str):
            text, pair = tokenizer.languages.read(head := tokenizer.head(given), asked)
            tokens = tokenizer.source(text, pair)
            excess, warnings = _excess(tokens, limit, given, head), unreadable.warnings(tokenizer, text, tokens[:limit])
        else:
            tokens, pair, excess, warnings = given, asked, _excess(given, limit), []
            if (wrong := tokenizer.foreign(tokens[:limit])) is not None:
                raise InvalidRequest(f"Input {index} holds the id {wrong}, which is not in this model's vocabulary.")
        if not tokens:
            raise InvalidRequest(f"Input {index} has no tokens, and this model needs at least one.")
        if not excess:
            return Source(tokens, pair, warnings)
        if not truncate:
            raise TooLarge(
                f"Input {index} has {excess} and the model takes at most {limit} tokens; shorten it, set truncate on "
                "generate, or use translate, which splits long texts."
            )
        tokens = truncated(tokens, [*model.manifest.tokenizer.after, *pair.after], limit)
        cut = f"The input has {excess}, and was truncated to its first {len(tokens)} tokens."
        return Source(tokens, pair, [cut, *warnings])

    given: Sequence[str | list[int]] = request.input_ids or request.inputs
    return await slices.collect(call, starmap(prepare, enumerate(given)))


async def targets(texts: list[str], model: GeneratingModel, call: Call, pair: Pair) -> list[Target]:
    limit = model.manifest.max_target_tokens

    def prepare(index: int, text: str) -> Target:
        tokens = model.tokenizer.target(head := model.tokenizer.head(text), pair)
        if excess := _excess(tokens, limit, text, head):
            raise TooLarge(f"Target {index} has {excess} and the model takes at most {limit} tokens; shorten it.")
        return Target(tokens, unreadable.warnings(model.tokenizer, text, tokens, is_target=True))

    return await slices.collect(call, starmap(prepare, enumerate(texts)))


def truncated(tokens: list[int], closing: list[int], limit: int) -> list[int]:
    """The start of a source, with the tokens that close it."""
    if len(tokens) <= limit or tokens[len(tokens) - len(closing) :] != closing:
        return tokens[:limit]
    return tokens[: limit - len(closing)] + closing


def _excess(tokens: list[int], limit: int, text: str = "", head: str = "") -> str | None:
    """The size of what is too long. Only the `head` of a `text` has been tokenised."""
    if len(head) < len(text):
        return f"{len(text)} characters"
    return f"{len(tokens)} tokens" if len(tokens) > limit else None
