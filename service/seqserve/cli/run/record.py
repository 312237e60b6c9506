"""What a run was given, which is kept with its results so that a later run mixes no others with them."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import RowTask

_NO_EFFECT = ("timeout", "priority", "version")  # on the results; the versions that really answered are compared


class Record(BaseModel):
    format: Literal[1] = 1
    input: str  # a digest
    options: dict[str, Any]

    def is_like(self, other: "Record") -> bool:
        return (self.input, self.options) == (other.input, other.options)

    def changed(self, now: "Record", output: str) -> InvalidRequest:
        if self.input != now.input:
            cause, advice = "input has", "Put it back as it was"
        else:
            cause, advice = "options have", f"Give them as they were ({self._spelled()})"
        return InvalidRequest(
            f"The {cause} changed since the earlier run into {output}. {advice}, or begin again with --restart."
        )

    def _spelled(self) -> str:
        options = self.options
        words = [options["task"], f"--column {next(iter(options['column'].values()))}"]
        words += [f"--set {name}={value}" for name, value in options["--set"].items()]
        return " ".join(words + [f"--encoding {options['encoding']}"] * bool(options["encoding"]))[:500]


def options_of(task: RowTask, options: Mapping[str, Any], encoding: str | None) -> dict[str, Any]:
    stated = {name: value for name, value in options.items() if name not in _NO_EFFECT}
    return {"task": task.task.name, "column": dict(task.columns), "encoding": encoding, "--set": stated}
