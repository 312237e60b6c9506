"""What the commands that call a running server share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqserve.errors import InvalidRequest, Unauthenticated, Unavailable, from_code

if TYPE_CHECKING:
    import httpx

DEFAULT_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="SEQSERVE_URL", help="The server's HTTP address.")]
ApiKey = Annotated[str | None, typer.Option(envvar="SEQSERVE_API_KEY", help="For a server that has keys.")]


@contextmanager
def connect(url: str, api_key: str | None) -> Iterator["httpx.Client"]:
    """Within it, a failure to reach the server raises a `SeqserveError`."""
    import httpx

    url = url if "://" in url else f"http://{url}"
    if api_key and not (api_key.isascii() and api_key.strip().isprintable()):
        raise InvalidRequest("The API key has characters that no key can have; copy it again.")
    headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    try:
        # The server ends a request that makes no progress, so reading needs no limit of its own.
        with httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(None, connect=10)) as client:
            yield client
    except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
        raise InvalidRequest(f"{url!r} is not an HTTP address ({error}); give one such as {DEFAULT_URL}.") from None
    except httpx.HTTPError as error:
        raise Unavailable(f"No answer from {url} ({error}); start `seqserve serve`, or give --url.") from None


def content(response: "httpx.Response") -> dict[str, Any]:
    """A reply's JSON. Raises the server's error if it is one."""
    response.read()
    try:
        body = dict(response.json())
        if response.is_success:
            return body
        error = from_code(body["code"], body["error"])
    except (ValueError, TypeError, KeyError):
        raise Unavailable(
            f"{response.url} gave status {response.status_code} and no seqserve reply; check --url."
        ) from None
    if isinstance(error, Unauthenticated):
        raise Unauthenticated("The server needs a valid API key; set SEQSERVE_API_KEY, or give --api-key.")
    raise error
