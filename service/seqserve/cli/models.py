"""`seqserve models`: what a running server serves."""

import json
from typing import Annotated, Any

import typer

import seqserve
from seqserve.cli import client

_MAX_LISTED_CODES = 6


def command(
    url: client.Url = client.DEFAULT_URL,
    api_key: client.ApiKey = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the server's whole reply.")] = False,
) -> None:
    """List a running server's models."""
    from rich.console import Console
    from rich.table import Table

    with seqserve.connect(url, api_key) as server:
        reply = server.models().model_dump()
    console = Console(markup=False, highlight=False, emoji=False)
    if as_json:
        return typer.echo(json.dumps(reply, indent=2))
    if not (models := reply.get("models")):
        return console.print("The server has no models; add one to its store with `seqserve export`.")

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("Model", "Version", "State", "Runtime", "Providers", "Optimization", "Serves"):
        table.add_column(heading, overflow="fold")
    for model in models:
        settings = (model["runtime"], ", ".join(model["providers"]), model["optimization"], _serves(model))
        table.add_row(*(cell or "-" for cell in (model["name"], model["version"], model["state"], *settings)))
    if not console.is_terminal:
        console.width = 1000  # one line for each model, for grep
    console.print(table)
    for model in models:
        failures = [f"version {each['version']}: {each['error']}" for each in model["versions"] if each["error"]]
        for note in [*(failures or filter(None, [model["error"]])), *model["warnings"]]:
            console.print(f"{model['name']}: {note}")
    return None


def _serves(model: dict[str, Any]) -> str | None:
    if model["kind"] == "tensor":
        return " → ".join(", ".join(tensor["name"] for tensor in model[side]) for side in ("inputs", "outputs"))
    pairs = "; ".join(f"{_codes(group['sources'])} → {_codes(group['targets'])}" for group in model["languages"])
    return pairs or (model["kind"] and "text")


def _codes(codes: list[str]) -> str:
    return ", ".join(codes) if len(codes) <= _MAX_LISTED_CODES else f"{len(codes)} languages"
