"""What a step asks of the device, and that the null device catches what a recording must not do."""

import ctypes
from unittest import mock

import pytest
import torch

from seqserve.contracts.messages import GenerateJob, Search
from seqserve.engine.probes import source_of
from seqserve.engine.static.pool import StaticPool
from seqserve.runtimes.graph import failure
from seqserve.runtimes.replay import Recorder
from seqserve.store.manifest import Manifest
from tests.cuda.build import RUNTIME, real_library
from tests.cuda.card import BUILT, FATAL_ERRORS, Card
from tests.cuda.support import FORMATS, exported, load, process
from tests.support.engine import answers

pytestmark = pytest.mark.cuda

# Kernels and copies in a whole step of the tiny T5, which has two layers, by format and beam width.
# They leave the search 30 when greedy and 90 with four beams.
MOST_KERNELS = {("onnx", 1): 89, ("onnx", 4): 149, ("torchscript", 1): 97, ("torchscript", 4): 157}


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    with process(Card(tmp_path_factory.mktemp("card"))) as call:
        yield call


def job(folder, number=0, **options):
    manifest = Manifest.read(folder)
    return GenerateJob(number, source_of(manifest.probes[0], manifest), Search(20, **options))


def plain_step(folder, width, beside_a_sample=False):
    """The counts of a job's second step. Results are read a step late, so the job still runs."""
    engine = load(folder, defaults={"num_beams": width})
    for _ in range(2):  # what a sample needs is recorded on first use
        for number in range(8):
            engine.add(job(folder, number, num_beams=width))
        if beside_a_sample:
            engine.add(job(folder, 8, do_sample=True))
        assert not engine.step().answers
        with Card.current().counting(names=True) as counts:
            engine.step()
        answers(engine)
    return counts


@pytest.mark.parametrize(("format", "width"), MOST_KERNELS)
def test_a_plain_step_is_three_launches_of_few_kernels_and_no_wait(call, format, width):
    counts = call(plain_step, exported("t5", format), width)
    assert 0 < counts.replays + counts.launches <= 3, counts
    assert (counts.waits, counts.uploads, counts.allocations, counts.captures) == (0, 0, 0, 0)
    assert counts.replayed <= MOST_KERNELS[format, width]


@pytest.mark.parametrize("format", FORMATS)
def test_attention_on_an_h100_is_not_cudnns_which_plans_for_each_batch_size(call, format):
    kernels = call(plain_step, exported("bart", format), 1).kernels
    assert "cuBLAS" in kernels and "cuDNN" not in kernels


def test_a_sampled_job_is_stepped_apart_from_the_greedy_ones(call):
    assert call(plain_step, exported("t5"), 1, beside_a_sample=True).replays == 6


def pools_of_check_and_request(folder, defaults):
    """The pools that the load's check used, those of a default request, and that request's counts."""
    with mock.patch.object(StaticPool, "admit", autospec=True, side_effect=StaticPool.admit) as admit:
        engine = load(folder, defaults=defaults)
        checked = [call.args[0] for call in admit.call_args_list]  # held, so that no later pool gets one's id
        admit.reset_mock()
        request = job(folder)
        request.search = Search(**defaults)
        with Card.current().counting() as counts:
            answers(engine, [request])
    return set(map(id, checked)), {id(call.args[0]) for call in admit.call_args_list}, counts


@pytest.mark.parametrize("defaults", [{"num_beams": 3}, {"do_sample": True}, {"repetition_penalty": 1.2}], ids=str)
def test_a_request_with_a_models_own_defaults_lands_in_a_pool_that_was_checked(call, defaults):
    checked, used, counts = call(pools_of_check_and_request, exported("t5"), defaults | {"max_new_tokens": 400})
    assert len(used) == 1 and used <= checked
    assert counts.replays and not counts.captures


def recording(mistake):
    recorder, card = Recorder("cuda:0", on=True), Card.current()
    values, pinned = torch.zeros(4, device="cuda"), torch.zeros(4).pin_memory()
    functions = {
        "none": lambda: values.add_(1),
        "wait": lambda: torch.cuda.current_stream().synchronize(),
        "upload": lambda: values.copy_(pinned, non_blocking=True),
        "allocation": lambda: ctypes.CDLL(RUNTIME).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8)),
    }
    try:
        with recorder.plain_errors():
            recorder.record(functions[mistake])()
    except SystemExit:
        return card.faults(), "the worker stops"
    return card.faults(), "it goes on"


def test_an_upload_in_a_recorded_function_is_caught(call):
    assert call(recording, "none") == ([], "it goes on")
    assert call(recording, "upload") == (["upload in a capture"], "it goes on")


@pytest.mark.parametrize(("mistake", "name"), [("wait", "cudaStreamSynchronize"), ("allocation", "cudaMalloc")])
def test_a_wait_or_an_allocation_in_a_recorded_function_is_caught_and_stops_the_worker(card, mistake, name):
    with process(card) as call:
        assert call(recording, mistake) == ([f"{name} in a capture"], "the worker stops")


def reading_a_value():
    with Card.current().counting() as counts:
        torch.zeros(1, device="cuda").item()
    return counts


def test_a_wait_outside_a_recording_is_counted(call):
    assert call(reading_a_value).waits == 1


def error_text(library, code):
    describe = ctypes.CDLL(library).cudaGetErrorString
    describe.restype = ctypes.c_char_p
    return describe(code).decode()


@pytest.mark.parametrize("code", FATAL_ERRORS.values(), ids=FATAL_ERRORS)
def test_cudas_own_words_for_a_fatal_error_stop_a_worker(call, code):
    words = error_text(real_library(RUNTIME), code)
    assert call(error_text, BUILT / RUNTIME, code) == words
    assert isinstance(failure(f"CUDA error: {words}", on_cuda=True), SystemExit)
