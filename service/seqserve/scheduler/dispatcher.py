"""Moves one version's jobs from its queue to its workers and their answers back, whichever workers die."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from functools import partial

from seqserve.contracts.messages import Answer, Failed, Generated, Job, Report, Scored, Tokens, Work
from seqserve.contracts.settings import Settings
from seqserve.scheduler.activity import Activity
from seqserve.scheduler.process import Worker
from seqserve.scheduler.queue import Queue, QueuedJob, Ticket, source_length
from seqserve.telemetry.metrics import VersionMetrics

# A full worker takes extra rows of requests that hold few, so that none waits for a document's jobs to end.
_EXTRA_ROWS = 0.5  # of its capacity; as many again for callers beside another's crowd
_FEW_ROWS = 0.125  # the same, for one request
_QUEUE_PER_ROW = 2  # unless its limit is stated, the queue holds this many segments for each row of the workers
_SLOW_STEP = 1.0  # seconds after which a worker gets no more jobs until it reports
_RUN_ALONE, _GIVE_UP = 2, 3  # strikes; a death is one and a hang two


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
        tasks, worker.tasks = list(worker.tasks.values()), {}
        was_alone = not worker.shared
        for task in reversed(tasks):  # of suspects the oldest runs last, as the likeliest to have caused a hang
            if task.job.id not in task.ticket.running:
                continue
            task.streamed = 0
            task.strikes += 1 if not worker.hung else _GIVE_UP if was_alone else _RUN_ALONE
            if task.strikes >= _GIVE_UP and was_alone:
                fault = f"ran for over {self._hang_timeout:g} s on" if worker.hung else "crashed repeatedly on"
                self._deliver(task, Failed(task.job.id, "internal", f"The model {fault} this input; do not resend it."))
            elif task.strikes >= _RUN_ALONE:
                self._suspects.append(task)
            else:
                self.queue.put_back(task)
        self._wake()

    def overdue(self) -> list[Worker]:
        """The workers that have spent too long in one step."""
        now = time.monotonic()
        return [each for each in self.workers if each.busy_since and now - each.busy_since > self._patience(each)]

    def _patience(self, worker: Worker) -> float:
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
            if task := worker.tasks.get(job_id):
                task.ticket.start(report.seconds)
        for tokens in report.streamed:
            if task := worker.tasks.get(tokens.id):
                self._stream(task, tokens.tokens)
        for answer in report.answers:
            if answer.id in worker.tasks:
                task = _release(worker, answer.id)
                self.answered += 1
                task.ticket.start(report.seconds)
                self._deliver(task, answer)
        report.answers = []  # the report is kept for its figures, and an answer may be large
        worker.shared = len(worker.tasks) > 1
        worker.abandoned = not worker.tasks and bool(report.active_rows)
        worker.busy_since = time.monotonic() if worker.tasks or report.active_rows else None
        self._activity.note(worker, worker.busy_since is not None)
        if self.queue.depth or self._suspects or worker.leaving or worker.reserved:
            self._dispatch()
        elif worker.busy_since is None:
            self._activity.announce()

    def _stream(self, task: QueuedJob, tokens: list[int]) -> None:
        """After a restart a job repeats itself, and the client is given only what is new."""
        repeated = task.sent[task.streamed : task.streamed + len(tokens)]
        task.streamed += len(tokens)
        if tokens[: len(repeated)] != repeated:
            self.queue.cancel(task.ticket, [task.job.id])
            task.ticket.receiver.receive(_diverged(task))
        elif new := tokens[len(repeated) :]:
            task.sent += new
            task.ticket.receiver.receive(Tokens(task.job.id, new))

    def _deliver(self, task: QueuedJob, answer: Answer) -> None:
        task.ticket.release(answer.id)
        if task.sent and isinstance(answer, Generated) and answer.hypotheses[0].tokens[: len(task.sent)] != task.sent:
            answer = _diverged(task)
        elif isinstance(answer, Generated | Scored):
            written = sum(len(each.tokens) for each in answer.hypotheses) if isinstance(answer, Generated) else 0
            self._metrics.tokens(source_length(task.job), written)
        task.ticket.progressed = time.monotonic()
        task.ticket.receiver.receive(answer)

    def _withdraw(self, job_ids: Iterable[int]) -> None:
        for worker in self.workers:
            if held := [job_id for job_id in job_ids if job_id in worker.tasks]:
                for job_id in held:
                    _release(worker, job_id)
                worker.abandoned = not worker.tasks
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
            if not worker.tasks:
                worker.reserved = False
                if worker.leaving:
                    worker.kill()
            is_slow = not worker.last.is_waiting and now - (worker.busy_since or now) > _SLOW_STEP
            if not (is_slow or worker.abandoned or worker.leaving or worker.reserved or worker.closed.is_set()):
                available.append(worker)
        given: dict[Worker, list[Job]] = {}
        if self._suspects and available:
            self._isolate(available, given)
        while available:
            worker = min(available, key=_load)
            is_full, _ = _load(worker)
            if task := self.queue.take(partial(_fits_beside, worker) if is_full else None):
                _assign(worker, task, given, is_extra=is_full)
            elif is_full and self.queue.depth:
                available.remove(worker)
            else:
                break
        for worker in given:
            worker.busy_since = worker.busy_since or now
            self._activity.note(worker, True)
        for worker, jobs in given.items():
            self._activity.send(worker, Work(jobs))
        self._activity.announce()

    def _isolate(self, available: list[Worker], given: dict[Worker, list[Job]]) -> None:
        """Let one worker at a time run empty, and give it the next suspect alone."""
        self._suspects = deque(task for task in self._suspects if task.job.id in task.ticket.running)
        if self._suspects and not any(worker.reserved for worker in self.workers):
            worker = min(available, key=_load)
            available.remove(worker)
            if worker.busy_since is None:
                worker.reserved = True
                _assign(worker, self._suspects.popleft(), given)


def _load(worker: Worker) -> tuple[bool, float]:
    """Whether it is full, and the share of its rows that is taken."""
    capacity = max(worker.last.capacity, 1)
    is_full = worker.rows - worker.extra_rows >= capacity or worker.backlog >= worker.last.backlog
    return is_full, worker.rows / capacity


def _fits_beside(worker: Worker, ticket: Ticket) -> bool:
    """Whether a full worker takes the request's next job. A wide one leaves as many rows again for narrow ones."""
    rows, capacity = ticket.waiting[0].job.rows, worker.last.capacity
    taken = worker.favoured_rows if ticket.is_favoured else worker.extra_rows
    has_room = taken + 2 * rows <= max(capacity * _EXTRA_ROWS, 2)
    holds_few = not ticket.rows or ticket.rows + rows <= capacity * _FEW_ROWS
    return has_room and holds_few and not ticket.is_patient and not ticket.is_in_flood


def _assign(worker: Worker, task: QueuedJob, given: dict[Worker, list[Job]], is_extra: bool = False) -> None:
    task.is_extra, task.is_favoured = is_extra, task.ticket.is_favoured
    worker.shared = bool(worker.tasks)
    worker.tasks[task.job.id] = task
    worker.rows += task.job.rows
    worker.extra_rows += task.job.rows * is_extra
    worker.favoured_rows += task.job.rows * task.is_favoured
    if length := source_length(task.job):
        worker.unstarted[task.job.id] = length
        worker.backlog += length
    given.setdefault(worker, []).append(task.job)


def _release(worker: Worker, job_id: int) -> QueuedJob:
    task = worker.tasks.pop(job_id)
    worker.rows -= task.job.rows
    worker.extra_rows -= task.job.rows * task.is_extra
    worker.favoured_rows -= task.job.rows * task.is_favoured
    worker.backlog -= worker.unstarted.pop(job_id, 0)
    return task


def _diverged(task: QueuedJob) -> Failed:
    return Failed(task.job.id, "unavailable", "A worker died and the stream cannot be resumed; send the request again.")
