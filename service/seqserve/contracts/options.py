"""Decoding options: as a request, `model.yaml` or a checkpoint states them, and as a worker gets them.

A new one is a field of `DecodingOptions` and its default in `Search`. Then run `python protos/generate.py`.
"""

from typing import Literal

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field


class DecodingOptions(BaseModel):
    """The names and meanings of `transformers.generate`. An option that is None is left to the next source."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    num_beams: int | None = Field(None, ge=1, description="Beam width; 1 is greedy search.")
    max_new_tokens: int | None = Field(None, ge=1, description="Most tokens to generate, the end token included.")
    min_new_tokens: int | None = Field(None, ge=0, lt=2**31, description="Tokens to generate before the end token.")
    length_penalty: float | None = Field(
        None, ge=-20, le=20, description="A score is the log-probability over the length to this power."
    )
    early_stopping: bool | Literal["never"] | None = Field(
        None, description="Stop a beam search as soon as `num_beams` candidates have finished."
    )
    num_return_sequences: int | None = Field(None, ge=1, description="Best beams, or samples, to return.")
    do_sample: bool | None = Field(None, description="Sample instead of searching.")
    temperature: float | None = Field(None, ge=0, description="Divides the logits before sampling; 0 is greedy search.")
    top_k: int | None = Field(None, ge=0, lt=2**31, description="Sample among this many tokens; 0 is all.")
    top_p: float | None = Field(None, ge=0, le=1, description="Sample among the likeliest tokens of this mass.")
    repetition_penalty: float | None = Field(
        None, ge=0.001, le=1000, description="Above 1, discourages tokens already generated."
    )
    no_repeat_ngram_size: int | None = Field(None, ge=0, lt=2**31, description="No run of this many tokens recurs.")


class Search(Struct, array_like=True, frozen=True):
    """Decoding options with every default applied; these defaults are those of transformers."""

    max_new_tokens: int = 256
    min_new_tokens: int = 0
    num_beams: int = 1
    num_return_sequences: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
