"""A picture of series and their forecasts. It needs matplotlib, which is an extra."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.contracts.forecasts import Forecast
from seqserve.errors import InvalidRequest
from seqserve.series.history import History

MAX_PANELS = 12
_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Panel(NamedTuple):
    history: History
    forecasts: list[tuple[int, Forecast]]  # each with its first step; those before the history's end are backtests


def check(path: Path) -> None:
    """Raises InvalidRequest now, for what `write` could not do after all the work."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidRequest(f"End the plot's name in {', '.join(_SUFFIXES)}.")
    if not find_spec("matplotlib"):
        raise InvalidRequest("A plot needs matplotlib; install seqserve with its extra `plot`.")


def write(path: Path, panels: Sequence[Panel]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"date.converter": "concise"}):
        figure = Figure(figsize=(10, 1.2 + 2.6 * len(panels)), layout="constrained")
        for axes, panel in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
            _draw(axes, panel)
        figure.savefig(path, dpi=120)


def _draw(axes: Any, panel: Panel) -> None:
    history, (earliest, first) = panel.history, panel.forecasts[0]
    observed = history.last(history.end - earliest + history.shown(len(first.values)))
    times = history.times(history.end - len(observed), history.end)
    axes.plot(times, observed, color="0.35", linewidth=1, marker=".", markersize=2, label="observed")
    for start, forecast in panel.forecasts:
        color, name = ("tab:blue", "backtest") if start < history.end else ("tab:orange", "forecast")
        times = history.times(start, start + len(forecast.values))
        axes.plot(times, forecast.values, color=color, marker=".", markersize=3, label=name)
        if len(levels := sorted(forecast.quantiles, key=float)) > 1:
            low, high = forecast.quantiles[levels[0]], forecast.quantiles[levels[-1]]
            axes.fill_between(times, low, high, color=color, alpha=0.25, label=f"quantiles {levels[0]} to {levels[-1]}")
    handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    axes.legend(handles.values(), handles.keys(), loc="upper left")
    axes.set_title(history.name[:100], loc="left", parse_math=False)
    axes.grid(alpha=0.3)
