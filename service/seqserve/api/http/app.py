"""The HTTP application: every protocol's routes, the OpenAPI document and CORS."""

from functools import cache

from fastapi import FastAPI
from starlette import routing
from starlette.middleware.cors import CORSMiddleware

from seqserve.api.http import deepl, libretranslate, native, open_inference, openapi
from seqserve.api.http.body import Allowance
from seqserve.api.http.endpoint import Endpoint, HttpExchange, Response, Route
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote
from seqserve.errors import NotFound
from seqserve.inference.facade import Inference

ROUTES = [*native.ROUTES, *open_inference.ROUTES, *libretranslate.ROUTES, *deepl.ROUTES]


def create_app(inference: Inference, settings: Settings) -> FastAPI:
    allowance = Allowance(settings.max_held_bytes)

    def mounted(route: Route) -> routing.Route:
        return routing.Route(route.path, Endpoint(route, inference, allowance))

    app = FastAPI(
        title="seqserve",
        routes=[*map(mounted, ROUTES)],
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # an address may hold a user's text or key
    )
    app.router.routes.append(mounted(Route("", "/{unknown:path}", _not_found, "open")))  # after /docs
    app.openapi = cache(lambda: openapi.document(native.ROUTES))  # type: ignore[method-assign]
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["X-Request-ID", "Retry-After", "Inference-Header-Content-Length"],
        )
    return app


async def _not_found(exchange: HttpExchange) -> Response:
    raise NotFound(f"There is no route {quote('/' + exchange.path['unknown'])}; /docs lists the routes.")
