"""The languages behind the group names of OPUS-MT's Marian models, which their configuration does not list.

`tools/language_groups.py` generates the table from the converters in transformers that wrote those models' cards.
`languages` in model.yaml overrides it.
"""

import json
from functools import cache
from pathlib import Path

TABLE = Path(__file__).with_suffix(".json")


def members(code: str) -> list[str]:
    """The languages of a group, or the code itself where it names none."""
    return _groups()[code].split() if code in _groups() else [code]


@cache
def _groups() -> dict[str, str]:
    return dict(json.loads(TABLE.read_bytes()))
