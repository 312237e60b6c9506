"""The HTTP application: every protocol's routes, and CORS."""

from collections.abc import Awaitable
from importlib import import_module

from fastapi import FastAPI
from starlette import routing
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from seqserve.api.http import glossaries, jobs, native, openapi, tasks
from seqserve.api.http.endpoint import Endpoint, HttpExchange, Response, Route
from seqserve.api.http.origins import Origins
from seqserve.api.http.transport.connection import Request
from seqserve.contracts.validation import quote
from seqserve.errors import NotFound
from seqserve.facade import Inference

OWN_ROUTES = [*tasks.ROUTES, *native.ROUTES, *glossaries.ROUTES, *jobs.ROUTES]  # those of the OpenAPI document
PROTOCOLS = [  # other people's, each a module of this package
    "compat.open_inference",
    "compat.libretranslate",
    "compat.deepl",
    "compat.openai",
    "compat.huggingface",
]
ROUTES: list[Route] = OWN_ROUTES + [
    route for name in PROTOCOLS for route in import_module(f"{__package__}.{name}").ROUTES
]
_EXPOSED = [
    "X-Request-ID",
    "Retry-After",
    "Inference-Header-Content-Length",
    "Content-Disposition",
    "X-Seqserve-Flagged",
    "X-Seqserve-Warning",
]


def create_app(inference: Inference) -> ASGIApp:
    paths: dict[str, _Path] = {}
    trusted = Origins(inference.settings)
    for route in [*ROUTES, *openapi.routes(OWN_ROUTES), Route("", "/{unknown:path}", _not_found, "open")]:
        paths.setdefault(route.path, _Path()).endpoints.append(Endpoint(route, inference, trusted))
    application = FastAPI(
        routes=[routing.Route(name, path) for name, path in paths.items()],
        openapi_url=None,  # ours is among the routes
        telemetry={"tracing": False, "metrics": False, "logs": False},  # an address may hold a user's text or key
    )
    app: ASGIApp = _TaskRouter({route.path: paths[route.path] for route in ROUTES if route.method}, application)
    if origins := inference.settings.cors_origins:
        app = CORSMiddleware(
            app,
            allow_origins=[origin.rstrip("/") for origin in origins],
            allow_methods=sorted({verb for route in ROUTES for verb in route.verbs.split()}),
            allow_headers=["*"],
            expose_headers=_EXPOSED,
        )
    return app


class _TaskRouter:
    """Reaches the routes that run a task without FastAPI's middleware and router, which cost more than a small task."""

    def __init__(self, paths: dict[str, "_Path"], others: ASGIApp) -> None:
        self._fixed = {name: path for name, path in paths.items() if "{" not in name}
        self._patterns = [(routing.compile_path(name)[0], path) for name, path in paths.items() if "{" in name]
        self._others = others

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if path := self._fixed.get(scope["path"]):
            return path(scope, receive, send)
        for pattern, path in self._patterns:
            if match := pattern.match(scope["path"]):
                scope["path_params"] = match.groupdict()
                return path(scope, receive, send)
        return self._others(scope, receive, send)


class _Path:
    """The routes of one path as a plain ASGI application, which costs a fraction of a FastAPI path operation."""

    def __init__(self) -> None:
        self.endpoints: list[Endpoint] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, parameters = Request(scope, receive, send), scope.get("path_params", {})
        for endpoint in self.endpoints:
            if request.verb in endpoint.verbs or not endpoint.verbs:
                await endpoint.answer(request, parameters)
                break
        else:
            await self.endpoints[0].answer(
                request, parameters, [verb for each in self.endpoints for verb in each.verbs]
            )
        if request.is_last:
            await request.close()


async def _not_found(exchange: HttpExchange) -> Response:
    raise NotFound(f"There is no route {quote('/' + exchange.path['unknown'])}; /docs lists the routes.")
