"""Rows through `Models`, with one version of each model for all of them."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from seqserve.client.models import Models
from seqserve.contracts.schema import ModelInfo, ModelRequest, Reply
from seqserve.errors import InvalidRequest, NotFound, SeqserveError, Unavailable
from seqserve.jobs.batches import Batcher, models_of
from seqserve.jobs.patience import Patient, Send
from seqserve.jobs.row_task import Input, RowTask
from seqserve.store.journal import Batch

T = TypeVar("T")

# Settings for a store that only a dataset uses. The limits protect a server's other callers, and here there are none.
ALONE: dict[str, Any] = {"load": "on_demand", "max_characters": 10**9, "max_file_units": 10**7}
ALONE |= {"max_file_characters": 10**9, "max_text_bytes": 1 << 30, "max_file_bytes": 1 << 30}


class VersionChanged(Unavailable):
    @classmethod
    def since(cls, name: str, version: str) -> "VersionChanged":
        return cls(
            f"The model's version has changed: the rows so far are by version {version} of {name!r}. "
            f"Serve that and give --set version={version} to go on, or begin again with --restart."
        )


class OneVersion:
    """The first answer of a model decides its version. A canary that answers later is asked again for that one."""

    def __init__(
        self, task: RowTask, used: Iterable[str] = (), agree: Callable[[str, str], str] = lambda name, version: version
    ) -> None:
        """`used` are the models of earlier rows, as NAME/VERSION. With `agree`, several processes decide as one."""
        self._task, self._agree = task, agree
        self._versions = dict(map(_split, used))

    def require_served(self, models: list[ModelInfo], stated: str | None) -> None:
        """Raises VersionChanged if a request, with its `stated` version, would now go to another."""
        served = {model.name: model for model in models}
        for name, version in self._versions.items():
            model = served.get(name)
            shared = [each.version for each in model.versions if each.traffic] if model else []
            if not model or version not in ([stated] if stated else shared or [model.version or version]):
                raise VersionChanged.since(name, version)

    async def send(self, send: Send, request: ModelRequest) -> Reply:
        reply = await send(request)
        if not (name := self._other(reply)):
            return reply
        try:
            again = await send(request.model_copy(update={"version": self._versions[name]}))
            if self._models(again).keys() == self._models(reply).keys() and not self._other(again):
                return again
        except (NotFound, InvalidRequest):
            pass
        raise VersionChanged.since(name, self._versions[name])

    def _models(self, reply: Reply) -> dict[str, str]:
        return dict(map(_split, models_of(self._task, reply)))

    def _other(self, reply: Reply) -> str | None:
        """A model that answered with another version than before."""
        for name, version in self._models(reply).items():
            if name not in self._versions:
                self._versions[name] = self._agree(name, version)
            if self._versions[name] != version:
                return name
        return None


def run(
    models: Models,
    task: RowTask,
    versions: OneVersion,
    batches: Iterator[list[Input]],
    start: int,
    keep: Callable[[Batch], object],
    waits: Callable[[SeqserveError], object] = lambda error: None,
) -> None:
    """Give `keep` the results of each batch, in order. The first begins at the row `start`."""

    def send(request: ModelRequest) -> Awaitable[Reply]:
        request.priority = request.priority or "batch"
        return _in_thread(lambda: models.request(task.task, request))

    patient = Patient(send, lambda: _in_thread(lambda: models.models().models), waits)

    async def read() -> list[Input] | None:
        return next(batches, None)

    async def work() -> None:
        async with aclosing(
            Batcher(task, partial(versions.send, patient), patient.models).run_all(read, start)
        ) as answered:
            async for batch in answered:
                keep(batch)

    asyncio.run(work())


def _split(model: str) -> tuple[str, str]:
    name, _, version = model.rpartition("/")
    return name, version


def _in_thread(function: Callable[[], T]) -> Awaitable[T]:
    """Not in a pool, whose threads the program would wait for after Ctrl-C."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
