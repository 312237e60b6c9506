"""`seqserve check`: load and probe every model as `serve` would, and open no port."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqserve.cli.serve import read_settings
from seqserve.contracts.settings import Settings
from seqserve.errors import NotFound

if TYPE_CHECKING:
    from seqserve.contracts.schema import ModelInfo

_COLUMNS = ["Model", "Version", "State", "Runtime", "Providers", "Optimization", "Batch", "Notes"]


def command(
    store: Annotated[Path, typer.Option(envvar="SEQSERVE_STORE", help="The folder of models.")] = Path("model_store"),
) -> None:
    """Load and probe every model of the store and print a table. The exit status is 1 if one fails."""
    import asyncio

    from rich.console import Console

    with Console(stderr=True).status("Loading the models"):
        versions = asyncio.run(_load(read_settings(store=store, poll_interval=0)))
    if not versions:
        raise NotFound(f"The store {store} has no models; write one with `seqserve export`.")
    rows = [_COLUMNS, *map(_row, versions)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:  # a line each, whatever the terminal's width: the notes, which come last, may be long
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    raise typer.Exit(int(any(info.error for info in versions)))


async def _load(settings: Settings) -> list["ModelInfo"]:
    from seqserve.inference.catalog import Catalog
    from seqserve.supervisor.manager import SessionManager

    sessions = SessionManager(settings)
    try:
        sessions.start()
        await sessions.wait_until_started()
        catalog = Catalog(sessions.entries)
        return [
            catalog.describe(model.name, version)
            for model in catalog.describe_all()
            for version in [each.version for each in model.versions if each.state != "unloaded"] or [""]
        ]
    finally:
        await sessions.close()


def _row(info: "ModelInfo") -> list[str]:
    batch = {"generating": "continuous", "tensor": str(info.max_batch_size or "no"), None: ""}[info.kind]
    notes = " ".join(filter(None, [info.error, info.optimization_reason, *info.warnings]))
    facts = [info.version, info.state, info.runtime, ",".join(info.providers), info.optimization]
    return [info.name, *(fact or "" for fact in facts), batch, " ".join(notes.split())]
