"""A tensor model as a forecaster: what it is given of a history, and how its tensors are laid out."""

import numpy as np

from seqserve.contracts import tensors
from seqserve.contracts.backend import VersionSnapshot
from seqserve.contracts.messages import Predicted, PredictJob
from seqserve.errors import InvalidRequest
from seqserve.series.history import History, Values
from seqserve.store.forecasters import ForecastConfig

_FILLS = {"interpolate": "by interpolation", "previous": "with the value before", "zero": "with 0"}


class Forecaster:
    """Raises InvalidRequest where the model's signature is not a forecaster's."""

    def __init__(self, version: VersionSnapshot, config: ForecastConfig | None) -> None:
        self.name, loaded = version.model, version.loaded
        if not config or not loaded:
            raise InvalidRequest(
                f"{self.name!r} is not set up to forecast. Export amazon/chronos-bolt-tiny, or add a line such as "
                "`forecast: {context: 52}` to its model.yaml."
            )
        self.config, self.max_rows = config, loaded.max_batch_size or 1
        inputs = [spec for spec in loaded.inputs if not spec.optional]
        if len(inputs) != 1:
            raise self._unfit(f"it needs {len(inputs)} inputs, and a forecaster has one, the history")
        [self._input] = inputs
        self._dtype = tensors.DTYPES.get(self._input.datatype, np.dtype(np.float32))
        # A TorchScript file states no shapes, but its probes have found a rank that runs.
        probed = [each for each in loaded.verified.batching if each.ranks[loaded.inputs.index(self._input)] in (2, 3)]
        rank = probed[0].ranks[loaded.inputs.index(self._input)] if probed else 2
        shape = self._input.shape or [-1] * rank
        self._row_axes = probed[0].axes if probed else {}
        self._features = [1] if len(shape) == 3 else []
        is_fixed = (config.min_context or config.context) == config.context
        allowed = [(-1, 1), (-1, config.context) if is_fixed else (-1,), (-1, 1)]
        fits = len(shape) in (2, 3) and all(size in sizes for size, sizes in zip(shape, allowed, strict=False))
        if not fits or self._input.datatype not in (*tensors.FLOATS, tensors.ANY):
            raise self._unfit(
                f"it takes {tensors.describe(self._input)}, and with `context: {config.context}` a history is "
                f"floats as [rows, {config.context}] or [rows, {config.context}, 1]"
            )

    def window(self, history: History) -> tuple[Values, list[str]]:
        """The steps that the model reads, with no gap that it cannot take, and warnings. Raises InvalidRequest."""
        config, window = self.config, history.last(self.config.context)
        if len(window) < (least := min(config.min_context or config.context, config.context)):
            raise InvalidRequest(
                f"{history.title} is too short: it has {len(window)} steps, and {self.name!r} needs {least}."
            )
        start = history.end - len(window)
        if history.positions[-1] < start:
            raise InvalidRequest(
                f"{history.title} has no value in its last {len(window)} steps, which the model reads."
            )
        if config.missing == "nan" or not len(gaps := np.flatnonzero(np.isnan(window))):
            return window, []
        at = start + gaps
        [first] = history.labels(int(at[0]), int(at[0]) + 1) or [f"index {at[0]}"]
        count = f"{len(gaps)} of its last {len(window)} steps, the first at {first}"
        if config.missing == "refuse":
            raise InvalidRequest(
                f"{history.title} has gaps in {count}, and {self.name!r} cannot take a gap. Fill them in, or set "
                "`missing: interpolate` under `forecast` in its model.yaml."
            )
        if config.missing == "interpolate":
            window[gaps] = np.interp(at, history.positions, history.values)
        else:
            window[gaps] = history.previous(at) if config.missing == "previous" else 0
        return window, [f"The gaps in {count}, were filled {_FILLS[config.missing]}."]

    def job(self, rows: Values) -> PredictJob:
        """`rows` is [rows, steps]."""
        array = rows.reshape(len(rows), -1, *self._features).astype(self._dtype)
        if np.isinf(array).any():
            raise InvalidRequest(f"A value is too large for the model's {self._dtype}; use a larger unit.")
        return PredictJob(0, {self._input.name: tensors.from_array(array)})

    def read(self, answer: Predicted, rows: int) -> np.ndarray:
        """As [rows, horizon, quantiles], where a point forecast counts as one quantile."""
        name = self.config.output or (next(iter(answer.outputs)) if len(answer.outputs) == 1 else "forecast")
        if name not in answer.outputs:
            raise self._unfit(f"its outputs are {', '.join(answer.outputs)}, and `output` must name one")
        given = tensors.to_array(answer.outputs[name])
        array, levels = np.atleast_1d(given), len(self.config.quantiles) or 1
        array = np.moveaxis(array, self._row_axes.get(name, 0), 0)
        if array.ndim == 3 and array.shape[2] != levels:
            array = array.swapaxes(1, 2)
        elif array.ndim < 3:
            array = array.reshape(len(array), -1, 1) if levels == 1 else array.reshape(len(array), 1, -1)
        if array.shape[::2] != (rows, levels) or array.ndim != 3 or not array.size or array.dtype == object:
            wanted = f"[{rows}, horizon, {levels}]" if self.config.quantiles else f"[{rows}, horizon]"
            raise self._unfit(
                f"its output {name!r} is {list(given.shape)}, and by its `quantiles` it would be {wanted}"
            )
        return array

    def _unfit(self, cause: str) -> InvalidRequest:
        return InvalidRequest(f"{self.name!r} cannot forecast as its model.yaml says: {cause}.")
