"""The HTTP application: every protocol's routes, and the choice of one for a request."""

import re
from asyncio import CancelledError
from contextlib import suppress
from importlib import import_module

from seqserve.api.allowance import Allowance
from seqserve.api.http import cors, files, glossaries, native, openapi, speech
from seqserve.api.http.connection import Request
from seqserve.api.http.endpoint import Endpoint, HttpExchange, Response, Route
from seqserve.contracts.validation import quote
from seqserve.errors import NotFound
from seqserve.inference.facade import Inference

OWN_ROUTES = [*native.ROUTES, *files.ROUTES, *glossaries.ROUTES, *speech.ROUTES]  # those of the OpenAPI document
PROTOCOLS = [  # other people's, each a module beside this one
    "open_inference",
    "libretranslate",
    "deepl",
    "openai",
    "huggingface",
]
ROUTES: list[Route] = OWN_ROUTES + [
    route for name in PROTOCOLS for route in import_module(f"{__package__}.{name}").ROUTES
]


class App:
    """A path may have a route for each verb, and a slash at its end. `{name}` is one segment, `{name:path}` several."""

    def __init__(self, inference: Inference, allowance: Allowance) -> None:
        self._endpoints: dict[str, list[Endpoint]] = {}
        for route in [*ROUTES, *openapi.routes(OWN_ROUTES), Route("", "{unknown:path}", _not_found, "open")]:
            self._endpoints.setdefault(route.path, []).append(Endpoint(route, inference, allowance))
        self._patterns = {path: _pattern(path) for path in self._endpoints}
        origins = inference.settings.cors_origins
        self._cors = origins and cors.Cors(origins, {verb for route in ROUTES for verb in route.verbs.split()})

    async def __call__(self, request: Request) -> None:
        if self._cors:
            request.reply_headers = self._cors.headers(request)
            if cors.is_preflight(request):
                with suppress(CancelledError):
                    await request.reply(200, (), b"")
                return
        path, parameters = self._match(request.path)
        endpoints = self._endpoints[path]
        for endpoint in endpoints:
            if request.verb in endpoint.verbs or not endpoint.verbs:
                await endpoint.answer(request, parameters)
                return
        await endpoints[0].answer(request, parameters, [verb for endpoint in endpoints for verb in endpoint.verbs])

    def _match(self, path: str) -> tuple[str, dict[str, str]]:
        if path in self._endpoints and "{" not in path:
            return path, {}
        matches = ((known, pattern.fullmatch(path)) for known, pattern in self._patterns.items())
        return next((known, match.groupdict()) for known, match in matches if match)  # the last matches any path


def _pattern(path: str) -> re.Pattern[str]:
    path = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path.replace(".", r"\."))
    return re.compile(re.sub(r"\{(\w+):path\}", r"(?P<\1>.*)", path) + "/?", re.DOTALL)


async def _not_found(exchange: HttpExchange) -> Response:
    raise NotFound(f"There is no route {quote(exchange.path['unknown'])}; /docs lists the routes.")
