"""`predict`: a tensor model, with one job for the whole request."""

import numpy as np

from seqserve.contracts import tensors
from seqserve.contracts.messages import Predicted, PredictJob, Tensor
from seqserve.contracts.schema import PredictReply, PredictRequest
from seqserve.errors import InvalidRequest
from seqserve.inference.call import Call, Size
from seqserve.tasks.task import TEXT_EXPANSION, RowMapping, Task

_SEGMENT_BYTES = 2**20  # a request counts as one segment for each of these


async def run(request: PredictRequest, call: Call) -> PredictReply:
    call.resize(Size(1 + sum(map(_bytes, request.inputs.values())) // _SEGMENT_BYTES, False))
    run = await call.lease()
    version = run.version
    if version.manifest or not version.loaded:
        raise InvalidRequest(f"Version {version.version} of {version.model!r} takes text, not tensors.")
    specs, max_rows = version.loaded.inputs, version.config["max_batch_size"]
    run.submit([PredictJob(0, await call.compute(tensors.conform, request.inputs, specs, max_rows))])
    answer = await run.next_event()
    assert isinstance(answer, Predicted)
    warnings = [
        f"The input {name!r} holds NaN that no output shows: the model swallows NaN, so its outputs may mean nothing."
        for name in answer.swallowed
    ]
    return PredictReply(model=version.model, version=version.version, outputs=answer.outputs, warnings=warnings)


def _bytes(value: object) -> int:
    """Of a tensor or an array, or about those of nested lists in memory."""
    if isinstance(value, Tensor):
        return len(value.data)
    if isinstance(value, np.ndarray):
        return value.nbytes
    size = 32  # a number and its place in a list
    while isinstance(value, list) and value:
        size, value = size * len(value), value[0]
    return min(size, 64 * _SEGMENT_BYTES)


PREDICT = Task(
    "predict",
    "Run a tensor model.",
    PredictRequest,
    PredictReply,
    run,
    "tensor",
    body_limit=lambda settings: settings.max_tensor_bytes,
    cost=lambda size: size // TEXT_EXPANSION,
    # A cell has all the tensors by name, or else one row of the tensor that its column is named for.
    rows=RowMapping(output="outputs", from_cell=lambda name, cell: cell if isinstance(cell, dict) else {name: [cell]}),
)
