"""Jobs, as every protocol and the facade share them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from seqserve.contracts.schema import Usage

JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class NewJob(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: str = Field(max_length=100, description="Such as `translate` or `transcribe`.")
    file: bytes = Field(repr=False, description="Rows as JSONL, CSV or Parquet, or the file that the task takes.")
    name: str = Field("", max_length=1000, description="By default, the name under which `file` is uploaded.")
    options: dict[str, Any] = Field({}, description='The task\'s fields as JSON, such as `{"target": "de"}`.')
    column: str | None = Field(
        None, max_length=1000, description="Where a row has its input. By default the task's own field, such as `text`."
    )
    encoding: str | None = Field(None, max_length=40, description="Of rows that are neither Unicode nor Windows-1252.")


class Job(BaseModel):
    id: str
    task: str
    name: str = Field(description="Of the uploaded file.")
    state: JobState
    done: int = Field(description="Rows that have their result or their error. A task's own file is one row.")
    total: int
    failed_rows: int
    flagged_rows: int
    error: str | None = Field(description="Why the job failed, or why it is `queued` again, as for a full disk.")
    warnings: list[str] = Field(description="About the file as a whole.")
    models: list[str] = Field(description="The models that have answered, each as NAME/VERSION.")
    usage: Usage
    created: datetime
    expires: datetime | None = Field(description="Null until it has finished.")


class JobList(BaseModel):
    jobs: list[Job] = Field(description="The newest first.")
