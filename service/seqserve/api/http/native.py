"""seqserve's own routes. A handler's docstring is its description in the OpenAPI document."""

from contextlib import aclosing
from typing import Literal

from pydantic import BaseModel

from seqserve.api import work
from seqserve.api.http import pages, tensor_json
from seqserve.api.http.endpoint import Events, HttpExchange, Response, Route, event, to_json
from seqserve.api.http.transport import forms
from seqserve.contracts import schema
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.facade import Streamable


class Health(BaseModel):
    status: Literal["live", "ready"]


async def translate(exchange: HttpExchange) -> Response | Events:
    """Translate texts or HTML of any length, keeping their layout, links and placeholders."""
    request = validate(schema.TranslateRequest, await exchange.json())
    if request.stream:
        return events(exchange, request)
    return Response(to_json(await exchange.run(exchange.inference.translate, request)))


async def generate(exchange: HttpExchange) -> Response | Events:
    """Run a generating model on its inputs as they are."""
    request = validate(schema.GenerateRequest, await exchange.json())
    if request.stream:
        return events(exchange, request)
    return Response(to_json(await exchange.run(exchange.inference.generate, request)))


async def events(exchange: HttpExchange, request: Streamable) -> Events:
    async with aclosing(exchange.stream(request)) as stream:
        async for item in stream:
            yield b"" if item is None else event("delta" if isinstance(item, schema.Delta) else "result", item)


async def score(exchange: HttpExchange) -> Response:
    """Give the log-probability of each target, given its input."""
    request = validate(schema.ScoreRequest, await exchange.json())
    return Response(to_json(await exchange.run(exchange.inference.score, request)))


async def predict(exchange: HttpExchange) -> Response:
    """Run a tensor model."""
    request = validate(schema.PredictRequest, await exchange.json())
    exchange.body = b""
    reply = await exchange.run(exchange.inference.predict, request)
    request.inputs.clear()  # or their lists would be held while the reply is written
    size = sum(len(tensor.data) for tensor in reply.outputs.values())
    return Response(await work.run(size, _predicted, reply, exchange.inference.settings.max_values))


def _predicted(reply: schema.PredictReply, max_values: int) -> bytes:
    outputs = tensor_json.encode(reply.outputs, max_values)
    return to_json({"model": reply.model, "version": reply.version, "outputs": outputs})


async def list_models(exchange: HttpExchange) -> Response:
    """List every model in the store, whatever its state."""
    return Response(to_json(exchange.inference.models()))


async def get_model(exchange: HttpExchange) -> Response:
    """Describe a model as its default version runs, or as `version` does."""
    version = forms.parse(exchange.query, "").get("version", [""])[0]
    return Response(to_json(exchange.inference.model(exchange.path["name"], version or None)))


async def load_model(exchange: HttpExchange) -> Response:
    """Load a model on this replica, and answer once it is ready. It needs an admin key."""
    return Response(to_json(await exchange.inference.load(await _whole_model(exchange))))


async def unload_model(exchange: HttpExchange) -> Response:
    """Unload a model from this replica, until it is loaded again or the replica restarts. It needs an admin key."""
    return Response(to_json(await exchange.inference.unload(await _whole_model(exchange))))


async def _whole_model(exchange: HttpExchange) -> str:
    await exchange.read_fields()
    if "version" in exchange.fields:
        raise InvalidRequest("Load and unload act on a whole model; choose its `versions` in model.yaml.")
    return exchange.path["name"]


async def live(exchange: HttpExchange) -> Response:
    """Tell that the server answers."""
    return Response(to_json(Health(status="live")))


async def ready(exchange: HttpExchange) -> Response:
    """Tell whether the required models are warm and the server is not stopping."""
    if not exchange.inference.ready:
        raise Unavailable("The server is starting, stopping, or lacks a model that it requires; see /v1/models.")
    return Response(to_json(Health(status="ready")))


async def metrics(exchange: HttpExchange) -> Response:
    return Response(await exchange.inference.metrics(), content_type=b"text/plain; version=0.0.4; charset=utf-8")


ROUTES = [
    Route("POST", "/v1/predict", predict, method="predict", request=schema.PredictRequest, reply=schema.PredictReply),
    Route(
        "POST",
        "/v1/translate",
        translate,
        method="translate",
        request=schema.TranslateRequest,
        reply=schema.TranslateReply,
    ),
    Route(
        "POST", "/v1/generate", generate, method="generate", request=schema.GenerateRequest, reply=schema.GenerateReply
    ),
    Route("POST", "/v1/score", score, method="score", request=schema.ScoreRequest, reply=schema.ScoreReply),
    Route("GET", "/v1/models", list_models, reply=schema.ModelList),
    Route("GET", "/v1/models/{name}", get_model, reply=schema.ModelInfo),
    Route("POST", "/v1/models/{name}/load", load_model, "admin", reply=schema.ModelInfo),
    Route("POST", "/v1/models/{name}/unload", unload_model, "admin", reply=schema.ModelInfo),
    Route("GET", "/health/live", live, "open", is_probe=True, reply=Health),
    Route("GET", "/health/ready", ready, "open", is_probe=True, reply=Health),
    Route("GET", "/metrics", metrics, "open", is_probe=True),
    *pages.ROUTES,
]
