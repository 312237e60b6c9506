"""Which language each part of a recording is in.

The model names one for a whole window, at no cost. Only a window that may hold two is examined phrase by phrase.
"""

from itertools import groupby, pairwise

from seqserve.audio.windows import STEPS_PER_SECOND, Window
from seqserve.errors import InvalidRequest
from seqserve.store.manifest import Speech
from seqserve.tasks.transcribe.passes import Guess, Pass, Whisper
from seqserve.tasks.transcribe.transcriber import Transcriber, Transcript
from seqserve.text import languages

_SURE, _PLAUSIBLE = 0.8, 0.5  # probabilities of a language
_UNMIXED = 0.9  # a window with a lower one may hold two
_GARBLED = -1.0  # the mean log-probability of a segment that may be in another language
_MIN_PHRASE_STEPS, _MAX_PHRASE_STEPS = STEPS_PER_SECOND, 5 * STEPS_PER_SECOND
_NEAR_BEST = 0.7  # the share of its language's best probability that a phrase needs
_AMPLE_EVIDENCE_STEPS = 10 * STEPS_PER_SECOND
_MIN_EVIDENCE_STEPS = 5 * STEPS_PER_SECOND // 2  # of speech; less never brings in a new language


def stated(speech: Speech, wanted: str | None) -> str | None:
    """The model's own code, or None if the language is to be detected."""
    codes = list(speech.languages) or ["en"]
    wanted = (wanted or speech.language or "auto").strip("<|> ").lower()
    if wanted == "auto":
        return None if speech.languages else "en"
    if wanted in codes:
        return wanted
    for code in codes:
        if languages.parse(code).language == languages.parse(wanted).language or languages.name(code).lower() == wanted:
            return code
    raise InvalidRequest(f"This model does not know the language {wanted!r}; it has {', '.join(sorted(codes))}.")


class Draft:
    """A window's transcript, which its neighbours' languages may yet change."""

    def __init__(self, whisper: Whisper, transcriber: Transcriber, window: Window) -> None:
        self._whisper, self._transcriber, self.window = whisper, transcriber, window
        self.transcript = Transcript()
        self._guess: Guess | None = None  # for the whole window
        self._phrases: list[tuple[int, int, Guess]] = []  # with their steps, once it has been examined
        self._runs: list[tuple[int, int, str]] = []  # the steps that `transcript` has in each language

    @property
    def sure_language(self) -> str | None:
        guess = self._guess
        if not guess or guess.probability < _PLAUSIBLE:
            return None
        needed = _MIN_EVIDENCE_STEPS if guess.probability >= _SURE else _AMPLE_EVIDENCE_STEPS
        return guess.language if self.window.spoken() >= needed else None

    @property
    def last_language(self) -> str | None:
        return self._runs[-1][2] if self._runs else None

    def write(self, language: str | None) -> Pass[None]:
        """In this language, or else in those that the window alone suggests."""
        yield from self._transcriber.transcribe(self.window, language, self.transcript)
        if guess := self.transcript.guess:
            self._guess, self._runs = guess, [(0, self.window.steps, guess.language)]
            is_garbled = any(each.avg_logprob < _GARBLED or each.flags for each in self.transcript.segments)
            if not language and (guess.probability < _UNMIXED or is_garbled):
                yield from self._examine(guess, None, None)

    def revise(self, before: str | None, after: str | None) -> Pass[None]:
        """Where a neighbour is in another language, the change may lie within this window, or its guess be wrong."""
        if self._guess and (before not in (None, self._runs[0][2]) or after not in (None, self.last_language)):
            yield from self._examine(self._guess, before, after)

    def _examine(self, whole: Guess, before: str | None, after: str | None) -> Pass[None]:
        window = self.window
        if not self._phrases:
            spans = list(pairwise([0, *_pauses(window, 0, window.steps), window.steps]))
            guesses = (
                (yield from self._whisper.detect([window.part(*each) for each in spans])) if spans[1:] else [whole]
            )
            self._phrases = [(*span, guess) for span, guess in zip(spans, guesses, strict=True)]
        fallback = self.sure_language or before or after or whole.language
        codes = _smoothed(self._credible(before, after), before, after, fallback)
        spoken = [(first, last, code) for (first, last, _), code in zip(self._phrases, codes, strict=True)]
        groups = [list(group) for _, group in groupby(spoken, lambda phrase: phrase[2])]
        if (runs := [(group[0][0], group[-1][1], group[0][2]) for group in groups]) != self._runs:
            self._runs, self.transcript = runs, Transcript()
            for first, last, code in runs:
                yield from self._transcriber.transcribe(window.part(first, last), code, self.transcript)

    def _credible(self, before: str | None, after: str | None) -> list[Guess | None]:
        """Each phrase's guess, unless its language has too little support, or is far clearer where it is spoken."""
        known = dict.fromkeys(filter(None, (before, after)), 1.0)  # with its best probability
        for code in {guess.language for _, _, guess in self._phrases} - set(known):
            found = [
                (last - first, guess.probability) for first, last, guess in self._phrases if guess.language == code
            ]
            evidence, best = sum(steps * each for steps, each in found), max(each for _, each in found)
            if best >= _PLAUSIBLE and (evidence >= _MIN_EVIDENCE_STEPS or code == self.sure_language):
                known[code] = best
        return [
            guess if guess.language in known and guess.probability >= _NEAR_BEST * known[guess.language] else None
            for _, _, guess in self._phrases
        ]


def _smoothed(guesses: list[Guess | None], before: str | None, after: str | None, fallback: str) -> list[str]:
    """A phrase without a guess takes a neighbour's: the less sure one's, as that is the harder language to tell.

    Beside another window, the language of the earlier phrases is taken to go on.
    """
    if not any(guesses):
        return [fallback] * len(guesses)
    row = [Guess(before, _SURE) if before else None, *guesses, Guess(after, 1.0) if after else None]
    nearest = ((next(filter(None, side), None) for side in (row[at::-1], row[at:])) for at in range(1, len(row) - 1))
    return [min(filter(None, pair), key=lambda guess: guess.probability).language for pair in nearest]


def _pauses(window: Window, first: int, last: int) -> list[int]:
    """Where to cut these steps into phrases: at the deepest pause, and so on."""
    if last - first <= _MAX_PHRASE_STEPS:
        return []
    middle = window.pause(first + _MIN_PHRASE_STEPS, last - _MIN_PHRASE_STEPS)
    return [*_pauses(window, first, middle), middle, *_pauses(window, middle, last)]
