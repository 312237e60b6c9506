"""The methods that `seqserve.open` and `seqserve.connect` give."""

import os
import time
import weakref
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from seqserve.client import forecasting
from seqserve.client.fields import (
    ForecastFields,
    ForecastFileFields,
    GenerateFields,
    ModelFields,
    ScoreFields,
    SummarizeFields,
    TranscribeFields,
    TranslateFields,
    TranslateFileFields,
)
from seqserve.client.transport import Transport
from seqserve.contracts import schema, tensors
from seqserve.contracts.files import Progress, TranslateFileReply, TranslateFileRequest
from seqserve.contracts.forecasts import ForecastFileReply, ForecastReply
from seqserve.contracts.glossaries import Deleted, Glossary, GlossaryInfo, GlossaryList, NewGlossary
from seqserve.contracts.jobs import Job, JobList, NewJob
from seqserve.contracts.schema import Delta, GenerateReply, ModelList, ScoreReply, TranslateReply, TranslationDelta
from seqserve.contracts.speech import SegmentDelta, TranscribeReply
from seqserve.contracts.summaries import SummarizeReply
from seqserve.contracts.tenants import TenantUsage
from seqserve.contracts.validation import validate
from seqserve.errors import DeadlineExceeded, InvalidRequest, Unavailable
from seqserve.tasks.table import TASKS, Tasks
from seqserve.tasks.task import Result, Task

Request = TypeVar("Request", bound=BaseModel)
Texts = str | Sequence[str]
File = str | os.PathLike[str] | bytes | IO[bytes]  # a path, the content, or an open file

_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.002, 0.25
_POLL_SHARE = 0.05  # of the time that a job has taken so far, so that polling adds no more than that


@dataclass(frozen=True)
class Prediction:
    model: str
    version: str
    outputs: dict[str, np.ndarray]
    warnings: list[str]


class Models:
    """Arguments are the routes' fields, and failures are `seqserve.errors`. Calls block, from any thread."""

    def __init__(self, transport: Transport) -> None:
        self._open_transport = transport
        self._close = weakref.finalize(self, transport.close)  # also when the program ends

    def translate(self, text: Texts, target: str, **fields: Unpack[TranslateFields]) -> TranslateReply:
        """Translate one text or a list of texts, each of any length."""
        return self._call(Tasks.translate, fields, text=text, target=target)

    def translate_file(
        self,
        file: File,
        target: str,
        *,
        existing: File | None = None,
        memory: File | None = None,
        progress: Callable[[int, int], object] | None = None,
        **fields: Unpack[TranslateFileFields],
    ) -> TranslateFileReply:
        """Translate a file into the reply's `content`. For bytes, give a `name` or a `format`.

        `progress` is told the characters that are done, and their total.
        """
        path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
        given = {"name": Path(str(path)).name, **fields, "existing": None if existing is None else _content(existing)}
        given["memory"] = None if memory is None else _content(memory)
        request = _request(TranslateFileRequest, given, file=_content(file), target=target)
        if not progress:
            return self._transport.call(Tasks.translate_file, request)
        with closing(self._stream(Tasks.translate_file, request.model_copy(update={"stream": True}))) as events:
            while isinstance(event := next(events), Progress):
                progress(event.done, event.total)
            next(events, None)  # so that the stream ends by itself, and is not counted as cancelled
        assert isinstance(event, TranslateFileReply)
        return event

    def summarize(self, text: Texts, **fields: Unpack[SummarizeFields]) -> SummarizeReply:
        """Summarise one text or a list of texts, each of any length."""
        return self._call(Tasks.summarize, fields, text=text)

    def generate(self, input: Texts | None = None, **fields: Unpack[GenerateFields]) -> GenerateReply:
        """Run a generating model on its inputs as they are."""
        return self._call(Tasks.generate, fields, input=input)

    def score(
        self, input: Texts | None = None, target: Texts | None = None, **fields: Unpack[ScoreFields]
    ) -> ScoreReply:
        """Give the log-probability of each target, given its input, or given the only input."""
        return self._call(Tasks.score, fields, input=input, target=target)

    def transcribe(self, file: File, **fields: Unpack[TranscribeFields]) -> TranscribeReply:
        """Write down the speech in a sound file, or translate it into English."""
        return self._call(Tasks.transcribe, fields, file=_content(file))

    def forecast(
        self, series: Iterable[Any], horizon: int | None = None, **fields: Unpack[ForecastFields]
    ) -> ForecastReply:
        """Forecast each series: a list or an array, a pandas Series, or a dict of `values` and `timestamps`."""
        return self._call(Tasks.forecast, fields, series=forecasting.plain(series), horizon=horizon)

    def forecast_file(self, file: File, **fields: Unpack[ForecastFileFields]) -> ForecastFileReply:
        """Forecast the series of a CSV or Parquet file."""
        return self._call(Tasks.forecast_file, fields, file=_content(file))

    def predict(self, inputs: Mapping[str, ArrayLike], **fields: Unpack[ModelFields]) -> Prediction:
        """Run a tensor model. An array is converted to the model's datatype, if that can hold its values."""
        if not isinstance(inputs, Mapping):
            raise InvalidRequest('Give the inputs by name, such as {"x": array}.')
        arrays = {name: _array(name, values) for name, values in inputs.items()}
        reply = self._transport.predict(_request(schema.PredictRequest, fields, inputs=arrays))
        outputs = {name: tensors.to_array(tensor).copy() for name, tensor in reply.outputs.items()}
        return Prediction(reply.model, reply.version, outputs, reply.warnings)

    @overload
    def stream(
        self, text: Texts, *, target: str, **fields: Unpack[TranslateFields]
    ) -> Generator[TranslationDelta | TranslateReply, None, None]: ...

    @overload
    def stream(
        self, input: Texts | None = None, **fields: Unpack[GenerateFields]
    ) -> Generator[Delta | GenerateReply, None, None]: ...

    @overload
    def stream(
        self, *, file: File, **fields: Unpack[TranscribeFields]
    ) -> Generator[SegmentDelta | TranscribeReply, None, None]: ...

    def stream(self, *texts: Texts | None, **fields: Any) -> Generator[BaseModel, None, None]:
        """Deltas, and last the reply, of the task that takes these arguments. Closing the iterator ends the work.

        That is `transcribe` if there is a `file`, `translate` if there is a `target`, and otherwise `generate`.
        """
        task = _streaming_task(fields)
        if texts:
            [fields["input" if "input" in task.request.model_fields else "text"]] = texts
        if "file" in fields:
            fields["file"] = _content(fields["file"])
        return self._stream(task, _request(task.request, fields, stream=True))

    def create_glossary(
        self, entries: Mapping[str, str], *, name: str = "", source: str | None = None, target: str | None = None
    ) -> GlossaryInfo:
        """Store a glossary, for `translate` to name by its `id`."""
        new = validate(NewGlossary, {"entries": dict(entries), "name": name, "source": source, "target": target})
        return self._transport.glossaries("POST", new, GlossaryInfo)

    def glossaries(self) -> GlossaryList:
        """The stored glossaries, without their terms."""
        return self._transport.glossaries("GET", None, GlossaryList)

    def glossary(self, id: str) -> Glossary:
        return self._transport.glossaries("GET", id, Glossary)

    def delete_glossary(self, id: str) -> None:
        self._transport.glossaries("DELETE", id, Deleted)

    def assign_glossary(self, id: str, tenant: str) -> GlossaryInfo:
        """Give a stored glossary to a tenant. A server asks for an admin key."""
        return self._transport.assign_glossary(id, tenant)

    def usage(self) -> TenantUsage:
        """What the key's tenant has used of the replica that answers; with `open`, what this process has."""
        return self._transport.usage()

    def create_job(
        self,
        task: str,
        file: File,
        *,
        options: Mapping[str, Any] | None = None,
        column: str | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> Job:
        """Run a task in the background, on a file's rows or on the task's own file. `options` are the task's fields."""
        path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
        given = {"task": task, "file": _content(file), "name": name or Path(str(path)).name, "column": column}
        plain = {field: _plain(value) for field, value in (options or {}).items()}
        return self._transport.jobs().create(validate(NewJob, given | {"options": plain, "encoding": encoding}))

    def jobs(self) -> JobList:
        return self._transport.jobs().all()

    def job(self, id: str) -> Job:
        return self._transport.jobs().get(id)

    def wait_for_job(self, id: str, timeout: float | None = None) -> Job:
        """Until it is `done` or `failed`. After `timeout` seconds it raises DeadlineExceeded, and the job goes on."""
        began = time.monotonic()
        while (job := self.job(id)).state in ("queued", "running"):
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise DeadlineExceeded(
                    f"The job is still {job.state} after {timeout:g} s, at {job.done} of {job.total}."
                )
            time.sleep(min(max(_POLL_SHARE * waited, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))
        return job

    def job_result(self, id: str) -> bytes:
        """The file of a job that is done."""
        return self._transport.jobs().result(id)

    def delete_job(self, id: str) -> Job:
        """Cancel a job, and remove it with its result."""
        return self._transport.jobs().delete(id)

    def request(self, task: Task[Any, Any], request: schema.ModelRequest) -> schema.Reply:
        """Any task of the table, for code that treats them all alike."""
        if isinstance(request, schema.PredictRequest):
            arrays = {name: _array(name, values) for name, values in request.inputs.items()}
            return self._transport.predict(request.model_copy(update={"inputs": arrays}))
        reply: schema.Reply = self._transport.call(task, request)
        return reply

    def models(self) -> ModelList:
        """Every model of the store, whatever its state."""
        return self._transport.models()

    def close(self) -> None:
        """End the workers, or the connections. Calls that are still running fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def _transport(self) -> Transport:
        if not self._close.alive:
            raise Unavailable("These models are closed; call seqserve.open or seqserve.connect again.")
        return self._open_transport

    def _call(self, task: Task[Any, Result], fields: Mapping[str, Any], **arguments: Any) -> Result:
        return self._transport.call(task, _request(task.request, fields, **arguments))

    def _stream(self, task: Task[Any, Any], request: schema.ModelRequest) -> Generator[BaseModel, None, None]:
        yield from self._transport.stream(task, request)  # as a method, it keeps this object open meanwhile


def _streaming_task(given: Collection[str]) -> Task[Any, Any]:
    """The task with deltas of whose required fields most are given; with none given, the one that requires none."""

    def fit(task: Task[Any, Any]) -> tuple[int, int]:
        required = {name for name, field in task.request.model_fields.items() if field.is_required()}
        return len(required & {*given}), -len(required)

    return max((task for task in TASKS.values() if "delta" in task.events), key=fit)


def _request(kind: type[Request], fields: Mapping[str, Any], **arguments: Any) -> Request:
    """Checked here, so that both transports refuse alike."""
    if fields.get("stream") and "stream" not in arguments:
        raise InvalidRequest("Call `stream` instead of setting that field.")
    given = {name: _plain(value) for name, value in {**fields, **arguments}.items()}
    if type(given.get("version")) is int:
        given["version"] = str(given["version"])
    return validate(kind, given)


def _content(file: File) -> bytes:
    content: Any
    try:
        content = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file
        content = content.read() if hasattr(content, "read") else content
    except OSError as error:
        raise InvalidRequest(f"Cannot read {error.filename or 'the file'}: {error.strerror or error}.") from None
    except ValueError:  # a closed file, one in text mode, or a null in a path
        content = None
    if not isinstance(content, bytes | bytearray):
        raise InvalidRequest("Give a file as its path, as bytes, or open in binary mode.")
    return bytes(content)


def _plain(value: Any) -> Any:
    """A tuple, or numpy's or pandas' form of a list or a number, as JSON would have it."""
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
        is_text = array.dtype.kind == "U" or (array.dtype.kind == "O" and all(type(each) is str for each in array.flat))
        if is_text or array.dtype in tensors.DATATYPES.keys() - {np.dtype(object)}:
            return array
    except (ValueError, TypeError, RuntimeError):
        pass
    raise InvalidRequest(f"The input {name!r} must be a rectangular array of numbers, booleans or strings.")
