"""Rows through `Models`, with one version of each model for all of them."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from seqserve.client.models import Models
from seqserve.contracts.schema import ModelInfo, ModelRequest, Reply
from seqserve.errors import InvalidRequest, NotFound, SeqserveError, Unavailable
from seqserve.jobs.batches import Batcher, models_of
from seqserve.jobs.patience import Patient, Send
from seqserve.jobs.row_task import RowTask

T = TypeVar("T")


class VersionChanged(Unavailable):
    def __init__(self, earlier: str) -> None:
        name, _, version = earlier.rpartition("/")
        super().__init__(
            f"The model's version has changed: the rows so far are by version {version} of {name!r}. "
            f"Serve that and give --set version={version} to go on, or begin again with --restart."
        )


class OneVersion:
    """The first answer of a model decides its version. A canary that answers later is asked again for that one."""

    def __init__(self, task: RowTask, used: Iterable[str] = ()) -> None:
        """`used` are the models of earlier rows, as NAME/VERSION."""
        self._task = task
        self._versions = dict(map(_split, used))

    def require_served(self, models: list[ModelInfo], stated: str | None) -> None:
        """Raises VersionChanged if a request, with its `stated` version, would now go to another."""
        served = {model.name: model for model in models}
        for name, version in self._versions.items():
            model = served.get(name)
            shared = [each.version for each in model.versions if each.traffic] if model else []
            if not model or version not in ([stated] if stated else shared or [model.version or version]):
                raise VersionChanged(f"{name}/{version}")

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
        raise VersionChanged(f"{name}/{self._versions[name]}")

    def _models(self, reply: Reply) -> dict[str, str]:
        return dict(map(_split, models_of(self._task, reply)))

    def _other(self, reply: Reply) -> str | None:
        """A model that answered with another version than before."""
        found = self._models(reply).items()
        return next((name for name, version in found if self._versions.setdefault(name, version) != version), None)


def batcher(
    models: Models, task: RowTask, versions: OneVersion, waits: Callable[[SeqserveError], object] = lambda error: None
) -> Batcher:
    def send(request: ModelRequest) -> Awaitable[Reply]:
        request.priority = request.priority or "batch"
        return _in_thread(lambda: models.request(task.task, request))

    patient = Patient(send, lambda: _in_thread(lambda: models.models().models), waits)
    return Batcher(task, partial(versions.send, patient))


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
