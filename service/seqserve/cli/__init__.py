"""The `seqserve` command. Each file here is a subcommand, and does its heavy imports when it runs."""

import gc
import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import seqserve
from seqserve.errors import SeqserveError
from seqserve.scheduler.launch import launch_early

_GC_THRESHOLD = 20_000  # new objects between collections; imports make many, and next to no garbage


def main() -> None:
    """A `SeqserveError` from a command becomes one line on standard error and exit status 1."""
    gc.set_threshold(_GC_THRESHOLD)
    if any(argument.startswith("--model-store") for argument in sys.argv):
        launch_early()  # the worker does its imports while this process does its own
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    names = [file.name for file in pkgutil.iter_modules(__path__)]
    # Only the command that is asked for is imported. Without one, the help and the errors list them all.
    commands = _commands([name for name in sys.argv[1:2] if name in names]) or _commands(names)
    for name, command in commands.items():
        app.command(name)(command)
    try:
        app(prog_name="seqserve")
    except SeqserveError as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()  # or the interpreter would search all objects for cycles, several times, as it ends


def _commands(names: list[str]) -> dict[str, Callable[..., None]]:
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: module.command for name, module in modules.items() if hasattr(module, "command")}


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
