"""Which pool a job lands in, what is recorded when, and what is freed with a pool."""

import os
import shutil

import pytest

from seqserve.contracts.messages import PLACEHOLDER, Generated, GenerateJob, Search
from seqserve.engine.sources import synthetic
from seqserve.engine.static.check import check
from seqserve.engine.static.engine import StaticEngine
from seqserve.runtimes.replay import Recorder
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Manifest
from seqserve.worker.static import default_searches
from tests.engine.test_batching import source, steady
from tests.support import static, whisper
from tests.support.checkpoints import exported
from tests.support.engine import answers, engine, reports

SMALL = static.CPU_SIZES._replace(rows=12, slots=6)


class Counting(Recorder):
    """It counts what would be recorded, and runs it as it is."""

    def __init__(self):
        super().__init__("cpu", on=True)
        self.count = 0

    def record(self, function):
        self.count += 1
        return function


def loaded(folder, searches, budget=1 << 30):
    model = static.new_model(folder, recorder=Counting())
    running = StaticEngine(model, budget, sizes=SMALL, searches=searches)
    running.warm()
    warmed = list(running._pools)
    check(running, model)
    assert len(warmed) == len(searches) and all(pool in running._pools for pool in warmed)
    return running, model.recorder


def first_steps(running, jobs):
    for job in jobs:
        running.add(job)
    seen = [running.step() for _ in range(3)]
    assert all(isinstance(answer, Generated) for report in seen for answer in report.answers)
    assert sum(len(report.started) for report in seen) == len(jobs)


@pytest.mark.parametrize(
    "searches",
    [
        [Search(400)],
        [Search(num_beams=2, no_repeat_ngram_size=3)],
        [Search(do_sample=True)],
        [Search(num_beams=2), Search(500, num_beams=2)],
    ],
)
def test_default_jobs_record_nothing_after_the_load(searches):
    running, recorder = loaded(exported("t5", "torchscript"), searches)
    recorded, pools = recorder.count, set(running._pools)
    first_steps(running, [GenerateJob(n, source(9), searches[n % len(searches)]) for n in range(5)])
    assert (recorder.count, set(running._pools)) == (recorded, pools)


def test_speech_of_any_length_lands_in_the_warm_pool():
    model = static.new_model(whisper.exported(), recorder=Counting(), max_target_tokens=448)
    running = StaticEngine(model, 1 << 30, sizes=SMALL, searches=[Search(256)])
    [demand] = running.default_demands
    assert demand.kind.target == 448
    assert {model.kind(1, model.manifest.max_source_tokens, cap, 0) for cap in (2, 259, 447)} == {demand.kind}


def test_a_window_of_speech_records_nothing_after_the_load():
    manifest = Manifest.read(folder := whisper.exported(format="torchscript"))
    running, recorder = loaded(folder, default_searches(ModelConfig(), manifest))
    recorded = recorder.count
    window = synthetic([0] * manifest.max_source_tokens, manifest)
    first_steps(
        running,
        [
            GenerateJob(
                n, window, Search(40), prefix=[PLACEHOLDER], processors=manifest.generation.processors, scores=True
            )
            for n in range(3)
        ],
    )
    assert recorder.count == recorded


def test_the_check_runs_in_the_warm_pool_and_does_not_evict_it_from_a_small_budget():
    model = static.new_model(exported("t5"), recorder=Counting())
    running = StaticEngine(model, 12_000_000, searches=[Search(400, num_beams=2)])
    running.warm()
    [pool], admitted = running._pools, []
    admit = pool.admit
    pool.admit = lambda parts, encoder: (admitted.extend(parts), admit(parts, encoder))
    model.recorder.on = False  # one round is enough
    model.manifest = model.manifest.model_copy(update={"probes": model.manifest.probes * 8})
    check(running, model)
    assert admitted and pool in running._pools


def test_default_searches_follow_the_checkpoint_and_model_yaml():
    manifest = Manifest.read(exported("marian"))
    defaults = manifest.generation.defaults.model_validate({"num_beams": 4, "max_new_tokens": 511})
    manifest = manifest.model_copy(update={"generation": manifest.generation.model_copy(update={"defaults": defaults})})
    assert default_searches(ModelConfig(), manifest) == [Search(256, num_beams=4), Search(511, num_beams=4)]
    sampling = ModelConfig(defaults={"do_sample": True, "max_new_tokens": 300})
    assert set(default_searches(sampling, manifest)) == {Search(300, do_sample=True)}


def test_a_sampled_job_takes_a_pool_of_its_own():
    running = static.engine(exported("t5"))
    first_steps(running, [steady(0, 9), steady(1, 9, do_sample=True), steady(2, 9)])
    held = [sorted(part.progress.job.id for part in pool.parts.values()) for pool in running._pools]
    assert sorted(held) == [[0, 2], [1]]


def test_a_pool_that_is_made_on_first_use_records_its_largest_step_first():
    model, sizes = static.new_model(exported("t5"), recorder=Counting()), []
    bind = model.step.bind
    model.step.bind = lambda inputs, outputs: sizes.append(len(inputs["tokens"])) or bind(inputs, outputs)
    jobs = [steady(n, 5, num_beams=2) for n in range(2)]
    assert answers(StaticEngine(model, 1 << 30), jobs, apart=2) == answers(engine(exported("t5")), jobs)
    assert sizes == [16, 1, 2]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_onnx_runtime_is_opened_again_to_free_dead_graphs_and_no_job_notices(tmp_path, monkeypatch, is_replaced):
    monkeypatch.setattr("seqserve.runtimes.bound._MAX_DEAD_RECORDINGS", 2)
    folder = shutil.copytree(exported("t5"), tmp_path / "1")
    model = static.new_model(folder, recorder=Counting())
    running, first = StaticEngine(model, 1 << 30), model.step._session
    if is_replaced:
        os.utime(folder / model.manifest.static.step, ns=(0, 0))
    long, short = steady(99, 30, num_beams=2), [steady(n, 3) for n in range(40)]
    seen = [*reports(running, [steady(98, 3)])]
    running.add(long)
    seen += [running.step() for _ in range(3)]
    seen += reports(running, short)  # their pool is outgrown while the long job runs
    found = {answer.id: answer for report in seen for answer in report.answers}
    assert found == answers(engine(exported("t5")), [steady(98, 3), long, *short])
    assert (model.step._session is first) == is_replaced
