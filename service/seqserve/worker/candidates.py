"""The ways to run a model, as one list with the best first. A failure or a crash removes entries from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from seqserve.contracts.messages import Loaded, Verified
from seqserve.engine.protocol import Engine
from seqserve.errors import ModelError
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.config import LEVELS

_CRASH = "It stopped a worker."


@dataclass(frozen=True)
class Form:
    """An engine with one form of a model's graphs."""

    name: str  # unique for the model; later workers are told it
    title: str = field(compare=False)  # as a warning names it: "the fused form"
    start: Callable[["Candidate"], tuple[Engine, Loaded]] = field(compare=False)  # opens and checks it, or raises
    checked: bool = True  # if not, it is the last resort, and the model is served as unverified


@dataclass(frozen=True)
class Candidate:
    form: Form
    options: RuntimeOptions  # with the provider and the level

    @property
    def level(self) -> str:
        return self.options.optimization

    @property
    def group(self) -> tuple[str, Form]:
        """The same for candidates that differ only in their level."""
        return self.options.provider, self.form

    def verified(self, reason: str) -> Verified:
        return Verified(self.level, reason, self.form.name, self.options.provider)


def on_native_operators(path: str, start: Callable[[Candidate], tuple[Engine, Loaded]]) -> Form:
    """What `start` opens, with the native operators of this path."""

    def start_natively(candidate: Candidate) -> tuple[Engine, Loaded]:
        engine, loaded = start(replace(candidate, options=replace(candidate.options, native=path)))
        loaded.operators = candidate.form.name
        return engine, loaded

    return Form(f"native-{path}", f"the native operators for {path}", start_natively)


def at_levels(form: Form, options: RuntimeOptions, chosen: str) -> list[Candidate]:
    """The levels below a chosen one are listed too, so that an error can name the one that works."""
    levels: list[str] = list(LEVELS)
    if form.checked:
        levels = levels[0 if chosen == "auto" else levels.index(chosen) :]
    else:  # some graphs load only once constants that have no kernel are folded away
        levels = ["disabled", "basic"] if chosen == "auto" else [chosen]
    return [Candidate(form, replace(options, optimization=level)) for level in levels]


class Candidates:
    def __init__(self, entries: list[Candidate]) -> None:
        self._left = entries
        self._rejected: list[tuple[Candidate, str]] = []  # each with its fault

    def __iter__(self) -> Iterator[Candidate]:
        """Yield the best remaining candidate, until all have been rejected."""
        while self._left:
            yield self._left[0]

    def reject(self, candidate: Candidate, fault: str) -> None:
        self._left.remove(candidate)
        self._rejected.append((candidate, fault))

    def reject_after_crash(self) -> None:
        """Reject a whole group of candidates for a crash, since its cause is unknown and retries are few.

        That is the first form if the provider has a plainer one, then the optimiser, and then the form itself.
        """
        if not self._left:
            return
        provider, form = self._left[0].group
        same = [each for each in self._left if each.group == (provider, form)]
        plainer = any(each.options.provider == provider and each.form.checked for each in self._left[len(same) :])
        optimised = [each for each in same if each.level != "disabled"]
        for each in same if plainer or not optimised else optimised:
            self.reject(each, _CRASH)

    def last_fault(self) -> str | None:
        return self._rejected[-1][1] if self._rejected else None

    def explain(self, winner: Candidate, chosen: str, loaded: Loaded) -> None:
        """Say in `loaded` why each entry before the winner was rejected. Raises ModelError if the chosen level was."""
        warnings, above = [], ""
        for (provider, form), entries in groupby(self._rejected, lambda rejected: rejected[0].group):
            rejected = list(entries)
            fault = rejected[-1][1]
            if (provider, form) == winner.group:
                faults = groupby(rejected, lambda each: each[1])
                above = " ".join(f"At {' and '.join(c.level for c, _ in at)}: {why}" for why, at in faults)
            elif provider != winner.options.provider:
                warnings.append(f"The {provider} provider cannot run this model. {fault}")
            elif winner.form.checked:
                warnings.append(f"With {form.title} the model failed, so {winner.form.title} serves. {fault}")
            else:
                warnings.append(f"This model is unverified, and its requests are not batched. {fault}")
        loaded.warnings = list(dict.fromkeys(warnings)) + loaded.warnings
        if not winner.form.checked:
            return
        if chosen not in ("auto", winner.level):
            advice = f"Set `optimization: {winner.level}` or `auto` in model.yaml."
            raise ModelError(f"`optimization: {chosen}` fails the check. {above} {advice}")
        why = "The highest level that" if chosen == "auto" else "Chosen, and"
        loaded.verified.reason = f"{why} {loaded.verified.reason}. {above}".strip()
