"""The routes of stored glossaries. A handler's docstring is its description in the OpenAPI document."""

from seqserve.api.http.endpoint import HttpExchange, Response, Route, to_json
from seqserve.contracts.glossaries import Deleted, Glossary, GlossaryInfo, GlossaryList, GlossaryOwner, NewGlossary
from seqserve.contracts.validation import validate


async def create_glossary(exchange: HttpExchange) -> Response:
    """Store a glossary, for requests to name by its id."""
    new = await exchange.compute(len(exchange.body), validate, NewGlossary, await exchange.json())
    return Response(
        to_json(
            await exchange.inference.glossaries.create(
                new.name, [new.dictionary], exchange.context, exchange.idempotency_key
            )
        )
    )


async def list_glossaries(exchange: HttpExchange) -> Response:
    """List the stored glossaries that the caller may use, without their terms."""
    return Response(to_json(await exchange.inference.glossaries.all(exchange.context)))


async def get_glossary(exchange: HttpExchange) -> Response:
    """Give a stored glossary with its terms."""
    return Response(to_json(await exchange.inference.glossaries.read(exchange.path["id"], exchange.context)))


async def delete_glossary(exchange: HttpExchange) -> Response:
    """Delete a stored glossary."""
    await exchange.inference.glossaries.delete(exchange.path["id"], exchange.context)
    return Response(to_json(Deleted(id=exchange.path["id"])))


async def assign_glossary(exchange: HttpExchange) -> Response:
    """Give a stored glossary to a tenant. It needs an admin key."""
    owner = validate(GlossaryOwner, await exchange.json())
    return Response(to_json(await exchange.inference.glossaries.assign(exchange.path["id"], owner.tenant)))


ROUTES = [
    Route("POST", "/v1/glossaries", create_glossary, request=NewGlossary, reply=GlossaryInfo),
    Route("GET", "/v1/glossaries", list_glossaries, reply=GlossaryList),
    Route("GET", "/v1/glossaries/{id}", get_glossary, reply=Glossary),
    Route("DELETE", "/v1/glossaries/{id}", delete_glossary, reply=Deleted),
    Route("POST", "/v1/glossaries/{id}/assign", assign_glossary, "admin", request=GlossaryOwner, reply=GlossaryInfo),
]
