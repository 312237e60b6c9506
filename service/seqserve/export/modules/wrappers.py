"""A user's modules as the manifest's two standard-form graphs, whose states have rows first and length second."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqserve.export.modules.calls import ModuleCalls, Slot, tensors, with_tensors
from seqserve.store.manifest import State

_PREFIX = State(name="prefix", kind="target", shape=[-1, -1], length_axis=1, dtype="int64")


class Input(NamedTuple):
    name: str
    shape: list[int]
    dtype: str = "int64"


def states(calls: ModuleCalls) -> list[State]:
    """The memory, then the decoder's state or else the target so far."""
    memory = len(tensors(calls.memory))
    listed = []
    for index, slot in enumerate(calls.slots):
        length = [] if slot.length_axis is None else [slot.room or -1]
        state = State(
            name=f"memory.{index}" if index < memory else f"state.{index - memory}",
            kind="recurrent" if slot.recurrent else "source",
            shape=[-1, *length, *(size for size in slot.shape if size != -1)],
            length_axis=None if slot.recurrent else 1,
            dtype="float32" if slot.dtype.is_floating_point else "int64",
        )
        listed.append(state)
    return listed if calls.recurrent else [*listed, _PREFIX]


class Encode(nn.Module):
    role = "encoder"

    def __init__(self, calls: ModuleCalls, encoder: nn.Module) -> None:
        super().__init__()
        self.calls, self.encoder = calls, encoder

    def signature(self) -> tuple[list[Input], list[str]]:
        inputs = [Input("tokens", [-1, -1]), Input("lengths", [-1])]
        return inputs, [state.name for state in states(self.calls) if state.kind != "target"]

    def forward(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        # Longest first, which `pack_padded_sequence` demands by default.
        lengths, order = lengths.sort(descending=True)
        tokens = _padded(tokens.index_select(0, order), lengths, self.calls.tokens.pad)
        outputs = self.outputs(self.calls.run_encoder(self.encoder, tokens, lengths), lengths)
        restore = order.argsort()
        return tuple(output.index_select(0, restore) for output in outputs)

    def outputs(self, encoded: object, lengths: Tensor) -> list[Tensor]:
        return [_kept(tensor, slot) for tensor, slot in zip(tensors(encoded), self.calls.slots, strict=True)]


class Step(nn.Module):
    role = "decoder"

    def __init__(self, calls: ModuleCalls, decoder: nn.Module) -> None:
        super().__init__()
        self.calls, self.decoder = calls, decoder

    def signature(self) -> tuple[list[Input], list[str]]:
        inputs = [Input(name, [-1]) for name in ("tokens", "positions", "lengths")]
        inputs += [Input(state.name, state.shape, state.dtype) for state in states(self.calls)]
        return inputs, ["logits", *(f"next.{state.name}" for state in states(self.calls) if state.kind != "source")]

    def forward(self, tokens: Tensor, positions: Tensor, lengths: Tensor, *kept: Tensor) -> tuple[Tensor, ...]:
        calls = self.calls
        given = (_restored(*each, lengths, calls.memory_multiple) for each in zip(kept, calls.slots, strict=False))
        memory, state = with_tensors(calls.memory, given), with_tensors(calls.state, given)
        inputs = tokens if calls.recurrent else _extended(kept[-1], tokens, positions)
        logits, state = calls.run_decoder(self.decoder, inputs, state, memory, lengths)
        after = zip(tensors(memory) + tensors(state), calls.slots, strict=True)
        recurrent = [_kept(tensor, slot) for tensor, slot in after if slot.recurrent]
        if calls.recurrent:
            return logits.contiguous(), *recurrent
        newest = logits.gather(1, positions[:, None, None].expand(-1, 1, calls.vocabulary_size))
        return newest.flatten(1), *recurrent, tokens.clone()


def _axes(slot: Slot) -> tuple[list[int], list[int]]:
    """The user's axes that the engine puts first, and the others."""
    leading = [slot.row_axis] if slot.length_axis is None else [slot.row_axis, slot.length_axis]
    return leading, [axis for axis in range(len(slot.shape)) if axis not in leading]


def stored(tensor: Tensor, slot: Slot) -> Tensor:
    """In the engine's order of axes and in its types."""
    leading, others = _axes(slot)
    return tensor.permute(leading + others).to(torch.float32 if slot.dtype.is_floating_point else torch.int64)


def _kept(tensor: Tensor, slot: Slot) -> Tensor:
    tensor = stored(tensor, slot)
    if slot.room is None:
        return tensor
    return torch.cat([tensor, tensor.new_zeros(tensor.size(0), slot.room, *tensor.shape[2:])], dim=1)[:, : slot.room]


def _restored(tensor: Tensor, slot: Slot, lengths: Tensor, multiple: int) -> Tensor:
    """As the encoder would have returned it for these rows."""
    leading, others = _axes(slot)
    if slot.length_axis is not None:
        tensor = _padded(tensor, lengths, slot.fill, multiple)
    return tensor.to(slot.dtype).permute([(leading + others).index(axis) for axis in range(tensor.dim())]).contiguous()


def _padded(tensor: Tensor, lengths: Tensor, fill: float | None, multiple: int = 1) -> Tensor:
    """Cut to the longest row, or the next `multiple` if there is room, with any `fill` past each row's end."""
    tensor = tensor[:, : _places(lengths + -lengths % multiple if multiple > 1 else lengths).size(0)]
    if fill is None:
        return tensor
    past_end = torch.arange(tensor.size(1), device=lengths.device) >= lengths[:, None]
    for _ in range(tensor.dim() - 2):
        past_end = past_end.unsqueeze(-1)
    return tensor.masked_fill(past_end, fill)


def _extended(prefix: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
    """Each row's target so far. Its newest token is repeated as padding, which a causal decoder never sees."""
    earlier = _places(positions + 1) < positions[:, None]
    roomy = torch.cat([prefix, tokens[:, None]], dim=1)
    return torch.where(earlier, roomy[:, : earlier.size(1)], tokens[:, None])


def _places(lengths: Tensor) -> Tensor:
    return torch.arange(lengths.max(), device=lengths.device)  # type: ignore[call-overload, no-any-return]
