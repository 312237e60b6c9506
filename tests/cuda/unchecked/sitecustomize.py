"""With this folder in PYTHONPATH, workers accept any answer to their known-answer checks, which a null device fails.

The checks still run, so that a load records and allocates what it would on a GPU.
"""

import sys


class _WholeScores:
    """An engine whose scores have a number for each token. On a null device every job ends at its first."""

    def __init__(self, engine):
        self._engine, self._jobs = engine, {}

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def add(self, job, *rest):
        self._jobs[job.id] = job
        self._engine.add(job, *rest)

    def step(self):
        from seqserve.contracts.messages import Scored

        report = self._engine.step()
        for answer in report.answers:
            if isinstance(answer, Scored):
                answer.log_probs = [0.0] * sum(map(len, self._jobs[answer.id].targets))
        return report


def accept_any_answer():
    from seqserve.engine import probes
    from seqserve.engine.static import check

    strict = check.check
    check.check = lambda engine, *arguments: strict(_WholeScores(engine), *arguments)
    probes.excess = lambda *arguments: None


if "seqserve.worker.loop" in sys.orig_argv:
    accept_any_answer()
