"""The requests' optional fields, for type checkers. `contracts/schema.py` says what each means."""

from typing import Literal, TypedDict


class ModelFields(TypedDict, total=False):
    model: str | None
    version: str | int | None
    timeout: float | None


class DecodingFields(ModelFields, total=False):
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


class TranslateOptionFields(DecodingFields, total=False):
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


class TranslateFields(TranslateOptionFields, total=False):
    format: Literal["text", "html", "markdown", "xml"]


class TranslateFileFields(TranslateOptionFields, total=False):
    name: str
    format: str | None
    columns: str | None
    encoding: str | None


class ScoreFields(ModelFields, total=False):
    source_language: str | None
    target_language: str | None
    input_ids: list[list[int]] | None


class GenerateFields(DecodingFields, ScoreFields, total=False):
    scores: bool
    token_texts: bool
    stop: str | list[str] | None
    bad_words: list[str] | None
    skip_special_tokens: bool
    truncate: bool


class TranscribeFields(DecodingFields, total=False):
    language: str | None
    task: Literal["transcribe", "translate"] | None
    timestamps: bool
    prompt: str | None
