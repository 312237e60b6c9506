"""What the batcher needs from a generating model: pools of state that step together."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from seqserve.contracts.messages import Source
from seqserve.runtimes.arrays import ArrayOps
from seqserve.runtimes.graph import Array, Graph

Indices = NDArray[np.int64]
Ranked = tuple[NDArray[np.float32], Indices]  # each row's highest values, and their tokens


class Extent(NamedTuple):
    """How much a pool holds, or may come to hold."""

    slots: int
    source: int  # tokens in the longest source
    target: int  # positions in the longest target


class Fork(NamedTuple):
    """Row `child` goes on from row `parent`. Their first `shared` positions are the same already."""

    child: int
    parent: int
    shared: int


class Encoded(NamedTuple):
    """Sources after the encoder."""

    lengths: Indices
    outputs: list[Array]


class Pool(Protocol):
    """Slot `i` holds one source and the rows from `i * width` up to the next slot's."""

    @property
    def nbytes(self) -> int: ...

    def reserved(self, extent: Extent) -> int:
        """The most bytes that the pool would hold if it grew to `extent`."""

    def add(self, sources: Sequence[Source], copies: Sequence[int]) -> None:
        """Encode the sources and append `copies` slots for each."""

    def step(self, tokens: Indices, positions: Indices, absolute: Sequence[int] = ()) -> Array:
        """Feed each row one token. The logits, [rows, vocabulary], are the caller's to edit until the next step.

        Except in the rows `absolute`, they may all be off by one amount, which changes no probability.
        """

    def fork(self, forks: Sequence[Fork]) -> None:
        """Reorder beams after a step. A child has its parent's source, and no row is both a parent and a child."""

    def keep(self, slots: Sequence[int]) -> None:
        """Slot `i` becomes what `slots[i]` was, and the rest are dropped. Slots only move into dropped ones."""

    def trim(self) -> None:
        """Give back the memory that the present slots do not need."""


@runtime_checkable
class RankingPool(Protocol):
    """A pool whose graph can end in a top-k, with the very results that `ArrayOps` would give after it."""

    max_top_k: int

    def ranked_step(self, tokens: Indices, positions: Indices, normalized: list[int], count: int) -> Ranked:
        """As `Pool.step`. In the rows `normalized`, the values are log-probabilities."""


@runtime_checkable
class ForcingPool(Protocol):
    """A pool that can take several steps in one pass over the weights, where their tokens are known beforehand."""

    can_force: bool

    def forced_steps(self, tokens: Indices, positions: Indices) -> Array:
        """`Pool.step` for each of `tokens`, [steps, rows], from `positions` on. Gives [steps, rows, vocabulary]."""


@runtime_checkable
class SplitPool(Protocol):
    """A pool whose `add` is also available as `encode` and then `place`."""

    def encode(self, sources: Sequence[Source]) -> Encoded:
        """Encode the sources without changing the pool. On a CPU another thread may call this."""

    def place(self, encoded: Encoded, copies: Sequence[int]) -> None: ...


def encode_and_place(pool: SplitPool, sources: Sequence[Source], copies: Sequence[int], together: bool) -> None:
    """`Pool.add`. An encoder that would read its padding is given each source alone."""
    if together:
        pool.place(pool.encode(sources), copies)
    else:
        for source, count in zip(sources, copies, strict=True):
            pool.place(pool.encode([source]), [count])


class Decoder(Protocol):
    arrays: ArrayOps
    providers: list[str]
    widths: list[int]  # the pool widths that it can run, always with 1
    continuous: bool  # whether a running pool can be joined; if not, `add` is called only on an empty one
    slack: float  # multiplies the errors that its probes may have
    saturation_tokens: int | None  # source tokens beyond which more rows are not worth their memory

    def pool(self, width: int) -> Pool: ...


@runtime_checkable
class SharingDecoder(Protocol):
    """A decoder on whose weights the model's other graphs can run, with no copy of their own."""

    def open(self, name: str) -> Graph: ...
