"""Calls over one gRPC channel."""

from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf import json_format

from seqserve.bench.load import Call, Failure
from seqserve.contracts import tensors
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub

_METHODS: dict[str, tuple[Any, Any]] = {
    "translate": (pb.TranslateRequest, pb.TranslateReply),
    "generate": (pb.GenerateRequest, pb.GenerateReply),
    "predict": (pb.PredictRequest, pb.PredictReply),
}
# Measure the server, as the HTTP client does, not a proxy.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class GrpcClient:
    """`url` is grpc://HOST:PORT, or grpcs:// for TLS. Create it inside the running loop."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._url = url
        self._channel: grpc.aio.Channel = self._open(grpc.aio)
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else ()

    def prepare(self, route: str, request: dict[str, Any]) -> Call:
        request_type, reply_type = _METHODS[route]
        fields = {name: value for name, value in request.items() if name != "inputs"}
        try:
            message = json_format.ParseDict(fields, request_type())
        except json_format.ParseError as error:
            raise InvalidRequest(f"{str(error).splitlines()[0].rstrip('.')}. Check --option.") from None
        if route == "predict":
            self._add_tensors(message, request["inputs"])
        body = message.SerializeToString()
        method: grpc.aio.UnaryUnaryMultiCallable[bytes, Any] = self._channel.unary_unary(
            f"/seqserve.v1.Inference/{route.title()}", response_deserializer=reply_type.FromString
        )

        async def call() -> int:
            try:
                reply = await method(body, metadata=self._metadata)
            except grpc.aio.AioRpcError as error:
                raise self._failure(error) from None
            return 0 if route == "predict" else int(reply.usage.output_tokens)

        return call

    async def aclose(self) -> None:
        await self._channel.close()

    def _open(self, api: Any) -> Any:
        parts = urlsplit(self._url)
        if parts.scheme == "grpcs":
            return api.secure_channel(parts.netloc, grpc.ssl_channel_credentials(), _OPTIONS)
        return api.insecure_channel(parts.netloc, _OPTIONS)

    def _add_tensors(self, request: pb.PredictRequest, inputs: dict[str, Any]) -> None:
        """gRPC's tensors are typed and JSON's are not, so the model's signature decides."""
        models = (model for model in self._models if model.kind == "tensor" and request.model in ("", model.name))
        datatypes = {spec.name: spec.datatype for model in models for spec in model.inputs}
        for name, values in inputs.items():
            tensor = tensors.from_values(name, values, datatypes.get(name, tensors.ANY))
            request.inputs[name].CopyFrom(pb.Tensor(datatype=tensor.datatype, shape=tensor.shape, data=tensor.data))

    @cached_property
    def _models(self) -> list[pb.ModelInfo]:
        with self._open(grpc) as channel:  # it may block, since nothing is being timed yet
            try:
                reply = InferenceStub(channel).ListModels(pb.ListModelsRequest(), timeout=30, metadata=self._metadata)
            except grpc.RpcError as error:
                raise Unavailable(str(self._failure(error))) from None
        return list(reply.models)

    def _failure(self, error: grpc.RpcError) -> Failure:
        code, details = error.code().name.lower(), error.details() or ""
        if details.startswith(("failed to connect", "errors resolving", "DNS resolution failed")):
            return Failure("unreachable", f"Cannot reach {self._url}. Is the server running? Is that its gRPC port?")
        return Failure(code, details or f"{self._url} answered {code}.")
