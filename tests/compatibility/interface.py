"""A running server's public interface, as lines of text. A release's lines stand in `interface_COMMIT.txt`."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from functools import cache

from seqserve.contracts.settings import Settings
from seqserve.store.config import ModelConfig

COMMANDS = ("serve", "export", "check", "models", "translate", "transcribe", "bench")
# The names that the docs and the examples show. None stands for all of a module's own.
IMPORTS = {
    "seqserve": ("open", "connect", "Models"),
    "seqserve.formats.base": ("Entry", "Format", "Options"),
    "seqserve.text.marked": ("Marked",),
    "seqserve.api.http.endpoint": ("HttpExchange", "Response", "Route", "to_json"),
    "seqserve.contracts.validation": ("validate",),
    "seqserve.export": ("export_checkpoint", "export_modules", "Exported"),
    "seqserve.export.versions": ("latest", "model_folder", "write"),
    "seqserve.errors": None,
}
METHODS = {
    "Models": (
        *("translate", "translate_file", "generate", "score", "transcribe", "predict", "stream", "models", "close"),
        *("create_glossary", "glossaries", "glossary", "delete_glossary"),
    ),
    "Marked": ("of", "shrink"),
    "HttpExchange": ("json", "form"),
}


def routes_and_fields(server):
    document = server.http.get("/openapi.json").json()
    for path, operations in document["paths"].items():
        yield from (f"route {verb.upper()} {path}" for verb in operations)
    for name, schema in document["components"]["schemas"].items():
        for field, stated in schema.get("properties", {}).items():
            is_demanded = name.endswith("Request") and field in schema.get("required", ())
            yield f"field {name}.{field}"
            yield from [] if is_demanded or not name.endswith("Request") else [f"optional {name}.{field}"]
            yield from (f"value {name}.{field} {value}" for value in stated.get("enum", ()))


def protos():
    for module in ("inference_pb2", "open_inference_pb2"):
        file = importlib.import_module(f"seqserve.v1.{module}").DESCRIPTOR
        messages = list(file.message_types_by_name.values())
        for message in messages:
            messages += message.nested_types
            for field in message.fields:
                kind = field.message_type.full_name if field.message_type else field.type
                yield f"proto {field.full_name} = {field.number} {kind}{' repeated' * field.is_repeated}"
        for service in file.services_by_name.values():
            for rpc in service.methods:
                reply = "stream " * rpc.server_streaming + rpc.output_type.name
                yield f"rpc {rpc.full_name} {rpc.input_type.name} {reply}"


@cache
def flags():
    return list(_flags())


def _flags():
    environment = os.environ | {"COLUMNS": "400", "NO_COLOR": "1"}
    helps = {
        command: subprocess.Popen(
            [sys.executable, "-m", "seqserve", command, "--help"], env=environment, stdout=subprocess.PIPE, text=True
        )
        for command in COMMANDS
    }
    for command, process in helps.items():
        text = process.communicate()[0]
        for line in re.findall(r"^│ [ *]*(-.*?)  +[A-Z<\[]", text, re.MULTILINE):
            yield from (f"flag {command} {flag}" for flag in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line))
        yield from (f"variable {command} {name}" for name in re.findall(r"env var: (\w+)", text))


def settings():
    yield from (f"variable serve SEQSERVE_{name.upper()}" for name in Settings.model_fields)
    yield from (f"model.yaml {name}" for name in ModelConfig.model_fields)


def metrics(server):
    server.http.post("/v1/generate", json={"model": "t5", "input": "Thank you.", "max_new_tokens": 2})
    text = server.http.get("/metrics").text
    yield from (f"metric {typed}" for typed in re.findall(r"^# TYPE (seqserve_(?!gpu).*)", text, re.MULTILINE))
    for name, labels in re.findall(r"^(seqserve_(?!gpu)\w+)\{(.*)\}", text, re.MULTILINE):
        yield from (f"metric {name} {label}" for label in re.findall(r'(\w+)="', labels))


def imports():
    for name, members in IMPORTS.items():
        module = importlib.import_module(name)
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == name and key[0] != "_"]
        for member in members or own:
            value = getattr(module, member)
            yield f"import {name}.{member} {getattr(value, 'code', '')}".strip()
            if member in METHODS:
                for method in METHODS[member]:
                    yield from _arguments(f"{name}.{member}.{method}", getattr(value, method))
            elif not (inspect.isclass(value) and issubclass(value, Exception)):
                yield from _arguments(f"{name}.{member}", value)


def _arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"argument {name} {each.name}"
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"argument {name} {each.name} {place}"


def lines(server):
    parts = routes_and_fields(server), protos(), flags(), settings(), metrics(server), imports()
    return {line for part in parts for line in part}
