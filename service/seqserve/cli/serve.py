"""`seqserve serve`: its flags are the fields of `Settings`."""

import inspect
import signal
import sys
from typing import Annotated, Any

import typer

from seqserve.contracts.settings import Settings, read_settings
from seqserve.errors import ExportError
from seqserve.telemetry import logs


def command(**flags: Any) -> None:
    """Serve the store's models over HTTP and gRPC. Each flag is also a variable, such as SEQSERVE_HTTP_PORT."""
    from seqserve.app import exporting

    if flags.get("require"):
        flags["require"] = ",".join(flags["require"])
    settings = read_settings(flags)
    logs.collect(settings.log_level)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # unwinds, and so ends an export
    try:
        for model in settings.model:
            exporting.export_if_absent(model, settings)
    except ExportError:
        raise typer.Exit(1) from None
    from seqserve.app import server

    server.run(settings)


def _flag(name: str) -> inspect.Parameter:
    """Values stay strings, for `Settings` to read as it reads the environment's."""
    field = Settings.model_fields[name]
    is_list = isinstance(field.default, list)
    shown = ",".join(field.default) if is_list else "" if field.default is None else str(field.default)
    option = typer.Option(help=field.description, show_default=shown or False, metavar="VALUE")
    annotation = Annotated[(list[str] if is_list else str) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_flags = [_flag(name) for name, field in Settings.model_fields.items() if field.description]
command.__signature__ = inspect.Signature(_flags)  # type: ignore[attr-defined]
command.__annotations__ = {flag.name: flag.annotation for flag in _flags}
