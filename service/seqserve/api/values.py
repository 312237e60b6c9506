"""The values in a body or message, counted before any is built: two bytes of input can be sixty of memory."""

from seqserve.errors import TooLarge

_OBJECT = 4  # values that a string, list, object or protobuf field counts as
_TEXT = 16  # bytes of text that count as a value, since one emoji makes every character of a string take four


class Tally:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._count = 0.0

    def add(self, numbers: int = 0, objects: int = 0, text_bytes: int = 0) -> None:
        """Raises TooLarge."""
        self._count += numbers + _OBJECT * objects + text_bytes / _TEXT
        if self._count > self._limit:
            raise TooLarge(
                f"The request holds over {self._limit} values (--max-values), where a string, list or object counts "
                f"as {_OBJECT}; send it in parts, or send its tensors as binary data."
            )
