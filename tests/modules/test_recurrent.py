"""Each kind of model, in both formats, decodes as eager PyTorch does."""

from functools import cache

import pytest
import torch

from examples.translator.models import Translator
from seqserve.store.manifest import Manifest
from tests.modules import zoo
from tests.modules.compare import FORMATS, assert_equal_to_eager

pytestmark = [
    pytest.mark.parametrize("format", FORMATS),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"),
]

MODELS = {
    "started from the encoder's state": lambda: zoo.lstms(num_layers=2),
    "projected": zoo.projected,
    "projected without biases": lambda: zoo.projected(bias=False),
    "GRU with a mask in its memory": lambda: (zoo.PackedGRU(), zoo.GRUCellStep()),
    "peepholes": lambda: (zoo.PeepholeEncoder(), zoo.PeepholeStep()),
    "coverage": lambda: (zoo.CoverageEncoder(), zoo.CoverageStep()),
    "padded to a total length": lambda: (zoo.FixedLength(), zoo.LSTMStep()),
    "nn.Transformer": zoo.transformer,
}


@pytest.mark.parametrize(
    ("encoder", "decoder"),
    [("bilstm", "lstm"), ("bilstm-add", "transformer"), ("transformer", "lstm"), ("transformer", "transformer")],
)
def test_either_kind_of_encoder_goes_with_either_kind_of_decoder(export, format, encoder, decoder):
    model = Translator(encoder, decoder, zoo.SIZE, width=8)
    version = export(model.encoder, model.decoder, format=format)
    assert Manifest.read(version).graphs[0].pads
    assert bool(Manifest.read(version).graphs[0].memory) == ((format, decoder) == ("onnx", "transformer"))
    assert_equal_to_eager(version, model.encoder, model.decoder, token_shape=(1, 1))


@pytest.mark.parametrize("kind", MODELS)
def test_eager_modules(export, format, kind):
    modules = MODELS[kind]()
    version = export(*modules, format=format)
    assert Manifest.read(version).graphs[0].pads
    assert_equal_to_eager(version, *modules)


@cache
def scripted(kind):
    modules = MODELS[kind]()
    return modules, [torch.jit.script(module) for module in modules]


@pytest.mark.parametrize("kind", ["projected", "GRU with a mask in its memory", "peepholes", "nn.Transformer"])
def test_modules_saved_by_torch_jit_script(export, format, kind, tmp_path):
    (modules, compiled), files = scripted(kind), [tmp_path / "encoder.pt", tmp_path / "decoder.pt"]
    for module, file in zip(compiled, files, strict=True):
        module.save(file)
    assert_equal_to_eager(export(*files, format=format), *modules)


def test_modules_saved_by_torch_jit_trace(export, format, tmp_path):
    encoder, decoder = (module.eval() for module in zoo.projected())
    tokens, lengths = torch.tensor([[5, 6, 7], [8, 9, 1]]), torch.tensor([3, 2])
    memory, state = encoder(tokens, lengths)
    torch.jit.trace(encoder, (tokens, lengths)).save(tmp_path / "encoder.pt")
    torch.jit.trace(decoder, (tokens[:, 0], state, memory, lengths)).save(tmp_path / "decoder.pt")
    version = export(str(tmp_path / "encoder.pt"), torch.jit.load(tmp_path / "decoder.pt"), format=format)
    assert_equal_to_eager(version, encoder, decoder)


def test_an_encoder_that_reads_its_padding_is_given_each_source_alone(export, format):
    modules = zoo.projected(zoo.PlainLSTM)
    with pytest.warns(UserWarning, match="one source at a time.*pack_padded_sequence"):
        version = export(*modules, format=format)
    assert_equal_to_eager(version, *modules)
