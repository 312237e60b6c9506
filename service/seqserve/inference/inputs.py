"""The inputs of `generate` and `score`, as sources within a model's limits."""

from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple, TypeVar

from seqserve.contracts.schema import RawRequest
from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.inference import sizes
from seqserve.inference.call import Call, Size
from seqserve.inference.model import GeneratingModel
from seqserve.text.languages import RAW, Pair

Item = TypeVar("Item", bound=Sized)
Result = TypeVar("Result")

_CHARACTERS_PER_TOKEN = 32  # no text is tokenised beyond this many for each token that the model takes
_PIECE = 16_384  # characters or ids that are prepared before the caller is looked for again


class Source(NamedTuple):
    tokens: list[int]
    pair: Pair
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


async def in_pieces(call: Call, prepare: Callable[[int, Item], Result], items: Sequence[Item]) -> list[Result]:
    """`prepare` is given each item and its index."""
    results: list[Result] = []

    def piece() -> None:
        size = 0
        while size < _PIECE and (index := len(results)) < len(items):
            results.append(prepare(index, items[index]))
            size += len(items[index]) + _CHARACTERS_PER_TOKEN

    while len(results) < len(items):
        await call.compute(piece)
    return results


async def sources(request: RawRequest, model: GeneratingModel, call: Call, truncate: bool = False) -> list[Source]:
    asked, limit = (
        model.pairs.require(request.source_language, request.target_language),
        model.manifest.max_source_tokens,
    )
    if request.input_ids and asked is not RAW and asked.start is None and asked.first is None:
        raise InvalidRequest("This model takes its languages in its source; put them into input_ids instead.")

    def prepare(index: int, given: str | list[int]) -> Source:
        if isinstance(given, str):
            text, pair = model.tokenizer.languages.read(head(given, limit), asked)
            tokens = model.tokenizer.source(text, pair)
        else:
            tokens, pair = given, asked
            if (wrong := _foreign(model, tokens[:limit])) is not None:
                raise InvalidRequest(f"Input {index} holds the id {wrong}, which is not in this model's vocabulary.")
        if not truncate or not (excess := _excess(given, tokens, limit)):
            advice = "shorten it, set truncate on generate, or use translate, which splits long texts"
            check_length(f"Input {index}", given, tokens, limit, advice)
            return Source(tokens, pair, [])
        tokens = _truncated(tokens, [*model.manifest.tokenizer.after, *pair.after], limit)
        check_length(f"Input {index}", tokens, tokens, limit, "shorten it")
        return Source(tokens, pair, [f"The input has {excess}, and was truncated to its first {len(tokens)} tokens."])

    given: Sequence[str | list[int]] = request.input_ids or request.inputs
    return await in_pieces(call, prepare, given)


def _foreign(model: GeneratingModel, tokens: list[int]) -> int | None:
    return next((token for token in tokens if token >= model.manifest.vocabulary_size), None)


def _truncated(tokens: list[int], closing: list[int], limit: int) -> list[int]:
    """The start of a source, with the tokens that close it."""
    if len(tokens) <= limit or tokens[len(tokens) - len(closing) :] != closing:
        return tokens[:limit]
    return tokens[: limit - len(closing)] + closing


def head(text: str, limit: int) -> str:
    """As much of a text as is worth tokenising."""
    return text[: _CHARACTERS_PER_TOKEN * limit]


def check_length(what: str, given: str | list[int], tokens: list[int], limit: int, advice: str) -> None:
    """`tokens` are those of the `head` of a text."""
    if excess := _excess(given, tokens, limit):
        raise TooLarge(f"{what} has {excess} and the model takes at most {limit} tokens; {advice}.")
    if not tokens:
        raise InvalidRequest(f"{what} has no tokens, and this model needs at least one.")


def _excess(given: str | list[int], tokens: list[int], limit: int) -> str | None:
    if isinstance(given, str) and len(given) > _CHARACTERS_PER_TOKEN * limit:
        return f"{len(given)} characters"
    return f"{len(tokens)} tokens" if len(tokens) > limit else None
