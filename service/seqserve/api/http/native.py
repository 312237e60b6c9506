"""The routes of models and health. A handler's docstring is its description in the OpenAPI document."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from seqserve.api.http import pages
from seqserve.api.http.endpoint import HttpExchange, Response, Route, to_json
from seqserve.api.http.transport import forms
from seqserve.contracts import schema
from seqserve.contracts.addresses import is_loopback
from seqserve.contracts.tenants import TenantUsage
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.telemetry import usage


class Health(BaseModel):
    status: Literal["live", "ready"]


async def list_models(exchange: HttpExchange) -> Response:
    """List every model in the store that the caller may use, whatever its state."""
    return Response(to_json(exchange.inference.models(exchange.context)))


async def get_model(exchange: HttpExchange) -> Response:
    """Describe a model as its default version runs, or as `version` does."""
    version = forms.parse(exchange.query, "").get("version", [""])[0]
    return Response(to_json(exchange.inference.model(exchange.path["name"], version or None, exchange.context)))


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


async def get_usage(exchange: HttpExchange) -> Response:
    """Tell what the caller's tenant has used of this replica since that started."""
    return Response(to_json(await exchange.inference.usage(exchange.context)))


async def live(exchange: HttpExchange) -> Response:
    """Tell that the server answers, and so does its supervisor."""
    if not exchange.inference.is_live:
        raise Unavailable("The server's supervisor does not answer; restart the server.")
    return Response(to_json(Health(status="live")))


async def ready(exchange: HttpExchange) -> Response:
    """Tell whether the required models are warm and the server is not stopping."""
    if not exchange.inference.ready:
        raise Unavailable("The server is starting, stopping, or lacks a model that it requires; see /v1/models.")
    return Response(to_json(Health(status="ready")))


async def metrics(exchange: HttpExchange) -> Response:
    """Prometheus's metrics, which need no key. Other tenants' counters need an admin's key, or a local request."""
    inference, address = exchange.inference, exchange.context.client
    scrape, tenant = await inference.metrics(), inference.tenants.owner(exchange.key or "")
    if inference.settings.needs_api_key and not (tenant.admin if tenant else is_local(address, exchange.headers)):
        scrape = usage.without_others(scrape, tenant.name if tenant else "")
    return Response(scrape, content_type=b"text/plain; version=0.0.4; charset=utf-8")


def is_local(address: str, headers: Mapping[str, str]) -> bool:
    """Whether a request comes from the server's own machine or container, and not through a proxy there."""
    return headers.keys().isdisjoint(("x-forwarded-for", "forwarded")) and is_loopback(address)


ROUTES = [
    Route("GET", "/v1/models", list_models, reply=schema.ModelList),
    Route("GET", "/v1/models/{name}", get_model, reply=schema.ModelInfo),
    Route("POST", "/v1/models/{name}/load", load_model, "admin", reply=schema.ModelInfo),
    Route("POST", "/v1/models/{name}/unload", unload_model, "admin", reply=schema.ModelInfo),
    Route("GET", "/v1/usage", get_usage, reply=TenantUsage),
    Route("GET", "/health/live", live, "open", is_probe=True, reply=Health),
    Route("GET", "/health/ready", ready, "open", is_probe=True, reply=Health),
    Route("GET", "/metrics", metrics, "open", is_probe=True),
    *pages.ROUTES,
]
