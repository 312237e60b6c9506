"""`forecast`. Series share a job only with others that fill as many patches, so no answer depends on its batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat, starmap

import numpy as np

from seqserve.contracts.forecasts import Forecast, ForecastOptions, ForecastReply, ForecastRequest, Series
from seqserve.contracts.messages import Predicted
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.inference import slices
from seqserve.inference.call import Call, Size
from seqserve.inference.model import Listing
from seqserve.inference.run import Run
from seqserve.series import dates
from seqserve.series.history import History
from seqserve.series.steps import Step
from seqserve.tasks.forecast.forecaster import Forecaster
from seqserve.tasks.forecast.quantiles import Quantiles
from seqserve.tasks.forecast.rollout import STEPS_PER_JOB, Rollout
from seqserve.tasks.task import TEXT_EXPANSION, Task

_STEPS_IN_FLIGHT = 1 << 20  # of one request, in its jobs at any time
# What counts as one segment of a request's size.
_SEGMENT_VALUES, _SEGMENT_TIMESTAMPS, _SEGMENT_HORIZON = 4096, 64, 64


async def run(request: ForecastRequest, call: Call) -> ForecastReply:
    series = request.series
    reading = sum(
        len(each.values) // _SEGMENT_VALUES + len(each.timestamps or ()) // _SEGMENT_TIMESTAMPS for each in series
    )
    measure(call, request, len(series), reading)
    run, forecaster = await lease(call)
    step, zone = Step.parse(request.step) if request.step else None, dates.zone_of(request.timezone)

    def read(index: int, given: Series) -> History:
        title = f"The series {quote(given.name)}" if given.name else f"Series {index}"
        times = dates.parse(given.timestamps, lambda at: title, request.date_order) if given.timestamps else None
        return History.of(given.name, title, np.array(given.values, np.float64), times, step, zone)

    histories = await slices.collect(call, starmap(read, enumerate(series)))
    forecasts = await forecast_all(histories, request, forecaster, run, call)
    return ForecastReply(model=run.version.model, version=run.version.version, forecasts=forecasts)


def measure(call: Call, request: ForecastOptions, count: int, reading: int = 0) -> None:
    """Tell the call its size, for so many series and segments of input. Raises TooLarge."""
    if count > call.settings.max_texts:
        raise TooLarge(f"There are {count} series and the limit is {call.settings.max_texts}; send several requests.")
    call.resize(Size(count * (1 + (request.horizon or 0) // (_SEGMENT_HORIZON + 1)) + reading))


async def lease(call: Call) -> tuple[Run, Forecaster]:
    run = await call.lease()
    return run, Forecaster(run.version, call.catalog.listing(run.version).forecast)


@dataclass
class _Group:
    indices: list[int]  # of its series in the request
    warnings: list[list[str]]  # of each
    rollout: Rollout


async def forecast_all(
    histories: Sequence[History], request: ForecastOptions, forecaster: Forecaster, run: Run, call: Call
) -> list[Forecast]:
    quantiles = Quantiles(forecaster.name, forecaster.config.quantiles, request.quantiles)
    forecasts: dict[int, Forecast] = {}

    def check_size(horizon: int) -> None:
        if (count := len(histories) * horizon * (1 + len(quantiles.names))) > (most := call.settings.max_values):
            raise TooLarge(f"The reply would have {count} values and the limit is {most}; ask for fewer, or in parts.")

    def advance(group: _Group, answers: dict[int, Predicted]) -> None:
        group.rollout.accept(answers)
        if group.rollout.is_done:
            check_size((result := group.rollout.result()).shape[2])
            for index, warnings, rows in zip(group.indices, group.warnings, quantiles.pick(result), strict=True):
                forecasts[index] = _forecast(histories[index], rows, quantiles, warnings, group.rollout.own_horizon)

    check_size(request.horizon or 1)
    for wave in await call.compute(_waves, histories, forecaster, request.horizon):
        groups = await slices.collect(call, (_group(histories, each, forecaster, request.horizon) for each in wave))
        while groups := [group for group in groups if not group.rollout.is_done]:
            jobs = await slices.collect(call, (group.rollout.jobs() for group in groups))
            run.submit([job for own in jobs for job in own])
            answers = {each.id: each async for each in run.events() if isinstance(each, Predicted)}
            await slices.collect(call, map(advance, groups, repeat(answers)))
    return [forecasts[index] for index in range(len(histories))]


def _waves(histories: Sequence[History], forecaster: Forecaster, horizon: int | None) -> list[list[list[int]]]:
    """The series' indices in groups of one length, and the groups in waves that bound the memory in use."""
    config, by_length = forecaster.config, defaultdict[int, list[int]](list)
    for index, history in enumerate(histories):
        by_length[-(-min(len(history), config.context) // config.patch) * config.patch].append(index)
    waves, load = list[list[list[int]]](), _STEPS_IN_FLIGHT
    for length, indices in by_length.items():
        for group in _chunks(indices, max(STEPS_PER_JOB // length, 1)):
            if load >= _STEPS_IN_FLIGHT:
                waves, load = [*waves, []], 0
            waves[-1].append(group)
            load += len(group) * (len(config.quantiles) or 1) * min(length + (horizon or 0), config.context)
    return waves


def _chunks(indices: list[int], size: int) -> Iterator[list[int]]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def _group(histories: Sequence[History], indices: list[int], forecaster: Forecaster, horizon: int | None) -> _Group:
    windows, warnings = zip(*(forecaster.window(histories[index]) for index in indices), strict=True)
    return _Group(indices, list(warnings), Rollout(forecaster, windows, horizon))


def _forecast(history: History, rows: np.ndarray, quantiles: Quantiles, warnings: list[str], reach: int) -> Forecast:
    if not np.isfinite(rows).all():
        raise InvalidRequest(f"{history.title} made the model give infinite values or NaN; try a larger unit.")
    median, *others = rows.tolist()
    warnings = [*history.warnings, *warnings, *quantiles.warnings]
    if len(median) > reach:
        warnings.append(f"The model forecasts {reach} steps; later ones build on its own forecast and are less sure.")
    return Forecast.model_construct(
        name=history.name,
        values=median,
        quantiles=dict(zip(quantiles.names, others, strict=True)),
        timestamps=history.labels(history.end, history.end + len(median)),
        step=str(history.timeline.step) if history.timeline else None,
        warnings=warnings,
    )


def can_forecast(model: Listing) -> bool:
    return model.forecast is not None


FORECAST = Task(
    "forecast",
    "Forecast time series.",
    ForecastRequest,
    ForecastReply,
    run,
    "tensor",
    body_limit=lambda settings: settings.max_tensor_bytes,
    cost=lambda size: size // TEXT_EXPANSION,
    fits=can_forecast,
)
