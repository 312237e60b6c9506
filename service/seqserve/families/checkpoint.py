"""A Hugging Face folder, read by its family, with its faults worded for users."""

import json
from pathlib import Path

from pydantic import ValidationError

from seqserve.errors import ExportError, ModelError
from seqserve.families.family import Family
from seqserve.families.files import Json, Readers, as_list, read_json
from seqserve.families.generation import unsupported
from seqserve.families.table import FAMILIES, VARIANTS
from seqserve.families.transformer import Transformer
from seqserve.families.weights import Tensors
from seqserve.store.manifest import Manifest

_OTHER_TASKS = ("Classification", "QuestionAnswering", "CausalLM", "EncoderModel")


def read_config(folder: Path, any_family: bool = False) -> Json:
    """config.json with its family's defaults. Raises ModelError, by name, for any other architecture.

    `any_family` is for a model that brings its own graphs.
    """
    if not (folder / "config.json").is_file():
        raise ModelError("There is no config.json; expected a folder that `save_pretrained` wrote.")
    config = read_json(folder / "config.json")
    family = str(config.get("model_type"))
    architecture = ", ".join(map(str, as_list(config.get("architectures", family))))
    if not (family in FAMILIES or any_family) or architecture.endswith(_OTHER_TASKS):
        raise ModelError(
            f"The architecture {architecture} (model_type {family}) is not supported; "
            f"seqserve reads text generation models of the types {', '.join(FAMILIES)}."
        )
    stated = json.loads((folder / "config.json").read_bytes())  # an explicit null turns a default off
    return {key: value for key, value in FAMILIES.get(family, Family).defaults.items() if key not in stated} | config


def describe(folder: Path, any_family: bool = False) -> Manifest:
    """The folder's model as a manifest without graphs, states or probes. Raises ModelError."""
    try:
        return _open(folder, any_family).manifest()
    except KeyError as error:
        raise ModelError(f"The checkpoint's configuration lacks {error}; add it to config.json.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise ModelError(f"The checkpoint's {place} is invalid; correct its JSON files: {fault['msg']}.") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ModelError(f"The checkpoint's configuration is invalid; correct its JSON files: {error}") from error


def warnings(folder: Path) -> list[str]:
    family = _open(folder, any_family=True)
    return unsupported(family.generation_config, family.generation_settings)


def read(folder: Path, readers: Readers | None = None) -> Transformer:
    try:
        return _open(folder).transformer(Tensors(folder, readers))
    except KeyError as error:
        raise ExportError(f"config.json lacks {error}; use the one that was saved with these weights.") from error
    except (TypeError, ZeroDivisionError) as error:
        raise ExportError(f"config.json has an invalid size ({error}); correct it.") from error


def _open(folder: Path, any_family: bool = False) -> Family:
    config = read_config(folder, any_family)
    kind, tokenizer = str(config.get("model_type")), config | read_json(folder / "tokenizer_config.json")
    return VARIANTS.get((kind, str(tokenizer.get("tokenizer_class"))), FAMILIES.get(kind, Family))(folder, config)
