"""From the quantiles that a model gives to those that a request asks for."""

import numpy as np

from seqserve.errors import InvalidRequest


class Quantiles:
    def __init__(self, model: str, own: list[float], asked: list[float] | None) -> None:
        if asked and not own:
            raise InvalidRequest(f"{model!r} gives one value for each step and no quantiles; leave `quantiles` out.")
        self._own, self._asked = own, sorted(set(asked or own))
        self.names = [np.format_float_positional(level) for level in self._asked]
        self.warnings = [
            f"The model's quantiles reach from {own[0]} to {own[-1]}, so {name} is only its nearest one."
            for name, level in zip(self.names, self._asked, strict=True)
            if not own[0] <= level <= own[-1]
        ]

    def pick(self, given: np.ndarray) -> np.ndarray:
        """From [series, the model's levels, steps] to the same with the median and then the levels asked for."""
        if not self._own:
            return given
        return np.concatenate([self._at(given, [0.5]), self._at(given, self._asked)], 1)

    def _at(self, given: np.ndarray, levels: list[float]) -> np.ndarray:
        """A model's quantiles may cross, so they are sorted before any level is read between them."""
        if set(levels) <= set(self._own):
            return given[:, [self._own.index(level) for level in levels]]
        ordered = np.sort(np.concatenate([given[:, :1], given, given[:, -1:]], 1), 1)  # the ends stand for 0 and 1
        places = np.interp(levels, [0, *self._own, 1], range(len(self._own) + 2))
        below, above = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
        between: np.ndarray = below + (above - below) * (places % 1)[:, None]
        return between
