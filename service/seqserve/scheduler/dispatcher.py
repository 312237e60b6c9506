"""Moves one version's jobs from its queue to its workers and their answers back, whichever workers die."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable

from seqserve.admission.shares import Shares
from seqserve.contracts.messages import Answer, Failed, Generated, Job, Report, Scored, Tokens, Work
from seqserve.contracts.settings import Settings
from seqserve.scheduler.activity import Activity
from seqserve.scheduler.process import Worker
from seqserve.scheduler.queue import Queue, QueuedJob, Ticket, source_length
from seqserve.telemetry.metrics import VersionMetrics

# Full workers still take interactive jobs, up to this share of their capacity, so that none waits for long jobs to end.
_INTERACTIVE_SHARE = 0.5
_QUEUE_PER_ROW = 2  # unless its limit is stated, the queue holds this many segments for each row of the workers
_SLOW_STEP_S = 1.0  # after this long in one step, a worker gets no more jobs until it reports
_STRIKES_TO_ISOLATE, _STRIKES_TO_FAIL = 2, 3  # a worker's crash is one strike, and its hang two


class Dispatcher:
    def __init__(self, settings: Settings, metrics: VersionMetrics, activity: Activity) -> None:
        self.queue = Queue(settings.max_queue, self._wake, self._withdraw)
        self.workers: list[Worker] = []
        self.answered = 0
        self._settings = settings
        self._metrics = metrics
        self._activity = activity
        self._hang_timeout = settings.hang_timeout
        self._suspects: deque[QueuedJob] = deque()
        self._interactive_rows = Shares()  # in the workers
        self._is_woken = False

    def add(self, worker: Worker) -> None:
        self.workers.insert(0 if worker.has_spare_threads else len(self.workers), worker)  # the first wins a tie
        if "max_queue" not in self._settings.model_fields_set:
            rows = sum(each.last.capacity for each in self.workers)
            self.queue.limit = max(self._settings.max_queue, _QUEUE_PER_ROW * rows)
        self._wake()

    def dismiss(self, worker: Worker) -> None:
        """Give a worker no more jobs, and end it after its last."""
        worker.leaving = True
        self._wake()

    def remove(self, worker: Worker) -> None:
        """Run a dead worker's jobs again. One that keeps killing workers is isolated, and then fails."""
        self.workers.remove(worker)
        self._activity.note(worker, False)
        held = [self._release(worker, job_id) for job_id in list(worker.jobs)]
        was_alone = not worker.shared
        for queued in reversed(held):  # of suspects the oldest runs last, as the likeliest to have caused a hang
            if queued.job.id not in queued.ticket.running:
                continue
            queued.streamed = 0
            queued.strikes += 1 if not worker.hung else _STRIKES_TO_FAIL if was_alone else _STRIKES_TO_ISOLATE
            if queued.strikes >= _STRIKES_TO_FAIL and was_alone:
                fault = f"ran for over {self._hang_timeout:g} s on" if worker.hung else "crashed repeatedly on"
                self._deliver(
                    queued, Failed(queued.job.id, "internal", f"The model {fault} this input; do not resend it.")
                )
            elif queued.strikes >= _STRIKES_TO_ISOLATE:
                self._suspects.append(queued)
            else:
                self.queue.put_back(queued)
        self._wake()

    def overdue(self) -> list[Worker]:
        """The workers that have spent too long in one step."""
        now = time.monotonic()
        return [each for each in self.workers if each.busy_since and now - each.busy_since > self._step_timeout(each)]

    def _step_timeout(self, worker: Worker) -> float:
        """A step that nobody waits for gets less time, unless its worker is slow to replace."""
        if not worker.abandoned:
            return self._hang_timeout
        return min(max(self._hang_timeout / 6, 2 * (worker.load_seconds or 0)), self._hang_timeout)

    def on_report(self, worker: Worker, report: Report) -> None:
        worker.last = report
        if report.batch_size:
            self._metrics.batch_size.observe(report.batch_size)
            self._metrics.step_duration.observe(report.seconds)
        for job_id in report.started:
            worker.backlog -= worker.unstarted.pop(job_id, 0)
            if queued := worker.jobs.get(job_id):
                queued.ticket.start(report.seconds)
        for tokens in report.streamed:
            if queued := worker.jobs.get(tokens.id):
                self._stream(queued, tokens.tokens)
        for answer in report.answers:
            if answer.id in worker.jobs:
                queued = self._release(worker, answer.id)
                self.answered += 1
                queued.ticket.start(report.seconds)
                self._deliver(queued, answer)
        report.answers = []  # the report is kept for its figures, and an answer may be large
        worker.shared = len(worker.jobs) > 1
        worker.abandoned = not worker.jobs and bool(report.active_rows)
        worker.busy_since = time.monotonic() if worker.jobs or report.active_rows else None
        self._activity.note(worker, worker.busy_since is not None)
        if self.queue.ready or self._suspects or worker.leaving or worker.reserved:
            self._dispatch()
        elif worker.busy_since is None:
            self._activity.announce()

    def _stream(self, queued: QueuedJob, tokens: list[int]) -> None:
        """After a restart a job repeats itself, and the client is given only what is new."""
        repeated = queued.sent[queued.streamed : queued.streamed + len(tokens)]
        queued.streamed += len(tokens)
        if tokens[: len(repeated)] != repeated:
            self.queue.cancel(queued.ticket, [queued.job.id])
            queued.ticket.receiver.receive(_diverged(queued))
        elif new := tokens[len(repeated) :]:
            queued.sent += new
            queued.ticket.receiver.receive(Tokens(queued.job.id, new))

    def _deliver(self, queued: QueuedJob, answer: Answer) -> None:
        queued.ticket.running.pop(answer.id, None)
        if (
            queued.sent
            and isinstance(answer, Generated)
            and answer.hypotheses[0].tokens[: len(queued.sent)] != queued.sent
        ):
            answer = _diverged(queued)
        elif isinstance(answer, Generated | Scored):
            written = sum(len(each.tokens) for each in answer.hypotheses) if isinstance(answer, Generated) else 0
            self._metrics.tokens(source_length(queued.job), written)
        queued.ticket.progressed = time.monotonic()
        queued.ticket.receiver.receive(answer)

    def _withdraw(self, job_ids: Iterable[int]) -> None:
        for worker in self.workers:
            if held := [job_id for job_id in job_ids if job_id in worker.jobs]:
                for job_id in held:
                    self._release(worker, job_id)
                worker.abandoned = not worker.jobs
                self._activity.send(worker, Work(cancelled=held))
        self._wake()

    def _wake(self) -> None:
        """Requests that arrive in one turn of the loop share a message."""
        if not self._is_woken:
            self._is_woken = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._is_woken = False
        now = time.monotonic()
        available = []
        for worker in self.workers:
            if not worker.jobs:
                worker.reserved = False
                if worker.leaving:
                    worker.kill()
            is_slow = not worker.last.is_waiting and now - (worker.busy_since or now) > _SLOW_STEP_S
            if not (is_slow or worker.abandoned or worker.leaving or worker.reserved or worker.closed.is_set()):
                available.append(worker)
        given: dict[Worker, list[Job]] = {}
        if self._suspects and available:
            self._isolate(available, given)
        ready = self.queue.ready
        while available and ready:
            worker = min(available, key=_load) if available[1:] else available[0]
            if not (ticket := self._next_beyond_capacity() if _is_full(worker) else ready.peek()):
                break
            self._assign(worker, self.queue.take(ticket), given)
        for worker in given:
            worker.busy_since = worker.busy_since or now
            self._activity.note(worker, True)
        for worker, jobs in given.items():
            self._activity.send(worker, Work(jobs))
        self._activity.announce()

    def _isolate(self, available: list[Worker], given: dict[Worker, list[Job]]) -> None:
        """Let one worker at a time run empty, and give it the next suspect alone."""
        self._suspects = deque(queued for queued in self._suspects if queued.job.id in queued.ticket.running)
        if self._suspects and not any(worker.reserved for worker in self.workers):
            worker = min(available, key=_load)
            available.remove(worker)
            if worker.busy_since is None:
                worker.reserved = True
                self._assign(worker, self._suspects.popleft(), given)

    def _next_beyond_capacity(self) -> Ticket | None:
        limit = max(int(_INTERACTIVE_SHARE * sum(worker.last.capacity for worker in self.workers)), 2)
        for ticket in self.queue.ready.heads():
            if self._interactive_rows.has_room(ticket.context, ticket.waiting[0].job.rows, limit):
                return ticket
        return None

    def _assign(self, worker: Worker, queued: QueuedJob, given: dict[Worker, list[Job]]) -> None:
        job = queued.job
        worker.shared = bool(worker.jobs)
        worker.jobs[job.id] = queued
        self._count(worker, job, job.rows)
        if length := source_length(job):
            worker.unstarted[job.id] = length
            worker.backlog += length
        given.setdefault(worker, []).append(job)

    def _release(self, worker: Worker, job_id: int) -> QueuedJob:
        queued = worker.jobs.pop(job_id)
        self._count(worker, queued.job, -queued.job.rows)
        worker.backlog -= worker.unstarted.pop(job_id, 0)
        return queued

    def _count(self, worker: Worker, job: Job, rows: int) -> None:
        worker.rows += rows
        if job.context.priority != "batch":
            self._interactive_rows.add(job.context, rows)


def _is_full(worker: Worker) -> bool:
    return worker.rows >= (worker.last.capacity or 1) or worker.backlog >= worker.last.backlog


def _load(worker: Worker) -> tuple[bool, float]:
    return _is_full(worker), worker.rows / (worker.last.capacity or 1)


def _diverged(queued: QueuedJob) -> Failed:
    return Failed(
        queued.job.id, "unavailable", "A worker died and the stream cannot be resumed; send the request again."
    )
