"""The `seqserve` command. Each file here is a subcommand, and does its heavy imports when it runs."""

import importlib
import pkgutil
import sys

import typer

from seqserve.errors import SeqserveError


def main() -> None:
    """A `SeqserveError` from a command becomes one line on standard error and exit status 1."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Export and serve seq2seq models.")(lambda: None)
    for file in pkgutil.iter_modules(__path__):
        if command := getattr(importlib.import_module(f"{__name__}.{file.name}"), "command", None):
            app.command(file.name)(command)
    try:
        app(prog_name="seqserve")
    except SeqserveError as error:
        sys.exit(f"error: {error}")
