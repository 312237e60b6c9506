"""Which of the languages on offer a text is in."""

from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING

import regex

from seqserve.text.languages import parse

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_SAMPLE = 1000  # characters; more do not change the answer
_NOT_PROSE = regex.compile(r"<[^<>]*>|\{[^{}]*\}|&#?\w+;|(?<!\S)\S*(?:://|@)\S*")
_NATIONAL_ENCODINGS = {"Hans": "gb2312", "Hant": "big5"}
_loading = Lock()


def detect(text: str, candidates: Sequence[str]) -> list[tuple[str, float]]:
    """The candidates, likeliest first, with confidences that add up to 1.

    The first call with several candidates loads the detector, which takes a second and 75 MB: use a thread.
    """
    candidates = list(dict.fromkeys(candidates))
    if len(candidates) < 2:
        return [(candidate, 1.0) for candidate in candidates]
    sample = " ".join(_NOT_PROSE.sub(" ", text[: 4 * _SAMPLE]).split())[:_SAMPLE]
    likelihoods = {parse(language).language: likelihood for language, likelihood in load().rank(sample)}
    # The detector knows languages, not scripts, so the script decides between zh-Hans and zh-Hant.
    scores = [
        likelihoods.get(code.language, 0.0) * (0.01 + _share_in_script(sample, code.script)) + 1e-30
        for code in map(parse, candidates)
    ]
    ranking = [(candidate, score / sum(scores)) for candidate, score in zip(candidates, scores, strict=True)]
    return sorted(ranking, key=lambda entry: -entry[1])


def load() -> "LanguageIdentifier":
    with _loading:
        return _identifier()


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _share_in_script(sample: str, script: str | None) -> float:
    letters = "".join(filter(str.isalpha, sample))
    if encoding := _NATIONAL_ENCODINGS.get(script or ""):
        count = len(letters.encode(encoding, "ignore").decode(encoding))
    elif script in ("Latn", "Cyrl", "Arab"):
        count = len(regex.findall(rf"\p{{Script={script}}}", letters))
    else:
        return 1.0
    return count / max(len(letters), 1)
