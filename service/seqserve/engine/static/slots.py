"""A pool's state, as tensors by slot. A slot that holds no running job keeps stepping, at position 0."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqserve.engine.static.model import SlotKind, StaticModel

IDLE, RUNNING, BROKEN = 0, 1, 2  # a slot's status
TOKEN, LOG_PROB, WRITER = 0, 1, 2  # what a token history holds for each position
NOTHING = -1  # in a history, past its end


class SlotOptions(NamedTuple):
    """Numbers for one job on the host, and columns of `Slots.options` on the device. Positions count from 0."""

    start: Any  # the decoder's first input
    source: Any  # its length
    given: Any  # how many tokens are given: the forced first one and the prefix, or a target to score
    cap: Any  # the most positions
    scoring: Any = 0
    uncounted: Any = 0  # positions that are no part of the length
    shortest: Any = 0  # the first position that may hold an end token
    length_penalty: Any = 1.0
    stops_early: Any = 0
    judged_at_cap: Any = 0  # a live beam is judged as if it reached the cap
    repetition_penalty: Any = 1.0
    ngram: Any = 0
    sampling: Any = 0
    temperature: Any = 1.0
    top_k: Any = 0
    top_p: Any = 1.0


_OPTIONS = len(SlotOptions._fields)


@dataclass(frozen=True)
class Slots:
    # What the step's graph reads and writes; `manifest.StaticGraphs` describes it.
    tokens: Tensor
    positions: Tensor
    lengths: Tensor
    first_columns: Tensor
    filled: Tensor
    distances: Tensor
    visible: Tensor
    logits: Tensor

    # What a job brings.
    options: Tensor  # [slots, SlotOptions and then a flag for each of `Generation.processors`]
    given: Tensor  # [slots, target]
    uniforms: Tensor  # [slots, target], one for each sampled position
    bans: Tensor  # [slots, 3, bans]: the banned sequences end to end, where each begins, and where each ends

    # The search.
    status: Tensor  # [slots]
    # [slots, width, 3, target]. Beams never copy their caches: each position names the row that wrote it there.
    histories: Tensor
    totals: Tensor  # [slots, width]
    parents: Tensor  # [slots, width]: the row that each beam was a step ago
    finished: Tensor  # [slots, width, 2, target]: histories without their writers, the best first
    scores: Tensor  # [slots, width], of `finished`
    repeats: Tensor  # [slots, width, target + 1]: how many tokens before each position equal the latest ones
    matches: Tensor  # [slots, width, bans]: whether the latest tokens are those of a sequence before this one
    outputs: Tensor  # [slots, processors]: what each logits processor has found, or NaN

    # Constants, which a step would otherwise make anew.
    rows: Tensor  # [slots, width]: each row's number, as a history holds it
    column_positions: Tensor  # [slots, target * width]

    @classmethod
    def allocate(cls, model: StaticModel, kind: SlotKind, count: int) -> "Slots":
        def zeros(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.zeros(count, *shape, dtype=dtype, device=model.device)

        width, target, processors = kind.width, kind.target, len(model.manifest.generation.processors)
        return cls(
            tokens=zeros(width),
            positions=zeros(1),
            lengths=zeros() + 1,
            first_columns=zeros(),
            filled=zeros(),
            distances=zeros(target * width),
            visible=zeros(width, target * width, dtype=torch.bool),
            logits=zeros(width, model.logits_size, dtype=model.dtype),
            options=zeros(_OPTIONS + processors, dtype=torch.float64),
            given=zeros(target),
            uniforms=zeros(target, dtype=torch.float64),
            bans=zeros(3, kind.bans),
            status=zeros(dtype=torch.int8),
            histories=zeros(width, 3, target, dtype=torch.float32),  # which holds every token id exactly
            totals=zeros(width, dtype=torch.float64),
            parents=zeros(width),
            finished=zeros(width, 2, target, dtype=torch.float32),
            scores=zeros(width, dtype=torch.float64),
            repeats=zeros(width, target + 1, dtype=torch.int32),
            matches=zeros(width, kind.bans, dtype=torch.bool),
            outputs=zeros(max(processors, 1), dtype=torch.float32),
            rows=torch.arange(width, dtype=torch.float32, device=model.device).expand(count, -1),
            column_positions=(torch.arange(target * width, device=model.device) // width).expand(count, -1),
        )

    def first(self, count: int) -> "Slots":
        """A view of the first `count` slots."""
        return Slots(*(getattr(self, field.name)[:count] for field in fields(self)))

    def option(self) -> SlotOptions:
        """The jobs' options, each as [slots, 1]."""
        return SlotOptions(*self.options.split(1, 1)[:_OPTIONS])

    def asks_for(self, processor: int) -> Tensor:
        """[slots, 1]: whether each slot's job asks for the logits processor with this index."""
        return self.options[:, _OPTIONS + processor, None] > 0

    def begin(self, slots: Tensor, options: Tensor) -> None:
        """Start a job in each of these slots."""
        option = SlotOptions(*options.unbind(1)[:_OPTIONS])
        self.options.index_copy_(0, slots, options)
        self.tokens.index_copy_(0, slots, option.start.long()[:, None].expand(-1, self.tokens.shape[1]))
        self.lengths.index_copy_(0, slots, option.source.long())
        cleared = self.positions, self.totals, self.bans, self.repeats, self.matches
        for value, tensors in (
            (0, cleared),
            (NOTHING, (self.histories, self.finished)),
            (torch.nan, (self.outputs,)),
            (-torch.inf, (self.totals[:, 1:], self.scores)),  # all beams start alike, so only one may continue
            (RUNNING, (self.status,)),
        ):
            for tensor in tensors:
                tensor.index_fill_(0, slots, value)

    def prepare(self) -> None:
        """Work out where the step writes, and what each beam sees: the columns that its ancestors wrote."""
        count, width, _, target = self.histories.shape
        at, writers = self.positions, self.histories[:, :, WRITER]
        torch.mul(at[:, 0], width, out=self.first_columns)
        torch.add(self.first_columns, width, out=self.filled)
        torch.sub(self.column_positions, at, out=self.distances)
        writers.scatter_(2, at[:, None].expand(count, width, 1), self.rows[:, :, None])
        torch.eq(writers[..., None], self.rows[:, None, None], out=self.visible.view(count, width, target, width))
