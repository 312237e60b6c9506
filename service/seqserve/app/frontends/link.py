"""One end of the socket between a front end and the supervisor."""

import asyncio
import contextvars
import itertools
import socket
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from seqserve.app.frontends.messages import Error, Message, Question, Reply
from seqserve.contracts.frames import Frames, frame
from seqserve.errors import Internal, SeqserveError, Unavailable
from seqserve.telemetry import logs

_COALESCE_DELAY_S = 0.01  # a message that is not urgent waits this long, to share a write with later ones


class Gone(Unavailable):
    """The other process has ended."""


class Link(asyncio.Protocol, ABC):
    """Sends and receives messages in order. Those sent in one iteration of the event loop share a write."""

    def __init__(self, incoming: Any) -> None:
        self.closed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._frames: Frames[Message] = Frames(incoming)
        self._transport: asyncio.Transport | None = None
        self._unsent = bytearray()
        self._is_flush_due = False
        self._ids = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Reply | None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    def handle(self, message: Message) -> None: ...

    @abstractmethod
    async def answer(self, question: Question) -> bytes | None: ...

    async def connect(self, end: socket.socket) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=end)

    def send(self, message: Message, is_urgent: bool = True) -> None:
        if self.closed.is_set():
            return
        if not is_urgent and not self._unsent:
            self._loop.call_later(_COALESCE_DELAY_S, self._flush)
        if is_urgent and not self._is_flush_due:
            self._is_flush_due = True
            self._loop.call_soon(self._flush)
        self._unsent += frame(message)

    async def ask(self, question: Question) -> bytes:
        """Send a question and return its answer. Raises the other end's error, or Gone."""
        question.id = next(self._ids)
        waiting: asyncio.Future[Reply | None] = self._loop.create_future()
        self._asked[question.id] = waiting
        try:
            self.send(question)
            reply = None if self.closed.is_set() else await waiting
        finally:
            del self._asked[question.id]
        if reply is None:
            raise Gone("One of the server's processes has ended; send the request again.")
        if reply.error:
            raise reply.error.exception()
        return reply.value

    def fail_questions(self, error: SeqserveError) -> None:
        """Stop waiting for the answers to those that were asked."""
        for number, waiting in self._asked.items():
            if not waiting.done():
                waiting.set_result(Reply(number, error=Error.of(error)))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task outside any request's context. It is cancelled when the link closes."""
        task = self._loop.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._flush()

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            if isinstance(message, Question):
                self.spawn(self._reply(message))
            elif not isinstance(message, Reply):
                self.handle(message)
            elif (waiting := self._asked.get(message.id)) and not waiting.done():
                waiting.set_result(message)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        for task in self._tasks:
            task.cancel()
        for waiting in self._asked.values():
            if not waiting.done():
                waiting.set_result(None)

    async def _reply(self, question: Question) -> None:
        try:
            self.send(Reply(question.id, await self.answer(question) or b""))
        except Exception as error:
            self.send(Reply(question.id, error=described(error)))

    def _flush(self) -> None:
        self._is_flush_due = False
        if self._unsent and self._transport and not self._transport.is_closing():
            unsent, self._unsent = self._unsent, bytearray()
            self._transport.write(unsent)


def described(error: Exception) -> Error:
    if isinstance(error, SeqserveError):
        return Error.of(error)
    logs.log("error", "unexpected exception", **logs.origin(error))
    return Error.of(Internal("The server failed unexpectedly; its log says where."))
