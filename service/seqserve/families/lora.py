"""A PEFT LoRA adapter, merged into its base's tensors as they are read. The result computes what PEFT does."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqserve.errors import ExportError
from seqserve.families.files import Json, Reader, Readers, read_json

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # in order of preference


# Any other option that is set makes another kind of adapter, such as `use_dora`, or is one that we do not know.
_PLAIN_OPTIONS = """alpha_pattern auto_mapping base_model_name_or_path bias enable_lora ensure_weight_tying eva_config
    exclude_modules fan_in_fan_out inference_mode init_lora_weights layers_pattern layers_to_transform lora_alpha
    lora_bias lora_dropout megatron_core merge_weights modules_to_save peft_type peft_version qalora_group_size r
    rank_pattern revision runtime_config target_modules task_type use_rslora"""
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others also change the base's weights
_FACTOR = re.compile(r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B)")


def read_config(folder: Path) -> Json:
    """Raises ExportError, by name, for any other kind of adapter."""
    config = read_json(folder / CONFIG)
    others = [name for name, value in config.items() if value and name not in _PLAIN_OPTIONS.split()]
    if config.get("peft_type") != "LORA":
        kind = f"is of the type {config.get('peft_type')}"
    elif config.get("init_lora_weights", True) not in _PLAIN_STARTS:
        kind = f"began as {config['init_lora_weights']}, which changes its base too"
    elif others:
        kind = f"sets {others[0]}" + (" (DoRA)" if others[0] == "use_dora" else "")
    else:
        return config
    raise ExportError(
        f"The adapter {kind}, and seqserve merges only plain LoRA. Where PEFT can merge it, export what "
        "`merge_and_unload().save_pretrained(...)` writes."
    )


def merged(base: Readers, adapter: Readers, config: Json, tied: tuple[str, ...]) -> Readers:
    """`base` has each of the tables in `tied` under its own name. Raises ExportError."""
    result = dict(base)
    factors: dict[str, Readers] = {}  # by module
    copies: Readers = {}
    for key, reader in adapter.items():
        key = key.removeprefix("base_model.model.")
        if factor := _FACTOR.fullmatch(key):
            factors.setdefault(factor[1], {})[factor[2]] = reader
            continue
        name = _known(key.replace(".base_layer.", "."), base)
        if any(f"{module}." in key for module in config.get("modules_to_save", [])):
            copies[name] = reader  # trained apart from any table that it was tied to
        else:
            result |= dict.fromkeys(_twins(name, base, tied), reader)
    result |= copies
    for module, parts in factors.items():
        name = _known(f"{module}.weight", base)
        try:
            down, up = (parts.get(f"embedding_{part}") or parts[f"{part}.weight"] for part in "AB")
            rank = len(down())
            scale = _alpha(module, config) / (rank**0.5 if config.get("use_rslora") else rank)
        except (KeyError, TypeError, ValueError, ZeroDivisionError, re.error) as error:
            raise ExportError(f"The adapter is damaged at {module} ({error!r}); save it again.") from error
        result[name] = partial(_sum, name, result[name], partial(_product, up, down, "embedding_A" in parts), scale)
        if "B.bias" in parts:
            name = _known(f"{module}.bias", base)
            result[name] = partial(_sum, name, result[name], parts["B.bias"], scale)
    if "final_logits_bias" in base and result["lm_head.weight"] is not base["lm_head.weight"]:
        result["final_logits_bias"] = partial(_resized, result["final_logits_bias"], result["lm_head.weight"])
    return result


def _known(key: str, base: Readers) -> str:
    if (name := key.removeprefix("model.")) not in base:
        raise ExportError(f"The adapter changes {name}, which its base lacks; name the right one with --base.")
    return name


def _twins(name: str, base: Readers, tied: tuple[str, ...]) -> list[str]:
    """The names of one parameter."""
    if name not in tied:
        return [name]
    table = base[name]()
    return [other for other in tied if base[other] is base[name] or np.array_equal(base[other](), table)]


def _alpha(module: str, config: Json) -> float:
    patterns = config.get("alpha_pattern", {}).items()
    matching = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
    return float(next(matching, config.get("lora_alpha", 8)))


def _product(up: Reader, down: Reader, transposed: bool) -> Any:
    """A convolution's factors have more axes, which follow its input's."""
    left, right = up().astype(np.float32), down().astype(np.float32)
    if left.size != len(left) * len(right):
        raise ExportError("The adapter's two factors differ in rank; save it again.")
    product = np.tensordot(left.reshape(len(left), -1), right, 1)
    return product.T if transposed else product


def _sum(name: str, weight: Reader, change: Reader, scale: float) -> Any:
    stored, added = weight(), change()
    if stored.shape != added.shape:
        raise ExportError(
            f"The adapter is for a {name} of shape {list(added.shape)}, and its base has {list(stored.shape)}; "
            "name the right one with --base."
        )
    if np.issubdtype(stored.dtype, np.integer):
        return stored  # to be refused as quantised
    return stored.astype(np.float32) + np.float32(scale) * added.astype(np.float32)


def _resized(bias: Reader, head: Reader) -> Any:
    """As `resize_token_embeddings` left it, which an adapter does not save."""
    stored, size = bias(), len(head())
    return np.pad(stored[:, :size], [(0, 0), (0, max(size - stored.shape[1], 0))])
