"""A worker at a GPU's pace, for `benchmarks.overhead`. Python imports this file when its folder is in PYTHONPATH.

The real model answers a source once, and the tokens are kept in the file that REPLAY names. From then on the source
gets them again, after one step of REPLAY_STEP milliseconds for each.
"""

import json
import os
import sys
import time
from pathlib import Path

ROWS, STEP_SECONDS = 512, float(os.environ.get("REPLAY_STEP", 1)) / 1000


class Replay:
    capacity = ROWS

    def __init__(self, engine):
        self.engine, self.file = engine, Path(os.environ["REPLAY"])
        self.known = {tuple(source): tokens for source, tokens in map(json.loads, self.file.read_text().splitlines())}
        self.asked, self.due, self.started, self.steps = {}, {}, [], 0

    @property
    def busy(self):
        return bool(self.due or self.asked)

    def add(self, job):
        if tokens := self.known.get(tuple(job.source)):
            self.due[job.id] = self.steps + len(tokens), tokens
            self.started.append(job.id)
        else:
            self.asked[job.id] = job.source
            self.engine.add(job)

    def step(self, *alone):
        if self.asked:
            report = self.engine.step(*alone)
            with self.file.open("a") as file:
                for answer in report.answers:
                    print(json.dumps([self.asked.pop(answer.id), answer.hypotheses[0].tokens]), file=file)
            return report
        time.sleep(STEP_SECONDS)
        self.steps += 1
        rows, started, self.started = len(self.due), self.started, []
        ended = [job_id for job_id, (step, _) in self.due.items() if step <= self.steps]
        answers = [messages.Generated(each, [messages.Hypothesis(self.due.pop(each)[1], "stop")]) for each in ended]
        return messages.Report(ROWS, answers, started=started, batch_size=rows, active_rows=len(self.due))


if "seqserve.worker.loop" in sys.orig_argv:
    from seqserve.contracts import messages
    from seqserve.worker import loading

    def load(request, real=loading.load):
        engine, loaded = real(request)
        return Replay(engine), loaded

    loading.load = load
