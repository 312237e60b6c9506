"""`transcribe`: a recording is decoded a few windows ahead of its answers, and its segments come out in order."""

from collections import Counter, deque
from collections.abc import AsyncIterator
from itertools import islice

from seqserve.audio import cues, stretches, windows
from seqserve.audio.decoding import Recording
from seqserve.audio.detector import SpeechDetector, any_sound
from seqserve.audio.omissions import Omissions
from seqserve.audio.subtitles import clock
from seqserve.contracts.messages import Answer, Job, Loaded, Tokens
from seqserve.contracts.speech import Segment, SegmentDelta, TranscribeReply, TranscribeRequest
from seqserve.errors import InvalidRequest
from seqserve.inference.call import MAX_INTERACTIVE_SEGMENTS, Call, Size
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingModel
from seqserve.inference.run import Run
from seqserve.tasks.task import TEXT_EXPANSION, Task
from seqserve.tasks.transcribe import language
from seqserve.tasks.transcribe.passes import Pass, Whisper
from seqserve.tasks.transcribe.transcriber import Transcriber
from seqserve.text import languages

_ONE_WINDOW, _MANY_WINDOWS = Size(MAX_INTERACTIVE_SEGMENTS), Size(MAX_INTERACTIVE_SEGMENTS + 1)
_LONG_FILE_BYTES = 1 << 20  # taken for many windows before any is read
_MIN_COST_BYTES = 128 << 10  # even the shortest recording takes a whole window
_MIN_OPEN_WINDOWS = 24
_MAX_LISTED_SPANS = 5
_WINDOWS_PER_ROW = 3 / 8  # of the workers' capacity
_WINDOW_BYTES = 12 << 20  # about what one takes, here and in a worker; a large upload leaves room for fewer

_open: set["_Window"] = set()  # of all requests


def window_limit(loaded: Loaded | None, frontends: int) -> int:
    """How many windows a front end prepares ahead, for all requests together. A request may always have two."""
    rows = loaded.capacity * max(loaded.devices, 1) if loaded else 0
    return max(int(rows * _WINDOWS_PER_ROW) // frontends, _MIN_OPEN_WINDOWS)


class _Window:
    """A window on its way. It is written, then revised once its neighbours' languages are known, and then final."""

    def __init__(self, draft: language.Draft, stated: str | None) -> None:
        self.draft, self.is_revised = draft, bool(stated)
        self.running: Pass[None] | None = draft.write(stated)
        self.answers: dict[int, Answer | None] = {}  # to the jobs that it waits for, by id

    def advance(self) -> list[Job]:
        assert self.running
        answers, self.answers = list(filter(None, self.answers.values())), {}
        try:
            return self.running.send(answers) if answers else next(self.running)
        except StopIteration:
            self.running = None
            return []


async def start(request: TranscribeRequest, call: Call) -> AsyncIterator[SegmentDelta | TranscribeReply]:
    """Validate the request and the start of its file. The iterator gives segments if it streams, and the reply last."""
    if request.target_prefix or (request.num_return_sequences or 1) > 1:
        raise InvalidRequest("Speech takes neither target_prefix nor num_return_sequences; see `prompt`.")
    if request.temperature and request.do_sample is None:  # as with Whisper everywhere
        request = request.model_copy(update={"do_sample": True})
    call.resize(_MANY_WINDOWS if len(request.file) > _LONG_FILE_BYTES else _ONE_WINDOW)
    run, model = await call.lease_generating()
    transcription = await call.compute(_Transcription, request, call, run, model)
    await transcription.read_ahead()
    return transcription.events()


class _Transcription:
    def __init__(self, request: TranscribeRequest, call: Call, run: Run, model: GeneratingModel) -> None:
        if not (audio := model.manifest.audio):
            raise InvalidRequest(f"Version {model.version} of {model.name!r} takes text, not sound.")
        self._call, self._run, self._model, self._streams = call, run, model, request.stream
        search = Decoding(request, model, call.settings.max_beams).search
        self._whisper = Whisper(request, model.manifest, model.tokenizer, search)
        self._wants_cues = request.cues
        self._transcriber = Transcriber(self._whisper, request)
        self._stated = language.stated(self._whisper.speech, request.language)
        self._spoken: str | None = None  # the language in which the last final window ended
        self._recording = Recording(request.file, audio.sample_rate, call.settings.max_audio_seconds, request.track)
        step = audio.hop * audio.FRAMES_PER_POSITION
        detect = SpeechDetector(audio.sample_rate, step) if request.vad else any_sound(step)
        self._omissions = Omissions(step)
        chunks = self._omissions.measure(self._recording.read()) if request.vad else self._recording.read()
        self._unread = windows.cut(stretches.find(chunks, detect, step), self._whisper.steps)
        self._window_seconds = self._whisper.steps * step / audio.sample_rate
        self._ahead_in_all = window_limit(run.version.loaded, call.settings.frontends or 1)
        ahead = 2 * self._ahead_in_all // 3
        self._ahead = max(ahead - len(request.file) // _WINDOW_BYTES, ahead // 4)
        self._next: windows.Window | None = None
        self._windows: deque[_Window] = deque()  # in the recording's order
        self._jobs: dict[int, _Window] = {}

    async def read_ahead(self) -> bool:
        """Whether there is another window."""
        while not self._next:
            if not (items := await self._call.compute(self._read)):
                return False
            self._next = items[0]
            self._call.resize(_MANY_WINDOWS if self._recording.duration > self._window_seconds else _ONE_WINDOW)
        return True

    async def events(self) -> AsyncIterator[SegmentDelta | TranscribeReply]:
        segments, warnings = list[Segment](), list[str]()
        try:
            while await self._feed():
                while self._windows and self._windows[0].is_revised and not self._windows[0].running:
                    _open.discard(window := self._windows.popleft())
                    self._spoken = window.draft.last_language or self._spoken
                    warnings += window.draft.transcript.warnings
                    if window.draft.transcript.segments or window.draft.transcript.warnings:
                        self._omissions.exclude(window.draft.window)
                    for segment in window.draft.transcript.segments:
                        if not segments:
                            _drop_leading_space(segment)
                        segments.append(segment)
                        if self._streams:
                            yield SegmentDelta(index=0, **segment.__dict__)
        finally:
            _open.difference_update(self._windows)
        warnings += _left_out(await self._call.compute(self._omissions.spans))
        duration = round(self._recording.duration, 3)
        subtitles = await self._call.compute(cues.cut, segments, duration) if self._wants_cues else []
        yield TranscribeReply(
            model=self._model.name,
            version=self._model.version,
            text="".join(segment.text for segment in segments),
            language=languages.parse(self._stated).tag if self._stated else _main_language(segments),
            duration=duration,
            segments=segments,
            warnings=[*self._recording.warnings, *self._whisper.warnings, *warnings],
            usage=self._call.tokens.usage(),
            cues=subtitles,
        )

    async def _feed(self) -> bool:
        """Revise the first window, start one if there is room, or else take an answer. False once nothing is left."""
        has_room = len(self._windows) < self._ahead and len(_open) < self._ahead_in_all
        first, second = [*islice(self._windows, 2), None, None][:2]
        if first and not first.running and not (second.running if second else await self.read_ahead()):
            first.running = first.draft.revise(self._spoken, second.draft.sure_language if second else None)
            first.is_revised = True
            await self._advance(first)
        elif (has_room or not self._jobs) and await self.read_ahead():
            assert self._next
            draft, self._next = language.Draft(self._whisper, self._transcriber, self._next), None
            self._windows.append(window := _Window(draft, self._stated))
            _open.add(window)
            await self._advance(window)
        elif self._jobs and not isinstance(answer := await self._run.next_event(), Tokens):
            window = self._jobs.pop(answer.id)
            window.answers[answer.id] = answer
            if all(window.answers.values()):
                await self._advance(window)
        return bool(self._windows)

    async def _advance(self, window: _Window) -> None:
        if jobs := await self._call.compute(window.advance):
            self._run.submit(jobs)
            window.answers = dict.fromkeys(job.id for job in jobs)
            self._jobs |= dict.fromkeys(window.answers, window)

    def _read(self) -> list[windows.Window | None]:
        items = list(islice(self._unread, 1))
        self._call.audio_seconds = self._recording.duration
        return items


def _left_out(spans: list[tuple[float, float]]) -> list[str]:
    listed = ", ".join(f"from {clock(start)} to {clock(end)}" for start, end in spans[:_MAX_LISTED_SPANS])
    more = f" and in {len(spans) - _MAX_LISTED_SPANS} more places" * (len(spans) > _MAX_LISTED_SPANS)
    warning = f"Loud sound {listed}{more} was left out as not speech; if it is singing, set `vad` to false."
    return [warning] if spans else []


def _drop_leading_space(segment: Segment) -> None:
    segment.text = segment.text.lstrip()
    for word in segment.words[:1]:
        word.text = word.text.lstrip()


def _main_language(segments: list[Segment]) -> str | None:
    seconds = Counter[str | None]()
    for segment in segments:
        seconds[segment.language] += round(segment.end - segment.start)
    return max(seconds, key=seconds.__getitem__, default=None)


TRANSCRIBE = Task(
    "transcribe",
    "Write down the speech in a sound file of any length, or translate it into English, in timed segments.",
    TranscribeRequest,
    TranscribeReply,
    start,
    "speech",
    {"delta": SegmentDelta},
    body_limit=lambda settings: settings.max_audio_bytes,
    cost=lambda size: max(size // TEXT_EXPANSION, _MIN_COST_BYTES),
)
