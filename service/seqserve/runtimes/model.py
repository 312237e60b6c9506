"""What the tensor engine needs from a runtime."""

from typing import Protocol

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import Arrays


class TensorModel(Protocol):
    """A model that takes and gives numpy arrays by name, whatever its device."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]  # empty where only a run can tell
    providers: list[str]  # really in use, by their short names
    warnings: list[str]
    warm_runs: int  # runs before it computes as it will from then on

    def run(self, inputs: Arrays, timeout: float | None = None) -> Arrays:
        """No run changes its inputs or a later run's outputs. Raises OutOfMemory, or what the runtime raises.

        A run that passes `timeout` raises TimeoutError, or ends the process where it cannot be stopped.
        """

    def is_low_precision(self) -> bool:
        """Whether it computes in fewer than 32 bits anywhere."""

    def likely_shapes(self) -> list[list[int]]:
        """Guesses for an input of numbers whose shape is not stated."""
