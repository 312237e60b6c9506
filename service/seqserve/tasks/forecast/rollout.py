"""Series of one length on their way to a horizon, which may take several passes through the model."""

from collections.abc import Mapping, Sequence

import numpy as np

from seqserve.contracts.messages import Predicted, PredictJob
from seqserve.series.history import Values
from seqserve.tasks.forecast.forecaster import Forecaster

STEPS_PER_JOB = 8192  # enough to keep the products efficient, and few enough to share a request among workers
_FLAT_SCALE = 1e-5  # stands in for the deviation of a constant history, as in Chronos


class Rollout:
    """Past the model's own horizon, each of its quantiles goes on as a history of its own, as in Chronos-Bolt.

    The quantiles of all that those give are the next stretch of the forecast. A point forecast is simply fed back.
    """

    def __init__(self, forecaster: Forecaster, windows: Sequence[Values], horizon: int | None) -> None:
        """The windows fill equally many patches."""
        self._forecaster, self._config, self._horizon = forecaster, forecaster.config, horizon
        steps = len(windows[0]) + -len(windows[0]) % self._config.patch
        self._paths = np.full((len(windows), 1, steps), np.nan)  # [series, paths, steps]
        for path, window in zip(self._paths, windows, strict=True):
            path[0, -len(window) :] = window
        self._stretches: list[np.ndarray] = []  # each is [series, steps, quantiles]
        self._jobs: list[PredictJob] = []
        self._mean: Values | float = 0.0
        self._scale: Values | float = 1.0
        self.is_done = False

    @np.errstate(all="ignore")  # values that overflow are refused later
    def jobs(self) -> list[PredictJob]:
        """Those of the next pass."""
        # numpy's order of summing follows the layout, which would otherwise vary with the number of series.
        rows = np.ascontiguousarray(self._paths.reshape(-1, self._paths.shape[2]))
        if self._config.scale == "standard":
            present = ~np.isnan(rows)
            count = present.sum(1, keepdims=True)
            mean = np.where(present, rows, 0).sum(1, keepdims=True) / count
            rows = rows - mean
            scale = np.sqrt(np.square(np.where(present, rows, 0)).sum(1, keepdims=True) / count)
            scale[scale == 0] = _FLAT_SCALE
            rows, self._mean, self._scale = rows / scale, mean[..., None], scale[..., None]
        size = max(min(self._forecaster.max_rows, STEPS_PER_JOB // rows.shape[1]), 1)
        self._jobs = [self._forecaster.job(rows[start : start + size]) for start in range(0, len(rows), size)]
        return self._jobs

    @np.errstate(all="ignore")
    def accept(self, answers: Mapping[int, Predicted]) -> None:
        """The answers to `jobs`, by id."""
        series, paths, steps = self._paths.shape
        parts = [self._forecaster.read(answers[job.id], next(iter(job.inputs.values())).shape[0]) for job in self._jobs]
        stretch = np.concatenate(parts, dtype=np.float64) * self._scale + self._mean
        _, length, levels = stretch.shape
        if paths > 1:
            pooled = stretch.reshape(series, paths, length, levels)
            stretch = np.moveaxis(np.quantile(pooled, self._config.quantiles, axis=(1, 3)), 0, 2)
        self._stretches.append(stretch)
        self._horizon = self._horizon or length
        self.is_done = sum(each.shape[1] for each in self._stretches) >= self._horizon
        if not self.is_done:
            earlier = np.broadcast_to(self._paths, (series, levels, steps))
            self._paths = np.concatenate([earlier, stretch.swapaxes(1, 2)], 2)[..., -self._config.context :]

    @property
    def own_horizon(self) -> int:
        return int(self._stretches[0].shape[1])

    def result(self) -> np.ndarray:
        """[series, quantiles, horizon]"""
        return np.concatenate(self._stretches, 1)[:, : self._horizon].swapaxes(1, 2)
