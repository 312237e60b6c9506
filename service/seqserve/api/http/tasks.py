"""A route for each task of the table."""

from contextlib import aclosing
from typing import Any

from pydantic import BaseModel

from seqserve.api.http.endpoint import Events, HttpExchange, Response, Route
from seqserve.api.http.replies import events_of, response_of
from seqserve.api.http.transport import forms
from seqserve.contracts.validation import validate
from seqserve.tasks.table import TASKS
from seqserve.tasks.task import Task

_MAX_NAME = 1000  # characters of an upload's name


def _route(task: Task[Any, Any]) -> Route:
    model: type[BaseModel] = task.request
    is_upload, is_named = bool(forms.file_fields(model)), "name" in model.model_fields

    async def handle(exchange: HttpExchange) -> Response | Events:
        request = await exchange.form(task.request) if is_upload else validate(task.request, await exchange.json())
        exchange.body = b""
        if is_upload and is_named:
            request.name = request.name or exchange.file_name()[-_MAX_NAME:]
        if task.events and request.stream:
            return events(exchange, request)
        reply = await exchange.run(task, request)
        del request  # or large inputs would be held while the reply is written
        return await response_of(reply, exchange)

    async def events(exchange: HttpExchange, request: Any) -> Events:
        async with aclosing(exchange.stream(task, request)) as stream:
            async for item in stream:
                if item is None:
                    yield b""
                else:
                    async for piece in events_of(item, task.event_name(item), exchange):
                        yield piece

    handle.__name__, handle.__doc__ = task.name, task.description
    media_types = ("*/*",) if "media_type" in task.reply.model_fields else ()
    return Route(
        "POST", task.path, handle, method=task.name, request=task.request, reply=task.reply, media_types=media_types
    )


ROUTES = [_route(task) for task in TASKS.values()]
