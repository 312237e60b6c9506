"""A decoder of `nn.TransformerDecoderLayer`s gets a cache, however it is written, or else a warning."""

import pytest
import torch
from torch import nn

from seqserve.store.manifest import Manifest
from tests.modules import zoo
from tests.modules.compare import assert_equal_to_eager

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


class Summed(nn.Module):
    """An encoder that reads its padding."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(zoo.SIZE, 6)

    def forward(self, tokens):
        x = self.embedding(tokens)
        return x + x.mean(1, keepdim=True)


class ByHand(nn.Module):
    """A list of layers with no biases, a norm on the embeddings, a projected memory and a tied, scaled head."""

    def __init__(self, between=lambda x: x):
        super().__init__()
        self.tokens, self.positions, self.norm = nn.Embedding(zoo.SIZE, 12), nn.Embedding(40, 12), nn.LayerNorm(12)
        self.bridge, self.between = nn.Linear(6, 12), between
        options = {"activation": nn.GELU("tanh"), "batch_first": True, "bias": False}
        self.layers = nn.ModuleList(nn.TransformerDecoderLayer(12, 2, 20, **options) for _ in range(2))
        self.register_buffer("banned", torch.arange(zoo.SIZE) == zoo.PAD)

    def forward(self, target, memory, lengths):
        steps = torch.arange(target.size(1))
        x, memory = self.norm(self.tokens(target) + self.positions(steps)), self.bridge(memory)
        masks = {"tgt_mask": steps > steps[:, None], "memory_key_padding_mask": zoo.padding(lengths, memory)}
        for layer in self.layers:
            x = self.between(layer(tgt=x, memory=memory, **masks))
        return (x @ self.tokens.weight.T / 3).masked_fill(self.banned, -torch.inf).log_softmax(-1)


def target_states(version):
    return [state.name for state in Manifest.read(version).states if state.kind == "target"]


def test_code_of_ones_own_around_the_layers_is_served_from_a_cache(export):
    modules = Summed(), ByHand()
    with pytest.warns(UserWarning, match="one source at a time"):
        version = export(*modules)
    assert target_states(version) == ["target.0.key", "target.0.value", "target.1.key", "target.1.value"]
    for form in ("native", 0, 1):
        assert_equal_to_eager(version, *modules, form=form)


def test_code_between_the_layers_is_kept_and_has_no_cache(export):
    modules = Summed(), ByHand(between=lambda x: x + x.tanh())
    with pytest.warns(UserWarning, match="has no cache|one source at a time") as warned:
        version = export(*modules)
    assert "has no cache" in str(warned[-1].message)
    assert target_states(version) == ["prefix"]
    assert {file.name for file in version.glob("*.onnx")} == {"encode.onnx", "step.onnx"}
    assert_equal_to_eager(version, *modules)
