"""The options of the commands that call a running server."""

from typing import Annotated

import typer

DEFAULT_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="SEQSERVE_URL", help="The server's HTTP address.")]
ApiKey = Annotated[str | None, typer.Option(envvar="SEQSERVE_API_KEY", help="For a server that has keys.")]
