"""What a worker prints, as log lines. Runtimes write in fragments, which are joined into one line."""

import asyncio
import os
from contextlib import suppress

from seqserve.telemetry import logs

_FLUSH_DELAY_S = 0.2
_MAX_OUTPUT_BYTES = 4000  # the last ones are kept


class WorkerOutput:
    """It owns `reader`, the pipe that the process prints into."""

    def __init__(self, reader: int) -> None:
        self.withheld = False  # because it may quote a request's strings
        self.last_line = ""
        self.labels: dict[str, str] = {}
        self._gathered = b""
        self._loop = asyncio.get_running_loop()
        os.set_blocking(reader, False)
        self._reader: int | None = reader
        self._loop.add_reader(reader, self.read)

    def read(self) -> None:
        if self._reader is None:
            return
        with suppress(BlockingIOError):
            if not (data := os.read(self._reader, 2**16)):
                self.close()
            elif not self.withheld:
                if not self._gathered:
                    self._loop.call_later(_FLUSH_DELAY_S, self._log)
                self._gathered = (self._gathered + data)[-_MAX_OUTPUT_BYTES:]

    def close(self) -> None:
        if self._reader is not None:
            self._loop.remove_reader(self._reader)
            os.close(self._reader)
            self._reader = None
            self._log()

    def _log(self) -> None:
        text, self._gathered = self._gathered.decode(errors="replace").strip(), b""
        if text:
            logs.log("warning", "worker output", **self.labels, output=text)
            self.last_line = text.partition("Fatal Python error")[0].strip().rpartition("\n")[2][:300]
