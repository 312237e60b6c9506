"""The hub's passing errors, which its client repeats for some requests and not for others."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_PASSING = (408, 429, 500, 502, 503, 504)
_PAUSES_S = (0.5, 1, 2, 4)
_MAX_PAUSE_S = 60  # where the hub asks for longer, the export ends instead


def retried(request: Callable[[], T]) -> T:
    for pause in _PAUSES_S:
        try:
            return request()
        except Exception as error:  # the hub's client has changed HTTP libraries, and with them its exceptions
            if status(error) not in _PASSING:
                raise
            asked = _response(error).headers.get("Retry-After", "")
            if (pause := max(pause, int(asked) if asked.isdecimal() else 0)) > _MAX_PAUSE_S:
                raise
        time.sleep(pause)
    return request()


def advice(error: BaseException) -> str:
    if (found := status(error)) in (401, 403):
        return "set HF_TOKEN to a valid token that may read it"
    if found == 429:
        return "try again later, or set HF_TOKEN for a higher limit"
    return "try again later" if found in _PASSING else "check the network"


def status(error: BaseException) -> int | None:
    """Of the hub's answer, if there was one."""
    return getattr(_response(error), "status_code", None)


def _response(error: BaseException | None) -> Any:
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)
