"""`seqserve check`: load and probe every model as `serve` would, and open no port."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqserve.cli.serve import read_settings
from seqserve.errors import NotFound
from seqserve.settings import Settings

if TYPE_CHECKING:
    from seqserve.schema import ModelInfo

_COLUMNS = ("Model", "Version", "State", "Runtime", "Providers", "Optimization", "Batch", "Notes")


def command(
    store: Annotated[Path, typer.Option(envvar="SEQSERVE_STORE", help="The folder of models.")] = Path("model_store"),
) -> None:
    """Load and probe every model of the store and print a table. The exit status is 1 if one fails."""
    import asyncio

    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console()
    if not console.is_terminal:
        console.width = 1000  # whole lines, for grep
    with console.status("Loading the models"):
        versions = asyncio.run(_load(read_settings(store=store, poll_interval=0)))
    if not versions:
        raise NotFound(f"The store {store} has no models; write one with `seqserve export`.")
    columns = (Column(name, overflow="fold", no_wrap=name != "Notes") for name in _COLUMNS)
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=True)
    for info in versions:
        table.add_row(*map(Text, _row(info)), style="red" if info.error else None)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    raise typer.Exit(any(info.error for info in versions))


async def _load(settings: Settings) -> list["ModelInfo"]:
    from seqserve.core.catalog import Catalog
    from seqserve.core.sessions import SessionManager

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
