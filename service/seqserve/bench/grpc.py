"""Calls over one gRPC channel."""

from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf import json_format

from seqserve.bench.load import Call, Failure
from seqserve.errors import InvalidRequest
from seqserve.v1 import inference_pb2 as pb

_METHODS: dict[str, tuple[Any, Any]] = {
    "translate": (pb.TranslateRequest, pb.TranslateReply),
    "generate": (pb.GenerateRequest, pb.GenerateReply),
}


class GrpcClient:
    """`url` is grpc://HOST:PORT, or grpcs:// for TLS. Create it inside the running loop."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._url = url
        parts = urlsplit(url)
        options = [("grpc.enable_http_proxy", 0)]  # measure the server, as the HTTP client does, not a proxy
        if parts.scheme == "grpcs":
            self._channel = grpc.aio.secure_channel(parts.netloc, grpc.ssl_channel_credentials(), options)
        else:
            self._channel = grpc.aio.insecure_channel(parts.netloc, options)
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else ()

    def prepare(self, route: str, request: dict[str, Any]) -> Call:
        if route not in _METHODS:
            raise InvalidRequest(f"`{route}` is measured over HTTP only. Use the server's http:// URL.")
        request_type, reply_type = _METHODS[route]
        try:
            body = json_format.ParseDict(request, request_type()).SerializeToString()
        except json_format.ParseError as error:
            raise InvalidRequest(f"{str(error).splitlines()[0].rstrip('.')}. Check --option.") from None
        method: grpc.aio.UnaryUnaryMultiCallable[bytes, Any] = self._channel.unary_unary(
            f"/seqserve.v1.Inference/{route.title()}", response_deserializer=reply_type.FromString
        )

        async def call() -> int:
            try:
                return int((await method(body, metadata=self._metadata)).usage.output_tokens)
            except grpc.aio.AioRpcError as error:
                code = error.code().name.lower()
                raise Failure(code, f"{self._url} gave {code}: {error.details()}") from None

        return call

    async def aclose(self) -> None:
        await self._channel.close()
