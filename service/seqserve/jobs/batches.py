"""Running batches of rows, several at a time, so that a bad row fails alone."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from seqserve.contracts.schema import ModelInfo, PredictReply, Reply
from seqserve.errors import DeadlineExceeded, Internal, InvalidRequest, SeqserveError, TooLarge
from seqserve.jobs.patience import Send
from seqserve.jobs.row_task import Input, RowTask, failure
from seqserve.jobs.stacking import Stacker, stacked
from seqserve.rows.table import Row
from seqserve.store.journal import Batch

BATCHES_IN_FLIGHT = 4  # so that the model has the next while the last sentences of one end
_REQUESTS_IN_FLIGHT = 16
_ROW_ERRORS = (InvalidRequest, TooLarge, Internal, DeadlineExceeded)  # any other error ends the whole run


@dataclass
class _Answers:
    results: dict[int, Row] = field(default_factory=dict)  # by place in the batch
    models: set[str] = field(default_factory=set)
    input_tokens: int = 0
    output_tokens: int = 0


class Batcher:
    """Methods raise the `SeqserveError` that every row would meet, such as that of an unknown model or language."""

    def __init__(self, task: RowTask, send: Send, models: Callable[[], Awaitable[list[ModelInfo]]]) -> None:
        self._task, self._send = task, send
        self._stacker = Stacker(models)
        self._first_row = asyncio.Lock()
        self._turns = asyncio.Semaphore(_REQUESTS_IN_FLIGHT)
        self._options_work = False

    async def run_all(
        self, read: Callable[[], Awaitable[list[Input] | None]], start: int
    ) -> AsyncGenerator[Batch, None]:
        """In order. `read` gives the next batch, of which the first begins at the row `start`."""
        running: deque[asyncio.Task[Batch]] = deque()
        try:
            while inputs := await read():
                running.append(asyncio.create_task(self.run(inputs, start)))
                start += len(inputs)
                if len(running) == BATCHES_IN_FLIGHT:
                    yield await running.popleft()
            while running:
                yield await running.popleft()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def run(self, inputs: list[Input], start: int = 0) -> Batch:
        answers = _Answers({place: failure(each) for place, each in enumerate(inputs) if not isinstance(each, dict)})
        valid = [(place, each) for place, each in enumerate(inputs) if isinstance(each, dict)]
        if self._task.task.reply is PredictReply:
            async with self._first_row:  # its reply names the model, which says how many rows may go together
                while valid and not self._options_work:
                    await self._answer([valid.pop()], answers)
            groups = self._stacker.groups(valid)
        else:
            groups = [valid] if self._task.is_batched and valid else [[each] for each in valid]
        await _all(self._answer(group, answers) for group in groups)
        results = [answers.results[place] for place in range(len(inputs))]
        return Batch(start, results, sorted(answers.models), answers.input_tokens, answers.output_tokens)

    async def _answer(self, group: list[tuple[int, dict[str, Any]]], answers: _Answers) -> None:
        """A request that is refused is halved until the rows at fault stand alone."""
        inputs = [each for _, each in group]
        is_stacked = len(group) > 1 and not self._task.is_batched
        try:
            async with self._turns:
                reply = await self._send(self._task.request([stacked(inputs)] if is_stacked else inputs))
        except _ROW_ERRORS as error:
            await self._blame_options(error)
            if len(group) > 1:
                return await self._answer_halves(group, answers)
            answers.results[group[0][0]] = failure(error)
            return None
        items: Sequence[BaseModel] | None = self._task.items(reply)
        if isinstance(reply, PredictReply):
            await self._stacker.learn(reply)
            items = self._stacker.split(reply, len(group)) if is_stacked else items
        if items is None:
            return await self._answer_halves(group, answers)
        self._options_work = True
        for (place, _), item in zip(group, items, strict=True):
            answers.results[place] = self._task.result(item)
        answers.models |= models_of(self._task, reply)
        if usage := getattr(reply, "usage", None):
            answers.input_tokens += usage.input_tokens
            answers.output_tokens += usage.output_tokens
        return None

    async def _answer_halves(self, group: list[tuple[int, dict[str, Any]]], answers: _Answers) -> None:
        half = len(group) // 2
        await _all(self._answer(part, answers) for part in (group[:half], group[half:]))

    async def _blame_options(self, error: SeqserveError) -> None:
        """Raise the error if the task's own example meets it too, since then no row is its cause."""
        if self._options_work or not self._task.is_batched or not isinstance(error, InvalidRequest):
            return
        try:
            await self._send(self._task.request([self._task.example]))
            self._options_work = True
        except _ROW_ERRORS as same:
            if str(same) == str(error):
                raise


def models_of(task: RowTask, reply: Reply) -> set[str]:
    named = (item if isinstance(item, Reply) else reply for item in task.items(reply))
    return {f"{each.model}/{each.version}" for each in named}


async def _all(work: Iterable[Awaitable[None]]) -> None:
    """The first error ends the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
