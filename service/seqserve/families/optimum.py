"""What a folder that `optimum-cli export onnx` wrote holds, in the terms of a manifest."""

import re
from collections.abc import Collection
from pathlib import Path

from seqserve.errors import ModelError
from seqserve.families import checkpoint
from seqserve.families.files import listing, read_json
from seqserve.families.table import FAMILIES
from seqserve.store.manifest import Manifest

# Each way to decode, best first: the graph of the first step, then that of the others if it is another.
_DECODERS = (("decoder_model_merged",), ("decoder_model", "decoder_with_past_model"), ("decoder_model",))
_INTEGER_SUFFIXES = ("quant", "int8", "q4", "bnb4")


def is_export(folder: Path) -> bool:
    return bool(encoders(listing(folder)))


def encoders(names: Collection[str]) -> list[str]:
    """Among the paths within a folder. The plain name comes before variants such as encoder_model_quantized.onnx."""
    found = (name for name in names if re.fullmatch(r"(onnx/)?encoder_model[^/]*\.onnx", name))
    return sorted(found, key=lambda name: (not name.endswith("encoder_model.onnx"), "/" in name, name))


def graphs(names: Collection[str]) -> list[str]:
    """The encoder and only those decoders that are needed. Raises ModelError."""
    for encoder in encoders(names):
        for stems in _DECODERS:
            decoders = [encoder.replace("encoder_model", stem) for stem in stems]
            if all(each in names for each in decoders):
                return [encoder, *decoders]
    if not encoders(names):
        raise ModelError("The files of this Optimum export have gone.")
    raise ModelError(
        "This Optimum export has an encoder but neither decoder_model_merged.onnx nor decoder_model.onnx, "
        "one of which must take the first step; copy the whole folder."
    )


def home(names: Collection[str]) -> str:
    """Where config.json and the tokenizer are, as the start of a path."""
    return "onnx/" if "config.json" not in names and graphs(names)[0].startswith("onnx/") else ""


def graph_files(folder: Path) -> list[Path]:
    return [folder / name for name in graphs(listing(folder))]


def home_folder(folder: Path) -> Path:
    return folder / home(listing(folder))


def describe(folder: Path) -> tuple[Manifest, list[str]]:
    """The export as a manifest, and warnings about it. Raises ModelError."""
    encoder, *decoders = graph_files(folder)
    home = home_folder(folder)
    manifest, warnings = checkpoint.describe(home, any_family=True), checkpoint.warnings(home)
    model = folder.parent.name
    command = f"`seqserve export STORE/{model}/{folder.name} --store STORE --name {model} --precision int8`"
    if manifest.audio:
        raise ModelError(f"Optimum's exports of speech models are not served as they are; import it with {command}.")
    for field in ("file", "target_file", "vocabulary", "target_vocabulary"):
        if name := getattr(manifest.tokenizer, field):
            setattr(manifest.tokenizer, field, (home / name).relative_to(folder).as_posix())
    stated = read_json(home / "config.json")
    if any(suffix in encoder.name for suffix in _INTEGER_SUFFIXES):
        manifest.precision = "int8"
        warnings.append(
            "Optimum's quantised graphs may take one scale for a whole batch, so a result may depend on other "
            "requests; `seqserve export --precision int8` does not."
        )
    elif "fp16" in encoder.name or "float16" in (stated.get("dtype"), stated.get("torch_dtype")):
        manifest.precision = "float16"
    if manifest.family in FAMILIES and manifest.precision != "int8":
        warnings.append(
            f"This Optimum export is served as it is. Imported with {command}, it is several times as fast."
        )
    if len(decoders) == 1 and "merged" not in decoders[0].name:
        warnings.append(
            "The decoder has no cache, so each token costs more than the last; "
            "export with --task text2text-generation-with-past."
        )
    return manifest, warnings
