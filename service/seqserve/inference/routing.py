"""Which model translates a text, and from which language."""

from collections.abc import Sequence
from typing import NamedTuple

from seqserve.errors import InvalidRequest
from seqserve.inference.model import GeneratingListing
from seqserve.text import detection, languages
from seqserve.text.languages import Pair

_SURE = 0.99
_FEW_WORDS = 25  # characters; on fewer, the detector's confidence means little
_LONGEST_CODE = 40  # longer than any real one


class Route(NamedTuple):
    model: GeneratingListing
    pair: Pair


def rank(model: GeneratingListing) -> tuple[int, int, str]:
    """Of the models that serve a pair, the lowest wins."""
    return -model.config.priority, len(model.pairs), model.name


class Router:
    """Shared by all requests for one source and target. Raises InvalidRequest where no model can serve them."""

    def __init__(self, models: Sequence[GeneratingListing], source: str | None, target: str) -> None:
        self._models = sorted(models, key=rank)
        self._target = target.strip()[:_LONGEST_CODE]
        stated = (source or "").strip()[:_LONGEST_CODE]
        if stated.lower() not in ("", "auto"):
            self.sources = [stated] if self.route(stated) else []
        else:
            stated = ""
            self.sources = list(
                dict.fromkeys(code for model in self._models for code in model.pairs.into(self._target))
            )
        if not self.sources:
            subject = f"The model {models[0].name!r} does not translate" if len(models) == 1 else "No model translates"
            pair = f"{stated!r} into {self._target!r}" if stated else f"into {self._target!r}"
            advice = "" if any(model.pairs for model in models) else " Declare `languages` in a model's model.yaml."
            served = languages.describe(languages.merged(model.pairs for model in self._models))
            raise InvalidRequest(f"{subject} {pair}; the pairs served are: {served}.{advice}")

    def route(self, source: str) -> Route | None:
        routes = (Route(model, pair) for model in self._models if (pair := model.pairs.find(source, self._target)))
        return next(routes, None)

    def choose(self, text: str) -> tuple[Route, bool]:
        """The route, and whether the text is plainly in the target language already. It may have to detect."""
        source, is_done = self.sources[0], False
        if self.sources[1:]:
            ranking = detection.detect(text, [*self.sources, self._target])
            is_done = ranking[0][0] not in self.sources and ranking[0][1] > _SURE and len(text) > _FEW_WORDS
            source = next(code for code, _ in ranking if code in self.sources)
        route = self.route(source)
        assert route
        return route, is_done
