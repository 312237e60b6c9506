"""How many rows a device may be given, learnt from running out of memory."""

_INITIAL_BACKOFF_STEPS, _MAX_BACKOFF_STEPS = 256, 2**16


class RowLimit:
    """Halves when memory runs out, and doubles after a run of good steps, whose length backs off exponentially."""

    def __init__(self, max_rows: int) -> None:
        self.rows = self._max_rows = max_rows
        self._backoff_steps = _INITIAL_BACKOFF_STEPS
        self._good_steps = 0
        self._has_risen = False

    @property
    def lowered(self) -> bool:
        return self.rows < self._max_rows

    def halve(self, failed_rows: int) -> None:
        if self._has_risen and self._good_steps < self._backoff_steps:
            self._backoff_steps = min(2 * self._backoff_steps, _MAX_BACKOFF_STEPS)
        self.rows = max(min(failed_rows, self.rows) // 2, 1)
        self._good_steps, self._has_risen = 0, False

    def succeeded(self) -> None:
        self._good_steps += 1
        if self.lowered and self._good_steps >= self._backoff_steps:
            self.rows = min(2 * self.rows, self._max_rows)
            self._good_steps, self._has_risen = 0, True
