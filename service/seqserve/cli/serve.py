"""`seqserve serve`: its flags are the fields of `Settings`."""

import inspect
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest
from seqserve.telemetry import logs


def command(**flags: Any) -> None:
    """Serve the store's models over HTTP and gRPC. Each flag is also a variable, such as SEQSERVE_HTTP_PORT."""
    settings = read_settings(**flags)
    logs.collect(settings.log_level)
    for model in settings.model:
        _export_if_absent(model, settings)
    from seqserve.app import server

    server.run(settings)


def read_settings(**flags: Any) -> Settings:
    """Flags win over the environment."""
    if flags.get("require"):
        flags["require"] = ",".join(flags["require"])
    try:
        return Settings(**{name: value for name, value in flags.items() if value not in (None, [])})
    except ValidationError as error:
        fault = error.errors()[0]
        place = [f"--{str(name).replace('_', '-')} (SEQSERVE_{str(name).upper()})" for name in fault["loc"][:1]]
        raise InvalidRequest(": ".join([*place, fault["msg"].removeprefix("Value error, ")]) + ".") from None


def _export_if_absent(model: str, settings: Settings) -> None:
    """In another process, so that the server never imports a runtime."""
    name, is_named, source = model.partition("=")
    if not is_named or "/" in name:
        name, source = Path(os.path.normpath(Path(model).absolute())).name, model
    if any(path.name.isdigit() for path in (settings.store / name).glob("*")):
        logs.log("info", "export skipped", model=name, source=source, reason="The store has a model of this name.")
        return
    export = [sys.executable, "-P", "-m", "seqserve", "export", f"--store={settings.store}", f"--name={name}"]
    export += [f"--cache-dir={settings.cache_dir}"] if settings.cache_dir else []
    with subprocess.Popen([*export, "--", source]) as process:
        previous = signal.signal(signal.SIGTERM, lambda number, frame: process.terminate())
        if process.wait():
            raise typer.Exit(max(process.returncode, 1))
    signal.signal(signal.SIGTERM, previous)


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
