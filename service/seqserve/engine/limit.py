"""How many rows a device may be given, learnt from running out of memory."""

_FIRST_PATIENCE, _MOST_PATIENCE = 256, 2**16  # steps


class RowLimit:
    """It halves when memory runs out, and doubles again after many good steps: more of them after each relapse."""

    def __init__(self, most: int) -> None:
        self.rows = self._most = most
        self._patience = _FIRST_PATIENCE
        self._good_steps = 0
        self._has_risen = False

    @property
    def lowered(self) -> bool:
        return self.rows < self._most

    def halve(self, failed_rows: int) -> None:
        if self._has_risen and self._good_steps < self._patience:
            self._patience = min(2 * self._patience, _MOST_PATIENCE)
        self.rows = max(min(failed_rows, self.rows) // 2, 1)
        self._good_steps, self._has_risen = 0, False

    def succeeded(self) -> None:
        self._good_steps += 1
        if self.lowered and self._good_steps >= self._patience:
            self.rows = min(2 * self.rows, self._most)
            self._good_steps, self._has_risen = 0, True
