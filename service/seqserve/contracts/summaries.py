"""The request and the reply of `summarize`."""

from pydantic import BaseModel, ConfigDict, Field

from seqserve.contracts.options import DecodingOptions
from seqserve.contracts.schema import FinishReason, ModelRequest, Reply, Texts, Usage


class SummarizeRequest(DecodingOptions, ModelRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "The bridge opened in 1932. It carries two railway lines."}]}
    )

    text: Texts = Field(description="One text or a list of texts, each of any length.")
    seed: int | None = Field(None, ge=0, lt=2**64, description="Makes sampling repeatable.")
    target_prefix: str | None = Field(None, description="Text that each summary begins with.")
    truncate: bool = Field(False, description="Read only as much of a text as fits the model, with a warning.")

    @property
    def texts(self) -> list[str]:
        return [self.text] if isinstance(self.text, str) else self.text


class Summary(BaseModel):
    text: str
    passes: int = Field(description="Rounds of summarising: 1 for a text that fits the model, and 0 for an empty one.")
    finish_reason: FinishReason = "stop"
    warnings: list[str] = Field(default_factory=list)
    alternatives: list[str] = Field(default_factory=list, description="The rest of `num_return_sequences`.")


class SummarizeReply(Reply):
    summaries: list[Summary]
    usage: Usage
