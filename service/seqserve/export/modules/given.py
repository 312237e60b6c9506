"""An encoder or a decoder as the user gives it, made ready to export."""

import copy
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from seqserve.errors import ExportError
from seqserve.export.modules.calls import accepts, explained

Module: TypeAlias = nn.Module | Callable[..., Any] | str | Path  # or a method of one, or its TorchScript file


class Method(nn.Module):
    """A module that is called by another of its methods than `forward`."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module = module
        self.forward = getattr(module, name)


class FixedLength(nn.Module):
    """An encoder that is given every source padded to one length, so that no other row can change its result."""

    def __init__(self, encoder: nn.Module, length: int, pad: int) -> None:
        super().__init__()
        self.encoder, self.length, self.pad = encoder, length, pad
        self.takes_lengths = accepts(encoder, 2)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Any:
        padding = torch.full_like(tokens[:, :1], self.pad).expand(-1, self.length)
        tokens = torch.cat([tokens, padding], dim=1)[:, : self.length]
        return self.encoder(tokens, lengths.clamp(max=self.length)) if self.takes_lengths else self.encoder(tokens)


@contextmanager
def evaluating(role: str, given: Module) -> Iterator[nn.Module]:
    """The module in evaluation mode, or a copy of it where it is not in float32 on the CPU."""
    if isinstance(given, str | os.PathLike):
        with explained(f"The {role} cannot be read", "Pass the module itself, or a file from torch.jit.save."):
            given = torch.jit.load(given, map_location="cpu")
    owner, method = (given.__self__, given.__name__) if inspect.ismethod(given) else (given, None)
    if not isinstance(owner, nn.Module):
        raise ExportError(
            f"The {role} is a {type(given).__name__}; pass an nn.Module, a method of one, or its TorchScript file."
        )
    module: nn.Module = getattr(owner, "_orig_mod", owner)  # what torch.compile wraps
    weights = [*module.parameters(), *module.buffers()]
    if any(not each.is_cpu or (each.is_floating_point() and each.dtype != torch.float32) for each in weights):
        with explained(f"The {role} cannot be copied", "Pass it after .cpu().float()."):
            module = copy.deepcopy(module).cpu().float()
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    try:
        yield (Method(module, method) if method else module).eval()
    finally:
        for part, mode in modes:
            part.training = mode
