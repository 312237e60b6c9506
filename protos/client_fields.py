"""Writes `client/fields.py`: each task's keyword arguments, as type checkers and editors show them."""

import ast
import subprocess
import sys
from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from schema_types import alternatives, camel_case

from seqserve.contracts.schema import ModelRequest

HEAD = '''"""The requests' optional fields, for type checkers. `protos/generate.py` writes this file."""

from typing import Any, Literal, TypedDict
'''
CONVERTED = {"version": "str | int | None"}  # the client makes a string of a number


def source(tasks: Iterable[Any], client: str) -> str:
    """`client` is the source of `Models`. What one of its methods names as a parameter is left out of its fields."""
    methods = (node for node in ast.walk(ast.parse(client)) if isinstance(node, ast.FunctionDef))
    parameters = {each.name: [arg.arg for arg in each.args.args + each.args.kwonlyargs] for each in methods}
    lines = [HEAD, *_class("ModelFields", "TypedDict", ModelRequest, set())]
    for task in tasks:
        omitted = {"stream", *ModelRequest.model_fields, *parameters.get(task.name, ())}
        lines += _class(f"{camel_case(task.name)}Fields", "ModelFields", task.request, omitted)
    return _ruff(_ruff("\n".join(lines), "check", "--fix-only", "--select", "F401"), "format")


def _class(name: str, base: str, request: type[BaseModel], omitted: set[str]) -> Iterator[str]:
    yield f"class {name}({base}, total=False):"
    yield f'    """See `{request.__name__}`."""'
    for key, field in request.model_fields.items():
        if key not in omitted and not field.is_required():
            yield f"    {key}: {CONVERTED.get(key) or _spelled(field.annotation)}"


def _spelled(annotation: Any) -> str:
    return " | ".join(dict.fromkeys(map(_spelled_member, alternatives(annotation))))


def _spelled_member(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin in (list, dict):
        return f"{origin.__name__}[{', '.join(map(_spelled, arguments))}]"
    if kind is NoneType:
        return "None"
    return kind.__name__ if kind in (str, bytes, bool, int, float) else "Any"


def _ruff(text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--stdin-filename", __file__]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
