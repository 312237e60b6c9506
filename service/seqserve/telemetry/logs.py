"""JSON lines on standard error. Users' text is never logged, so neither is the message of an unexpected exception."""

import atexit
import logging
import os
import select
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec

request_id: ContextVar[str] = ContextVar("request_id", default="")
trace_id: ContextVar[str] = ContextVar("trace_id", default="")

_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}
# A thread does the writing, so that a reader who stalls loses the oldest lines and does not stop the server.
_lines: deque[bytes] = deque(maxlen=50_000)
_writing = threading.Lock()
_is_collecting = False
_encode = msgspec.json.Encoder(enc_hook=str).encode
_logger = logging.getLogger("seqserve")
_logger.addHandler(logging.NullHandler())


def log(level: str, message: str, **fields: object) -> None:
    """A tenth of the cost of `logging`, which matters at one line a request."""
    if not _logger.isEnabledFor(_LEVELS[level]):
        return
    if not _is_collecting:  # inside someone's program, whose logging it is
        _logger.log(_LEVELS[level], "%s %s", message, fields)
        return
    line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
    if identifier := request_id.get():
        line["request_id"] = identifier
    if identifier := trace_id.get():
        line["trace_id"] = identifier
    try:
        _lines.append(_encode(line))
    except UnicodeEncodeError:  # a file name that is not UTF-8
        _lines.append(msgspec.json.encode({key: ascii(value) for key, value in line.items()}))


def origin(error: BaseException) -> dict[str, object]:
    """The fields that say what an exception was and where it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"exception": type(error).__name__, "stack": [f"{f.filename}:{f.lineno} in {f.name}" for f in frames]}


def collect(level: str) -> None:
    """Keep lines of this level and above, libraries' warnings included."""
    global _is_collecting
    _is_collecting = True
    logging.basicConfig(level=level.upper(), handlers=[_Forwarder(logging.WARNING)], force=True)
    logging.captureWarnings(True)


def start() -> None:
    """Begin to write them. A server that fails before this prints its one line of error and nothing else."""
    threading.Thread(target=_keep_writing, daemon=True).start()
    atexit.register(flush)


def flush() -> None:
    if not _writing.acquire(timeout=1):
        return
    data = b"".join(_lines.popleft() + b"\n" for _ in range(len(_lines)))
    with suppress(OSError):
        start = 0
        while start < len(data):
            # Other front ends write here too, and a pipe keeps only so much together.
            end = data.rfind(b"\n", start, start + select.PIPE_BUF) + 1 or data.index(b"\n", start) + 1
            start += os.write(2, data[start:end])
    _writing.release()


def _keep_writing() -> None:
    while True:
        time.sleep(0.05)
        flush()


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        level = "error" if record.levelno >= logging.ERROR else "warning"
        log(level, record.getMessage().partition("\n")[0], logger=record.name, **(origin(error) if error else {}))
