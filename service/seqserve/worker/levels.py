"""Verified optimisation: step down from the highest level until a model gives the right answers."""

from collections.abc import Callable
from typing import TypeVar

from seqserve.errors import ModelError
from seqserve.runtimes import brief
from seqserve.store.config import LEVELS

Opened = TypeVar("Opened")


class WrongLevel(ModelError):
    """The level that the operator chose fails the check, and a lower one passes."""


def highest_level(chosen: str, attempt: Callable[[str], Opened], reference: str) -> tuple[Opened, str, str]:
    """Return what `attempt` gave at the level to use, that level, and the reason for it.

    `attempt` opens and checks the model at a level, and raises if either fails. `chosen` is `auto` or a level.
    `reference` names what the answers are compared with.
    """
    levels: list[str] = list(LEVELS)
    faults: dict[str, list[str]] = {}  # with the levels that have each
    for level in levels[0 if chosen == "auto" else levels.index(chosen) :]:
        try:
            opened = attempt(level)
        except TimeoutError:
            raise
        except Exception as error:
            fault = brief(error)
            faults.setdefault(fault, []).append(level)
            continue
        above = " ".join(f"At {' and '.join(at)}: {fault}" for fault, at in faults.items())
        if chosen not in ("auto", level):
            advice = f"Set `optimization: {level}` or `auto` in model.yaml."
            raise WrongLevel(f"`optimization: {chosen}` fails the check. {above} {advice}")
        why = (
            f"The highest level that agrees with {reference}."
            if chosen == "auto"
            else f"Chosen, and agrees with {reference}."
        )
        return opened, level, f"{why} {above}".strip()
    raise ModelError(fault)
