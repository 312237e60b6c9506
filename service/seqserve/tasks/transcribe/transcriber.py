"""From one window of sound to its segments: what is kept of the model's output, and what is asked again."""

from dataclasses import dataclass, field
from itertools import groupby, pairwise
from math import exp
from statistics import fmean
from typing import Literal, NamedTuple

from seqserve.audio.cues import SENTENCE_END
from seqserve.audio.subtitles import clock
from seqserve.audio.windows import STEPS_PER_SECOND, Window
from seqserve.contracts.speech import Segment, TranscribeRequest, Word
from seqserve.tasks.transcribe import words
from seqserve.tasks.transcribe.passes import Guess, Output, Pass, Whisper
from seqserve.tasks.transcribe.prompts import prompted
from seqserve.text import languages

# Whisper's own thresholds.
_NO_SPEECH = 0.6  # a probability
_UNSURE = -1.0  # a mean log-probability

_SURELY_SPEECH = 0.3  # a probability of no speech that outweighs the detector's doubt
_MAX_PASSES = 4  # over one window, each going on from where the last one stopped
_RETRY_TEMPERATURE = 0.5
_MIN_LEFT_STEPS, _MIN_SKIPPED_STEPS = STEPS_PER_SECOND, 2 * STEPS_PER_SECOND  # of speech, that is worth a pass
_MAX_PAUSE_STEPS = 5 * STEPS_PER_SECOND  # within a segment
_SLACK_STEPS, _SENTENCE_SLACK_STEPS = 8, 35  # of speech, by which a timestamp may miss a join
_FAULTS = {"repetition": "repeats itself, also at a second try", "length": "is incomplete"}

Flag = Literal["repetition", "length"]


@dataclass
class Transcript:
    """Of one window."""

    segments: list[Segment] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guess: Guess | None = None  # its language, if it has speech


class _Piece(NamedTuple):
    """The text between two timestamps."""

    first: int  # among the output's tokens
    last: int  # one past its own
    start: int  # in the window's steps
    end: int
    is_closed: bool


class Transcriber:
    """For one request."""

    def __init__(self, whisper: Whisper, request: TranscribeRequest) -> None:
        self._whisper, self._has_detector = whisper, request.vad

    def transcribe(self, window: Window, language: str | None, into: Transcript, may_split: bool = True) -> Pass[None]:
        """With no `language`, it is that of the first pass."""
        for number in range(_MAX_PASSES):
            output = yield from self._whisper.decode(window, language)
            if not self._is_speech(window, output, is_rest=number > 0):
                if self._has_detector and not window.is_doubtful and window.spoken() >= _MIN_LEFT_STEPS:
                    into.warnings.append(f"The model found no words in what may be speech {self._span(window)}.")
                return
            into.guess, language = into.guess or output.guess, output.guess.language
            if output.repeats and may_split and window.steps > self._whisper.steps // 3:
                middle = window.pause(window.steps // 3, 2 * window.steps // 3)
                for half in (window.part(0, middle), window.part(middle)):
                    yield from self.transcribe(half, language, into, may_split=False)
                return
            if output.repeats:
                second = yield from self._whisper.decode(window, language, _RETRY_TEMPERATURE)
                output = second if self._is_speech(window, second) and not second.repeats else output
            if self._whisper.prompt and not output.repeats:
                if not (guided := (yield from prompted(self._whisper, window, output))):
                    into.warnings.append(f"The prompt was not used {self._span(window)}, as it cost words there.")
                output = guided or output
            reached = yield from self._collect(window, output, into, may_go_on=number + 1 < _MAX_PASSES)
            if reached is None:
                return
            window = window.part(window.trimmed(reached, window.steps, (_SLACK_STEPS, 0))[0])

    def _is_speech(self, window: Window, output: Output, is_rest: bool = False) -> bool:
        """The detector and the model must not both doubt it. Over noise the model is often sure of a word."""
        is_unsure = output.mean_log_prob < _UNSURE or output.repeats
        if not any(map(str.isalnum, output.text)):
            return False
        if window.is_doubtful:
            return output.no_speech < (_SURELY_SPEECH if is_unsure else _NO_SPEECH)
        is_vouched_for = 2 * window.spoken() > window.steps if self._has_detector else not is_rest
        return output.no_speech <= _NO_SPEECH or (is_vouched_for and not is_unsure)

    def _collect(self, window: Window, output: Output, into: Transcript, may_go_on: bool) -> Pass[int | None]:
        """Add the output's segments. Returns the step from which another pass should go on, if any."""
        pieces, goes_on = self._pieces(window, output), output.stops_short
        closed = [piece for piece in pieces if piece.is_closed]
        has_open_text = len(closed) < len(pieces)
        for count, (piece, following) in enumerate(pairwise(closed), 1):
            if may_go_on and self._has_detector and window.spoken(piece.end, following.start) >= _MIN_SKIPPED_STEPS:
                closed, goes_on = closed[:count], True
                break
        reached = closed[-1].end if closed else 0
        goes_on = 0 < reached < window.steps and (goes_on or has_open_text or self._has_speech_after(window, reached))
        faults: list[Flag] = ["repetition"] if output.repeats else []
        if goes_on and may_go_on:
            reached = max(window.pause_before(reached), closed[-1].start + 1)
            pieces = [*closed[:-1], closed[-1]._replace(end=reached)]
        elif output.is_cut or (goes_on and not has_open_text):
            faults.append("length")
        yield from self._add(window, output, pieces, faults, into)
        into.warnings += [f"The text {self._span(window)} {_FAULTS[fault]}; check it." for fault in faults]
        return reached if goes_on and may_go_on else None

    def _add(
        self, window: Window, output: Output, pieces: list[_Piece], faults: list[Flag], into: Transcript
    ) -> Pass[None]:
        """A segment for each piece. One that spans a long pause is parted there, by the times of its words."""
        whisper, starts = self._whisper, None
        for piece in pieces:
            start, end = window.trimmed(piece.start, piece.end, self._slack(output, piece))
            pauses = [at for at in window.joins if window.times[at] - window.times[at - 1] > _MAX_PAUSE_STEPS]
            sides = list(pairwise([start, *(at for at in pauses if start < at < end and whisper.has_timestamps), end]))
            if sides[1:] and not whisper.can_align:
                for side in sides:
                    yield from self.transcribe(window.part(*side), output.guess.language, into, may_split=False)
                continue
            if not starts and (whisper.aligns or sides[1:]):
                starts = yield from whisper.align(window, output)
            timed = words.timed(whisper, window, output.tokens, piece.first, piece.last, starts) if starts else []
            for part, spoken in _parted(piece, sides, timed):
                into.segments.append(segment := self._segment(window, output, part, faults))
                if whisper.aligns:
                    segment.words = [self._word(window, output, each) for each in spoken]
                    segment.start, segment.end = segment.words[0].start, segment.words[-1].end

    def _has_speech_after(self, window: Window, reached: int) -> bool:
        """A second of it, or a whole stretch however short."""
        covered = window.trimmed(0, reached, (0, _SLACK_STEPS))[1]
        return window.spoken(reached) >= _MIN_LEFT_STEPS or any(join >= covered for join in window.joins)

    def _slack(self, output: Output, piece: _Piece) -> tuple[int, int]:
        """A timestamp at the end of a sentence most likely means the pause nearby, even half a second off."""
        before, until = (self._whisper.text(output.tokens[:at]) for at in (piece.first, piece.last))
        start, end = (_SENTENCE_SLACK_STEPS if SENTENCE_END.search(each) else _SLACK_STEPS for each in (before, until))
        return start, end

    def _pieces(self, window: Window, output: Output) -> list[_Piece]:
        """Those that have text. Only the last may lack its closing timestamp."""
        tokens, pieces, first = output.tokens, [], 0
        stamps = self._whisper.speech.timestamp_ids if self._whisper.has_timestamps else range(0)
        for last, token in enumerate(tokens, 1):
            is_closed = token in stamps and last - first > 1
            if is_closed or last == len(tokens):
                start = min(tokens[first] - stamps.start, window.steps) if tokens[first] in stamps else 0
                end = min(token - stamps.start, window.steps) if is_closed else window.steps
                if self._whisper.text(tokens[first:last]).strip():
                    pieces.append(_Piece(first, last, start, end, is_closed))
                first = last
        return pieces

    def _segment(self, window: Window, output: Output, piece: _Piece, faults: list[Flag]) -> Segment:
        start, end = self._seconds(window, piece.start, piece.end)
        tokens = output.tokens[piece.first : piece.last]
        return Segment(
            start=start,
            end=end,
            text=self._whisper.text(tokens),
            token_ids=tokens,
            flags=faults,
            language=languages.parse(output.guess.language).tag,
            window_start=self._seconds(window, 0, 0)[0],
            avg_logprob=round(fmean(output.log_probs[piece.first : piece.last]), 4),
            no_speech_prob=round(output.no_speech, 4),
            temperature=output.temperature,
        )

    def _word(self, window: Window, output: Output, word: words.Timed) -> Word:
        start, end = self._seconds(window, word.start, word.end)
        probability = round(fmean(map(exp, output.log_probs[word.first : word.last])), 4)
        return Word(text=word.text, start=start, end=end, probability=probability)

    def _seconds(self, window: Window, first: int, last: int) -> list[float]:
        return [round(sample / self._whisper.audio.sample_rate, 3) for sample in window.place(first, last)]

    def _span(self, window: Window) -> str:
        return "from {} to {}".format(*map(clock, self._seconds(window, 0, window.steps)))


def _parted(
    piece: _Piece, sides: list[tuple[int, int]], timed: list[words.Timed]
) -> list[tuple[_Piece, list[words.Timed]]]:
    """The piece's part on each of these spans of steps that has some of its words, with those words."""

    def side_of(word: words.Timed) -> tuple[int, int]:
        return next((side for side in sides if word.start < side[1]), sides[-1])

    groups = [(side, list(group)) for side, group in groupby(timed, side_of)] or [(sides[0], [])]
    edges = pairwise([piece.first, *(group[0].first for _, group in groups[1:]), piece.last])
    return [
        (_Piece(*tokens, *side, piece.is_closed), group) for tokens, (side, group) in zip(edges, groups, strict=True)
    ]
