"""Which of a model's versions to load or drop next, and how to share its requests among them. Pure functions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from seqserve.store.registry import StoredModel


@dataclass(frozen=True)
class Plan:
    load: list[int] = field(default_factory=list)  # in this order
    drop: list[int] = field(default_factory=list)


def plan(
    model: StoredModel, running: Mapping[int, str], failed: Mapping[int, str], barred: Collection[int] = ()
) -> Plan:
    """What is left to do, given the digests of the versions that run and of those that have failed.

    Nothing is dropped until all that is wanted has been tried, and then only if something else works. A version that
    the gate has `barred` displaces none, and stays available until a later one passes.
    """
    if model.error:
        return Plan(drop=[] if model.versions else list(running))
    config, digests = model.config, {number: model.versions[number].digest for number in model.candidates}
    usable = [number for number, digest in digests.items() if number in running or failed.get(number) != digest]
    wanted, aside = [each for each in usable if each not in barred], [each for each in usable if each in barred]
    if config.versions == "latest" and not config.traffic:
        wanted = wanted[: config.num_versions]
        aside = [number for number in aside if number > min(wanted, default=-1)]
    load = [number for number in wanted + aside if digests[number] not in (running.get(number), failed.get(number))]
    if not wanted or set(load) & set(wanted):
        return Plan(load)
    return Plan(load, [number for number in running if number not in wanted + aside])


def shares(traffic: Mapping[int, float], serving: Collection[int]) -> dict[int, float]:
    """Each version's fraction of the requests. Where none that serves has a share, the highest takes them all."""
    weights = {number: weight for number, weight in traffic.items() if weight and number in serving}
    if not weights:
        return {max(serving): 1.0} if serving else {}
    return {number: weight / sum(weights.values()) for number, weight in weights.items()}


def choose(fractions: Mapping[int, float], draw: float) -> int | None:
    """The version for a number drawn between 0 and 1."""
    number = None
    for number, fraction in fractions.items():
        if (draw := draw - fraction) < 0:
            return number
    return number
