"""What TorchScript exports need beyond equal tokens, which test_families.py holds."""

import re

import numpy as np
import pytest
import torch

from seqserve.contracts.messages import GenerateJob, Load, Search
from seqserve.runtimes import open_graph
from seqserve.runtimes.options import RuntimeOptions
from seqserve.worker.loading import load
from tests.export.compare import CAP, our_tokens, their_tokens
from tests.support.checkpoints import SENTENCES, exported, reference
from tests.support.engine import answers, engine


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("file", ["encode.pt", "step.pt"])
@pytest.mark.parametrize(("family", "precision"), [("t5", "float32"), ("flan-t5", "float16"), ("mbart", "float16")])
def test_no_device_is_baked_in(family, precision, file):
    graph = torch.jit.load(exported(family, "torchscript", precision) / file).inlined_graph
    assert "aten::linear" in str(graph)
    assert not re.search(r"Device = prim::Constant|value=\"cpu\"", str(graph))
    constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
    assert all(constant.ndim == 0 for constant in constants if isinstance(constant, torch.Tensor))


@pytest.mark.parametrize("num_beams", [2, 7, 8])
def test_any_beam_width_equals_transformers(num_beams):
    model, tokenizer = reference("t5")
    expected = their_tokens(model, tokenizer(SENTENCES, padding=True, return_tensors="pt"), num_beams=num_beams)
    assert our_tokens(exported("t5", "torchscript"), num_beams=num_beams) == expected


def test_state_in_torch_tensors_as_on_a_gpu_equals_transformers():
    model, tokenizer = reference("bart")
    search = Search(max_new_tokens=CAP, num_beams=3)
    jobs = [GenerateJob(number, ids, search) for number, ids in enumerate(tokenizer(SENTENCES).input_ids)]
    found = answers(engine(exported("bart", "torchscript"), torch_tensors=True), jobs, apart=2)
    expected = their_tokens(model, tokenizer(SENTENCES, padding=True, return_tensors="pt"), num_beams=3)
    assert [found[job.id].hypotheses[0].tokens for job in jobs] == expected


def test_the_jit_has_settled_before_the_first_request():
    def still_profiling():
        return bool(torch.jit.last_executed_optimized_graph().findAllNodes("prim::profile"))

    folder = exported("t5", "torchscript")
    cold = open_graph(folder / "encode.pt", RuntimeOptions("torchscript"))
    cold.run({"tokens": np.array([[5]]), "lengths": np.array([1])})
    assert still_profiling(), "a cold module shows no sign of it, so this proves nothing"
    warm, _ = load(Load(str(folder), {}, 1, 1 << 28))
    warm.add(GenerateJob(0, list(range(5, 45)), Search(num_beams=7)))
    assert warm.step().batch_size == 7
    assert not still_profiling()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_large_products_run_packed_and_equal_eager_torch(tmp_path):
    torch.manual_seed(0)
    layers = [
        torch.nn.Linear(256, 300),
        torch.nn.ReLU(),
        torch.nn.Linear(300, 200, bias=False),
        torch.nn.Linear(200, 3),
    ]
    module = torch.nn.Sequential(*layers).eval()
    torch.jit.script(module).save(tmp_path / "step.pt")
    graph = open_graph(tmp_path / "step.pt", RuntimeOptions("torchscript"))
    assert len(graph._module.graph.findAllNodes("mkldnn::_linear_pointwise")) == 2
    for x in (torch.randn(1, 256), torch.randn(70, 256), torch.randn(3, 5, 256), torch.randn(256, 9).T):
        np.testing.assert_allclose(graph.run({"x": x.numpy()})[0], module(x).detach().numpy(), atol=1e-5)
