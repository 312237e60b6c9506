"""Forecasts of steps that are known, beside repeating the last season."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqserve.contracts.forecasts import Forecast
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.series.history import History


class Errors(NamedTuple):
    """Mean absolute errors over the held-out values that are present."""

    values: int
    model: float
    last_season: float
    season: int
    covered: float | None  # the share of them between the outermost quantiles


def origins(history: History, horizon: int, windows: int) -> list[History]:
    """The series as it was before each of its last `windows` stretches of `horizon` steps."""
    if len(history) <= horizon * windows:
        raise InvalidRequest(
            f"{history.title} is too short to hold out {horizon * windows} of its {len(history)} steps; lower "
            "--horizon or --windows."
        )
    return [history.before(history.end - horizon * back) for back in range(windows, 0, -1)]


def score(history: History, pasts: Sequence[History], forecasts: Sequence[Forecast], season: int | None) -> Errors:
    """By default the season follows from the step. A history of less than a season repeats its last value."""
    season = season or (history.timeline.season if history.timeline else 1)
    season, ahead = season if season <= len(pasts[0]) else 1, np.arange(len(forecasts[0].values))
    truth = history.last(history.end - pasts[0].end)
    present = ~np.isnan(truth)

    def error(predicted: np.ndarray) -> float:
        return float(np.abs(predicted - truth)[present].mean())

    repeated = np.concatenate([past.previous(past.end - season + ahead % season) for past in pasts])
    covered = None
    if len(levels := sorted(forecasts[0].quantiles, key=float)) > 1:
        low, high = (np.concatenate([each.quantiles[levels[at]] for each in forecasts]) for at in (0, -1))
        covered = float(((low <= truth) & (truth <= high))[present].mean())
    predicted = np.concatenate([each.values for each in forecasts])
    return Errors(int(present.sum()), error(predicted), error(repeated), season, covered)


def report(histories: Sequence[History], errors: Sequence[Errors]) -> list[str]:
    """A line for each series, and one for all of several."""
    lines = []
    for history, each in zip(histories, errors, strict=False):
        naive = "the last value" if each.season == 1 else f"the last season of {each.season} steps"
        band = "" if each.covered is None else f"; {each.covered:.0%} fell within the quantiles"
        lines.append(
            f"Backtest of {quote(history.name)} on its last {each.values} values: mean absolute error "
            f"{each.model:.4g}; repeating {naive}: {each.last_season:.4g}{band}"
        )
    if len(errors) > 1:
        model, last_season = np.mean([(each.model, each.last_season) for each in errors], 0)
        lines.append(
            f"Backtest of all {len(errors)} series: mean absolute error {model:.4g}; repeating the last season: "
            f"{last_season:.4g}; the model is better on {sum(each.model < each.last_season for each in errors)}"
        )
    return lines
