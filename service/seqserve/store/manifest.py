"""`manifest.json`: what a generating model is. The exporter writes it; `docs/store-models.md` describes it."""

import json
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from seqserve.contracts import whisper
from seqserve.contracts.options import DecodingOptions
from seqserve.errors import ModelError

FORMAT = 2  # `Manifest.read` is the only code that knows of formats; format 1 merely lacks optional fields
FILE_NAME = "manifest.json"
STATIC_MODULE = ".static.pt"  # ends the names of the static engine's TorchScript files
ALIGNMENT_FILES = {"onnx": "align.onnx", "torchscript": "align.pt"}
LOGIT_BLOCK = 128  # a static step gives a multiple of this many logits


def _inside_folder(name: str) -> str:
    path = PurePosixPath(name)
    if not name or path.is_absolute() or ".." in path.parts or "\\" in name:
        raise ValueError(f"{name!r} must be a path inside the version's folder")
    return name


File = Annotated[str, AfterValidator(_inside_folder)]
Runtime = Literal["onnx", "torchscript"]
TokenRule = Literal["lstrip", "rstrip", "single_word", "normalized"]  # as for an `AddedToken` of transformers
WhiteSpace = Literal["t5", "nllb", "mbart", "mbart50"]  # each treats it in its own way; Pegasus as NLLB does
Precision = Literal["float32", "int8", "float16"]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class State(_Part):
    """A tensor that the engine keeps between steps.

    A `source` state is written once by the encoder and has one row per input. A `target` state has one row per
    beam and grows by a position at every step. A `recurrent` state has one row per beam and no length; the encoder
    gives its first value and each step replaces it.
    """

    name: str
    kind: Literal["source", "target", "recurrent"]
    shape: list[int]  # -1 on the row axis and on the length axis
    row_axis: int = 0
    length_axis: int | None = None
    dtype: Literal["float32", "float16", "int8", "int64"] = "float32"


class Graphs(_Part):
    """One form of a model's two graphs. Integer tensors are int64, and states come in the manifest's order.

    encode(tokens [inputs, length], lengths [inputs]) -> every source and recurrent state, under its name
    step(tokens [rows], positions [rows], lengths [inputs], every state) -> logits [rows, vocabulary] in float32,
        then "next.NAME" for every target and recurrent state, then optionally "shifts" [rows, 1], which the
        model's own logits exceed these by

    A speech model's `encode` takes features [inputs, mels, 2 * length] in float32 in the place of `tokens`.

    `tokens` is padded with zeros. A state's length axis may be longer than its longest row, and holds arbitrary
    finite values past each row's end. A target state's "next" is the new position alone, without a length axis,
    except in the fused form: each of its "next" outputs, which may include source states, is the buffer of that state.
    """

    form: Literal["fused", "standard"]
    encode: File
    step: File
    # An encoder of the user's own, which runs first: (tokens, lengths) -> memory [inputs, length, width].
    memory: File | None = None  # `encode` then takes that in the place of `tokens`
    packed: bool = False  # `encode` gives states with a length as [real tokens, other axes], the inputs end to end
    pads: bool = True  # if not, `encode` cannot ignore padding, and is given one source at a time
    beam_widths: list[int] = [1]  # how many adjacent rows may share one input's source state

    @property
    def files(self) -> list[str]:
        return [self.encode, self.step, *filter(None, [self.memory])]


class StaticGraphs(_Part):
    """The static engine's two graphs. Their shapes follow from their inputs' alone, and floats have one precision.

    encode(source [inputs, length], lengths [inputs], positions [length]) -> "source.N" [inputs, length, inner],
        for the Nth source state. A speech model's `source` is features [inputs, mels, 2 * length]
    step(tokens [slots, width], positions [slots, 1], lengths [slots], first_columns [slots], filled [slots],
        distances [slots, columns], visible [slots, width, columns], every "source.N" [slots, capacity, inner],
        every "target.N" [slots, columns, inner]) -> logits [slots, width, vocabulary and padding]

    A slot's rows write their keys and values side by side into the "target.N", in place, from `first_columns` to
    `filled`. A row attends to the columns that are `visible`; `distances` is a column's position less the row's own.
    An ONNX step lacks the inputs that it does not read, and has outputs "next.target.N" to bind to the same buffers.
    """

    encode: File
    step: File
    source_size: int  # rows in the source's embedding


class TokenizerFiles(_Part):
    """How text becomes token ids. `target_*` files are for models whose two sides differ."""

    # tokenizer.json, a SentencePiece model, a word per line, or UTF-8's bytes
    kind: Literal["tokenizers", "sentencepiece", "words", "bytes"]
    file: File
    target_file: File | None = None
    vocabulary: File | None = None  # JSON from piece to id, where ids are not SentencePiece's own
    target_vocabulary: File | None = None
    id_offset: int = 0  # added to SentencePiece's own ids, or to a byte
    added: dict[str, int] = {}  # tokens besides SentencePiece's own, or besides the bytes
    added_rules: dict[str, list[TokenRule]] = {}
    white_space: WhiteSpace | None = None  # where transformers converts a SentencePiece model, whose rules it then has
    unknown: int | None = None  # a word list without one refuses other words
    special: list[int] = []  # ids that are left out of decoded text
    before: list[int] = []  # ids put before and after every source text
    after: list[int] = []
    lowercase: bool = False  # this and the next two change a text, in this order, before it is tokenised
    strip_accents: bool = False
    replacements: list[tuple[re.Pattern[str], str]] = []  # as for `re.sub`
    clean_up: bool = False  # decoded text loses the space before punctuation and contractions


class Languages(_Part):
    """Each source translates into each other target. Codes are the model's own."""

    sources: list[str] = Field(min_length=1)
    targets: list[str] = Field(min_length=1)
    prefix: str = ""  # put before the text to ask for these pairs


class LanguageTokens(_Part):
    """How a multilingual model is told its languages."""

    ids: dict[str, int]
    source: Literal["first", "last"] | None = None  # the source language's place in the source ids
    target: Literal["forced", "start", "source"]  # the first token generated, the decoder's start, or in the source
    default: str | None = None  # the language of a source that names none; if not stated, English


class SourceTensor(NamedTuple):
    """A float32 tensor of a source that is not token ids. Its shape is [*channels, stride * positions]."""

    name: str
    channels: tuple[int, ...]
    stride: int

    def shape(self, positions: int) -> list[int]:
        return [*self.channels, self.stride * positions]


class Audio(_Part):
    """How sound becomes a speech model's source: a log-mel spectrogram of a window that fills the encoder."""

    FRAMES_PER_POSITION: ClassVar[int] = 2

    mels: int = Field(gt=0)
    sample_rate: int = Field(gt=0)
    frame: int = Field(gt=0)  # samples in one Fourier transform
    hop: int = Field(gt=0)  # samples from one frame to the next


class Speech(_Part):
    """The tokens with which a speech model is asked, and answers."""

    languages: dict[str, int] = {}  # this and `tasks` are empty for an English-only model
    tasks: dict[str, int] = {}
    language: str | None = None  # a code or a name, where the checkpoint fixes the language
    task: str = "transcribe"
    previous: int  # opens a prompt
    no_speech: int
    no_timestamps: int  # the timestamps follow it, each one source position after the last
    timestamps: int | None = None  # how many; later tokens were added to the vocabulary, and are text
    latest_first_timestamp: int | None = None  # in source positions
    alignment_heads: list[tuple[int, int]] = []  # the layer and head of each cross-attention that follows the speech

    @property
    def timestamp_ids(self) -> range:
        return range(self.no_timestamps + 1, self.no_timestamps + 1 + (self.timestamps or 0))


class Generation(_Part):
    """What the checkpoint says about decoding."""

    start: int  # the decoder's first input
    ends: list[int]
    forced_first: int | None = None
    forced_last: list[int] = []  # one of these ends an output that reaches its cap
    banned: list[list[int]] = []  # sequences that are never completed
    banned_first: list[int] = []
    renormalize: bool = False  # beam scores are normalised again after bans and penalties
    defaults: DecodingOptions = DecodingOptions()
    speech: Speech | None = None

    @property
    def processors(self) -> list[str]:
        """The logits processors that a job may ask for, in the order in which they apply."""
        return [whisper.SPEECH_START, whisper.TIMESTAMPS, whisper.LANGUAGE_CONFIDENCE] if self.speech else []


class Summarization(_Part):
    """What the checkpoint says about summaries."""

    prefix: str = ""  # put before the text
    defaults: DecodingOptions = DecodingOptions()


class Probe(_Part):
    """Log-probabilities that the model gave `target`, token by token, when it was exported."""

    source: list[int] = Field(min_length=1)  # token ids, or numbers from which a source of tensors is made
    target: list[int] = Field(min_length=1)
    log_probs: list[float]


class Manifest(_Part):
    format: int = FORMAT
    family: str
    runtime: Runtime
    precision: Precision = "float32"
    origin: dict[str, str] = {}  # source and options, to tell whether exporting again would change anything
    graphs: list[Graphs]  # the fastest form first; none for an Optimum export
    static: StaticGraphs | None = None
    states: list[State]
    vocabulary_size: int = Field(gt=0)  # of the target side
    max_source_tokens: int = Field(gt=0)
    max_target_tokens: int = Field(gt=0)  # not counting the start token
    tokenizer: TokenizerFiles
    generation: Generation
    languages: list[Languages] = []
    language_tokens: LanguageTokens | None = None
    summarization: Summarization | None = None
    audio: Audio | None = None  # only a speech model has this, and `generation.speech`
    # align(features, lengths, tokens [target]) -> attention [alignment heads, target, source], for one source
    alignment: File | None = None
    probes: list[Probe] = []
    checksums: File | None = None  # the file that lists all the others, with their digests

    @property
    def files(self) -> set[str]:
        """Those that it names. A graph may name more."""
        static = [self.static.encode, self.static.step] if self.static else []
        own = self.tokenizer
        names = [own.file, own.target_file, own.vocabulary, own.target_vocabulary, self.checksums]
        return {*filter(None, names), *static, *(name for form in self.graphs for name in form.files)}

    @model_validator(mode="after")
    def _count_timestamps(self) -> "Manifest":
        """By default there is one for each source position and one for the end, if the vocabulary has room."""
        if (speech := self.generation.speech) and speech.timestamps is None:
            speech.timestamps = min(self.max_source_tokens + 1, self.vocabulary_size - speech.no_timestamps - 1)
        return self

    @property
    def source_tensors(self) -> list[SourceTensor]:
        """What a source consists of; empty where it is token ids."""
        return [SourceTensor("features", (self.audio.mels,), Audio.FRAMES_PER_POSITION)] if self.audio else []

    @property
    def has_fixed_source_length(self) -> bool:
        """Whether every request's source fills the encoder."""
        return self.audio is not None

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(self.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Raises ModelError for a file that is unreadable, invalid, or of a later format."""
        try:
            content = json.loads((folder / FILE_NAME).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ModelError(f"{FILE_NAME} cannot be read ({error}); export or copy the model again.") from error
        stated = content.get("format") if isinstance(content, dict) else None
        if stated not in range(1, FORMAT + 1):
            raise ModelError(
                f"{FILE_NAME} has format {stated!r} and this seqserve reads formats up to {FORMAT}; "
                "upgrade seqserve or export the model again."
            )
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ModelError(f"{FILE_NAME} is invalid at {place}: {first['msg']}.") from error
