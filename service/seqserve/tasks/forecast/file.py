"""`forecast_file`: the series of an uploaded table, with enough of their histories to draw."""

from pathlib import Path
from tempfile import NamedTemporaryFile

from seqserve.contracts.forecasts import FileForecast, Forecast, ForecastFileReply, ForecastFileRequest, Series
from seqserve.inference import slices
from seqserve.inference.call import Call, Size
from seqserve.series import table
from seqserve.series.history import History
from seqserve.tasks.forecast import task as forecasting
from seqserve.tasks.task import Task

_UNKNOWN_SIZE = Size(100)
_CELLS_PER_VALUE = 4  # a cell of text counts as a string does in JSON


async def run(request: ForecastFileRequest, call: Call) -> ForecastFileReply:
    call.resize(_UNKNOWN_SIZE)
    run, forecaster = await forecasting.lease(call)
    await call.executor.memory_intensive.acquire(call.context)
    try:
        read = await call.compute(_read, request, call.settings.max_values // _CELLS_PER_VALUE)
    finally:
        call.executor.memory_intensive.release()
    forecasting.measure(call, request, len(read.histories))
    forecasts = await forecasting.forecast_all(read.histories, request, forecaster, run, call)
    drawn = await slices.collect(call, map(_with_history, forecasts, read.histories))
    return ForecastFileReply(
        model=forecaster.name, version=run.version.version, forecasts=drawn, warnings=read.warnings
    )


def _read(request: ForecastFileRequest, max_cells: int) -> table.Read:
    with NamedTemporaryFile() as file:
        file.write(request.file)
        file.flush()
        return table.read(Path(file.name), request, max_cells)


def _with_history(forecast: Forecast, history: History) -> FileForecast:
    shown = history.last(history.shown(len(forecast.values)))
    series = Series(values=shown.tolist(), timestamps=history.labels(history.end - len(shown), history.end))
    return FileForecast.model_construct(**vars(forecast), history=series)


FORECAST_FILE = Task(
    "forecast_file",
    "Forecast the series of a CSV or Parquet file.",
    ForecastFileRequest,
    ForecastFileReply,
    run,
    "tensor",
    fits=forecasting.can_forecast,
)
