"""TorchScript."""

import gc
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from seqserve.contracts.messages import GpuShare, TensorSpec
from seqserve.errors import ModelError
from seqserve.runtimes.graph import Array, failure
from seqserve.runtimes.options import RuntimeOptions
from seqserve.runtimes.torch_packing import pack_linears

_SWITCHES = {
    "disabled": set[str](),
    "basic": {"executor", "fuser"},
    "extended": {"executor", "fuser", "freeze"},
    "all": {"executor", "fuser", "freeze", "inference"},
}


def switches(options: RuntimeOptions) -> set[str]:
    """The optimisations that are turned on."""
    if unknown := set(options.disabled_optimizers) - _SWITCHES["all"]:
        known = ", ".join(sorted(_SWITCHES["all"]))
        raise ModelError(f"TorchScript has no optimiser {min(unknown)!r}; `disabled_optimizers` may name {known}.")
    return _SWITCHES[options.optimization] - set(options.disabled_optimizers)


def configure_torch(options: RuntimeOptions) -> None:
    """Set torch's threads, device and limits, for the whole process."""
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(options.flush_denormals)
    if options.on_cuda:
        torch.cuda.set_device(options.device)  # for modules that say "cuda" without a number
        torch.backends.cudnn.allow_tf32 = False  # or float32 products would keep 10 bits
        if options.gpu_memory:
            total = torch.cuda.mem_get_info(options.device)[1]
            torch.cuda.set_per_process_memory_fraction(min(options.gpu_memory / total, 1.0), options.device)


def load_module(path: Path, options: RuntimeOptions) -> Any:
    """The module as it was saved, on the chosen device. Raises ModelError."""
    configure_torch(options)
    torch._C._jit_set_texpr_fuser_enabled("fuser" in switches(options))
    try:
        with warnings.catch_warnings(action="ignore"):
            module = torch.jit.load(path, map_location=options.torch_device or "cpu").eval()
    except Exception as error:
        fix = "It must be a whole file written by torch.jit.save; torch.save writes another format."
        raise ModelError(f"torch cannot load {path.name}: {str(error).split('. ')[0]}. {fix}") from error
    if not hasattr(module, "forward"):
        raise ModelError(f"{path.name} has no forward method; save a module that has one.")
    return module


def optimized(module: Any, on: set[str], packs: bool = False) -> Any:
    """`inference` folds and rewrites a frozen graph's operators, so it needs `freeze`. `packs` adds to it."""
    if "freeze" not in on:
        return module
    with warnings.catch_warnings(action="ignore"):
        module.training = False  # a module that was saved frozen lacks it
        frozen = torch.jit.freeze(module, optimize_numerics="inference" in on)
        if packs and "inference" in on:
            pack_linears(frozen.graph)
        return torch.jit.optimize_for_inference(frozen) if "inference" in on else frozen


@contextmanager
def running(on: set[str], on_cuda: bool) -> Iterator[None]:
    """Not inference mode, whose results could not be edited in place."""
    try:
        with torch.no_grad(), torch.jit.optimized_execution("executor" in on):  # type: ignore[attr-defined]
            yield
    except (RuntimeError, torch.jit.Error) as error:
        # The interpreter turns every error into one whose message is a traceback of the model's code.
        raise failure(str(error).strip().rpartition("Error: ")[2], on_cuda) from error


def free_gpu_memory(options: RuntimeOptions, share: GpuShare) -> int:
    """What this worker may still take."""
    gc.collect()  # what a candidate that failed has left
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(options.device)
    free = min(free, share.of(total))
    if options.gpu_memory:
        return min(free, options.gpu_memory - torch.cuda.memory_allocated(options.device))
    return free


class TorchScriptGraph:
    """A `Graph`."""

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self._switches = switches(options)
        self._module = optimized(load_module(path, options), self._switches, packs=True)
        self.device = options.torch_device
        self.providers = [options.provider]
        self.inputs = [TensorSpec(each.name, "", None) for each in self._module.forward.schema.arguments[1:]]
        self.outputs: list[TensorSpec] = []

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        tensors = inputs.values() if self.device else map(torch.from_numpy, inputs.values())
        with running(self._switches, self.providers == ["cuda"]):
            result = self._module(*tensors)
        outputs = [result] if isinstance(result, torch.Tensor) else list(result)
        return outputs if self.device else [output.detach().numpy() for output in outputs]
