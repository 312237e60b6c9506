"""From a request's fields to its model in `schema`, or to one sentence that says what is wrong."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from seqserve.errors import InvalidRequest

Model = TypeVar("Model", bound=BaseModel)

_QUOTED = 60  # characters of the client's own that an error repeats


def validate(model: type[Model], fields: Any, strict: bool = True) -> Model:
    """A null is a field left out, and 4.0 is 4. Unless `strict`, so is "4", as forms and parameters write it."""
    if not isinstance(fields, dict):
        raise InvalidRequest(f"The body must be a JSON object, with fields among: {', '.join(model.model_fields)}.")
    if not fields.keys() <= model.__pydantic_fields__.keys() and model.model_config.get("extra") == "forbid":
        _refuse_unknown(fields, model.__pydantic_fields__)
    stated = {
        name: int(value) if type(value) is float and value.is_integer() else value
        for name, value in fields.items()
        if value is not None
    }
    try:
        request: Model = model.__pydantic_validator__.validate_python(stated, strict=strict)
    except ValidationError as error:
        raise InvalidRequest(_explain(error)) from None
    return request


def quote(text: str) -> str:
    return repr(text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…")


def _refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            nearest = get_close_matches(name[:_QUOTED].lower(), known, n=1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else f"the known ones are {', '.join(sorted(known))}."
            raise InvalidRequest(f"The field {quote(name)} is unknown; {advice}")


def _explain(error: ValidationError) -> str:
    faults = error.errors(include_url=False, include_input=False, include_context=False)
    # A union has a fault for each member. The deepest is that of the member which the client meant.
    places = [[str(part) for part in fault["loc"] if not _is_member(part)] for fault in faults]
    place = max((place for place in places if place[:1] == places[0][:1]), key=len)
    faults = [fault for fault, own in zip(faults, places, strict=True) if own == place]
    name = quote(".".join(place))
    if faults[0]["type"] == "missing":
        return f"The field {name} is missing; add it."
    if any(fault["type"] == "too_short" for fault in faults):
        return f"The field {name} is an empty list; give it at least one item."
    wanted = " or ".join(fault["msg"].removeprefix("Input should be ") for fault in faults)
    is_expectation = faults[0]["msg"].startswith("Input should be ")
    return f"The field {name} must be {wanted}." if is_expectation else f"The field {name} is invalid: {wanted}."


def _is_member(part: str | int) -> bool:
    return isinstance(part, str) and ("[" in part or part in ("str", "bool", "int", "float", "constrained-str"))
