"""The requests and the replies of `forecast` and `forecast_file`."""

from typing import Annotated, Any, Literal

from pydantic import AllowInfNan, BaseModel, BeforeValidator, ConfigDict, Field

from seqserve.contracts.schema import ModelRequest, Reply

MAX_HORIZON = 4096

DateOrder = Literal["dmy", "mdy"]
_Values = Annotated[list[Annotated[float, AllowInfNan()] | None], Field(fail_fast=True)]
_Levels = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1, max_length=99, fail_fast=True)]


def _spelt(times: Any) -> Any:
    """Whole numbers, such as years, count as their digits."""
    return [str(each) if type(each) is int else each for each in times] if isinstance(times, list) else times


_Given = Annotated[list[str | int], Field(fail_fast=True)]
_Timestamps = Annotated[list[str], Field(fail_fast=True), BeforeValidator(_spelt, _Given)]


class Series(BaseModel):
    model_config = ConfigDict(extra="forbid")

    values: _Values = Field(description="Oldest first, unless there are timestamps. A null or NaN is a gap.")
    timestamps: _Timestamps | None = Field(None, description="One for each value, in any order; ISO 8601 is safest.")
    name: str = Field("", max_length=1000, description="Repeated in its forecast, and in messages about it.")


def _as_series(given: Any) -> Any:
    if isinstance(given, int | float):
        raise ValueError("each series is itself a list, so one series is [[1, 2, 3]]")
    return {"values": given} if isinstance(given, list) else given


class ForecastOptions(ModelRequest):
    horizon: int | None = Field(None, ge=1, le=MAX_HORIZON, description="Steps to forecast; by default the model's.")
    quantiles: _Levels | None = Field(None, description="Levels between 0 and 1; by default the model's.")
    step: str | None = Field(None, max_length=40, description="Such as `15 minutes`; by default it is found.")
    timezone: str | None = Field(None, max_length=80, description="Such as `Europe/Berlin`, for changes of the clock.")
    date_order: DateOrder | None = Field(None, description="Where 01/02/2024 could be either.")


class ForecastRequest(ForecastOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"series": [[3, 5, None, 9, 11]], "horizon": 2}]})

    series: list[Annotated[Series, BeforeValidator(_as_series, _Values | Series)]] = Field(
        min_length=1, fail_fast=True, description="Each is a list of numbers and nulls, or has values and timestamps."
    )


class Forecast(BaseModel):
    name: str = ""
    values: list[float] = Field(description="The median, for a model that gives quantiles.")
    quantiles: dict[str, list[float]] = Field(description='By level, such as "0.1".')
    timestamps: list[str] | None = Field(None, description="In ISO 8601, where the series has any.")
    step: str | None = Field(None, description="Between the timestamps, such as `1 week`.")
    warnings: list[str] = Field(default_factory=list)


class ForecastReply(Reply):
    forecasts: list[Forecast]


class ForecastFileRequest(ForecastOptions):
    file: bytes = Field(repr=False)
    name: str = Field("", max_length=1000, description="By default, the name under which `file` is uploaded.")
    column: str | None = Field(None, description="The values' column, or several with commas. By default the only one.")
    time: str | None = Field(None, description="The timestamps' column, or `none`. By default it is found.")
    by: str | None = Field(None, description="The column, or columns, that tell one series from another.")
    decimal: Literal[".", ","] | None = Field(None, description="Where 1.234 could be either.")


class FileForecast(Forecast):
    history: Series = Field(description="The end of the series, step by step, to draw beside the forecast.")


class ForecastFileReply(Reply):
    forecasts: list[FileForecast]
    warnings: list[str] = Field(description="About the file as a whole.")
