"""Making a write survive a loss of power."""

import os
from pathlib import Path


def fsync(path: Path) -> None:
    """Of a file's content, or of the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
