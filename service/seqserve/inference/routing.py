"""Which models translate a text, and from which language."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from seqserve.errors import InvalidRequest
from seqserve.inference.model import GeneratingListing
from seqserve.text import detection, languages
from seqserve.text.languages import parse

_SURE = 0.6  # that a text is in none of the languages served,
_ODDS = 20  # and against the likeliest of those
_LONGEST_CODE = 40  # longer than any real one


class Direction(NamedTuple):
    """One model; or two, the first into `via` and the second out of it."""

    models: tuple[GeneratingListing, ...]
    source: str
    via: str | None = None


def rank(model: GeneratingListing) -> tuple[int, float, int, str]:
    """Of the models that serve a pair, the lowest wins. So a newcomer takes a pair only by its priority."""
    return -model.config.priority, model.arrived, len(model.pairs), model.name


class Router:
    """Shared by all requests for one source and target. Raises InvalidRequest where no model can serve them."""

    def __init__(self, models: Sequence[GeneratingListing], source: str | None, target: str, pivots: bool = True):
        self._models = sorted(models, key=rank)
        self._target = target.strip()[:_LONGEST_CODE]
        stated = (source or "").strip()[:_LONGEST_CODE]
        self.stated = "" if stated.lower() == "auto" else stated
        direct = list(dict.fromkeys(code for model in self._models for code in model.pairs.into(self._target)))
        # English first, since most pairs were trained with it.
        self._vias = sorted(direct, key=lambda code: parse(code).language != "en") if pivots else []
        self.route = lru_cache(maxsize=256)(self._route)
        if self.stated:
            self.sources = [self.stated] if self.route(self.stated) else []
        else:
            self.sources = direct + self._further_sources(direct)
        if not self.sources:
            subject = f"The model {models[0].name!r} does not translate" if len(models) == 1 else "No model translates"
            pair = f"{self.stated!r} into {self._target!r}" if self.stated else f"into {self._target!r}"
            advice = "" if any(model.pairs for model in models) else " Declare `languages` in a model's model.yaml."
            served = languages.describe(languages.merged((model.pairs for model in self._models), pivots))
            raise InvalidRequest(f"{subject} {pair}; the pairs served are: {served}.{advice}")

    @cached_property
    def without_pivots(self) -> "Router":
        return Router(self._models, self.stated, self._target, pivots=False)

    def choose(self, sample: str) -> tuple[Direction, str | None]:
        """The route for a text; and its language where that is plainly another, such as the target's.

        Unless the source is stated, the detector must be loaded.
        """
        source, found = self.sources[0], None
        if not self.stated and (self.sources[1:] or not self._is_plainly(source, sample)):
            ranking = detection.detect(sample, [*self.sources, self._target])
            source, likelihood = next(entry for entry in ranking if entry[0] in self.sources)
            best, confidence = ranking[0]
            if confidence > max(_SURE, _ODDS * likelihood) and (
                self.sources[1:] or detection.knows(parse(source).language)
            ):
                found = parse(best).tag
        route = self.route(source)
        assert route
        return route, found

    def _is_plainly(self, source: str, sample: str) -> bool:
        words = detection.words(sample[: detection.SAMPLE_CHARS])
        return detection.is_plainly(parse(source).language, words, parse(self._target).language)

    def _route(self, source: str) -> Direction | None:
        if model := self._model(source, self._target):
            return Direction((model,), source)
        for via in self._vias if parse(source).language != parse(self._target).language else ():
            if (first := self._model(source, via)) and (second := self._model(via, self._target)):
                return Direction((first, second), source, via)
        return None

    def _model(self, source: str, target: str) -> GeneratingListing | None:
        return next((model for model in self._models if model.pairs.find(source, target)), None)

    def _further_sources(self, direct: list[str]) -> list[str]:
        """Those that reach the target only through another language."""
        found, language = dict.fromkeys(direct), parse(self._target).language
        for model in self._models:
            missing = {code for code in model.pairs.sources if code not in found and parse(code).language != language}
            for via in self._vias:
                if missing and (reached := [code for code in model.pairs.into(via) if code in missing]):
                    found |= dict.fromkeys(reached)
                    missing.difference_update(reached)
        return list(found)[len(direct) :]
