"""Dynamic batching for tensor models: one pass a step, over the waiting requests that may share it."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from seqserve.contracts.messages import Answer, Batching, Failed, Job, Predicted, PredictJob, Report
from seqserve.contracts.tensors import ANY, DATATYPES, FLOATS, Arrays, from_array, to_array
from seqserve.engine.limit import RowLimit
from seqserve.engine.tensor import rows
from seqserve.errors import InvalidRequest
from seqserve.runtimes import brief
from seqserve.runtimes.graph import OutOfMemory
from seqserve.runtimes.model import TensorModel
from seqserve.store.config import Padding

_MAX_BATCH_BYTES = 64 << 20  # of a batch's inputs
_MAX_ANSWER_BYTES = 1 << 30
_FAST_STEP_S = 0.002  # a model this fast would idle between messages unless it held several jobs
_FAST_MODEL_JOBS = 16
_SHORT_ROW_LENGTH = 32  # rows up to this long are padded to each other


@dataclass(slots=True)
class _Request:
    id: int
    inputs: Arrays
    rows: int = 1
    names: list[str] = field(default_factory=list)  # of the inputs that have rows
    batching: Batching | None = None
    key: Hashable = None  # equal for requests that may share a batch; None runs alone


class TensorEngine:
    def __init__(self, model: TensorModel, batching: list[Batching], max_rows: int, padding: Padding | None) -> None:
        self._model = model
        self._batching = {tuple(each.ranks): each for each in batching}
        self._limit = RowLimit(max_rows)
        self._padding = padding
        self._waiting: dict[int, _Request] = {}  # oldest first
        self._answers: list[Answer] = []
        self._is_fast = False

    @property
    def capacity(self) -> int:
        return max(self._limit.rows if self._batching else 1, _FAST_MODEL_JOBS if self._is_fast else 1)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._answers)

    def add(self, job: Job) -> None:
        try:
            if not isinstance(job, PredictJob):
                raise InvalidRequest("This model takes tensors; use predict.")
            self._waiting[job.id] = self._request(job)
        except InvalidRequest as error:
            self._answers.append(Failed(job.id, error.code, str(error)))

    def cancel(self, job_id: int) -> None:
        self._waiting.pop(job_id, None)

    def step(self, alone: bool = False) -> Report:
        began, report = time.perf_counter(), Report(0)
        if self._waiting:
            batch = self._gather()
            try:
                answers = self._run(batch)
                self._limit.succeeded()
            except Exception as error:
                answers = self._recover(batch, error)
            report.started = [answer.id for answer in answers]
            report.batch_size = sum(request.rows for request in batch)
            for answer in answers:
                del self._waiting[answer.id]
            self._answers += answers
        report.answers, self._answers = self._answers, []
        report.seconds = time.perf_counter() - began
        self._is_fast = report.seconds < _FAST_STEP_S
        report.capacity = self.capacity
        return report

    def _request(self, job: PredictJob) -> _Request:
        inputs = {name: to_array(tensor, name) for name, tensor in job.inputs.items()}
        batching = self._batching.get(tuple(rows.ranks(inputs, self._model.inputs)))
        names, count = rows.with_rows(inputs, self._model.inputs) if batching else ([], 0)
        if not batching or not count or any(0 in tensor.shape for tensor in job.inputs.values()):
            return _Request(job.id, inputs)
        key = []
        for name, tensor in job.inputs.items():
            shape = tensor.shape[1:] if name in names else tensor.shape
            if batching.padded and self._padding and name in self._padding.inputs:
                axis = self._padding.axis - 1
                shape[axis] = (
                    max(shape[axis], _SHORT_ROW_LENGTH) - 1
                ).bit_length()  # a long row is never padded to twice its length
            key.append((name, tensor.datatype, *shape, None if name in names else tensor.data))
        return _Request(job.id, inputs, count, names, batching, frozenset(key))

    def _gather(self) -> list[_Request]:
        first, *others = self._waiting.values()
        batch, room = [first], 0
        if first.key is not None:
            row_bytes = sum(first.inputs[name].nbytes for name in first.names) // first.rows
            room = min(self._limit.rows, _MAX_BATCH_BYTES // row_bytes) - first.rows
        for request in others:
            if request.rows <= room and request.key == first.key:
                batch.append(request)
                room -= request.rows
        return batch

    def _run(self, batch: list[_Request]) -> list[Answer]:
        first = batch[0]
        if len(batch) == 1 or not first.batching:
            return [_answer(first, self._model.run(first.inputs), _with_nan(first.inputs))]
        padding = self._padding if first.batching.padded else None
        joined = rows.join([request.inputs for request in batch], first.names, padding)
        parts = rows.split(self._model.run(joined), [request.rows for request in batch], first.batching.axes)
        has_nan = _with_nan(joined)  # one look at the batch spares one at each request
        return [
            _answer(
                request,
                rows.cut(part, request.inputs, padding) if padding else part,
                has_nan and _with_nan(request.inputs),
            )
            for request, part in zip(batch, parts, strict=True)
        ]

    def _recover(self, batch: list[_Request], error: Exception) -> list[Answer]:
        """A failed batch's requests wait again: for smaller batches if memory ran out, and otherwise to run alone."""
        out_of_memory = isinstance(error, OutOfMemory | MemoryError)
        if len(batch) > 1:
            if out_of_memory:
                self._limit.halve(sum(request.rows for request in batch))
            else:
                for request in batch:
                    request.key = None
            return []
        [request] = batch
        if out_of_memory:
            return [Failed(request.id, "too_large", "This input does not fit in memory; send fewer or shorter rows.")]
        message = f"The model failed on this input: {brief(error)}"
        if unstated := [s.name for s in self._model.inputs if s.datatype == ANY and s.name in request.inputs]:
            read = ", ".join(
                f"{name} as {request.inputs[name].dtype} {list(request.inputs[name].shape)}" for name in unstated
            )
            message += f" It was given {read}; `inputs` in model.yaml can state datatypes and shapes."
        return [Failed(request.id, "invalid_request", message)]


def _with_nan(arrays: Arrays) -> list[str]:
    return [name for name, array in arrays.items() if DATATYPES[array.dtype] in FLOATS and np.isnan(array).any()]


def _answer(request: _Request, outputs: Arrays, with_nan: list[str]) -> Answer:
    """`with_nan` names the inputs that hold NaN."""
    if sum(array.nbytes for array in outputs.values()) > _MAX_ANSWER_BYTES:
        return Failed(
            request.id, "too_large", f"The outputs exceed {_MAX_ANSWER_BYTES >> 20} MiB; send fewer or shorter rows."
        )
    swallowed = [name for name in with_nan or () if _swallows_nan(request, name, outputs)]
    return Predicted(request.id, {name: from_array(array) for name, array in outputs.items()}, swallowed)


def _swallows_nan(request: _Request, name: str, outputs: Arrays) -> bool:
    """Whether a row of this input holds NaN and no output of that row does, as with ONNX Runtime's LSTM."""
    showing = _with_nan(outputs)
    if not request.batching or name not in request.names:
        return not showing
    unshown = _rows_with_nan(request.inputs[name], 0)
    for output in showing:
        shown = _rows_with_nan(outputs[output], request.batching.axes[output])
        unshown &= ~shown if len(shown) == len(unshown) else False
    return bool(unshown.any())


def _rows_with_nan(array: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(np.isnan(array).any(tuple(each for each in range(array.ndim) if each != axis)))
