"""Any task of the table as a function of rows: cells become requests, and replies become result columns."""

import base64
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from seqserve.contracts import tensors
from seqserve.contracts.messages import Tensor
from seqserve.contracts.schema import ModelRequest, Reply
from seqserve.contracts.validation import quote, validate
from seqserve.errors import InvalidRequest, SeqserveError
from seqserve.rows.table import BrokenRow, Row, find_column
from seqserve.tasks.table import TASKS

Input = dict[str, Any] | SeqserveError  # a row's fields of a request, or why it has none

BATCH_ROWS = 128
_BATCH_CHARACTERS_A_ROW = 400  # so that a batch of long texts is no more work to lose than one of sentences
_INPUT_FIELDS = ("file", "text", "input", "inputs", "series")
_DETAIL_OPTIONS = ("scores", "token_texts", "words")  # they ask for more than a text, so `output` is the whole result
_NOT_OUTPUT = {"model", "version", "usage", "flags", "warnings"}


class RowTask:
    """Making one checks the task's name and its options. Raises InvalidRequest."""

    def __init__(self, name: str, options: Mapping[str, Any], column: str | None = None) -> None:
        if not (task := TASKS.get(name.replace("-", "_"))):
            raise InvalidRequest(f"There is no task {quote(name)}; use one of {', '.join(TASKS)}.")
        self.task, fields = task, task.request.model_fields
        self.field = task.rows.input or next((each for each in _INPUT_FIELDS if each in fields), "")
        if not self.field:
            raise InvalidRequest(f"The task {quote(name)} does not say which of its fields a row fills.")
        self.takes_file = fields[self.field].annotation is bytes
        self.takes_text = _admits(fields[self.field].annotation, str)
        lists = (each for each, field in task.reply.model_fields.items() if _is_list_of_models(field.annotation))
        takes_list = _admits(fields[self.field].annotation, list)
        self._results = next(lists, None) if takes_list else None  # the reply's list, with an item for each input
        if self.field in options or options.get("stream"):
            raise InvalidRequest(
                f"Leave {self.field!r} and 'stream' out of the options; the input comes from the file."
            )
        options = {key: str(each) if key == "version" and type(each) is int else each for key, each in options.items()}
        self._constants = {each: options.pop(each) for each in task.rows.paired if each in options}
        self._options = options
        self.columns = {self.field: column or self.field}  # by the field that each fills
        self.columns |= {each: each for each in task.rows.paired if each not in self._constants}
        self.example = self._example()
        checked = self.request([self.example])
        self._is_detailed = (getattr(checked, "num_return_sequences", None) or 1) > 1 or any(
            getattr(checked, option, False) for option in _DETAIL_OPTIONS
        )

    @property
    def is_batched(self) -> bool:
        """Whether one request takes many rows."""
        return self._results is not None

    @property
    def output_type(self) -> Any:
        """The annotation of `output`, or None where that is a whole result."""
        item = get_args(self.task.reply.model_fields[self._results].annotation)[0] if self._results else self.task.reply
        field = item.model_fields.get(self.task.rows.output or "text")
        return field.annotation if field and not self._is_detailed else None

    def bind(self, columns: Collection[str]) -> None:
        """Find the wanted columns among a table's. Raises InvalidRequest."""
        self.columns = {field: find_column(name, columns) for field, name in self.columns.items()}

    def input(self, row: Row, read: Callable[[str], Any] | None = None) -> Input:
        """With `read`, the input's cell is a path, and `read` gives what is in that file."""
        try:
            if isinstance(row, BrokenRow):
                raise InvalidRequest(row.error)
            found: dict[str, Any] = {field: row.get(column) for field, column in self.columns.items()}
            for field, cell in found.items():
                if cell is None:
                    raise InvalidRequest(f"The row has no value in the column {quote(self.columns[field])}.")
            if read and isinstance(path := found[self.field], str):
                found[self.field] = read(path)
                if self.takes_file and "name" in self.task.request.model_fields:
                    found["name"] = path[-1000:]
            found[self.field] = self._value(found[self.field])
            return found
        except SeqserveError as error:
            return error

    def batches(self, inputs: Iterable[Input], size: int = BATCH_ROWS) -> Iterator[list[Input]]:
        """They depend on the rows alone, so a run that is resumed sends the requests that it would have sent."""
        batch: list[Input] = []
        characters = 0
        for each in inputs:
            batch.append(each)
            if isinstance(each, dict) and isinstance(text := each[self.field], str):
                characters += len(text)
            if self.takes_file or len(batch) == size or characters > size * _BATCH_CHARACTERS_A_ROW:
                yield batch
                batch, characters = [], 0
        if batch:
            yield batch

    def request(self, inputs: Sequence[dict[str, Any]]) -> ModelRequest:
        """Of one input, or of any number if it `is_batched`. Raises InvalidRequest."""
        rows = [self._constants | each for each in inputs]
        fields = {name: [row[name] for row in rows] for name in rows[0]} if self.is_batched else rows[0]
        request: ModelRequest = validate(self.task.request, fields | self._options, strict=False)
        return request

    def items(self, reply: Reply) -> list[BaseModel]:
        """The part of a reply that belongs to each input."""
        return getattr(reply, self._results) if self._results else [reply]

    def result(self, item: BaseModel) -> Row:
        flags, warnings = findings(item)
        field = self.task.rows.output or next((each for each in ("text", "content") if hasattr(item, each)), None)
        output: Any
        if not field or self._is_detailed:
            whole = item.model_dump(mode="json", exclude=_NOT_OUTPUT, exclude_none=True)
            output = {name: each for name, each in whole.items() if each != {}}  # which Parquet has no type for
        elif isinstance(output := plain(getattr(item, field)), bytes):
            try:
                output = output.decode()
            except UnicodeDecodeError:
                output, warnings = base64.b64encode(output).decode(), [*warnings, "The output is in base64."]
        return {"output": output, "flags": flags, "warnings": warnings, "error": None}

    def _value(self, cell: Any) -> Any:
        column = self.columns[self.field]
        if self.takes_file or self.takes_text:
            if not isinstance(cell, bytes if self.takes_file else str):
                wanted = "a file's bytes" if self.takes_file else "text"
                raise InvalidRequest(f"The column {quote(column)} must hold {wanted}, not {quote(str(cell))}.")
        elif isinstance(cell, str):  # as CSV has to hold a list or a number
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        return self.task.rows.from_cell(column, _with_dates_as_text(cell))

    def _example(self) -> dict[str, Any]:
        """An input that is surely valid."""
        extra: Any = self.task.request.model_config.get("json_schema_extra") or {}
        stated = extra.get("examples", [{}])[0]
        example = {field: stated.get(field, b"" if self.takes_file else "Hello.") for field in self.columns}
        return {field: each[0] if self.is_batched and type(each) is list else each for field, each in example.items()}


def failure(error: SeqserveError) -> Row:
    return {"output": None, "flags": [], "warnings": [], "error": str(error)}


def findings(item: BaseModel) -> tuple[list[str], list[str]]:
    """A result's flags and warnings, with those of its parts, such as a file's units or a recording's segments."""
    flags, warnings = list(getattr(item, "flags", ())), list(getattr(item, "warnings", ()))
    for part in (*getattr(item, "flagged", ()), *getattr(item, "segments", ())):
        flags += getattr(part, "flags", ())
        warnings += [f"{part.unit}: {warning}" for warning in part.warnings] if hasattr(part, "unit") else []
    return list(dict.fromkeys(flags)), warnings


def plain(value: Any) -> Any:
    """As JSON has it, but for bytes."""
    if isinstance(value, Tensor):
        return tensors.to_values(value) if value.datatype != "BYTES" else tensors.to_array(value).tolist()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def option_value(task: str, name: str, text: str) -> Any:
    """An option as a command line has it. A list or an object is JSON, and a list may also be items with commas."""
    found = TASKS.get(task.replace("-", "_"))
    field = found.request.model_fields.get(name) if found else None
    annotation = field.annotation if field else str
    takes_list = _admits(annotation, list)
    if (takes_list and text.startswith("[")) or (_admits(annotation, dict) and text.startswith("{")):
        try:
            return json.loads(text)
        except ValueError:
            raise InvalidRequest(f"The value of {name!r} is not JSON; put it in single quotes.") from None
    return [each.strip() for each in text.split(",")] if takes_list and not _admits(annotation, str) else text


def with_own_column(task: str, options: dict[str, Any], column: str | None) -> tuple[dict[str, Any], str | None]:
    """For a task whose own file is a table, such as `forecast_file`, `column` is one of its options."""
    found = TASKS.get(task.replace("-", "_"))
    if column and found and "column" in found.request.model_fields:
        return {"column": column} | options, None
    return options, column


def _with_dates_as_text(cell: Any) -> Any:
    """Parquet has types for dates, where a request has ISO 8601."""
    if isinstance(cell, dict):
        return {name: _with_dates_as_text(each) for name, each in cell.items()}
    is_dates = isinstance(cell, list) and cell and isinstance(cell[0], date)
    return [each.isoformat() if isinstance(each, date) else each for each in cell] if is_dates else cell


def _admits(annotation: Any, kind: type) -> bool:
    """Whether `kind` is among the outermost types of a union."""
    if (origin := get_origin(annotation)) in (None, list, dict):
        return (origin or annotation) is kind
    return any(_admits(member, kind) for member in get_args(annotation))


def _is_list_of_models(annotation: Any) -> bool:
    [item] = get_args(annotation) if get_origin(annotation) is list else [None]
    return isinstance(item, type) and issubclass(item, BaseModel)
