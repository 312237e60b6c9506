"""Triton's `config.pbtxt`, as the keys of `model.yaml` that say the same."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, list[Any]]  # any field may be repeated

_TOKEN = re.compile(r"""#.*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+|\S""")
_HONOURED = {"input", "output", "max_batch_size", "version_policy"}
_TENSOR_KEYS = {"name", "data_type", "dims", "optional", "reshape"}


def translate(text: str) -> tuple[dict[str, Any], list[str]]:
    """Return the settings and the keys that were ignored. Raises ValueError for text that is not such a file."""
    tokens = (token for token in _TOKEN.findall(text) if token[0] not in "#:,;")
    try:
        return _settings(_message(tokens, closing=None))
    except (StopIteration, RecursionError):
        raise ValueError("it ends inside a value; check its brackets") from None
    except KeyError as error:
        raise ValueError(f"an input or an output has no {error}") from None
    except (TypeError, AttributeError, IndexError):
        raise ValueError("one of input, output, max_batch_size and version_policy has the wrong form") from None


def _settings(config: Message) -> tuple[dict[str, Any], list[str]]:
    settings: dict[str, Any] = {}
    ignored = set(config) - _HONOURED
    if "max_batch_size" in config:
        settings["max_batch_size"] = int(config["max_batch_size"][-1])
    rows = [-1] if settings.get("max_batch_size") else []  # Triton's dims leave out the batch axis
    for side in ("input", "output"):
        for tensor in config.get(side, []):
            ignored |= {f"{side}.{key}" for key in set(tensor) - _TENSOR_KEYS}
            settings.setdefault(f"{side}s", []).append(_tensor(tensor, rows))
    for policy in config.get("version_policy", []):
        if "specific" in policy:
            settings["versions"] = policy["specific"][0].get("versions", [])
        elif "all" in policy:
            settings["versions"] = "all"
        elif "latest" in policy:
            settings["num_versions"] = policy["latest"][0].get("num_versions", [1])[0]
    return settings, sorted(ignored)


def _tensor(tensor: Message, rows: list[int]) -> dict[str, Any]:
    return {
        "name": tensor["name"][0],
        "datatype": tensor["data_type"][0].removeprefix("TYPE_").replace("STRING", "BYTES"),
        "shape": rows + tensor["dims"],
        "optional": tensor.get("optional", [False])[0],
        "reshape": rows + tensor["reshape"][0].get("shape", []) if "reshape" in tensor else None,
    }


def _message(tokens: Iterator[str], closing: str | None) -> Message:
    message: Message = {}
    while (key := next(tokens) if closing else next(tokens, None)) != closing:
        if not key or not key.isidentifier():
            raise ValueError(f"{key} stands where a key should")
        values = message.setdefault(key, [])
        if (token := next(tokens)) != "[":
            values.append(_value(token, tokens))
            continue
        while (token := next(tokens)) != "]":
            values.append(_value(token, tokens))
    return message


def _value(token: str, tokens: Iterator[str]) -> Message | str:
    if token in ("{", "<"):
        return _message(tokens, "}" if token == "{" else ">")
    if token in ("}", ">", "[", "]", '"', "'"):
        raise ValueError(f"{token} stands where a value should")
    return token[1:-1] if token[0] in "\"'" else token
