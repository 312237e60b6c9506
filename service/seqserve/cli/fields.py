"""A request's fields as a command line gives them: NAME=VALUE, once for each."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from seqserve.errors import InvalidRequest

_ALWAYS_TEXT = ("model", "version", "target_prefix", "prompt")  # even where the value looks like a number


def _json_or_text(name: str, text: str) -> Any:
    if name not in _ALWAYS_TEXT:
        with suppress(ValueError):
            return json.loads(text)
    return text


def parse(flag: str, pairs: Iterable[str] | None, value: Callable[[str, str], Any] = _json_or_text) -> dict[str, Any]:
    """`value` makes a field's value from its name and its text."""
    fields = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InvalidRequest(f"{flag} takes NAME=VALUE, such as num_beams=4, not {pair!r}.")
        name = name.strip().replace("-", "_")
        fields[name] = value(name, text)
    return fields
