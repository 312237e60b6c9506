"""Reads the type annotations of the schemas."""

from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, or else the one type, without constraints."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for member in get_args(annotation) for each in alternatives(member)]
    return [annotation]


def is_nullable(annotation: Any) -> bool:
    return NoneType in alternatives(annotation)


def camel_case(name: str) -> str:
    return name.title().replace("_", "")
