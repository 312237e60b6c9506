"""A series as pairs of a history and what followed it, and the options that both scripts take."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from series import SeriesError, read_column

HELD_OUT = 0.2  # the share at the end of the series that training never sees


class Windows(NamedTuple):
    history: np.ndarray  # [rows, steps]; a missing value repeats the one before it
    future: np.ndarray  # [rows, horizon]; a missing value is NaN

    def error(self, forecast: np.ndarray) -> float:
        """The mean absolute error over the values that are present."""
        return float(np.nanmean(np.abs(forecast - self.future)))

    def compare(self, forecast: np.ndarray) -> str:
        return (
            f"Mean absolute error on {len(self.future)} held-out forecasts: {self.error(forecast):.4g}; "
            f"repeating the last value: {self.error(self.history[:, -1:]):.4g}"
        )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("csv", type=Path, help="one row per time step")
    parser.add_argument("column", help="the column's name, or its number from 1")
    parser.add_argument("--decimal", choices=".,", help="the decimal mark, where the file does not show it")
    parser.add_argument("--steps", type=positive, default=52, help="values that the model reads")
    parser.add_argument("--horizon", type=positive, default=12, help="values that it forecasts")
    parser.add_argument("--name", default="forecast", help="the model's name in the store")
    return parser


def read(options: argparse.Namespace) -> tuple[np.ndarray, Windows, Windows]:
    """The series, its windows for training, and the held-out ones. Exits where the file will not do."""
    try:
        values = read_column(options.csv, options.column, options.decimal)
    except SeriesError as error:
        sys.exit(f"error: {error}")
    steps, horizon = options.steps, options.horizon
    cut = len(values) - max(round(HELD_OUT * len(values)), horizon)
    if cut < steps + horizon:
        sys.exit(f"error: {len(values)} values are too few; lower --steps ({steps}) or --horizon ({horizon}).")
    history, future = sliding_window_view(filled(values), steps), sliding_window_view(values[steps:], horizon)
    starts = np.flatnonzero(~np.isnan(future).all(axis=1))
    early, late = starts[starts + steps + horizon <= cut], starts[starts + steps >= cut]
    if not len(early):
        sys.exit("error: too many values are missing to train on; lower --steps or fill them in.")
    print(f"Read {len(values)} values, {np.isnan(values).sum()} of them missing.")
    return values, Windows(history[early], future[early]), Windows(history[late], future[late])


def filled(values: np.ndarray) -> np.ndarray:
    """Forward only: interpolating would let a history see its future."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]
