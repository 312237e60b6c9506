"""`predict`: a tensor model, with one job for the whole request."""

import numpy as np

from seqserve.contracts import tensors
from seqserve.contracts.messages import Predicted, PredictJob, Tensor
from seqserve.contracts.schema import PredictReply, PredictRequest
from seqserve.errors import InvalidRequest
from seqserve.inference.call import Call, Size

_SEGMENT_BYTES = 2**20  # a request counts as one segment for each of these


async def predict(request: PredictRequest, call: Call) -> PredictReply:
    model = call.catalog.tensor(request.model, request.version)
    call.size = Size(1 + sum(map(_bytes, request.inputs.values())) // _SEGMENT_BYTES, divisible=False)
    run = await call.lease(model)
    version = run.version
    if version.manifest or not version.loaded:
        raise InvalidRequest(f"Version {version.version} of {model.name!r} takes text, not tensors.")
    inputs = await call.compute(
        tensors.conform, request.inputs, version.loaded.inputs, version.config["max_batch_size"]
    )
    run.submit([PredictJob(0, inputs)])
    [answer] = [answer async for answer in run.events()]
    assert isinstance(answer, Predicted)
    return PredictReply(model=version.model, version=version.version, outputs=answer.outputs)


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
