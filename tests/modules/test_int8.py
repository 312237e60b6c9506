"""A user's modules in int8: how near float32 they are, on which operators they run, and what a batch changes."""

import numpy as np
import onnx
import pytest
import torch

from examples.translator.models import Translator
from seqserve.contracts.messages import GenerateJob, Load, Search
from seqserve.errors import ExportError
from seqserve.runtimes import native
from seqserve.store.manifest import Manifest
from seqserve.worker.loading import load
from tests.modules import zoo
from tests.modules.compare import eager
from tests.support.engine import answers

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def pairing(encoder, decoder):
    model = Translator(encoder, decoder, zoo.SIZE, width=32)
    return model.encoder, model.decoder


MODELS = {
    "BiLSTM and an attention LSTM": (lambda: pairing("bilstm", "lstm"), (1, 1)),
    "BiLSTM and a Transformer": (lambda: pairing("bilstm-add", "transformer"), (1,)),
    "projected": (zoo.projected, (1,)),
    "GRU": (lambda: (zoo.PackedGRU(), zoo.GRUCellStep()), (1,)),
    "a compiled loop": (lambda: (zoo.PeepholeEncoder(), zoo.PeepholeStep()), (1,)),
    "coverage": (lambda: (zoo.CoverageEncoder(), zoo.CoverageStep()), (1,)),
}


def jobs():
    random = np.random.default_rng(1)
    searches = [{}, {"num_beams": 4}, {}, {"repetition_penalty": 1.2}, {"num_beams": 2}, {}, {}]
    return [
        GenerateJob(
            number, random.integers(4, zoo.SIZE, length).tolist(), Search(max_new_tokens=9, **search), scores=True
        )
        for number, (length, search) in enumerate(zip([4, 19, 1, 35, 9, 2, 14], searches, strict=True))
    ]


@pytest.mark.parametrize("kind", MODELS)
def test_int8_is_near_eager_pytorch_and_the_same_in_any_batch(export, kind, capsys):
    make, token_shape = MODELS[kind]
    modules = [module.eval() for module in make()]
    version = export(*modules, precision="int8")
    assert "of the next token's probability" in capsys.readouterr().out

    manifest = Manifest.read(version)
    plainest = manifest.graphs[-1]
    assert manifest.precision == "int8"
    for name in filter(None, (plainest.memory, plainest.encode, plainest.step)):
        onnx.checker.check_model(version / name)
        operators = {(node.domain, node.op_type) for node in onnx.load(version / name).graph.node}
        assert {domain for domain, _ in operators} == {""}
        assert not {name for _, name in operators} & {"LSTM", "GRU", "RNN"}

    for chosen in (f"native-{native.paths()[0]}", "stock"):
        engine, loaded = load(Load(str(version), {"operators": chosen}, 1, 1 << 30))
        assert (loaded.operators, loaded.warnings) == (chosen, [])
        together = answers(engine, jobs(), apart=1)
        assert together == {job.id: answers(engine, [job])[job.id] for job in jobs()}
        for job in jobs()[:3]:
            [found] = together[job.id].hypotheses
            _, log_probs = eager(*modules, job.source, 9, found.tokens, token_shape)
            assert found.score == pytest.approx(np.mean(log_probs), abs=0.05)


@pytest.mark.parametrize("kind", ["BiLSTM and an attention LSTM", "GRU", "coverage"])
def test_float32_is_the_same_in_any_batch_too(export, kind):
    engine, _ = load(Load(str(export(*MODELS[kind][0]())), {}, 1, 1 << 30))
    alone = {job.id: answers(engine, [job])[job.id] for job in jobs()}
    assert answers(engine, jobs()) == answers(engine, jobs(), apart=1) == alone


def test_a_model_that_int8_ruins_is_refused(export, tmp_path):
    class Delicate(zoo.LSTMStep):
        """Its logits are the small difference between two large products."""

        def __init__(self):
            super().__init__()
            self.large = torch.nn.Parameter(500 * torch.randn(8, zoo.SIZE))
            self.other = torch.nn.Parameter(self.large + 5 * torch.randn(8, zoo.SIZE))

        def forward(self, token, state, memory, lengths):
            _, state = super().forward(token, state, memory, lengths)
            return state[0][0] @ self.other - state[0][0] @ self.large, state

    with pytest.raises(ExportError, match=r"int8 moves \d\d.* too far off"):
        export(zoo.PackedLSTM(), Delicate(), precision="int8", store=tmp_path / "store")
    assert not list((tmp_path / "store").rglob("*"))
