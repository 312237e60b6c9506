"""Another API's options: those that ask for nothing are dropped, and those that we lack are refused by name."""

from collections.abc import Collection, Mapping
from typing import Any

from seqserve.errors import InvalidRequest


def supported(fields: Any, ignored: Collection[str], neutral: Mapping[str, tuple[object, ...]]) -> dict[str, Any]:
    """`neutral` has each option that we lack, with the values at which it changes nothing."""
    if not isinstance(fields, dict):
        raise InvalidRequest("The body, and any options in it, must be a JSON object.")
    stated = {name: value for name, value in fields.items() if value is not None and name not in ignored}
    for name, values in neutral.items():
        if name in stated and stated.pop(name) not in values:
            raise InvalidRequest(f"The option {name!r} is not supported by this server; leave it out.")
    return stated
