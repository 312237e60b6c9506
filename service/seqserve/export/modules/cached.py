"""Exports a decoder of `nn.TransformerDecoderLayer`s with a checkpoint's graphs, behind the user's own encoder."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from seqserve.export.modules import decoder_layers, graphs, verify, wrappers
from seqserve.export.modules.calls import ModuleCalls
from seqserve.export.onnx import emit
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import Manifest

MEMORY_FILE = "memory.onnx"


class _Memory(wrappers.Encode):
    """The encoder, and whatever the decoder does with its result before the first layer: [inputs, length, width]."""

    def __init__(self, calls: ModuleCalls, encoder: nn.Module, first: nn.TransformerDecoderLayer) -> None:
        super().__init__(calls, encoder)
        self.decoder, self._first = calls.decoder, [first]  # in a list, or it would be a submodule twice

    def signature(self) -> tuple[list[wrappers.Input], list[str]]:
        return super().signature()[0], ["memory"]

    def outputs(self, encoded: object, lengths: Tensor) -> list[Tensor]:
        [first], start = self._first, torch.full_like(lengths, self.calls.tokens.start)[:, None]
        memory = decoder_layers.arguments_of(first, partial(self.decoder, start, encoded, lengths))[1]
        return [memory if first.self_attn.batch_first else memory.transpose(0, 1)]


def write(
    folder: Path, calls: ModuleCalls, manifest: Manifest, batches: list[list[verify.Row]], pads: bool
) -> tuple[Transformer, list[str]]:
    """Fills in the manifest's graphs and states, and also returns warnings. Raises if they are wrong."""
    model, first = decoder_layers.read(calls, manifest.max_target_tokens)
    emit_graphs(folder, model, manifest, pads)
    wrap = partial(_Memory, first=first)
    alone = wrap(calls, calls.encoder)
    notes = graphs.write_encoder(folder / MEMORY_FILE, calls, "onnx", wrap, verify.encoded_by(alone, batches), pads)
    verify.check_served(graphs.served(folder, manifest), batches)
    return model, notes


def emit_graphs(folder: Path, model: Transformer, manifest: Manifest, pads: bool) -> None:
    """All but `MEMORY_FILE`, in the manifest's precision."""
    forms, _ = emit(model, folder, manifest.precision, lambda done: None, with_static=False)
    manifest.graphs = [form.model_copy(update={"memory": MEMORY_FILE, "pads": pads}) for form in forms]
    manifest.states = model.states(manifest.precision)
