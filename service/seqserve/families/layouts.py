"""Which tool wrote a folder, told from its files' names, so that nothing else need be downloaded."""

from collections.abc import Collection
from typing import Literal

from seqserve.families import lora, optimum
from seqserve.families.ctranslate2 import files as ctranslate2
from seqserve.families.weights import has_weights

Layout = Literal["checkpoint", "optimum", "ctranslate2"]


def identify(names: Collection[str]) -> Layout:
    """A checkpoint's own weights win over what was made from them."""
    if has_weights(names) or lora.CONFIG in names:
        return "checkpoint"
    if ctranslate2.is_among(names):
        return "ctranslate2"
    return "optimum" if optimum.encoders(names) else "checkpoint"
