"""An adapter and its base as one checkpoint folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from seqserve.errors import ExportError
from seqserve.export import sources
from seqserve.export.sources import Source
from seqserve.families import lora
from seqserve.families.files import FILES
from seqserve.families.weights import Tensors, has_weights


@contextmanager
def with_base(source: Source, base: str | None, cache_dir: Path | None) -> Iterator[Source]:
    """Any other checkpoint is given back as it is. Raises ExportError."""
    if not (source.folder / lora.CONFIG).is_file():
        if base is not None:
            raise ExportError(f"--base is for adapters, and the source has no {lora.CONFIG}; leave it out.")
        yield source
        return
    found = source if base is None and has_weights(_names(source)) else _fetch_base(source, base, cache_dir)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # The adapter's own tokenizer and generation settings win.
        own = {*FILES, lora.CONFIG, *lora.WEIGHTS} & _names(source)
        for name in (own | _names(found)) - {"config.json"}:
            (folder / name).symlink_to((source if name in own else found).folder.resolve() / name)
        config = json.loads((found.folder / "config.json").read_bytes())
        if config.get("share_encoder_decoder_embeddings", True):  # tokens may have been added
            config["vocab_size"] = len(Tensors(folder).read("decoder.embed_tokens.weight", -1, -1))
        (folder / "config.json").write_text(json.dumps(config))
        identity = source.identity | {f"base_{key}": value for key, value in found.identity.items()}
        yield Source(folder, identity, (*source.warnings, *found.warnings))


def _fetch_base(adapter: Source, base: str | None, cache_dir: Path | None) -> Source:
    config = lora.read_config(adapter.folder)
    name = str(config.get("base_model_name_or_path", "")) if base is None else base
    if not name:
        raise ExportError(f"{lora.CONFIG} names no base model; name its folder or hub id with --base.")
    revision = config.get("revision") if base is None and not Path(name).is_dir() else None
    try:
        found = sources.fetch(name, revision, cache_dir)
    except ExportError as error:
        raise ExportError(f"The adapter's base cannot be read; --base names another. {error}") from error
    if lora.CONFIG in _names(found):
        raise ExportError(f"The base {name} has an adapter of its own; merge that one with PEFT first.")
    return found


def _names(source: Source) -> set[str]:
    return {path.name for path in source.folder.iterdir()}
