"""Requests and replies, as every protocol and the facade share them. They are also the OpenAPI document's source."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, WithJsonSchema

from seqserve.contracts.context import Priority
from seqserve.contracts.messages import Tensor
from seqserve.contracts.options import DecodingOptions

Texts = str | Annotated[list[str], Field(min_length=1, fail_fast=True)]
Tags = Annotated[list[str], Field(max_length=1000, fail_fast=True)]
_TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True)]
_Phrase = Annotated[str, Field(min_length=1, max_length=100)]
FinishReason = Literal["stop", "length"]
Flag = Literal[
    "number",
    "currency",
    "unit",
    "unknown_token",
    "untranslated",
    "language",
    "placeholder",
    "glossary",
    "length",
    "markup",
]
LoadState = Literal["loading", "ready", "idle", "failed", "unloaded"]

_NESTED_LIST = WithJsonSchema(
    {"description": 'A nested list, or a scalar. Non-finite numbers are "NaN", "Infinity" and "-Infinity".'}
)


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


class ModelRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str | None = Field(None, description="May be left out where only one model fits.")
    version: str | None = Field(None, description="By default the highest that works, or one chosen by `traffic`.")
    timeout: float | None = Field(None, gt=0, description="Seconds, queueing included.")
    priority: Priority | None = Field(
        None, description="`interactive` work goes before `batch` work. By default it follows the request's size."
    )


class DecodingRequest(DecodingOptions, ModelRequest):
    seed: int | None = Field(None, ge=0, lt=2**64, description="Makes sampling repeatable.")
    target_prefix: str | None = Field(None, description="Text that the output begins with.")
    stream: bool = Field(False, description="Answer with `delta` events, then one `result` or `error` event.")


class TranslateOptions(DecodingRequest):
    """What the translation of texts and of files have in common."""

    target: str = Field(description="The language to translate into, such as `de` or `pt-BR`.")
    source: str | None = Field(None, description="Detected where it is left out or `auto`.")
    split: Literal["sentences", "paragraphs", "none"] = Field(
        "sentences",
        description="`sentences` also ends a sentence at a line break, `paragraphs` reads a single line break as a "
        "space, and `none` sends each text whole.",
    )
    checks: Literal["repair", "warn", "off"] = Field(
        "repair", description="Where a translation fails a check: try again and flag what still fails, or only flag it."
    )
    glossary: Annotated[dict[str, str], Field(fail_fast=True)] | str | None = Field(
        None, description="Terms and their translations, or a stored glossary's id. A term mapped to itself is kept."
    )
    pivot: bool = Field(True, description="Go through a third language where no one model serves the pair.")
    ignore_tags: Tags = Field([], description="XML elements whose text is not translated.")
    splitting_tags: Tags = Field([], description="XML elements that always end a sentence.")
    non_splitting_tags: Tags = Field([], description="XML elements that never end a sentence.")
    outline_detection: bool = Field(True, description="If false, only `splitting_tags` end a sentence in XML.")
    attributes: bool = Field(
        False,
        description="In HTML, also translate `alt`, `title`, `placeholder`, `aria-label`, button values and the meta "
        "description, and set `lang`.",
    )


class TranslateRequest(TranslateOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "The house is wonderful.", "target": "de"}]})

    text: Texts = Field(description="One text or a list of texts, each of any length.")
    format: Literal["text", "html", "markdown", "xml"] = "text"

    @property
    def texts(self) -> list[str]:
        return _listed(self.text)


class RawRequest(ModelRequest):
    """A request whose inputs reach the model as they are."""

    input: Texts | None = Field(None, description="One input or a list of inputs.")
    input_ids: Annotated[list[_TokenIds], Field(min_length=1, fail_fast=True)] | None = Field(
        None, description="Instead of `input`: each input's token ids, to which nothing is added."
    )
    source_language: str | None = Field(None, description="With `target_language`, adds the task prefix or token.")
    target_language: str | None = None

    @property
    def inputs(self) -> list[str]:
        return [] if self.input is None else _listed(self.input)


class GenerateRequest(DecodingRequest, RawRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input": "translate English to French: Good morning.", "num_beams": 4}]}
    )

    scores: bool = Field(False, description="Give each output's `score` and `token_log_probs`.")
    token_texts: bool = Field(False, description="Give each output's `token_texts`.")
    stop: _Phrase | Annotated[list[_Phrase], Field(max_length=16, fail_fast=True)] | None = Field(
        None, description="An output ends before the first of these strings."
    )
    bad_words: Annotated[list[_Phrase], Field(max_length=256, fail_fast=True)] | None = Field(
        None, description="Words or phrases whose tokens are never generated."
    )
    skip_special_tokens: bool = Field(True, description="If false, the text keeps tokens such as `<extra_id_0>`.")
    truncate: bool = Field(False, description="Cut an input that is too long, with a warning, instead of refusing it.")

    @property
    def stops(self) -> list[str]:
        return _listed(self.stop or [])


class ScoreRequest(RawRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input": "translate English to German: Thank you.", "target": "Danke."}]}
    )

    target: Texts = Field(description="The output to score for each input, or any number for one input.")

    @property
    def targets(self) -> list[str]:
        return _listed(self.target)


class PredictRequest(ModelRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"inputs": {"x": [[0.5, 1.5, 2.5]]}}]})

    # Each value is a `Tensor`, or nested lists whose datatype the model's signature gives.
    inputs: dict[str, Annotated[Any, _NESTED_LIST]] = Field(
        max_length=4096, description="Tensors by name, with their batch axis."
    )


class Reply(BaseModel):
    model: str
    version: str


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int


class Delta(BaseModel):
    """More of the result at `index`. A result's deltas add up to its text."""

    index: int
    text: str


class FlaggedSpan(BaseModel):
    """A sentence that failed a check, as `text[start:end]` of its translation, in code points."""

    start: int
    end: int
    flags: list[Flag]


class TranslationDelta(Delta):
    flagged: list[FlaggedSpan] = Field(
        default_factory=list, description="In a translation, its sentences that failed a check, as in the result."
    )


class Translation(Reply):
    text: str
    source: str = Field(description="The language that was stated or detected, in BCP 47.")
    finish_reason: FinishReason
    warnings: list[str] = Field(default_factory=list)
    alternatives: list[str] = Field(default_factory=list, description="The rest of `num_return_sequences`.")
    flags: list[Flag] = Field(default_factory=list, description="The checks that failed; `warnings` says how.")
    flagged: list[FlaggedSpan] = Field(default_factory=list, description="Where in `text` they failed, in order.")
    via: str | None = Field(None, description="The language that it went through, where two models translated it.")


class TranslateReply(Reply):
    translations: list[Translation]
    usage: Usage


class Alternative(BaseModel):
    text: str
    token_ids: list[int] = Field(description="Without the decoder's start token, with the end token.")
    score: float | None = Field(None, description="Null unless the request sets `scores`.")
    token_log_probs: list[float] | None = Field(None, description="Likewise, for each of `token_ids`; 0 if forced.")
    token_texts: list[str] | None = Field(None, description="What each token spells, where the request asks.")
    finish_reason: FinishReason


class Output(Alternative):
    warnings: list[str] = Field(default_factory=list)
    alternatives: list[Alternative] = Field(default_factory=list, description="The rest of `num_return_sequences`.")


class GenerateReply(Reply):
    outputs: list[Output]
    usage: Usage


class Score(BaseModel):
    log_prob: float
    token_log_probs: list[float]
    warnings: list[str] = Field(default_factory=list)


class ScoreReply(Reply):
    scores: list[Score]


class PredictReply(Reply):
    outputs: dict[str, Annotated[InstanceOf[Tensor], _NESTED_LIST]]
    warnings: list[str] = Field(default_factory=list)


class LanguagePairs(BaseModel):
    """Each source translates into each other target. Codes are BCP 47."""

    sources: list[str]
    targets: list[str]


class TensorInfo(BaseModel):
    name: str
    datatype: str
    shape: list[int] | None = Field(description="-1 is any size, and null any rank.")
    optional: bool = False


class VersionInfo(BaseModel):
    version: str
    state: LoadState
    error: str | None = None
    traffic: float = Field(0, description="Its percentage of the requests that name no version.")
    evaluation: dict[str, float] = Field({}, description="Its scores on the model's examples, such as `chrf`.")
    held_back: str | None = Field(None, description="Why the gate gives it no traffic. It answers when it is named.")


class ModelInfo(BaseModel):
    """A model as its default version runs, or the version that was asked for."""

    name: str
    version: str | None = None
    state: LoadState
    error: str | None = None
    kind: Literal["generating", "speech", "tensor"] | None = Field(None, description="Null for a model that is broken.")
    tasks: list[str] = Field([], description="Those that can use it, such as `summarize` or `forecast`.")
    runtime: str | None = None
    providers: list[str] = Field([], description="Those really in use.")
    optimization: str | None = Field(None, description="The level really in use.")
    optimization_reason: str | None = None
    engine: str | None = Field(None, description="`static` or `dynamic`, for a model that generates.")
    operators: str | None = Field(None, description="`stock`, or seqserve's own for a CPU, such as `native-avx2`.")
    max_batch_size: int = Field(0, description="Of a tensor model; 0 where requests are not batched.")
    languages: list[LanguagePairs] = []
    inputs: list[TensorInfo] = []
    outputs: list[TensorInfo] = []
    warnings: list[str] = []
    versions: list[VersionInfo] = []
    evaluation: dict[str, float] = Field({}, description="The version's scores on the model's examples.")


class ModelList(BaseModel):
    models: list[ModelInfo]
