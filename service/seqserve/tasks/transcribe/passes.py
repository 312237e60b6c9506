"""What Whisper is asked about a window, and its answer as tokens and text.

Nothing here waits. A `Pass` yields the jobs that it needs next, and is sent their answers in the same order.
"""

import random
import zlib
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from seqserve.audio.features import log_mel
from seqserve.audio.windows import Window
from seqserve.contracts.messages import (
    PLACEHOLDER,
    Aligned,
    AlignJob,
    Answer,
    Generated,
    GenerateJob,
    Job,
    Search,
    Source,
)
from seqserve.contracts.speech import TranscribeRequest
from seqserve.contracts.whisper import LANGUAGE_CONFIDENCE, NO_SPEECH, SPEECH_START, TIMESTAMPS
from seqserve.errors import InvalidRequest
from seqserve.store.manifest import Manifest
from seqserve.text.tokenizers import Tokenizer

T = TypeVar("T")
Pass: TypeAlias = Generator[list[Job], list[Answer], T]

_REPETITIVE = 2.4  # Whisper's own threshold, for how many times smaller zlib makes a text
_NO_ALIGNMENT = (
    "This export cannot time words; export the model again with `seqserve export --force`. "
    "The checkpoint's generation_config.json must name its `alignment_heads`; a fine-tune takes its base model's."
)


class Guess(NamedTuple):
    language: str  # the model's own code
    probability: float


@dataclass
class Output:
    prefix: list[int]  # what the decoder was given, from its first input on
    tokens: list[int]  # what followed, without the end token
    log_probs: list[float]  # of each of those, and of any end token
    text: str
    guess: Guess
    no_speech: float  # a probability
    temperature: float
    is_cut: bool  # by the limit on tokens
    stops_short: bool = False  # speech is known to follow its last timestamp

    @property
    def repeats(self) -> bool:
        return compression_ratio(self.text) > _REPETITIVE

    @property
    def mean_log_prob(self) -> float:
        return sum(self.log_probs) / (len(self.tokens) + 1)


def compression_ratio(text: str) -> float:
    return len(data := text.encode()) / len(zlib.compress(data))


class Whisper:
    """The model, with one request's options."""

    def __init__(self, request: TranscribeRequest, manifest: Manifest, tokenizer: Tokenizer, search: Search) -> None:
        assert manifest.audio and manifest.generation.speech
        self.audio, self.speech, self.steps = manifest.audio, manifest.generation.speech, manifest.max_source_tokens
        self._manifest, self._tokenizer, self._search = manifest, tokenizer, search
        self._seed = random.getrandbits(64) if request.seed is None and search.do_sample else request.seed or 0
        self._codes = {token: code for code, token in self.speech.languages.items()}
        self.has_timestamps = request.timestamps and bool(self.speech.timestamp_ids)
        self.warnings: list[str] = []
        self._task = request.task or self.speech.task
        if self._task not in (self.speech.tasks or ["transcribe"]):
            raise InvalidRequest("This model knows only English, and cannot translate; use a multilingual one.")
        if request.words and not manifest.alignment:
            raise InvalidRequest(_NO_ALIGNMENT)
        self.can_align = bool(manifest.alignment)
        self.aligns = self.can_align and (request.words or request.cues)
        self.prompt = self._read_prompt((request.prompt or "").strip())

    def decode(
        self,
        window: Window,
        language: str | None,
        temperature: float | None = None,
        is_prompted: bool = False,
        opening: list[int] | None = None,
    ) -> Pass[Output]:
        """With no `language`, it is detected. A `temperature` makes it sample. The output begins with `opening`."""
        speech, generation, search = self.speech, self._manifest.generation, self._search
        if temperature:
            search = replace(search, do_sample=True, num_beams=1, temperature=temperature)
        lead = [*([speech.previous, *self.prompt] if is_prompted else []), generation.start]
        language_at = len(lead)
        if speech.languages:
            lead += [speech.languages[language] if language else PLACEHOLDER, speech.tasks[self._task]]
        lead += [] if self.has_timestamps else [speech.no_timestamps]
        start, *prefix = [*lead, *(opening or [])][: self._manifest.max_target_tokens - 1]
        room = self._manifest.max_target_tokens - len(prefix) - 1
        job = GenerateJob(0, self._source(window), replace(search, max_new_tokens=min(search.max_new_tokens, room)))
        job.start, job.prefix, job.seed, job.scores = start, prefix, self._seed, True
        job.processors = [SPEECH_START, *[TIMESTAMPS] * self.has_timestamps, *[LANGUAGE_CONFIDENCE] * (not language)]
        [answer] = yield [job]
        assert isinstance(answer, Generated)
        best = answer.hypotheses[0]
        whole = [start, *best.tokens]
        tokens = [token for token in whole[len(lead) :] if token not in generation.ends]
        return Output(
            prefix=whole[: len(lead)],
            tokens=tokens,
            log_probs=(best.log_probs or [])[len(lead) - 1 :],
            text=self.text(tokens),
            guess=Guess(language, 1.0) if language else self._guess(whole[language_at], answer),
            no_speech=answer.outputs[NO_SPEECH][0],
            temperature=search.temperature if search.do_sample else 0.0,
            is_cut=best.finish_reason == "length",
        )

    def detect(self, windows: list[Window]) -> Pass[list[Guess]]:
        processors = [SPEECH_START, LANGUAGE_CONFIDENCE]
        answers = yield [
            GenerateJob(0, self._source(each), Search(1), prefix=[PLACEHOLDER], processors=processors)
            for each in windows
        ]
        return [self._guess(each.hypotheses[0].tokens[0], each) for each in answers if isinstance(each, Generated)]

    def align(self, window: Window, output: Output) -> Pass[list[int]]:
        """The step at which each of the output's tokens starts, and at which the last one ends."""
        tokens, length = [*output.prefix, *output.tokens], max(len(window.samples) // window.step, 1)
        [answer] = yield [AlignJob(0, self._source(window), tokens, len(output.prefix), length)]
        assert isinstance(answer, Aligned)
        return [0, *answer.ends]

    def is_text(self, token: int) -> bool:
        """Words that were added to the vocabulary come after the timestamps."""
        return token < self._manifest.generation.ends[0] or token >= self.speech.timestamp_ids.stop

    def text(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(list(filter(self.is_text, tokens)))

    def _source(self, window: Window) -> Source:
        return log_mel(window.samples, self.audio, self.steps)

    def _guess(self, token: int, answer: Generated) -> Guess:
        return Guess(self._codes.get(token, "und"), answer.outputs[LANGUAGE_CONFIDENCE][0])

    def _read_prompt(self, prompt: str) -> list[int]:
        try:
            tokens = self._tokenizer.encode(" " + prompt.encode().decode()) if prompt else []
        except UnicodeEncodeError:
            raise InvalidRequest("The prompt holds a lone surrogate; send valid Unicode.") from None
        if not all(map(self.is_text, tokens)):
            raise InvalidRequest("The prompt holds one of the model's own tokens, such as <|en|>; leave it out.")
        if len(tokens) > (most := self._manifest.max_target_tokens // 2 - 1):
            self.warnings.append(f"The prompt has {len(tokens)} tokens, of which the model reads the last {most}.")
        return tokens[-most:]
