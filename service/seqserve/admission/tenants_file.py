"""The file of `--tenants`. Anything in it may be a key in the wrong place, so an error gives lines and quotes none."""

import hashlib
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from seqserve.contracts.context import DEFAULT_TENANT, UNAUTHENTICATED, Priority
from seqserve.contracts.settings import CommaSeparated
from seqserve.contracts.tenants import Tenant
from seqserve.errors import InvalidRequest

_MAX_BYTES = 1 << 20
_NAME = re.compile(r"\w[\w.@-]{0,63}")
_HASHED = re.compile(r"sha256:\s*([0-9a-f]{64})", re.IGNORECASE)

_Quota = Annotated[int, Field(ge=1, le=10**15)]


class _Entry(BaseModel):
    keys: CommaSeparated
    admin: bool = False
    models: CommaSeparated | None = None
    priority: Annotated[Priority, BeforeValidator(lambda value: str(value).lower())] | None = None
    weight: int = Field(1, ge=1, le=1000)
    requests_per_minute: _Quota | None = None
    tokens_per_minute: _Quota | None = None


class _Loader(yaml.SafeLoader):
    """Keeps scalars as they were typed, since a key such as 0123 or 1e5 is no number."""


for _tag in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


class _Fault(Exception):
    def __init__(self, node: yaml.Node | None, problem: str) -> None:
        super().__init__(f"at line {node.start_mark.line + 1 if node else 1}, {problem}")


def digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


def read(path: Path) -> bytes:
    """Raises InvalidRequest."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"The tenants file {path} cannot be read ({error.strerror}); check --tenants.") from None
    if len(content) > _MAX_BYTES:
        raise InvalidRequest(f"The tenants file {path} is over {_MAX_BYTES} bytes; check --tenants.")
    return content


def parse(content: bytes, path: Path) -> list[Tenant]:
    """Raises InvalidRequest."""
    try:
        return _tenants(_Loader(content))
    except _Fault as fault:
        problem = str(fault)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"at line {mark.line + 1}, it is not valid YAML" if mark else "it is not YAML in UTF-8"
    raise InvalidRequest(f"The tenants file {path} cannot be used: {problem}.")


def _tenants(loader: _Loader) -> list[Tenant]:
    root = loader.get_single_node()
    if not isinstance(root, yaml.MappingNode) or not root.value:
        raise _Fault(root, "it names no tenant; write one a line, such as `shop: {keys: [KEY]}`")
    tenants: dict[str, Tenant] = {}
    owners: dict[bytes, str] = {}
    for label, body in root.value:
        if not isinstance(name := label.value, str) or not _NAME.fullmatch(name):
            raise _Fault(label, "a tenant's name may have only letters, digits and . _ - @, and 64 of them")
        if name in (DEFAULT_TENANT, UNAUTHENTICATED):
            raise _Fault(label, f"the name {name!r} is the server's own; choose another")
        if name in tenants:
            raise _Fault(label, "a tenant is named a second time; join the two entries")
        entry = _entry(loader, body)
        if name in entry.keys:
            raise _Fault(label, "a tenant's name is also its key, and would show in the log; change one")
        digests = tuple(_stated_digest(key.strip(), body) for key in entry.keys)
        if other := next((owners[each] for each in digests if each in owners), None):
            raise _Fault(label, f"a key also belongs to {other!r}; give each tenant its own")
        owners |= dict.fromkeys(digests, name)
        models = None if entry.models is None else frozenset(entry.models)
        tenants[name] = Tenant(name, digests, models=models, **entry.model_dump(exclude={"keys", "models"}))
    return list(tenants.values())


def _entry(loader: _Loader, body: yaml.Node) -> _Entry:
    if not isinstance(body, yaml.MappingNode):
        raise _Fault(body, "a tenant's settings must be a mapping, such as `{keys: [KEY]}`")
    known, seen = _Entry.model_fields, set()
    for label, _ in body.value:
        if (field := str(label.value)) in seen:
            raise _Fault(label, "a setting is given a second time; keep one")
        seen.add(field)
        if field not in known and field != "<<":
            nearest = get_close_matches(field[:60].lower(), known, n=1)
            advice = f"use `{nearest[0]}`" if nearest else f"the known ones are {', '.join(known)}"
            raise _Fault(label, f"a setting is unknown; {advice}")
    fields: dict[Any, Any] = loader.construct_mapping(body, deep=True)
    if fields.get("models", ()) is None:  # all of them, or none?
        raise _Fault(body, "`models` is empty; list them, or leave it out to allow all")
    try:
        return _Entry.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise _Fault(body, f"`{fault['loc'][0]}` is invalid ({fault['msg']})") from None


def _stated_digest(key: str, node: yaml.Node) -> bytes:
    if hashed := _HASHED.fullmatch(key):
        return bytes.fromhex(hashed[1])
    if key.lower().startswith("sha256:"):
        raise _Fault(node, "a hashed key must be `sha256:` and 64 hexadecimal digits")
    if not key or not key.isprintable():
        raise _Fault(node, "a key is empty, or has a character that no header can carry")
    return digest(key)
