"""The requests that a run sends, from the user's files and options."""

import json
import re
from pathlib import Path
from typing import Any

from seqserve.contracts import charsets
from seqserve.errors import InvalidRequest

_SAMPLE = (
    "Thank you for your help.",
    "The train to the airport leaves every twenty minutes.",
    "She said that the museum would stay closed until the roof had been repaired.",
    "Prices rose more slowly this year than most economists had expected.",
    "Please enter your password again.",
    "After three days of heavy rain, the river flooded the old town and hundreds of people had to leave their homes.",
    "Our children are learning to play the piano.",
    "The committee will publish its report next week, but the government has not yet said whether it will accept the "
    "recommendations or ask for a second study.",
)


def text_requests(file: Path | None, target: str | None) -> tuple[str, list[dict[str, Any]]]:
    """The route, and one request for each line: `translate` if there is a target language, otherwise `generate`."""
    texts = [line.strip() for line in _lines(file).values()] if file else _SAMPLE
    if target:
        return "translate", [{"text": [text], "target": target} for text in texts]
    return "generate", [{"input": [text]} for text in texts]


def tensor_requests(file: Path) -> tuple[str, list[dict[str, Any]]]:
    """The route, and one `predict` request for each line, which is a JSON object of inputs."""
    requests = []
    for number, line in _lines(file).items():
        try:
            inputs = json.loads(line)
        except ValueError:
            inputs = None
        if not isinstance(inputs, dict):
            raise InvalidRequest(f'Line {number} of {file} is not a JSON object such as {{"x": [[1.0, 2.0]]}}.')
        requests.append({"inputs": inputs})
    return "predict", requests


def _lines(file: Path) -> dict[int, str]:
    """The lines that are not blank, by number."""
    try:
        text = charsets.decode(file.read_bytes()).text
    except UnicodeDecodeError:
        raise InvalidRequest(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    lines = {number: line for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()}
    if not lines:
        raise InvalidRequest(f"{file} is empty. Put one request's input on each line.")
    return lines
