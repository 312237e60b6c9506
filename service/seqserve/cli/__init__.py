"""The `seqserve` command. Each file here is a subcommand, and does its heavy imports when it runs."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

import seqserve
from seqserve.errors import SeqserveError


def main() -> None:
    """A `SeqserveError` from a command becomes one line on standard error and exit status 1."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for file in pkgutil.iter_modules(__path__):
        if command := getattr(importlib.import_module(f"{__name__}.{file.name}"), "command", None):
            app.command(file.name)(command)
    try:
        app(prog_name="seqserve")
    except SeqserveError as error:
        sys.exit(f"error: {error}")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"seqserve {seqserve.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the release and exit.")
    ] = False,
) -> None:
    """Export and serve seq2seq models."""
