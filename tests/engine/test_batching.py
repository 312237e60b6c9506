"""Jobs share a worker without changing, delaying or failing each other."""

import random
import threading

import numpy as np
import pytest
from msgspec.structs import replace

from seqserve.contracts.context import RequestContext
from seqserve.contracts.messages import Failed, Generated, GenerateJob, ScoreJob, Search
from seqserve.engine import probes
from seqserve.engine.dynamic.background_encoder import BackgroundEncoder
from seqserve.engine.dynamic.batch import Batch
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.engine.dynamic.search import searcher_for
from seqserve.runtimes.graph import OutOfMemory
from seqserve.store.manifest import Manifest
from tests.support.checkpoints import exported
from tests.support.engine import answers, decoder, engine, new_decoder, reports

BATCH = RequestContext(priority="batch")
SEARCHES = [
    Search(40),
    Search(70, min_new_tokens=60, repetition_penalty=1.3),
    Search(20, num_beams=4, num_return_sequences=4),
    Search(20, num_beams=2),
    Search(20, num_beams=7, no_repeat_ngram_size=2),
    Search(20, do_sample=True, top_p=0.9, num_return_sequences=3),
    Search(20, do_sample=True, top_k=0),
]


def source(length, seed=0):
    return random.Random(seed).choices(range(5, 90), k=length)


def mixed_jobs():
    lengths = [1, 2, 5, 9, 17, 33, 40, 64, 100, 300]
    jobs = [
        GenerateJob(i, source(lengths[i % len(lengths)], i), SEARCHES[i % len(SEARCHES)], seed=i, scores=True)
        for i in range(30)
    ]
    return [*jobs, ScoreJob(30, source(7), source(12))]


def steady(job_id, steps, length=8, **options):
    return GenerateJob(job_id, source(length, job_id), Search(steps, steps, **options))


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart"])
def test_an_answer_is_the_same_to_the_bit_alone_and_in_a_busy_batch(family, precision):
    folder = exported(family, precision=precision)
    alone = {job.id: answers(engine(folder), [job])[job.id] for job in mixed_jobs()}
    assert not any(isinstance(answer, Failed) for answer in alone.values())
    for apart in (0, 3):
        assert answers(engine(folder), mixed_jobs(), apart) == alone


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_the_standard_form_gives_the_tokens_of_the_fused_one(family):
    def tokens(form, **options):
        found = answers(engine(exported(family), form, **options), mixed_jobs()[:-1], apart=1)
        return {job_id: [each.tokens for each in answer.hypotheses] for job_id, answer in found.items()}

    assert tokens(1) == tokens(1, torch_tensors=True) == tokens(0)


def test_no_kind_of_search_waits_for_another_to_end(either):
    running = either("t5")
    for job in (steady(0, 60), steady(1, 60, num_beams=4), steady(2, 60, length=500)):
        running.add(job)
        running.step()
    late = [steady(3, 5), steady(4, 5, num_beams=4), steady(5, 5, num_beams=3), steady(6, 5, do_sample=True)]
    assert set(list(answers(running, late))[:4]) == {3, 4, 5, 6}


def test_a_cancelled_job_frees_its_rows_at_once_and_is_not_answered(either):
    running, kept = either("t5"), steady(2, 30, num_beams=4)
    for job in (steady(1, 30, num_beams=4), kept):
        running.add(job)
    assert running.step().active_rows == 8
    running.add(steady(3, 30))
    running.cancel(1)
    running.cancel(3)
    assert running.step().active_rows == 4
    assert answers(running) == answers(either("t5"), [kept])


def test_articles_and_sentences_share_a_worker_inside_its_budget():
    jobs = [steady(i, 20, length=500 if i % 5 == 0 else 10, num_beams=1 + i % 2) for i in range(40)]
    budget = 600_000
    assert max(report.state_bytes for report in reports(engine(exported("t5")), jobs)) > budget
    seen = list(reports(engine(exported("t5"), state_bytes=budget), jobs))
    assert max(report.state_bytes for report in seen) <= budget
    assert {each.id: each for report in seen for each in report.answers} == answers(engine(exported("t5")), jobs)


def test_an_input_that_can_never_fit_is_too_large_and_the_rest_are_served():
    found = answers(engine(exported("t5"), state_bytes=60_000), [steady(0, 5), steady(1, 5, length=500), steady(2, 5)])
    assert found[1].code == "too_large"
    assert isinstance(found[0], Generated)
    assert isinstance(found[2], Generated)


@pytest.mark.parametrize("bad", [GenerateJob(99, [10**6], Search()), ScoreJob(99, [5], [6, 10**6, 7])])
def test_a_job_that_breaks_the_model_fails_alone(either, bad):
    good = [steady(i, 10) for i in range(4)]
    found = answers(either("t5"), [*good[:2], bad, *good[2:]])
    assert isinstance(found.pop(99), Failed)
    assert found == answers(either("t5"), good)


def test_running_out_of_device_memory_shrinks_the_batch_for_a_time(monkeypatch):
    monkeypatch.setattr("seqserve.engine.limit._INITIAL_BACKOFF_STEPS", 20)
    folder = exported("t5")
    manifest = Manifest.read(folder)
    small = new_decoder(folder)
    run = small.step.run

    def limited(inputs, into):
        if len(inputs["tokens"]) > 5:
            raise OutOfMemory("Failed to allocate memory")
        return run(inputs, into)

    small.step.run = limited
    good = [steady(i, 10) for i in range(20)]
    running = ContinuousEngine(small, manifest.generation, 1 << 30)
    found = answers(running, [*good, steady(99, 10, num_beams=8)])
    assert found.pop(99).code == "too_large"
    assert found == answers(engine(folder), good)
    small.step.run = run
    assert max(report.batch_size for report in reports(running, [steady(i, 50) for i in range(60)])) > 16


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_probes_tell_a_model_from_a_changed_one(precision):
    folder = exported("bart", precision=precision)
    manifest = Manifest.read(folder)
    assert [probes.check(decoder(folder, form), manifest) for form in (0, 1)] == [None, None]
    for probe in manifest.probes:
        probe.log_probs = (np.array(probe.log_probs) - 2).tolist()
    assert "off by" in probes.check(decoder(folder), manifest)


def test_a_narrow_job_overtakes_wide_ones_that_wait_for_memory_and_steps_more_often():
    folder, wide = exported("t5"), [steady(job_id, 60, num_beams=16) for job_id in range(4)]
    one_wide = Batch(decoder(folder, 0), 16, None).reserved([searcher_for(wide[0], Manifest.read(folder).generation)])
    running = engine(folder, state_bytes=int(one_wide * 1.5))
    for job in wide:
        running.add(job)
    assert [running.step().batch_size for _ in range(5)] == [16] * 5
    running.add(steady(9, 20))
    sizes = []
    while not (report := running.step()).answers:
        sizes.append(report.batch_size)
    assert report.answers[0].id == 9
    assert 2 <= sizes.count(16) <= 10
    assert answers(running).keys() == {0, 1, 2, 3}


def test_a_long_source_of_a_document_is_encoded_after_a_lone_sentence_but_is_not_starved():
    def order(lone_steps):
        running, long = engine(exported("t5")), steady(1, 2, length=500)
        long.context = BATCH
        running.add(steady(0, lone_steps))
        running.step()
        return [answer.id for report in reports(running, [long]) for answer in report.answers]

    assert (order(40), order(400)) == ([0, 1], [1, 0])


def test_an_interactive_job_starts_before_earlier_batch_jobs_and_ends_first():
    earlier = [replace(steady(number, 10), context=BATCH) for number in range(40)]
    found = list(reports(engine(exported("t5")), [*earlier, steady(40, 30)]))
    assert found[0].started == [40]
    assert next(answer.id for report in found for answer in report.answers) == 40


def with_background_encoder(model):
    return ContinuousEngine(
        model, Manifest.read(exported("t5")).generation, 1 << 30, background_encoder=BackgroundEncoder()
    )


def long_bulk(count):
    return [GenerateJob(n, source(600 + n, n), SEARCHES[n % 3], scores=True, context=BATCH) for n in range(count)]


@pytest.mark.parametrize("form", [0, -1, "native"])
def test_sources_that_are_encoded_in_the_background_give_the_same_answers(form):
    jobs = [*long_bulk(4), *(steady(number, 9) for number in range(4, 12))]
    found = answers(with_background_encoder(decoder(exported("t5"), form)), jobs, apart=2)
    expected = answers(engine(exported("t5"), form), jobs)
    assert {n: each.hypotheses[0].tokens for n, each in found.items()} == {
        n: each.hypotheses[0].tokens for n, each in expected.items()
    }


@pytest.mark.parametrize("end", ["answer", "cancel", "fault"])
def test_a_lone_job_is_served_during_a_long_pass_however_that_ends(monkeypatch, end):
    model, may_go_on = new_decoder(exported("t5")), threading.Event()
    run = model.encode.run

    def held_up(inputs):
        if inputs["lengths"][0] == 600:
            assert may_go_on.wait(60)
            assert end != "fault", "the pass broke"
        return run(inputs)

    monkeypatch.setattr(model.encode, "run", held_up)
    running = with_background_encoder(model)
    steps = reports(running, long_bulk(2))
    assert next(steps).is_waiting
    running.add(steady(2, 5))
    assert next(answer.id for report in steps for answer in report.answers) == 2
    assert next(steps).is_waiting
    if end == "cancel":
        running.cancel(0)
    may_go_on.set()
    first = {"answer": {0: Generated}, "cancel": {}, "fault": {0: Failed}}[end]
    assert {n: type(answer) for n, answer in answers(running).items()} == first | {1: Generated}
