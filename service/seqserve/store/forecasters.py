"""How a tensor model forecasts: `forecast` in `model.yaml`, or in the record of its export."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_CONTEXT = 100_000  # the most steps of a history that any model may read


class ForecastConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    context: int = Field(ge=1, le=MAX_CONTEXT)  # the most steps that the model reads
    min_context: int | None = Field(None, ge=1)  # the fewest; by default `context`
    missing: Literal["refuse", "interpolate", "previous", "zero", "nan"] = "refuse"  # what becomes of a gap
    scale: Literal["none", "standard"] = "none"  # each history to mean 0 and deviation 1, and its forecast back
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = []  # the levels on the output's last axis
    patch: int = Field(1, ge=1)  # a history is padded with gaps to a multiple of this, to share more batches
    output: str | None = None  # needed where the model has several

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.min_context or 0) > self.context:
            raise ValueError("min_context cannot be above context")
        if any(low >= high for low, high in pairwise(self.quantiles)):
            raise ValueError("quantiles must rise")
        if self.missing != "nan" and self.patch > 1:
            raise ValueError("patch needs `missing: nan`")
        return self
