"""Many rows of `predict` as one request, for a model whose probes gave the same answers together and apart."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from seqserve.contracts import tensors
from seqserve.contracts.messages import Tensor
from seqserve.contracts.schema import ModelInfo, PredictReply
from seqserve.errors import SeqserveError

T = TypeVar("T")
Fields = dict[str, Any]  # of a request: `inputs`, with tensors by name


class Stacker:
    """Until it has learnt of a model that allows more, each row is a request of its own."""

    def __init__(self, models: Callable[[], Awaitable[list[ModelInfo]]]) -> None:
        self._models = models
        self._seen: set[tuple[str, str]] = set()
        self._model: ModelInfo | None = None

    async def learn(self, reply: PredictReply) -> None:
        if (named := (reply.model, reply.version)) not in self._seen:
            self._seen.add(named)
            with suppress(SeqserveError, KeyError):
                found = {(each.name, each.version): each for each in await self._models()}[named]
                has_rows = found.max_batch_size and all(each.shape and each.shape[0] < 0 for each in found.inputs)
                self._model = found if has_rows else None

    def groups(self, rows: Sequence[tuple[T, Fields]]) -> list[list[tuple[T, Fields]]]:
        """Those that may be `stacked`."""
        size = self._model.max_batch_size if self._model else 1
        alike = defaultdict(list)
        for row in rows:
            alike[_kind(row[1]["inputs"]) if size > 1 else None].append(row)
        return [same[at : at + size] for same in alike.values() for at in range(0, len(same), size)]

    def split(self, reply: PredictReply, count: int) -> list[PredictReply] | None:
        """What each row would have been answered alone, or None if that is not certain."""
        model = self._model
        if not model or (model.name, model.version) != (reply.model, reply.version):
            return None
        declared, parts = {each.name: each.shape for each in model.outputs}, {}
        for name, tensor in reply.outputs.items():
            sizes = zip(tensor.shape, declared.get(name) or [-1] * len(tensor.shape), strict=False)
            if len(axes := [axis for axis, (size, stated) in enumerate(sizes) if size == count and stated < 0]) != 1:
                self._model = model if axes else None  # with several, fewer rows will tell which it is
                return None
            parts[name] = _along(tensor, axes[0])
        return [
            reply.model_copy(update={"outputs": {name: each[row] for name, each in parts.items()}})
            for row in range(count)
        ]


def stacked(rows: Sequence[Fields]) -> Fields:
    return {"inputs": {name: [row["inputs"][name][0] for row in rows] for name in rows[0]["inputs"]}}


def _kind(inputs: dict[str, Any]) -> Hashable:
    """Equal for rows of the same shapes and types. Whatever else a cell may hold is like no other."""
    try:
        arrays = {name: np.asarray(values) for name, values in inputs.items()}
    except ValueError:
        return object()
    for each in arrays.values():  # NaN has a warning, which is about a whole request
        if each.shape[:1] != (1,) or each.dtype.kind not in "bif" or np.isnan(each).any():
            return object()
    return tuple((name, each.shape, each.dtype.kind) for name, each in arrays.items())


def _along(tensor: Tensor, axis: int) -> list[Tensor]:
    array = tensors.to_array(tensor)
    return [tensors.from_array(array.take([row], axis)) for row in range(array.shape[axis])]
