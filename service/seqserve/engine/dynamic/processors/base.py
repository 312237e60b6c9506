"""What a model family adds to a search, without the search knowing the family."""

from collections.abc import Callable

from seqserve.runtimes.arrays import ArrayOps
from seqserve.runtimes.graph import Array
from seqserve.store.manifest import Generation

Reader = Callable[[Array, ArrayOps], int | None]  # takes a row's logits, and may give a token for a placeholder
Rule = Callable[[Array, ArrayOps], None]  # edits a row's logits in place


class LogitsProcessor:
    """An instance serves one job. Its methods return None at steps where it needs no logits, which is faster."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.outputs: dict[str, list[float]] = {}  # for the job's answer

    def reader(self, history: list[int]) -> Reader | None:
        """Asked at every step, also within the prefix, for the job's first row. It sees the model's own logits."""
        return None

    def rule(self, generated: list[int]) -> Rule | None:
        """Asked for each row that chooses a token, with its tokens after the prefix. It applies after the bans."""
        return None
