"""The request and the reply of `transcribe`."""

from typing import Literal

from pydantic import BaseModel, Field

from seqserve.contracts.schema import DecodingRequest, Delta, Reply, Usage


class TranscribeRequest(DecodingRequest):
    file: bytes = Field(repr=False, description="A sound file or a video, in any format that FFmpeg plays.")
    language: str | None = Field(
        None, max_length=64, description="What is spoken, as a code or an English name; detected if left out or `auto`."
    )
    task: Literal["transcribe", "translate"] | None = Field(
        None,
        description="`translate` writes English. By default the checkpoint's own, which is nearly always the first.",
    )
    timestamps: bool = Field(True, description="If false, a segment is a whole window of up to 30 seconds.")
    prompt: str | None = Field(None, max_length=20_000, description="Text whose names and style the model follows.")
    track: int | None = Field(None, ge=0, description="A sound track, counted from 0. By default a player's choice.")
    vad: bool = Field(True, description="Decode only what a speech detector takes for speech. Turn it off for songs.")
    words: bool = Field(False, description="Give each segment its `words`, with their times.")
    cues: bool = Field(False, description="Give the reply its `cues`, for subtitles.")


class Word(BaseModel):
    text: str = Field(description="With any space before it and its punctuation, so the words add up to their segment.")
    start: float = Field(description="In seconds, as `end` is.")
    end: float
    probability: float = Field(description="The mean of its tokens'.")


class Cue(BaseModel):
    start: float = Field(description="In seconds, as `end` is.")
    end: float
    text: str = Field(description="One or two lines, of up to 42 characters.")


class Segment(BaseModel):
    start: float = Field(description="In seconds, as `end` is.")
    end: float
    text: str = Field(description="With any space before it, so that the segments add up to the whole text.")
    token_ids: list[int] = Field(description="With the timestamp tokens, which count the time within its window.")
    flags: list[Literal["repetition", "length"]] = Field(
        default_factory=list, description="Why it should be checked; `warnings` says more."
    )
    language: str | None = Field(None, description="What is spoken in it, in BCP 47.")
    window_start: float = Field(0, description="Where the window that it was decoded in starts, in seconds.")
    avg_logprob: float = Field(0, description="The mean log-probability of its tokens.")
    no_speech_prob: float = Field(0, description="The model's probability that its window holds no speech.")
    temperature: float = Field(0, description="At which it was sampled, or 0.")
    words: list[Word] = Field(default_factory=list, description="If they were asked for.")


class SegmentDelta(Segment, Delta):
    """A segment of a stream. Its `index` is 0, as there is one result."""


class TranscribeReply(Reply):
    text: str
    language: str | None = Field(description="Stated, or else the most spoken, in BCP 47; null without speech.")
    duration: float = Field(description="Of the recording, in seconds.")
    segments: list[Segment]
    warnings: list[str] = Field(default_factory=list)
    usage: Usage = Field(description="A window counts as the encoder's 1,500 positions.")
    cues: list[Cue] = Field(default_factory=list, description="If they were asked for.")
