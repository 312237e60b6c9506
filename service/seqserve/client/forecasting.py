"""Series as Python programs hold them, as the fields of `forecast` requests."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from seqserve.contracts.forecasts import Forecast, ForecastOptions
from seqserve.errors import InvalidRequest
from seqserve.series.history import History
from seqserve.store.forecasters import MAX_CONTEXT

if TYPE_CHECKING:
    from seqserve.client.models import Models

_VALUES_PER_REQUEST = 1 << 18  # in it and in its reply
_SERIES_PER_REQUEST = 512
_USUAL_HORIZON, _USUAL_LEVELS = 64, 9


def plain(series: Any) -> list[Any]:
    """Arrays become lists, and datetimes strings. A pandas Series with an index of dates brings its timestamps."""
    if isinstance(series, Mapping | str) or not hasattr(series, "__iter__") or hasattr(series, "columns"):
        raise InvalidRequest("Give a list of series, such as [[1, 2, 3]], even for one.")
    return [_one(each) for each in series]


def _one(series: Any) -> Any:
    if getattr(getattr(series, "index", None), "inferred_type", "") in ("datetime64", "datetime", "date", "period"):
        series = {"values": series, "timestamps": series.index}
    if not isinstance(series, Mapping):
        return _listed(series)
    times: Any = series.get("timestamps")
    spelt = {"timestamps": list(map(str, times))} if hasattr(times, "__iter__") and not isinstance(times, str) else {}
    return {name: _listed(value) for name, value in series.items()} | spelt


def _listed(values: Any) -> Any:
    return (
        values.tolist() if hasattr(values, "tolist") else list(values) if isinstance(values, tuple | range) else values
    )


def forecast_histories(models: "Models", histories: Sequence[History], options: ForecastOptions) -> list[Forecast]:
    """Any number of them, in requests within a server's usual limits, all to one version of the model."""
    forecasts, model, version = list[Forecast](), options.model, options.version
    for batch in _batches(histories, options):
        series = [{"name": each.name[:1000], "values": each.last(MAX_CONTEXT)} for each in batch]
        reply = models.forecast(series, options.horizon, quantiles=options.quantiles, model=model, version=version)
        forecasts, model, version = forecasts + reply.forecasts, reply.model, reply.version
    return forecasts


def _batches(histories: Sequence[History], options: ForecastOptions) -> Iterator[list[History]]:
    answer = (options.horizon or _USUAL_HORIZON) * (1 + (len(options.quantiles or ()) or _USUAL_LEVELS))
    batch, size = list[History](), 0
    for history in histories:
        batch.append(history)
        size += min(len(history), MAX_CONTEXT) + answer
        if size >= _VALUES_PER_REQUEST or len(batch) == _SERIES_PER_REQUEST:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
