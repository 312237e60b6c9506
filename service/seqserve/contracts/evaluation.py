"""How a version did on its model's examples."""

from msgspec import Struct


class Evaluation(Struct, frozen=True):
    scores: dict[str, float] = {}  # by metric; the first decides. Empty where there is a `fault`
    higher_is_better: bool = True  # of the first
    unanswered: int = 0  # examples, which count as empty answers
    fault: str | None = None  # why it cannot be scored

    @property
    def metric(self) -> str:
        return next(iter(self.scores))

    @property
    def points(self) -> float:
        """Higher is better."""
        return self.scores[self.metric] * (1 if self.higher_is_better else -1)
