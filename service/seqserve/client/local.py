"""A store that runs in the caller's program: its event loop has a thread of its own, and its workers are children."""

import asyncio
import os
import queue
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

import uvloop
from pydantic import BaseModel

from seqserve import errors
from seqserve.app import exporting, wiring
from seqserve.client.jobs import LocalJobs
from seqserve.client.transport import Reply
from seqserve.contracts.context import DEFAULT_CONTEXT
from seqserve.contracts.glossaries import Deleted, GlossaryInfo, NewGlossary
from seqserve.contracts.schema import ModelList, PredictReply, PredictRequest
from seqserve.contracts.settings import Settings, read_settings
from seqserve.contracts.tenants import TenantUsage
from seqserve.errors import SeqserveError, Unavailable
from seqserve.facade import Inference
from seqserve.tasks.task import Request, Result, Task

T = TypeVar("T")

_CLOSED = "The models were closed before the call had finished."


class Local:
    def __init__(self, stated: dict[str, Any]) -> None:
        settings = read_settings(stated)
        for model in settings.model:
            exporting.export_if_absent(model, settings, quiet=True)
        self._process_id = os.getpid()
        self._loop = uvloop.new_event_loop()
        self._lock = threading.Lock()  # no call is handed to a loop that has stopped
        self._is_closed = False
        started: Future[Inference] = Future()
        self._running = self._loop.create_task(self._run(settings, started))
        self._thread = threading.Thread(target=self._turn, name="seqserve", daemon=True)
        self._thread.start()
        try:
            self._inference = started.result()
        except BaseException:
            self.close()
            raise

    def call(self, task: Task[Request, Result], request: Request) -> Result:
        return _result(self._submit(lambda: self._inference.run(task, request, DEFAULT_CONTEXT)))

    def stream(self, task: Task[Request, Result], request: Request) -> Generator[BaseModel, None, None]:
        events: queue.SimpleQueue[BaseModel | None] = queue.SimpleQueue()

        async def relay() -> None:
            async with self._inference.stream(task, request, DEFAULT_CONTEXT) as stream:
                async for event in stream:
                    events.put(event)

        relaying = self._submit(relay)
        relaying.add_done_callback(lambda _: events.put(None))
        try:
            while (event := events.get()) is not None:
                yield event
            _result(relaying)
        finally:
            relaying.cancel()

    def predict(self, request: PredictRequest) -> PredictReply:
        return self.call(Inference.predict, request)

    def glossaries(self, verb: str, given: NewGlossary | str | None, reply: type[Reply]) -> Reply:
        async def work() -> Any:
            stored = self._inference.glossaries
            if isinstance(given, NewGlossary):
                return await stored.create(given.name, [given.dictionary], DEFAULT_CONTEXT)
            if given is None:
                return await stored.all(DEFAULT_CONTEXT)
            if verb == "GET":
                return await stored.read(given, DEFAULT_CONTEXT)
            await stored.delete(given, DEFAULT_CONTEXT)
            return Deleted(id=given)

        found: Reply = _result(self._submit(work))
        return found

    def assign_glossary(self, id: str, tenant: str) -> GlossaryInfo:
        return _result(self._submit(lambda: self._inference.glossaries.assign(id, tenant)))

    def usage(self) -> TenantUsage:
        return _result(self._submit(lambda: self._inference.usage(DEFAULT_CONTEXT)))

    def jobs(self) -> LocalJobs:
        return LocalJobs(self._inference.jobs, lambda work: _result(self._submit(work)))

    def models(self) -> ModelList:
        async def describe() -> ModelList:
            return self._inference.models()

        return _result(self._submit(describe))

    def close(self) -> None:
        if os.getpid() != self._process_id:
            return
        with self._lock, suppress(RuntimeError):  # the loop has ended by itself
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._running.cancel)
        if threading.current_thread() is not self._thread:  # where the garbage collector may run
            self._thread.join()

    def _submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        if os.getpid() != self._process_id:
            raise Unavailable("These models belong to the process that opened them; after a fork, open your own.")
        with self._lock:
            if self._is_closed:
                raise Unavailable(_CLOSED)
            return asyncio.run_coroutine_threadsafe(work(), self._loop)

    def _turn(self) -> None:
        """Workers die with the thread that started them, so they end even if the program is killed."""
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner, suppress(asyncio.CancelledError):
            runner.get_loop().run_until_complete(self._running)

    @staticmethod
    async def _run(settings: Settings, started: Future[Inference]) -> None:
        try:
            async with wiring.running(settings) as service:
                started.set_result(service.inference)
                await asyncio.Event().wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


def _result(future: Future[T]) -> T:
    """An error is of the class that it would have after crossing a socket."""
    try:
        return future.result()
    except SeqserveError as error:
        raise errors.from_code(error.code, str(error)) from None
    except CancelledError:
        raise Unavailable(_CLOSED) from None
    finally:
        future.cancel()  # on Ctrl-C
