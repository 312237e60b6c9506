"""A server for seq2seq models exported to ONNX or TorchScript. `open` runs a store here, and `connect` calls one."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from seqserve import errors

if TYPE_CHECKING:
    from seqserve.client.map_batches import RunBatches
    from seqserve.client.models import Models

    __version__: str

__all__ = ["Models", "RunBatches", "__version__", "connect", "errors", "open"]


def open(store: str | os.PathLike[str] | None = None, *, models: Sequence[str] = (), **settings: Any) -> "Models":
    """Run a store in this program, with no ports, and return once its models have loaded or failed.

    `store` is `model_store` by default. Each of `models`, a hub id or a folder, is exported into it if it is not there.
    `settings` are the flags of `seqserve serve`, such as `workers=2` or `load="on_demand"`.
    """
    from seqserve.client.local import Local
    from seqserve.client.models import Models

    named = [models] if isinstance(models, str) else [os.fspath(model) for model in models]
    return Models(Local({"store": store, "model": named} | settings))


def connect(url: str = "http://127.0.0.1:8000", api_key: str | None = None) -> "Models":
    """The same methods, replies and errors as `open` gives, from a running server."""
    from seqserve.client.models import Models
    from seqserve.client.remote import Remote

    return Models(Remote(url, api_key))


def __getattr__(name: str) -> Any:
    if name == "Models":
        from seqserve.client.models import Models

        return Models
    if name == "RunBatches":
        from seqserve.client.map_batches import RunBatches

        return RunBatches
    if name == "__version__":  # on demand, since every worker imports this package and the lookup is slow
        from importlib.metadata import version

        return version("seqserve")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
