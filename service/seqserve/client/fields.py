"""The requests' optional fields, for type checkers. `protos/generate.py` writes this file."""

from typing import Literal, TypedDict


class ModelFields(TypedDict, total=False):
    """See `ModelRequest`."""

    model: str | None
    version: str | int | None
    timeout: float | None
    priority: Literal["interactive", "batch"] | None


class TranslateFields(ModelFields, total=False):
    """See `TranslateRequest`."""

    num_beams: int | None
    max_new_tokens: int | None
    min_new_tokens: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    num_return_sequences: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    seed: int | None
    target_prefix: str | None
    source: str | None
    split: Literal["sentences", "paragraphs", "none"]
    checks: Literal["repair", "warn", "off"]
    glossary: dict[str, str] | str | None
    pivot: bool
    ignore_tags: list[str]
    splitting_tags: list[str]
    non_splitting_tags: list[str]
    outline_detection: bool
    attributes: bool
    format: Literal["text", "html", "markdown", "xml"]


class TranslateFileFields(ModelFields, total=False):
    """See `TranslateFileRequest`."""

    num_beams: int | None
    max_new_tokens: int | None
    min_new_tokens: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    num_return_sequences: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    seed: int | None
    target_prefix: str | None
    source: str | None
    split: Literal["sentences", "paragraphs", "none"]
    checks: Literal["repair", "warn", "off"]
    glossary: dict[str, str] | str | None
    pivot: bool
    ignore_tags: list[str]
    splitting_tags: list[str]
    non_splitting_tags: list[str]
    outline_detection: bool
    attributes: bool
    name: str
    format: str | None
    columns: str | None
    document: str
    include: list[str]
    exclude: list[str]
    protect: list[str]
    encoding: str | None


class SummarizeFields(ModelFields, total=False):
    """See `SummarizeRequest`."""

    num_beams: int | None
    max_new_tokens: int | None
    min_new_tokens: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    num_return_sequences: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    seed: int | None
    target_prefix: str | None
    truncate: bool


class GenerateFields(ModelFields, total=False):
    """See `GenerateRequest`."""

    input_ids: list[list[int]] | None
    source_language: str | None
    target_language: str | None
    num_beams: int | None
    max_new_tokens: int | None
    min_new_tokens: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    num_return_sequences: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    seed: int | None
    target_prefix: str | None
    scores: bool
    token_texts: bool
    stop: str | list[str] | None
    bad_words: list[str] | None
    skip_special_tokens: bool
    truncate: bool


class ScoreFields(ModelFields, total=False):
    """See `ScoreRequest`."""

    input_ids: list[list[int]] | None
    source_language: str | None
    target_language: str | None


class TranscribeFields(ModelFields, total=False):
    """See `TranscribeRequest`."""

    num_beams: int | None
    max_new_tokens: int | None
    min_new_tokens: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    num_return_sequences: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    seed: int | None
    target_prefix: str | None
    language: str | None
    task: Literal["transcribe", "translate"] | None
    timestamps: bool
    prompt: str | None
    track: int | None
    vad: bool
    words: bool
    cues: bool


class ForecastFields(ModelFields, total=False):
    """See `ForecastRequest`."""

    quantiles: list[float] | None
    step: str | None
    timezone: str | None
    date_order: Literal["dmy", "mdy"] | None


class ForecastFileFields(ModelFields, total=False):
    """See `ForecastFileRequest`."""

    horizon: int | None
    quantiles: list[float] | None
    step: str | None
    timezone: str | None
    date_order: Literal["dmy", "mdy"] | None
    name: str
    column: str | None
    time: str | None
    by: str | None
    decimal: Literal[".", ","] | None


class PredictFields(ModelFields, total=False):
    """See `PredictRequest`."""
