"""The static engine: its families and precisions, its memory, and what a GPU will need of it."""

import sys

import numpy as np
import onnx
import pytest
import torch

from seqserve.contracts.messages import Failed, Generated, GenerateJob, ScoreJob, Search
from seqserve.engine.limit import RowLimit
from seqserve.engine.static.check import check
from seqserve.engine.static.engine import StaticEngine
from seqserve.errors import ModelError
from seqserve.export.float16 import shrunk
from seqserve.families import checkpoint as checkpoints
from seqserve.runtimes.graph import OutOfMemory
from seqserve.runtimes.replay import Recorder
from seqserve.store.manifest import Manifest
from tests.engine.test_batching import mixed_jobs, source, steady
from tests.engine.test_search import sources
from tests.support import static, whisper
from tests.support.checkpoints import FAMILIES, checkpoint, exported, reference
from tests.support.engine import answers, engine, reports

FORMATS = ["onnx", "torchscript"]
on_gpu = pytest.param("cuda", marks=pytest.mark.gpu)


def tokens(found):
    return {job_id: [each.tokens for each in answer.hypotheses] for job_id, answer in found.items()}


@pytest.mark.parametrize("place", ["cpu", on_gpu])
@pytest.mark.parametrize(
    ("family", "format"),
    [*((family, "onnx") for family in FAMILIES), *((family, "torchscript") for family in ("t5", "flan-t5", "bart"))],
)
def test_every_family_gives_the_dynamic_engines_tokens(family, format, place):
    searches = [Search(12), Search(12, num_beams=4)]
    jobs = [GenerateJob(n, each, searches[n % 2]) for n, each in enumerate(sources(family))]
    found = answers(static.engine(exported(family, format), place), jobs, apart=1)
    assert tokens(found) == tokens(answers(engine(exported(family)), jobs))


@pytest.mark.parametrize("place", ["imitated", on_gpu])
@pytest.mark.parametrize("format", FORMATS)
def test_replays_give_mixed_searches_and_seeds_the_dynamic_engines_tokens(format, place):
    jobs = [job for job in mixed_jobs()[:14] if job.search.max_new_tokens <= 40]
    jobs.append(
        GenerateJob(40, source(9), Search(12, 12, num_beams=2), prefix=[8, 9], banned=[[n, 9] for n in range(90)])
    )
    found = answers(static.engine(exported("t5", format), place), jobs, apart=1)
    assert tokens(found) == tokens(answers(engine(exported("t5")), jobs))


@pytest.mark.parametrize("place", ["cpu", on_gpu])
@pytest.mark.parametrize(("family", "format"), [("t5", "torchscript"), ("flan-t5", "onnx"), ("bart", "onnx")])
def test_float16_scores_close_to_transformers(family, format, place):
    text, target = sources(family)[:2]
    logits = reference(family)[0](torch.tensor([text]), labels=torch.tensor([target])).logits[0].detach()
    found = answers(static.engine(exported(family, format, "float16"), place), [ScoreJob(0, text, target)])
    np.testing.assert_allclose(found[0].log_probs, logits.log_softmax(1)[range(len(target)), target], atol=0.15)


def test_a_residual_stream_past_the_range_of_float16_is_brought_inside_it(tmp_path):
    from seqserve.export.torchscript.static import emit

    model, folder = checkpoints.read(checkpoint("t5")), exported("t5", "torchscript", "float16")
    for layer in model.decoder.layers:
        layer.feed_forward.down.weight = layer.feed_forward.down.weight * 2**17

    def scored(model, precision):
        graphs = emit(model, tmp_path, getattr(torch, precision))
        Manifest.read(folder).model_copy(update={"static": graphs, "precision": precision}).write(tmp_path)
        return answers(StaticEngine(static.new_model(tmp_path), 1 << 28), [ScoreJob(0, source(5), source(6))])[0]

    assert scored(shrunk(model), "float16").log_probs == pytest.approx(scored(model, "float32").log_probs, abs=0.15)
    assert "NaN" in scored(model, "float16").message


@pytest.mark.parametrize("place", ["cpu", on_gpu])
@pytest.mark.parametrize("num_beams", [1, 3])
def test_an_overflow_fails_its_request_and_neither_its_neighbours_nor_its_slots_next_job(place, num_beams):
    folder = exported("t5", "torchscript")
    model = static.new_model(folder, place)
    for weights in model.encode._module.buffers():
        if len(weights) == model.source_vocabulary_size:
            weights[4] = torch.inf
    running, good = StaticEngine(model, 1 << 28), [steady(n, 6, length=3, num_beams=num_beams) for n in range(3)]
    bad = GenerateJob(9, [7, 4] * 30, Search(40, 40, num_beams=num_beams))
    found = answers(running, [bad, good[0]])
    assert "NaN" in found.pop(9).message
    running.add(bad)
    running.step()
    running.cancel(9)  # before the host has seen it fail
    assert tokens(found | answers(running, good[1:])) == tokens(answers(engine(folder), good))


@pytest.mark.parametrize(
    "job",
    [
        GenerateJob(0, [5, -1], Search()),
        GenerateJob(0, [5], Search(), prefix=[10**6]),
        GenerateJob(0, [5], Search(), start=10**6),
        GenerateJob(0, [5], Search(), banned=[[10**6]]),
        GenerateJob(0, [5] * 513, Search()),
        GenerateJob(0, [5], Search(512), prefix=[6]),
        ScoreJob(0, [5], [6], others=[[]]),
    ],
)
def test_nothing_that_would_index_outside_a_table_reaches_the_device(job):
    [report] = reports(static.engine(exported("bart")), [job])
    assert (report.answers[0].code, report.batch_size) == ("invalid_request", 0)


def test_pools_of_many_kinds_take_turns_inside_the_budget():
    jobs = [steady(n, 5, length=200 if n % 5 == 0 else 10, num_beams=1 + n % 3) for n in range(20)]
    budget = 2_500_000
    seen = list(reports(static.engine(exported("t5"), state_bytes=budget), [*jobs, steady(99, 5, num_beams=16)]))
    assert budget / 2 < max(report.state_bytes for report in seen) <= budget
    found = {each.id: each for report in seen for each in report.answers}
    assert found.pop(99).code == "too_large"
    assert found == answers(engine(exported("t5")), jobs)


def test_a_pool_grows_with_its_backlog_and_the_capacity_follows_the_budget():
    running = static.engine(exported("t5"))
    running.add(steady(0, 12))
    first = running.step().state_bytes
    seen = list(reports(running, [steady(n, 12) for n in range(1, 64)]))
    assert max(report.batch_size for report in seen) == 64 and seen[-1].state_bytes > 2 * first
    assert static.engine(exported("t5"), state_bytes=2_500_000).capacity < 64 < running.capacity


def test_pools_shrink_when_the_device_runs_out_of_memory_and_grow_again(monkeypatch):
    monkeypatch.setattr("seqserve.engine.limit._INITIAL_BACKOFF_STEPS", 20)
    model, room = static.new_model(exported("t5")), [5]
    bind = model.step.bind

    def limited(inputs, outputs):
        if inputs["tokens"].numel() > room[0]:
            raise OutOfMemory("Failed to allocate memory")
        return bind(inputs, outputs)

    model.step.bind = limited
    running, good = StaticEngine(model, 1 << 30), [steady(n, 4) for n in range(20)]
    assert answers(running, good) == answers(engine(exported("t5")), good)
    assert answers(running, [steady(99, 4, num_beams=8)])[99].code == "too_large"
    room[0] = 1000
    assert max(report.batch_size for report in reports(running, [steady(n, 20) for n in range(100)])) > 16


def test_a_row_limit_waits_longer_after_each_relapse():
    limit, waits = RowLimit(64), []
    for _ in range(3):
        limit.halve(64)
        assert limit.rows == 32
        waits.append(next(step for step in range(1, 10_000) if limit.succeeded() or limit.rows == 64))
    assert waits == [256, 512, 1024]


@pytest.mark.parametrize("fault", ["nothing", "a replay reads freed memory", "large batches", "beams"])
def test_the_check_finds_what_goes_wrong_only_in_some_recordings(fault):
    model, calls = static.new_model(exported("bart"), recorder=Recorder("cpu")), []
    model.recorder.on, model.recorder.record = True, lambda function: function
    bind = model.step.bind

    def faulty(inputs, outputs):
        run, (slots, width) = bind(inputs, outputs), inputs["tokens"].shape

        def faulty_run():
            calls.append(slots)
            if fault == "beams" and width > 1:
                inputs["visible"].fill_(True)
            run()
            is_late = slots <= 3 and max(calls) > 3  # in the second round
            if (fault == "large batches" and slots > 3) or (fault.startswith("a replay") and is_late):
                outputs["logits"].mul_(0.9)

        return faulty_run

    model.step.bind = faulty
    running = StaticEngine(model, 1 << 30, searches=[Search(num_beams=3)])
    if fault == "nothing":
        check(running, model)
        assert isinstance(answers(running, [steady(0, 3)])[0], Generated)
    else:
        with pytest.raises(ModelError, match="wrong answers"):
            check(running, model)


class OnMeta(Recorder):
    """The meta device has no values, so to read one raises. A tensor from the host shows in the trace."""

    def __init__(self):
        super().__init__("meta", on=True)
        self.traces = []

    def record(self, function):
        def run():
            with static.Trace() as trace:
                function()
            self.traces.append(trace.calls)

        return run

    def download(self, tensors):
        return lambda: [np.ones(tensor.shape) for tensor in tensors]  # every slot is still running


@pytest.mark.parametrize("family", ["t5", "bart", "whisper"])
def test_no_recorded_function_reads_or_uploads_a_host_value(family):
    from seqserve.engine.probes import source_of

    folder = whisper.exported(family, "torchscript") if family == "whisper" else exported(family, "torchscript")
    model = static.new_model(folder, recorder=(recorder := OnMeta()))
    running, text = StaticEngine(model, 1 << 30), source_of(model.manifest.probes[0], model.manifest)
    extras = [{}, {"repetition_penalty": 2.0}, {"do_sample": True}]
    for number, options in enumerate(extras if family == "t5" else extras[:1]):
        for beams in (1, 2):
            running.add(GenerateJob(10 * number + beams, text, Search(8, num_beams=beams, **options)))
        assert not running.step().answers
    assert len(recorder.traces) >= 8
    for operator, *rest in (call for trace in recorder.traces for call in trace):
        leaves = torch.utils._pytree.tree_leaves(rest)
        assert all(each.is_meta for each in leaves if isinstance(each, torch.Tensor)), operator


@pytest.mark.parametrize("family", ["flan-t5", "bart", "marian", "whisper"])
def test_no_onnx_node_takes_a_shape_from_a_value(family):
    folder = whisper.exported() if family == "whisper" else exported(family)
    shapeless = {"Add", "Sub", "Mul", "Clip", "Where", "Gather", "MatMul", "Conv", "Transpose", "Attention"}
    shapeless |= {"TensorScatter", "RMSNormalization", "LayerNormalization", "Relu", "Gelu", "Sigmoid"}
    for name in ("encode", "step"):
        onnx.checker.check_model(path := folder / f"{name}.static.onnx", full_check=True)
        graph = onnx.load(path, load_external_data=False).graph
        constants = {each.name for each in graph.initializer}
        for node in graph.node:
            assert node.op_type in shapeless or set(node.input[1:]) <= constants, node.name
            assert node.op_type in shapeless | {"Unsqueeze", "Split", "Concat"}, node.name


def test_bound_addresses_never_change_and_later_jobs_bind_nothing_new():
    model, bound = static.new_model(exported("t5"), "imitated"), []
    for graph in (model.encode, model.step):

        def spy(inputs, outputs, bind=graph.bind):
            bound.extend((each, each.data_ptr(), each.shape) for each in (*inputs.values(), *outputs.values()))
            return bind(inputs, outputs)

        graph.bind = spy
    running = StaticEngine(model, 1 << 30, sizes=static.CPU_SIZES._replace(rows=12), searches=[Search(num_beams=2)])
    running.warm()
    warm = len(bound)
    found = answers(running, [steady(n, 2 + n % 4, length=1 + 9 * n, num_beams=2) for n in range(14)])
    assert not any(isinstance(answer, Failed) for answer in found.values())
    assert len(bound) == warm
    assert all((tensor.data_ptr(), tensor.shape) == (address, shape) for tensor, address, shape in bound)


@pytest.mark.parametrize("num_beams", [1, 2])
def test_the_python_calls_in_a_step_do_not_grow_with_the_slots(num_beams):
    def calls(count):
        running, events = static.engine(exported("t5")), []
        for number in range(count):
            running.add(steady(number, 20, num_beams=num_beams))
        for _ in range(4):
            running.step()
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            rows = running.step().batch_size
        finally:
            sys.setprofile(None)
        assert rows == count * num_beams
        return len(events)

    assert calls(32) == calls(2)
