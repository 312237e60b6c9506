"""Compares the two graphs, on ragged batches, with the user's own modules given each row alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqserve.engine.dynamic.pool import Decoder
from seqserve.export.modules.calls import ModuleCalls, tensors
from seqserve.export.modules.wrappers import stored

Run: TypeAlias = Callable[..., Sequence[Tensor]]  # `encode` or `step`, from its inputs to its outputs

_STEPS = 3  # of a recurrent decoder
_TOLERANCE = 3e-4  # of a tensor's largest value
_STALE_VALUE = 3  # past a row's end, where the engine leaves whatever was there before


class Mismatch(Exception):
    """Says on which batch, and by how much."""


@dataclass
class Row:
    source: Tensor
    target: Tensor  # the decoder's inputs
    encoded: list[Tensor]  # as the engine stores them, without the row axis
    logits: Tensor  # after each token for a recurrent decoder, and after the last for the other kind


def batches(calls: ModuleCalls, max_source: int, max_target: int) -> list[list[Row]]:
    """Batches of other sizes and lengths than were traced, up to the longest that the server will accept."""
    shapes = [
        [(1, 1)],
        [(5, 3)],
        [(6, 2), (6, 2)],
        [(3, 6), (13, 1), (8, 4), (1, 9), (13, 2), (2, 1)],
        [(1 + row % 4, 1 + row % 3) for row in range(17)],
        [(37, 20), (21, 33)],
        [(2, max_target), (max_source, 2)],
    ]
    lengths = [[(min(source, max_source), min(target, max_target)) for source, target in batch] for batch in shapes]
    rows = {pair: row(calls, *pair) for pair in sorted(set().union(*lengths))}
    return [[rows[pair] for pair in batch] for batch in lengths]


def row(calls: ModuleCalls, source_length: int, target_length: int) -> Row:
    """What the modules make of one made-up source and target."""
    source, lengths = calls.tokens.sources([source_length])
    target = calls.tokens.target(_STEPS if calls.recurrent else target_length, seed=source_length)
    encoded = calls.run_encoder(calls.encoder, source, lengths)
    kept = [stored(tensor, slot)[0].clone() for tensor, slot in zip(tensors(encoded), calls.slots, strict=True)]
    memory, state = calls.split(encoded)
    logits = []
    for tokens in target if calls.recurrent else [target]:
        output, state = calls.run_decoder(calls.decoder, tokens[None], state, memory, lengths)
        logits.append(output.reshape(-1, calls.vocabulary_size)[-1])
    return Row(source[0], target, kept, torch.stack(logits))


def encoded_by(encode: Run, batches: list[list[Row]]) -> list[list[Row]]:
    """The same rows, with what this `encode` makes of each alone."""
    return [
        [replace(row, encoded=[each[0] for each in encode(row.source[None], _lengths([row]))]) for row in batch]
        for batch in batches
    ]


def check_encode(encode: Run, batches: list[list[Row]]) -> None:
    for batch in batches:
        outputs = encode(pad_sequence([row.source for row in batch], batch_first=True), _lengths(batch))
        for index, row in enumerate(batch):
            for output, expected in zip(outputs, row.encoded, strict=True):
                _compare(output[index, : len(expected)] if expected.dim() else output[index], expected, batch)


def check_step(step: Run, batches: list[list[Row]], calls: ModuleCalls) -> None:
    for batch in batches:
        columns = zip(calls.slots, zip(*(row.encoded for row in batch), strict=True), strict=True)
        states = [
            torch.stack(rows) if slot.length_axis is None else in_buffer(rows, slot.room) for slot, rows in columns
        ]
        if calls.recurrent:
            for position, tokens in enumerate(torch.stack([row.target for row in batch], dim=1)):
                logits, *after = step(tokens, torch.full_like(tokens, position), _lengths(batch), *states)
                _compare(logits, torch.stack([row.logits[position] for row in batch]), batch)
                slots = zip(calls.slots, states, strict=True)
                states = [after.pop(0) if slot.recurrent else state for slot, state in slots]
        else:
            tokens = torch.stack([row.target[-1] for row in batch])
            positions = torch.tensor([len(row.target) - 1 for row in batch])
            logits, *_ = step(
                tokens, positions, _lengths(batch), *states, in_buffer([row.target[:-1] for row in batch])
            )
            _compare(logits, torch.cat([row.logits for row in batch]), batch)


def check_served(decoder: Decoder, batches: list[list[Row]]) -> None:
    """Feeds each target to the engine a token at a time, where the modules were given it whole."""
    for batch in batches:
        pool, targets = decoder.pool(1), pad_sequence([row.target for row in batch]).numpy()
        pool.add([row.source.tolist() for row in batch], [1] * len(batch))
        for position, tokens in enumerate(targets):
            for row, logits in zip(batch, pool.step(tokens, np.full_like(tokens, position)), strict=True):
                if position == len(row.target) - 1:
                    _compare(logits.log_softmax(0), row.logits[0].log_softmax(0), batch)


def _lengths(batch: list[Row]) -> Tensor:
    return torch.tensor([len(row.source) for row in batch])


def in_buffer(rows: Sequence[Tensor], room: int | None = None) -> Tensor:
    """The rows in a buffer of length `room`, or else longer than any of them."""
    buffer = rows[0].new_full([len(rows), room or max(map(len, rows)) + 4, *rows[0].shape[1:]], _STALE_VALUE)
    for place, values in zip(buffer, rows, strict=True):
        place[: len(values)] = values
    return buffer


def _compare(found: Tensor, expected: Tensor, batch: list[Row]) -> None:
    where = f"for a batch of {len(batch)} with sources of up to {int(_lengths(batch).max())} tokens"
    if found.shape != expected.shape:
        raise Mismatch(f"the shape is {list(found.shape)} in place of {list(expected.shape)} {where}")
    found, expected = found.double(), expected.double()
    # Huge negative values stand for minus infinity in masks and banned logits, and say nothing of the scale.
    scale = float(expected.where(expected.abs() < 1e4, 0).abs().max())
    wrong = ~torch.isclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * scale + 1e-6)
    if wrong.any():
        raise Mismatch(f"values are off by up to {float((found - expected)[wrong].abs().max()):.2g} {where}")
