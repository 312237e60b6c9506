"""From one window of sound to its segments: what the model is asked, and what is asked again.

Nothing here waits. A `Pass` yields each job that it needs, and is sent the answer.
"""

import random
import zlib
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from seqserve.audio.features import log_mel
from seqserve.audio.subtitles import clock
from seqserve.audio.windows import Window
from seqserve.contracts.messages import PLACEHOLDER, Generated, GenerateJob, Search
from seqserve.contracts.speech import Segment, TranscribeRequest
from seqserve.contracts.whisper import NO_SPEECH, SPEECH_START, TIMESTAMPS
from seqserve.errors import InvalidRequest
from seqserve.store.manifest import Manifest, Speech
from seqserve.text import languages
from seqserve.text.tokenizers import Tokenizer

# Whisper's own thresholds.
_NO_SPEECH = 0.6  # a probability
_UNSURE = -1.0  # a mean log-probability
_REPETITIVE = 2.4  # how many times smaller zlib makes a text

_MOST_PASSES = 4  # over one window, each going on from where the last one stopped
_RETRY_TEMPERATURE = 0.5
_FAULTS = {"repetition": "repeats itself, also at a second try", "length": "is incomplete"}


@dataclass
class Transcript:
    """Of one window."""

    segments: list[Segment] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


Pass = Generator[GenerateJob, Generated, None]


@dataclass
class _Output:
    tokens: list[int]  # without the prompt or the end token
    text: str
    is_cut: bool  # by the limit on tokens
    is_speech: bool

    @property
    def repeats(self) -> bool:
        return len(text := self.text.encode()) > _REPETITIVE * len(zlib.compress(text))


class Transcriber:
    """For one request. Its language is that of the first window with speech, unless it is stated."""

    def __init__(self, request: TranscribeRequest, manifest: Manifest, tokenizer: Tokenizer, search: Search) -> None:
        assert manifest.audio and manifest.generation.speech
        self._manifest, self._audio, self._speech = manifest, manifest.audio, manifest.generation.speech
        self._tokenizer, self._search, self._timestamps = tokenizer, search, request.timestamps
        self._seed = random.getrandbits(64) if request.seed is None and search.do_sample else request.seed or 0
        self._zero = self._speech.no_timestamps + 1  # the token for no time at all
        self.step = self._audio.hop * self._audio.FRAMES_PER_POSITION
        self.warnings: list[str] = []
        self.language = _language(self._speech, request.language)
        self._task = request.task or self._speech.task
        if self._task not in (self._speech.tasks or ["transcribe"]):
            raise InvalidRequest("This model knows only English, and cannot translate; use a multilingual one.")
        self._prompt = self._read_prompt((request.prompt or "").strip())

    def transcribe(self, window: Window, into: Transcript, may_split: bool = True) -> Pass:
        rest: Window | None = window
        for passes_left in reversed(range(_MOST_PASSES)):
            if not (rest := rest and rest.sounding(self._speech.latest_first_timestamp or rest.steps)):
                return
            output = yield from self._decode(rest, self._search)
            if not output.is_speech:
                if rest.start == window.start and not rest.is_steady():
                    into.warnings.append(f"No speech was found in the sound {self._span(rest)}.")
                return
            if output.repeats and may_split and rest.steps > self._manifest.max_source_tokens // 3:
                for half in rest.halves():
                    yield from self.transcribe(half, into, may_split=False)
                return
            if output.repeats:
                sampling = replace(self._search, do_sample=True, num_beams=1, temperature=_RETRY_TEMPERATURE)
                second = yield from self._decode(rest, sampling)
                output = second if second.is_speech and not second.repeats else output
            rest = self._collect(rest, output, into, may_go_on=bool(passes_left))

    def _decode(self, window: Window, search: Search) -> Generator[GenerateJob, Generated, _Output]:
        speech, generation = self._speech, self._manifest.generation
        source = log_mel(window.samples, self._audio, self._manifest.max_source_tokens)
        lead = [generation.start]
        if speech.languages:
            language = speech.languages[self.language] if self.language else PLACEHOLDER
            if self._prompt and not self.language:  # a prompt would sway the choice
                detect = GenerateJob(0, source, Search(1), prefix=[PLACEHOLDER], processors=[SPEECH_START])
                language = (yield detect).hypotheses[0].tokens[0]
            lead += [language, speech.tasks[self._task]]
        start, *prefix = [*self._prompt, *lead, *([] if self._timestamps else [speech.no_timestamps])]
        room = self._manifest.max_target_tokens - len(prefix) - 1
        search = replace(search, max_new_tokens=min(search.max_new_tokens, room))
        processors = [SPEECH_START, TIMESTAMPS] if self._timestamps else [SPEECH_START]
        answer = yield GenerateJob(
            0, source, search, start, prefix=prefix, seed=self._seed, scores=True, processors=processors
        )
        best = answer.hypotheses[0]
        tokens = [token for token in best.tokens[len(prefix) :] if token not in generation.ends]
        output = _Output(tokens, self._text(tokens), best.finish_reason == "length", is_speech=True)
        if answer.outputs[NO_SPEECH][0] > _NO_SPEECH:  # over noise the model is often sure of a word, or of a loop
            unsure = sum(best.log_probs or []) < _UNSURE * (len(tokens) + 1)
            output.is_speech = not (unsure or output.repeats or window.is_steady())
        output.is_speech &= any(map(str.isalnum, output.text))
        if output.is_speech and not self.language:
            detected = best.tokens[len(self._prompt)]
            self.language = next(code for code, token in speech.languages.items() if token == detected)
        return output

    def _collect(self, window: Window, output: _Output, into: Transcript, may_go_on: bool) -> Window | None:
        """Add the output's segments. Returns what it left of the window, if that is worth another pass."""
        pieces: list[list[int]] = [[]]  # all but the last are text between two timestamps
        for token in output.tokens:
            pieces[-1].append(token)
            if token >= self._zero and len(pieces[-1]) > 1 and self._timestamps:
                pieces.append([])
        *closed, unclosed = pieces
        reached = closed[-1][-1] - self._zero if closed else 0
        has_text = any(token < self._zero for token in unclosed)
        goes_on = 0 < reached < window.steps and (has_text or window.goes_on_after(reached))
        faults: list[Literal["repetition", "length"]] = ["repetition"] if output.repeats else []
        if not (goes_on and may_go_on):
            faults += ["length"] if output.is_cut or (goes_on and not has_text) else []
            closed += [unclosed] if has_text else []
        for piece in closed:
            start = piece[0] - self._zero if self._timestamps else 0
            end = piece[-1] - self._zero if self._timestamps and piece[-1] >= self._zero else window.steps
            if (text := self._text(piece)).strip():
                first, last = (self._seconds(window, steps) for steps in (start, end))
                into.segments.append(Segment(start=first, end=last, text=text, token_ids=piece, flags=faults))
        into.warnings += [f"The text {self._span(window)} {_FAULTS[fault]}; check it." for fault in faults]
        return window.after(reached) if goes_on and may_go_on else None

    def _read_prompt(self, prompt: str) -> list[int]:
        try:
            tokens = self._tokenizer.encode(" " + prompt.encode().decode()) if prompt else []
        except UnicodeEncodeError:
            raise InvalidRequest("The prompt holds a lone surrogate; send valid Unicode.") from None
        if any(token >= self._manifest.generation.ends[0] for token in tokens):
            raise InvalidRequest("The prompt holds one of the model's own tokens, such as <|en|>; leave it out.")
        if len(tokens) > (most := self._manifest.max_target_tokens // 2 - 1):
            self.warnings.append(f"The prompt has {len(tokens)} tokens, of which the model reads the last {most}.")
        return [self._speech.previous, *tokens[-most:]] if tokens else []

    def _text(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token < self._manifest.generation.ends[0]])

    def _seconds(self, window: Window, steps: int) -> float:
        within = min(steps * self.step, len(window.samples))
        return round((window.start * self.step + within) / self._audio.sample_rate, 3)

    def _span(self, window: Window) -> str:
        return f"from {clock(self._seconds(window, 0))} to {clock(self._seconds(window, window.steps))}"


def _language(speech: Speech, wanted: str | None) -> str | None:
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
