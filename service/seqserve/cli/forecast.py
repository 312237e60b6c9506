"""`seqserve forecast`: the series of a table, through a running server or a store."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from seqserve.cli import client
from seqserve.errors import InvalidRequest


def command(
    file: Annotated[Path, typer.Argument(help="CSV, Parquet or JSONL, with a row for each time.")],
    column: Annotated[str | None, typer.Option(help="The values' column, or several with commas.")] = None,
    time: Annotated[str | None, typer.Option(help="The timestamps' column, or none. By default it is found.")] = None,
    by: Annotated[str | None, typer.Option(help="The column, or columns, that tell one series from another.")] = None,
    horizon: Annotated[int | None, typer.Option(min=1, help="Steps to forecast; by default the model's.")] = None,
    quantiles: Annotated[str | None, typer.Option(help="Such as 0.1,0.5,0.9; by default the model's.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="NAME.csv, .tsv, .jsonl or .parquet.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="NAME.png, .svg or .pdf.")] = None,
    backtest: Annotated[
        bool, typer.Option("--backtest", help="Also forecast the last known steps, and give the error.")
    ] = False,
    windows: Annotated[int, typer.Option(min=1, help="How many horizons the backtest goes back.")] = 1,
    season: Annotated[int | None, typer.Option(min=1, help="The backtest's season, in steps.")] = None,
    step: Annotated[str | None, typer.Option(help="Such as '15 minutes'; by default it is found.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Such as Europe/Berlin, for changes of the clock.")] = None,
    date_order: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="Where 01/02/2024 could be either.")] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="Where 1.234 could be either.")] = None,
    model: Annotated[str | None, typer.Option(help="Needed only where several models can forecast.")] = None,
    model_store: client.Store = None,
    url: client.AnyUrl = None,
    api_key: client.ApiKey = None,
) -> None:
    """Forecast the series of a table. The result is a table too: CSV on standard output, or --output."""
    from seqserve.client.forecasting import forecast_histories
    from seqserve.contracts.forecasts import ForecastFileRequest
    from seqserve.contracts.validation import validate
    from seqserve.series import backtest as backtesting
    from seqserve.series import plot as plotting
    from seqserve.series import results, table

    for path in filter(None, (output, plot)):
        if not path.parent.is_dir() or path.resolve() == file.resolve():
            raise InvalidRequest(f"Cannot write {path}: name a file other than the input, in a folder that exists.")
    format = results.format_of(output)
    if plot:
        plotting.check(plot)
    stated = {"file": b"", "name": file.name, "column": column, "time": time, "by": by, "decimal": decimal}
    stated |= {"step": step, "timezone": timezone, "date_order": date_order}
    asked = {"model": model, "horizon": horizon, "quantiles": quantiles and quantiles.replace(",", " ").split()}
    options = validate(ForecastFileRequest, stated | asked, strict=False)
    histories, columns, warnings = table.read(file, options)
    with client.models(model_store, url, api_key) as models:
        forecasts = forecast_histories(models, histories, options)
        panels = [plotting.Panel(each, [(each.end, own)]) for each, own in zip(histories, forecasts, strict=True)]
        errors = []
        if backtest:
            options.horizon = len(forecasts[0].values)
            pasts = [backtesting.origins(each, options.horizon, windows) for each in histories]
            earlier = iter(forecast_histories(models, [past for own in pasts for past in own], options))
            for panel, own in zip(panels, pasts, strict=True):
                tried = [next(earlier) for _ in own]
                panel.forecasts[:0] = zip([past.end for past in own], tried, strict=True)
                errors.append(backtesting.score(panel.history, own, tried, season))
    if plot and len(panels) > plotting.MAX_PANELS:
        warnings.append(f"The plot has the first {plotting.MAX_PANELS} of the {len(panels)} series.")
    for warning in [*warnings, *results.warnings(histories, forecasts)]:
        print(f"warning: {warning}", file=sys.stderr)
    print(results.overview(histories), file=sys.stderr)
    try:
        results.write(output, format, columns, histories, forecasts)
        if plot:
            plotting.write(plot, panels[: plotting.MAX_PANELS])
    except OSError as error:
        raise InvalidRequest(f"Cannot write {error.filename or 'the forecast'}: {error.strerror}.") from None
    for line in backtesting.report(histories, errors):
        print(line, file=sys.stdout if output else sys.stderr)
