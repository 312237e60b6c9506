"""A set of examples, and one version's run through them."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqserve.contracts.context import RequestContext
from seqserve.contracts.schema import ModelRequest
from seqserve.contracts.validation import validate
from seqserve.errors import Internal, InvalidRequest, NotFound, SeqserveError, TooLarge
from seqserve.evaluation.answers import SCORABLE, Answer, Scorable
from seqserve.facade import Inference
from seqserve.store.examples import Example
from seqserve.tasks.table import TASKS

_CONTEXT = RequestContext(client="evaluation", priority="batch")


@dataclass
class Result:
    answers: list[Answer]
    errors: dict[int, str]  # by line, for the examples that got no answer. They count as empty, or as zeros
    counts: dict[str, np.ndarray]  # by metric: [examples, counts]
    scores: dict[str, float]
    seconds: float


class Suite:
    scorable: Scorable  # the task of all its examples

    def __init__(self, examples: list[Example], file_name: str) -> None:
        """It takes long for many examples, so build it in a thread. Raises InvalidRequest."""
        self.examples, self._file_name = examples, file_name
        self.references: list[Any] = []
        for example in examples:
            try:
                self.scorable = _task_of(example, self.scorable if self.references else None)
                self.references.append(self.scorable.expected(example.reference))
                self._request(example, "", "")
            except InvalidRequest as error:
                raise InvalidRequest(f"Line {example.line} of {file_name} is not a valid example. {error}") from None
        self.metrics = self.scorable.metrics(self.references)

    async def run(self, inference: Inference, model: str, version: str, concurrency: int) -> Result:
        """Raises InvalidRequest if the version answers no example, or another error where the server is at fault."""
        answers = [Answer("" if isinstance(each, str) else np.zeros_like(each)) for each in self.references]
        errors: dict[int, str] = {}
        waiting = iter(enumerate(self.examples))

        async def work() -> None:
            for index, example in waiting:
                try:
                    answers[index] = await self.ask(inference, example, model, version)
                except (InvalidRequest, TooLarge, NotFound, Internal) as error:
                    errors[example.line] = str(error)

        began = time.perf_counter()
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(concurrency):
                    group.create_task(work())
        except* SeqserveError as failed:
            raise failed.exceptions[0] from None
        seconds = time.perf_counter() - began
        if len(errors) == len(answers):
            line = min(errors)
            raise InvalidRequest(f"It answers no example of {self._file_name}. On line {line}: {errors[line]}")
        counts = await asyncio.to_thread(self._count, [each.output for each in answers])
        scores = {metric.name: float(metric.score(counts[metric.name].sum(axis=0))) for metric in self.metrics}
        return Result(answers, errors, counts, scores, seconds)

    async def ask(self, inference: Inference, example: Example, model: str, version: str) -> Answer:
        if "file" in example.fields:
            request = await asyncio.to_thread(self._request, example, model, version)
        else:
            request = self._request(example, model, version)
        reply = await inference.run(TASKS[self.scorable.task], request, _CONTEXT)
        return self.scorable.answer(reply, example.reference)

    def _count(self, outputs: list[Any]) -> dict[str, np.ndarray]:
        return {metric.name: np.array(metric.tally(outputs, self.references), np.float64) for metric in self.metrics}

    def _request(self, example: Example, model: str, version: str) -> ModelRequest:
        kind = TASKS[self.scorable.task].request
        fields = self.scorable.implied(example.reference) | example.fields | {"model": model, "version": version}
        if "seed" in kind.model_fields:  # so that a model which samples scores alike on every replica
            fields.setdefault("seed", 0)
        if isinstance(path := fields.get("file"), Path):
            try:
                fields["file"] = path.read_bytes()
            except (OSError, ValueError) as error:
                raise InvalidRequest(f"Its file {path.name} cannot be read: {type(error).__name__}.") from None
        request: ModelRequest = validate(kind, fields)
        return request


def _task_of(example: Example, earlier: Scorable | None) -> Scorable:
    known = [each for each in SCORABLE if each.task in TASKS]
    found = next((each for each in known if example.fields.keys() & set(each.marks)), None)
    if found is None:
        marks = ", ".join(f"`{each.marks[0]}` to {each.task}" for each in known)
        raise InvalidRequest(f"Its fields show no task; it needs one of {marks}.")
    if earlier and found is not earlier:
        raise InvalidRequest(f"Its fields are those of {found.task}, and the lines before it are for {earlier.task}.")
    return found
