"""The options of the commands that call a running server."""

import gc
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import seqserve
from seqserve.errors import Unavailable

DEFAULT_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="SEQSERVE_URL", help="The server's HTTP address.")]
ApiKey = Annotated[str | None, typer.Option(envvar="SEQSERVE_API_KEY", help="For a server that has keys.")]
AnyUrl = Annotated[
    str | None,
    typer.Option(
        envvar="SEQSERVE_URL", help=f"The server's address. By default {DEFAULT_URL}, or else ./model_store runs here."
    ),
]
Store = Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="Run this store here, with no server.")]


def models(store: Path | None, url: str | None, api_key: str | None) -> "seqserve.Models":
    """The store or the server that is named. With neither, the usual server if it answers, or else the usual store."""
    if store:
        return _opened(store)
    remote = seqserve.connect(url or DEFAULT_URL, api_key)
    if url or not Path(os.environ.get("SEQSERVE_STORE", "model_store")).is_dir():
        return remote
    with suppress(Unavailable):
        remote.models()
        return remote
    remote.close()
    return _opened(None)


def _opened(store: Path | None) -> "seqserve.Models":
    from seqserve.client.rows import ALONE

    opened = seqserve.open(store, **ALONE)
    gc.freeze()  # or closing it would search all that has been imported for cycles
    return opened
