"""The OpenAPI document of our own routes. The other protocols have their own specifications."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from seqserve.api.http.endpoint import STATUSES, HttpExchange, Response, Route, to_json
from seqserve.api.http.transport import forms
from seqserve.api.open_inference import SERVER

_DESCRIPTION = (
    "Translate, summarise, transcribe, forecast and more. The server also speaks the Open Inference Protocol under "
    "`/v2`, LibreTranslate's API at `/translate` and DeepL's at `/v2/translate`."
)
_EVENTS = "With `stream`: `delta` events of `{index, text}`, then one `result` (the whole reply) or one `error`."


class Error(BaseModel):
    error: str = Field(description="A sentence that names the cause and the fix.")
    code: str = Field(json_schema_extra={"enum": [*STATUSES]})


def routes(documented: Sequence[Route]) -> list[Route]:
    """The route that gives the document of `documented`."""
    encoded = cache(lambda: to_json(document(documented)))

    async def give(exchange: HttpExchange) -> Response:
        return Response(encoded())

    return [Route("GET", "/openapi.json", give, "open", is_probe=True)]


def document(routes: Sequence[Route]) -> dict[str, Any]:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Error, "serialization")]
    models += [(route.request, "validation") for route in routes if route.request]
    models += [(route.reply, "serialization") for route in routes if route.reply]
    _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        if route.reply or route.media_types:
            paths.setdefault(route.path, {})[route.verbs.lower()] = _operation(route, route.reply)
    return {
        "openapi": "3.1.0",
        "info": {"title": SERVER["name"], "version": SERVER["version"], "description": _DESCRIPTION},
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, reply: type[BaseModel] | None) -> dict[str, Any]:
    codes = ["unavailable"] if route.is_probe else STATUSES
    responses: dict[str, Any] = {"200": {"description": "Success", "content": _content(reply) if reply else {}}}
    responses |= {str(STATUSES[code]): {"description": code, "content": _content(Error)} for code in codes}
    responses["200"]["content"] |= {media_type: {} for media_type in route.media_types}
    name = route.handler.__name__
    operation: dict[str, Any] = {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "description": route.handler.__doc__,
        "tags": ["inference" if route.method else "health" if route.is_probe else route.path.split("/")[2]],
        # Whether inference needs a key is the operator's choice.
        "security": {"open": [], "api": [{}, {"key": []}], "admin": [{"key": []}]}[route.access],
        "responses": responses,
    }
    text = {"type": "string", "minLength": 1}
    if "{id}" in route.path:
        operation["parameters"] = [{"name": "id", "in": "path", "required": True, "schema": text}]
    if "{name}" in route.path:
        operation["parameters"] = [
            {"name": "name", "in": "path", "required": True, "schema": text, "example": "t5-small"}
        ]
        if route.verbs == "GET":
            operation["parameters"].append({"name": "version", "in": "query", "schema": text})
    if route.request:
        media_type = "multipart/form-data" if forms.file_fields(route.request) else "application/json"
        operation["requestBody"] = {"required": True, "content": _content(route.request, media_type)}
        if "stream" in route.request.model_fields:
            responses["200"]["description"] = _EVENTS
            responses["200"]["content"]["text/event-stream"] = {}
    return operation


def _content(model: type[BaseModel], media_type: str = "application/json") -> dict[str, Any]:
    return {media_type: {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}
