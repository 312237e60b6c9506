"""The Open Inference Protocol v2 in terms of the facade, for both its REST and its gRPC form."""

import math
from collections.abc import AsyncGenerator, Collection, Mapping, Sized
from contextlib import aclosing
from dataclasses import dataclass
from importlib.metadata import version as package_version
from typing import Any

import numpy as np

from seqserve.api.exchange import Exchange
from seqserve.contracts import tensors
from seqserve.contracts.context import Priority
from seqserve.contracts.messages import Tensor, TensorSpec
from seqserve.contracts.schema import Delta, GenerateReply, GenerateRequest, PredictRequest, VersionInfo
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote, validate
from seqserve.errors import InvalidRequest, NotFound, TooLarge, Unavailable
from seqserve.facade import Inference
from seqserve.inference.model import GeneratingListing, Listing

SERVER: dict[str, Any] = {
    "name": "seqserve",
    "version": package_version("seqserve"),
    "extensions": ["binary_tensor_data", "generate", "model_configuration", "model_repository", "parameters"],
}
TEXT_INPUT = TensorSpec("text_input", "BYTES", [-1])
TEXT_OUTPUT = TensorSpec("text_output", "BYTES", [-1])

MAX_ITEMS = 4096
_PLATFORMS = {"onnx": "onnxruntime_onnx", "torchscript": "pytorch_libtorch", "torch.export": "pytorch_export"}
_SERVING = ("ready", "idle")
_PRIORITIES: tuple[Priority, ...] = ("interactive", "batch")
_STATES = {"ready": "READY", "idle": "READY", "loading": "LOADING"}
_UNSUPPORTED = ("sequence_id", "classification", "shared_memory_region")
_NOT_OPTIONS = ("priority", "binary_data_output", "content_type", "headers", "sequence_start", "sequence_end")


@dataclass(slots=True)
class InferRequest:
    """`outputs` are the names that were asked for; none means all."""

    model: str
    version: str
    inputs: dict[str, Tensor]
    outputs: Collection[str]
    parameters: Mapping[str, Any]


@dataclass(slots=True)
class InferReply:
    model: str
    version: str
    outputs: dict[str, Tensor]
    parameters: Mapping[str, str]  # any `warnings`, and the `finish_reason` of a generating model's last reply
    is_final: bool = True


@dataclass(slots=True)
class _Signature:
    platform: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    max_batch_size: int = 0  # 0 where the tensors have no batch axis
    generates: bool = False


def is_ready(inference: Inference, name: str, version: str) -> bool:
    try:
        inference.find(name, version or None)
    except (NotFound, Unavailable):
        return False
    return True


async def metadata(exchange: Exchange, name: str, version: str) -> dict[str, Any]:
    model = await _signature(exchange, name, version)
    inputs, outputs = (
        [{"name": spec.name, "datatype": spec.datatype, "shape": _shape(spec)} for spec in specs]
        for specs in (model.inputs, model.outputs)
    )
    stored = exchange.inference.model(name, None, exchange.context).versions
    versions = [version] if version else [each.version for each in stored if each.state in _SERVING]
    return {"name": name, "versions": versions, "platform": model.platform, "inputs": inputs, "outputs": outputs}


async def config(exchange: Exchange, name: str, version: str) -> dict[str, Any]:
    """Triton's model configuration, in which `dims` leave out the batch axis of a model that has one."""
    model = await _signature(exchange, name, version)
    inputs, outputs, max_batch_size = model.inputs, model.outputs, model.max_batch_size

    def described(spec: TensorSpec) -> dict[str, Any]:
        data_type = {"BYTES": "STRING", tensors.ANY: "INVALID"}.get(spec.datatype, spec.datatype)
        return {"name": spec.name, "data_type": f"TYPE_{data_type}", "dims": _shape(spec)[bool(max_batch_size) :]}

    return {
        "name": name,
        "platform": model.platform,
        "max_batch_size": max_batch_size,
        "input": [described(spec) | {"optional": spec.optional} for spec in inputs],
        "output": [described(spec) for spec in outputs],
        # Whether one request on a stream may get several replies.
        "model_transaction_policy": {"decoupled": model.generates},
    }


def index(exchange: Exchange, only_ready: bool) -> list[dict[str, str]]:
    entries = [
        (model.name, version.version, version.state, version.error)
        for model in exchange.inference.models(exchange.context).models
        for version in model.versions or [VersionInfo(version="", state=model.state, error=model.error)]
    ]
    return [
        {
            "name": name,
            "version": version,
            "state": _STATES.get(state, "UNAVAILABLE"),
            "reason": error or ("unloaded" if state == "unloaded" else ""),
        }
        for name, version, state, error in entries
        if state in _SERVING or not only_ready
    ]


def refuse_uploads(parameters: Collection[str]) -> None:
    if any(name == "config" or name.startswith("file:") for name in parameters):
        raise InvalidRequest("A load takes no uploaded files or config; put them into the model's folder in the store.")


def refuse_unsupported(parameters: Mapping[str, Any]) -> None:
    """For the parameters of a request or of one of its tensors."""
    for name in _UNSUPPORTED:
        if parameters.get(name):
            raise InvalidRequest(f"The parameter {name!r} is not supported; leave it out.")


def refuse_many(**parts: Sized | None) -> None:
    """For a request's lists, maps and `id`, before any is walked."""
    for name, part in parts.items():
        if len(part or ()) > MAX_ITEMS:
            raise TooLarge(f"The length of `{name}` is over the limit of {MAX_ITEMS}; shorten it.")


async def raw_input(exchange: Exchange, name: str, version: str, data: bytes) -> dict[str, Tensor]:
    """A body that is a model's only input, as a batch of one. Its length gives the one size that may vary."""
    model = await _signature(exchange, name, version)
    specs = model.inputs
    if len(specs) != 1 or specs[0].datatype not in tensors.DTYPES:
        raise InvalidRequest("A raw binary request needs a model with one input of a known datatype; send the JSON.")
    [spec] = specs
    shape = [1, *_shape(spec)[1:]] if model.max_batch_size else _shape(spec)
    known = math.prod(size for size in shape if size != -1)
    if spec.datatype == "BYTES":
        count, data = 1, len(data).to_bytes(4, "little") + data
    else:
        count = len(data) // tensors.DTYPES[spec.datatype].itemsize
    if shape.count(-1) > 1 or not known or count % known:
        raise InvalidRequest(f"The shape of {tensors.describe(spec)} does not follow from this body; send the JSON.")
    return {spec.name: Tensor(spec.datatype, [count // known if size == -1 else size for size in shape], data)}


def refuse_repeated(name: str, earlier: Collection[str]) -> None:
    if name in earlier:
        raise InvalidRequest(f"The input {quote(name)} is given twice; give it once.")


async def infer(exchange: Exchange, request: InferRequest) -> InferReply:
    model = await _find(exchange, request)
    if isinstance(model, GeneratingListing):
        return _generated(request, await exchange.run(exchange.inference.generate, _generation(request)))
    prediction = PredictRequest(
        model=request.model,
        version=request.version or None,
        timeout=_timeout(request),
        priority=_priority(request),
        inputs=request.inputs,
    )
    if request.parameters.get("convert"):  # to the model's datatypes
        for name, tensor in request.inputs.items():
            prediction.inputs[name] = await exchange.compute(len(tensor.data), tensors.to_array, tensor, name)
    reply = await exchange.run(exchange.inference.predict, prediction)
    request.inputs.clear()  # or they would be held while the reply is sent
    _check_outputs(request, reply.outputs)
    outputs = {name: reply.outputs[name] for name in request.outputs} or reply.outputs
    return InferReply(reply.model, reply.version, outputs, _warnings(reply.warnings))


async def infer_stream(exchange: Exchange, request: InferRequest) -> AsyncGenerator[InferReply, None]:
    """One text's output comes in pieces that add up to it, unless `stream` is false. Anything else is one reply."""
    model = await _find(exchange, request)
    generation = _generation(request, stream=True) if isinstance(model, GeneratingListing) else None
    if not generation or not generation.stream or generation.inputs[1:] or (generation.num_return_sequences or 1) > 1:
        yield await infer(exchange, request)
        return
    generation.version = version = request.version or exchange.inference.draw_version(model.name)
    shape = request.inputs[TEXT_INPUT.name].shape
    async with aclosing(exchange.stream(exchange.inference.generate, generation)) as events:
        async for event in events:
            if isinstance(event, Delta):
                yield InferReply(model.name, version, _text_output([event.text], shape), {}, is_final=False)
            elif isinstance(event, GenerateReply):
                ending = {"finish_reason": event.outputs[0].finish_reason} | _warnings(event.outputs[0].warnings)
                yield InferReply(model.name, version, _text_output([""], shape), ending)


def text_tensor(texts: list[str], shape: list[int]) -> Tensor:
    return tensors.from_array(np.array(texts, object).reshape(shape))


async def _find(exchange: Exchange, request: InferRequest) -> Listing:
    refuse_unsupported(request.parameters)
    model = exchange.inference.find(request.model, request.version or None, exchange.context)
    if isinstance(model, GeneratingListing):
        exchange.method = "generate"
        _check_texts(request, exchange.inference.settings)
    if request.outputs and (outputs := (await _signature(exchange, model.name, model.version)).outputs):
        _check_outputs(request, [spec.name for spec in outputs])
    return model


def _check_texts(request: InferRequest, settings: Settings) -> None:
    """They came under the limit for tensors, so hold them to those for text before they are decoded."""
    if texts := request.inputs.get(TEXT_INPUT.name):
        count = max(texts.shape[:2], default=1)
        if count > settings.max_texts or len(texts.data) > settings.max_text_bytes + 4 * count:
            raise TooLarge(
                f"A request may hold {settings.max_texts} texts and {int(settings.max_text_bytes)} bytes of them; "
                "send it in parts."
            )


def _check_outputs(request: InferRequest, known: Collection[str]) -> None:
    for name in request.outputs:
        if name not in known:
            raise InvalidRequest(f"The model has no output {quote(name)}; it gives {', '.join(known)}.")


def _timeout(request: InferRequest) -> float | None:
    microseconds = request.parameters.get("timeout", 0)
    if type(microseconds) not in (int, float) or not 0 <= microseconds < 2**64:
        raise InvalidRequest("The parameter 'timeout' must be a number of microseconds, or 0 for none.")
    return float(microseconds / 1e6) or None


def _priority(request: InferRequest) -> Priority | None:
    """Ours by name. Triton's numbered levels mean nothing without its configuration, and are ignored."""
    return next((each for each in _PRIORITIES if each == request.parameters.get("priority")), None)


def _generation(request: InferRequest, stream: bool = False) -> GenerateRequest:
    texts = request.inputs.get(TEXT_INPUT.name)
    if texts is None or len(request.inputs) > 1 or texts.datatype != "BYTES" or texts.shape[1:] not in ([], [1]):
        raise InvalidRequest(
            "A generating model takes one input, text_input: BYTES [N] or [N, 1]; send its options as parameters."
        )
    options = {
        "max_new_tokens" if name == "max_tokens" else name: value
        for name, value in request.parameters.items()
        if name not in _NOT_OPTIONS and name not in _UNSUPPORTED and not name.startswith("triton_")
    }
    own = {
        "model": request.model,
        "version": request.version or None,
        "timeout": _timeout(request),
        "priority": _priority(request),
        "input": tensors.to_array(texts, TEXT_INPUT.name).ravel().tolist(),
    }
    return validate(GenerateRequest, {"stream": stream} | options | own, strict=False)


def _generated(request: InferRequest, reply: GenerateReply) -> InferReply:
    """The shape is the input's, or [N, sequences] where several are returned."""
    sequences = [sequence for output in reply.outputs for sequence in (output, *output.alternatives)]
    count = len(reply.outputs)
    shape = request.inputs[TEXT_INPUT.name].shape if len(sequences) == count else [count, len(sequences) // count]
    is_cut = any(sequence.finish_reason == "length" for sequence in sequences)
    outputs = _text_output([sequence.text for sequence in sequences], shape)
    warnings = [
        f"Input {n}: " * (count > 1) + each for n, output in enumerate(reply.outputs) for each in output.warnings
    ]
    ending = {"finish_reason": "length" if is_cut else "stop"} | _warnings(warnings)
    return InferReply(reply.model, reply.version, outputs, ending)


def _warnings(warnings: list[str]) -> dict[str, str]:
    """A line for each, since the protocol's parameters cannot be lists."""
    return {"warnings": "\n".join(warnings)} if warnings else {}


def _text_output(texts: list[str], shape: list[int]) -> dict[str, Tensor]:
    return {TEXT_OUTPUT.name: text_tensor(texts, shape)}


async def _signature(exchange: Exchange, name: str, version: str) -> _Signature:
    if isinstance(model := exchange.inference.find(name, version or None, exchange.context), GeneratingListing):
        return _Signature(_PLATFORMS[model.manifest.runtime], [TEXT_INPUT], [TEXT_OUTPUT], generates=True)
    loaded = await exchange.inference.inspect(name, model.version, exchange.context)
    has_batch_axis = all(spec.shape and spec.shape[0] == -1 for spec in loaded.inputs + loaded.outputs)
    return _Signature(_PLATFORMS[loaded.runtime], loaded.inputs, loaded.outputs, loaded.max_batch_size * has_batch_axis)


def _shape(spec: TensorSpec) -> list[int]:
    return [-1] if spec.shape is None else spec.shape  # the protocol has no word for any rank
