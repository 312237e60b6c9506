"""`seqserve check`: load and probe every model as `serve` would, and open no port."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from seqserve.contracts.settings import Settings, read_settings
from seqserve.errors import NotFound, SeqserveError

if TYPE_CHECKING:
    from seqserve.contracts.schema import ModelInfo

_COLUMNS = ["Model", "Version", "State", "Runtime", "Providers", "Optimization", "Batch", "Notes"]


def command(
    store: Annotated[str, typer.Option(envvar="SEQSERVE_STORE", help="A folder or a bucket.")] = "model_store",
) -> None:
    """Load and probe every model of the store and print a table. The exit status is 1 if one fails."""
    import asyncio

    from rich.console import Console

    with Console(stderr=True).status("Loading the models"):
        versions = asyncio.run(_load(read_settings({"store": store, "poll_interval": 0})))
    if not versions:
        raise NotFound(f"The store {store} has no models; write one with `seqserve export`.")
    rows = [_COLUMNS, *map(_row, versions)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:  # a line each, whatever the terminal's width: the notes, which come last, may be long
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    raise typer.Exit(int(any(info.error for info in versions)))


async def _load(settings: Settings) -> list["ModelInfo"]:
    """A model that loads on demand is loaded too, when there is room."""
    from seqserve.app import wiring

    async with wiring.running(settings) as service:
        inference, found = service.inference, []
        for model in inference.models().models:
            seen = set[str]()
            # One that fails brings the version before it into use.
            while (
                unseen := {each.version for each in inference.model(model.name).versions if each.state != "unloaded"}
                - seen
            ):
                seen.add(version := min(unseen, key=int))
                with suppress(SeqserveError):  # the description has the reason
                    await inference.inspect(model.name, version)
                found.append(inference.model(model.name, version))
            if not seen:
                found.append(model)
        return found


def _row(info: "ModelInfo") -> list[str]:
    batch = {"generating": "continuous", "speech": "continuous", "tensor": str(info.max_batch_size or "no"), None: ""}[
        info.kind
    ]
    notes = " ".join(filter(None, [info.error, info.optimization_reason, *info.warnings]))
    facts = [info.version, info.state, info.runtime, ",".join(info.providers), info.optimization]
    return [info.name, *(fact or "" for fact in facts), batch, " ".join(notes.split())]
