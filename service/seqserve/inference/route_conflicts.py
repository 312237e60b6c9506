"""Where no `priority` decides which of several models translates a pair, the log says so."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from seqserve.contracts.lookup import listed
from seqserve.inference.model import GeneratingListing
from seqserve.inference.routing import rank
from seqserve.telemetry import logs
from seqserve.text import languages

_ADVICE = "To choose, set a higher `priority` in one's model.yaml, or `model` in the request."


class RouteConflicts:
    def __init__(self) -> None:
        self._seen: list[list[GeneratingListing]] = []
        self._logged: set[tuple[str, ...]] = set()

    def log(self, models: Iterable[GeneratingListing]) -> None:
        """Each tie once."""
        equals: defaultdict[object, list[GeneratingListing]] = defaultdict(list)
        for model in sorted(models, key=rank):
            equals[model.config.priority].append(model)
        before, self._seen = self._seen, [group for group in equals.values() if group[1:]]
        for group in self._seen:
            for names, table in _shared_pairs(group).items() if group not in before else ():
                if names not in self._logged:
                    self._logged.add(names)
                    facts = {"pairs": languages.describe(table), "wins": names[0], "over": listed(names[1:])}
                    logs.log("warning", "models serve the same pairs", **facts, advice=_ADVICE)


def _shared_pairs(models: Sequence[GeneratingListing]) -> dict[tuple[str, ...], dict[str, list[str]]]:
    """Each source's targets, by the names of the models that have them in common."""
    rivals: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for model in models:
        for source, targets in model.pairs.table().items():
            for target in targets:
                rivals[source, target].append(model.name)
    tables: defaultdict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for (source, target), names in rivals.items():
        if names[1:]:
            tables[tuple(names)].setdefault(source, []).append(target)
    return tables
