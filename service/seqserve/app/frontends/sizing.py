"""How many front ends suit a machine, where `--frontends` does not say."""

import json
import sys
from importlib.metadata import distributions

from seqserve.contracts.backend import Snapshot, VersionSnapshot
from seqserve.supervisor import resources
from seqserve.telemetry import system

_FOR_EACH_GPU = 4  # a GPU finishes about as many sentences as four front ends prepare
_FOR_TENSOR_MODELS = 4  # more would only wait for the supervisor
_MEMORY_FOR_EACH = 1 << 30  # of the budget, so that most of that is left to the workers


def default(snapshot: Snapshot, memory: int) -> int:
    """The ports open before any model has loaded, so this goes by what the store asks for."""
    versions = [version for model in snapshot.models.values() for version in model.versions.values()]
    if sys.platform != "linux":
        return 1
    gpus = len(system.visible_gpus()) if any(map(_wants_gpu, versions)) else 0
    return count(gpus, resources.cores(), memory, any(not version.manifest for version in versions))


def count(gpus: int, cores: int, memory: int, has_tensor_models: bool = False) -> int:
    """The supervisor and each GPU's worker keep a core. Front ends do half of the work of a small tensor model."""
    for_gpus = min(_FOR_EACH_GPU * gpus, cores - gpus - 1)
    for_tensors = min(cores // 2, _FOR_TENSOR_MODELS) if has_tensor_models else 1
    return max(1, min(max(for_gpus, for_tensors), memory // _MEMORY_FOR_EACH))


def _wants_gpu(version: VersionSnapshot) -> bool:
    manifest = json.loads(version.manifest or "{}")
    if manifest.get("precision") == "int8" or not {"auto", "cuda", "tensorrt"} & set(version.config["providers"]):
        return False
    return manifest.get("runtime") == "torchscript" or any(distributions(name="onnxruntime-gpu"))
