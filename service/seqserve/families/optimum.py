"""What a folder that `optimum-cli export onnx` wrote holds, in the terms of a manifest."""

from pathlib import Path

from seqserve.errors import ModelError
from seqserve.families import checkpoint
from seqserve.families.files import read_json
from seqserve.store.manifest import Manifest

# Each way to decode, best first: the graph of the first step, then that of the others if it is another.
_DECODERS = (("decoder_model_merged",), ("decoder_model", "decoder_with_past_model"), ("decoder_model",))
_INTEGER_SUFFIXES = ("quant", "int8", "q4", "bnb4")


def is_export(folder: Path) -> bool:
    return bool(_encoders(folder))


def graph_files(folder: Path) -> list[Path]:
    """The encoder and only those decoders that are needed. Raises ModelError."""
    for encoder in _encoders(folder):
        for names in _DECODERS:
            paths = [encoder.with_name(encoder.name.replace("encoder_model", name)) for name in names]
            if all(path.is_file() for path in paths):
                return [encoder, *paths]
    if not is_export(folder):
        raise ModelError(f"The files of version {folder.name} have gone.")
    raise ModelError(
        "This Optimum export has an encoder but neither decoder_model_merged.onnx nor decoder_model.onnx, "
        "one of which must take the first step; copy the whole folder."
    )


def describe(folder: Path) -> tuple[Manifest, list[str]]:
    """The export as a manifest, and warnings about it. Raises ModelError."""
    encoder, *decoders = graph_files(folder)
    home = folder if (folder / "config.json").is_file() else encoder.parent
    manifest, warnings = checkpoint.describe(home, any_family=True), checkpoint.warnings(home)
    if manifest.audio:
        raise ModelError("Optimum's exports of speech models are not served; run `seqserve export` on the checkpoint.")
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
    if len(decoders) == 1 and "merged" not in decoders[0].name:
        warnings.append(
            "The decoder has no cache, so each token costs more than the last; "
            "export with --task text2text-generation-with-past."
        )
    return manifest, warnings


def _encoders(folder: Path) -> list[Path]:
    """The plain name before variants such as encoder_model_quantized.onnx."""
    found = [path for place in (folder, folder / "onnx") for path in sorted(place.glob("encoder_model*.onnx"))]
    return sorted(found, key=lambda path: path.stem != "encoder_model")
