"""A request's decoding options, merged with a model's defaults and checked against its limits."""

import random

from msgspec.structs import replace

from seqserve.contracts.defaults import merged, stated
from seqserve.contracts.messages import GenerateJob, Search
from seqserve.contracts.options import DecodingOptions
from seqserve.contracts.schema import DecodingRequest
from seqserve.errors import InvalidRequest, ModelError, TooLarge
from seqserve.inference.model import GeneratingModel
from seqserve.text.languages import Pair


class Decoding:
    """The request wins over `model.yaml`, and that over the checkpoint. Raises InvalidRequest."""

    def __init__(
        self,
        request: DecodingRequest,
        model: GeneratingModel,
        max_beams: int,
        translating: bool = False,
        task_defaults: DecodingOptions | None = None,
    ) -> None:
        """`task_defaults` are the checkpoint's for one task, which win over its general ones."""
        self._manifest = manifest = model.manifest
        self._seed = request.seed
        self._prefix = model.tokenizer.encode_target(request.target_prefix) if request.target_prefix else []
        self._length_is_asked = request.max_new_tokens is not None

        choices = [each for each in (task_defaults, model.config.defaults, request) if each is not None]
        options = merged(manifest.generation.defaults, *choices, translating=translating)
        self._length_is_set = "max_new_tokens" in options
        self.search = Search(**options)
        _check(self.search, max_beams)
        if (request.max_new_tokens or 0) > manifest.max_target_tokens:
            raise InvalidRequest(
                f"max_new_tokens is {request.max_new_tokens} and this model's limit is {manifest.max_target_tokens}."
            )

    def job(self, source: list[int], pair: Pair, cap: int | None = None, prefix: bool = True) -> GenerateJob:
        """`cap` is the length limit where no option sets one, and `prefix` whether `target_prefix` applies."""
        search, lead = self.search, self._prefix if prefix else []
        room = self._manifest.max_target_tokens
        if lead:
            room -= len(lead) + (pair.first is not None or self._manifest.generation.forced_first is not None)
        length = search.max_new_tokens
        if not self._length_is_set:
            length = max(cap or length, search.min_new_tokens + 1)
        if room < (length if self._length_is_asked else 1):
            raise TooLarge(
                f"target_prefix has {len(lead)} tokens and this model writes at most "
                f"{self._manifest.max_target_tokens}; shorten it, or lower max_new_tokens."
            )
        if min(length, room) != search.max_new_tokens:
            search = replace(search, max_new_tokens=min(length, room))
        seed = random.getrandbits(64) if self._seed is None and search.do_sample else self._seed or 0
        return GenerateJob(0, source, search, pair.start, pair.first, lead, seed)


def check_defaults(model: GeneratingModel, max_beams: int) -> None:
    """Raises ModelError where `model.yaml` states options that a request could not."""
    try:
        Decoding(DecodingRequest(**stated(model.config.defaults)), model, max_beams)
    except InvalidRequest as error:
        if stated(model.config.defaults):
            raise ModelError(f"model.yaml is invalid at defaults: {error}") from error


def _check(search: Search, max_beams: int) -> None:
    for name in ("num_beams", "num_return_sequences"):
        if getattr(search, name) > max_beams:
            raise InvalidRequest(f"{name} is {getattr(search, name)} and the limit is {max_beams}.")
    if search.do_sample and search.num_beams > 1:
        raise InvalidRequest("Sampling with beams is not supported; set num_beams to 1 or do_sample to false.")
    if not search.do_sample and search.num_return_sequences > search.num_beams:
        raise InvalidRequest(
            f"num_return_sequences is {search.num_return_sequences} and num_beams is {search.num_beams}; "
            "raise num_beams, or set do_sample."
        )
