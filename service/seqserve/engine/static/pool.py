"""Slots of one kind, with their caches and their recorded steps. The host reads their results a step late."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqserve.contracts.messages import Answer, GenerateJob, ScoreJob, Tokens
from seqserve.engine import failures
from seqserve.engine.sizes import bucket_size, bucket_sizes
from seqserve.engine.static import jobs
from seqserve.engine.static.encoder import Encoder
from seqserve.engine.static.jobs import Part
from seqserve.engine.static.model import SlotKind, StaticModel
from seqserve.engine.static.search import DeviceSearch, Extras
from seqserve.engine.static.slots import BROKEN, RUNNING, Slots
from seqserve.runtimes.replay import Launch

_INPUTS = ("tokens", "positions", "lengths", "first_columns", "filled", "distances", "visible")
_SMALL_COPY_BYTES = 128 << 10  # this much crosses the bus in about the time of a launch


class _Copy(NamedTuple):
    """Results on their way to the host."""

    held: NDArray[np.bool_]  # the slots whose present jobs it shows
    wait: Callable[[], list[NDArray[Any]]]


class StaticPool:
    def __init__(self, model: StaticModel, kind: SlotKind, size: int, nbytes: int) -> None:
        """`nbytes` is what it counts as in the budget."""
        self.kind, self.size, self.nbytes = kind, size, nbytes
        self.parts: dict[int, Part] = {}  # by slot
        self._model, self._recorder = model, model.recorder
        self._slots, self._search = Slots.allocate(model, kind, size), DeviceSearch(model, kind.width)
        self._source, self._target = (
            torch.zeros(model.caches, size, columns, model.inner, dtype=model.dtype, device=model.device)
            for columns in (kind.source, kind.target * kind.width)
        )
        self._graph_pool = self._recorder.new_pool()
        self._models: dict[int, tuple[Launch, Launch]] = {}  # by the number of slots
        self._searches: dict[tuple[int, Extras], Launch] = {}
        self._free = list(range(size))  # a heap: jobs take the lowest, so that steps stay small
        self._held = np.zeros(size, bool)
        self._ages = np.zeros(size, np.int64)  # steps queued since each slot's job began
        self._needs = Counter[object]()  # how many jobs need each of the extras, and each part of the results
        self._streams: set[int] = set()
        self._cancelled: list[int] = []  # slots to stop and clear
        self._copies: list[_Copy] = []

    @property
    def free(self) -> int:
        return len(self._free)

    def record(self, extras: Extras) -> None:
        """Record every step with these extras. No slot may hold a job."""
        for count in bucket_sizes(self.size):
            self._step(count, extras)

    def admit(self, parts: list[Part], encoder: Encoder) -> None:
        slots = [heapq.heappop(self._free) for _ in parts]
        for slot, part in zip(slots, parts, strict=True):
            self.parts[slot], part.slot = part, slot
            self._needs.update(_needs(part))
            if isinstance(job := part.progress.job, GenerateJob) and job.stream and not part.number:
                self._streams.add(slot)
        self._held[slots], self._ages[slots] = True, 0
        self._clear()
        upload, kind = self._recorder.upload, self.kind
        places = upload(np.array(slots))
        self._slots.begin(
            places, upload(np.array([[*part.options, *part.progress.processors] for part in parts], np.float64))
        )
        if longest := max(len(part.given) for part in parts):
            given = np.array([part.given + [0] * (longest - len(part.given)) for part in parts], np.int64)
            self._slots.given[:, :longest].index_copy_(0, places, upload(given))
        if any(part.options.sampling for part in parts):
            self._slots.uniforms.index_copy_(
                0, places, upload(np.stack([part.uniforms(kind.target) for part in parts]))
            )
        if any(part.progress.bans for part in parts):
            tables = np.stack([jobs.ban_table(part.progress.bans, kind.bans) for part in parts])
            self._slots.bans.index_copy_(0, places, upload(tables))
        self._encode(slots, encoder)

    def drop(self, slots: list[int]) -> None:
        """Forget the jobs in these slots, which may still be running."""
        for slot in slots:
            self._release(slot)
        self._cancelled += slots

    def queue(self, steps: int) -> None:
        """Queue steps of the slots up to the highest in use, and then a copy of their results."""
        self._clear()
        highest = int(np.flatnonzero(self._held)[-1]) + 1
        extras = max((each for each in Extras if self._needs[each]), default=Extras.NONE)
        for _ in range(steps):
            # The first with these extras takes every slot, so that smaller recordings fit in the memory of its own.
            is_first = self._recorder.on and (self.size, extras) not in self._searches
            self._step(self.size if is_first else min(bucket_size(highest), self.size), extras)
        self._ages += steps
        self._copies.append(_Copy(self._held[:highest].copy(), self._recorder.download(self._results(highest))))

    def collect(self) -> Iterator[Answer | Tokens]:
        """Read the copy before the latest, while the device works on."""
        if len(self._copies) < 2:
            return
        held, wait = self._copies[0]
        status, outputs, finished, *histories = wait()
        for slot in np.flatnonzero(held & (status != RUNNING)).tolist():
            if not held[slot]:  # another part of its job has failed
                continue
            part = self.parts[slot]
            if status[slot] == BROKEN:
                self.drop([slot])
                yield failures.nan_output(part.progress.job.id)
                continue
            self._release(slot)
            if answer := jobs.finish(part, finished[slot], outputs[slot], self._model.manifest.generation):
                yield answer
        for slot in [slot for slot in self._streams if slot < len(held) and held[slot]]:
            progress = self.parts[slot].progress
            if new := jobs.settled(histories[0][slot], finished[slot])[progress.streamed :]:
                progress.streamed += len(new)
                yield Tokens(progress.job.id, new)
        del self._copies[0]

    def close(self) -> None:
        """Free the memory now, whoever still refers to the pool."""
        del self._slots, self._source, self._target, self._models, self._searches, self._graph_pool
        self.parts, self._copies = {}, []

    def _results(self, count: int) -> list[Tensor]:
        """The results of the first `count` slots. Large ones are cut to what their jobs need, at a kernel's cost."""
        slots = self._slots
        finished, histories = slots.finished[:count], slots.histories[:count]
        if count * finished.stride(0) * finished.itemsize > _SMALL_COPY_BYTES:
            rows, oldest = self.kind.width if self._needs["rows"] else 1, int(self._ages[self._held].max())
            finished, histories = (
                finished[:, :rows, : 1 + bool(self._needs["scores"]), :oldest],
                histories[:, :, :1, :oldest],
            )
        return [slots.status[:count], slots.outputs[:count], finished, *([histories] if self._streams else [])]

    def _release(self, slot: int) -> None:
        self._needs.subtract(_needs(self.parts.pop(slot)))
        self._streams.discard(slot)
        heapq.heappush(self._free, slot)
        for held in (self._held, *(copy.held for copy in self._copies)):
            held[slot : slot + 1] = False

    def _clear(self) -> None:
        """Reset cancelled and failed slots: NaN left in one would pass through the mask to its next job."""
        if self._cancelled:
            slots, self._cancelled = self._recorder.upload(np.array(self._cancelled)), []
            for tensor, axis in (
                (self._slots.status, 0),
                (self._slots.positions, 0),
                (self._source, 1),
                (self._target, 1),
            ):
                tensor.index_fill_(axis, slots, 0)

    def _encode(self, slots: list[int], encoder: Encoder) -> None:
        """Sources of like length share a pass, and a job's parts share its source."""
        groups: dict[int, dict[jobs.JobProgress, list[int]]] = {}
        for slot in slots:
            progress = self.parts[slot].progress
            groups.setdefault(encoder.padded(len(progress.job.source)), {}).setdefault(progress, []).append(slot)
        for length, group in groups.items():
            members, most = list(group.items()), encoder.max_sources(length)
            for some in (members[first : first + most] for first in range(0, len(members), most)):
                states = encoder.encode([progress.job.source for progress, _ in some], length)
                pairs = [[slot, row] for row, (_, taken) in enumerate(some) for slot in taken]
                places, rows = self._recorder.upload(np.array(pairs).T.copy())
                encoder.copy(states, rows, self._source[:, :, :length], places)

    def _step(self, count: int, extras: Extras) -> None:
        if (count, extras) not in self._searches:
            with self._recorder.using(self._graph_pool):
                self._bind(count, extras)
        for run in (*self._models[count], self._searches[count, extras]):
            run()

    def _bind(self, count: int, extras: Extras) -> None:
        if count not in self._models:
            slots = self._slots.first(count)
            inputs = {name: getattr(slots, name) for name in _INPUTS}
            inputs |= {f"source.{number}": cache[:count] for number, cache in enumerate(self._source)}
            targets = {f"target.{number}": cache[:count] for number, cache in enumerate(self._target)}
            outputs = {"logits": slots.logits} | {f"next.{name}": cache for name, cache in targets.items()}
            self._models[count] = self._recorder.record(slots.prepare), self._model.step.bind(inputs | targets, outputs)
        advance = partial(self._search.advance, self._slots.first(count), extras)
        self._searches[count, extras] = self._recorder.record(advance)


def _needs(part: Part) -> list[object]:
    """The step's extras, and what the copy of results must hold beyond the best row's tokens."""
    job = part.progress.job
    if isinstance(job, ScoreJob):
        return [part.progress.extras, "scores"]
    return [
        part.progress.extras,
        *["scores"] * job.scores,
        *["rows"] * (job.stream or job.search.num_return_sequences > 1),
    ]
