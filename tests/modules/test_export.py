"""What `export_modules` accepts, what it refuses and why, and what it leaves behind."""

import re
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

from seqserve.contracts.messages import Load
from seqserve.errors import ExportError
from seqserve.store.manifest import Manifest
from seqserve.worker.loading import load
from tests.modules import zoo
from tests.modules.compare import FORMATS, assert_equal_to_eager


@pytest.fixture
def refusal(export, tmp_path):
    """The message of an export that must fail and write nothing."""

    def refusal(*arguments, **options):
        with pytest.raises(ExportError) as raised:
            export(*arguments, store=tmp_path / "store", **options)
        assert not list((tmp_path / "store").rglob("*"))
        return str(raised.value)

    return refusal


class Changed(zoo.LSTMStep):
    """A sound decoder whose logits go through `change`, which torch.jit.script cannot compile."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, token, state, memory, lengths):
        logits, state = super().forward(token, state, memory, lengths)
        return self.change(logits, memory), state


class MemoryOnly(zoo.PackedLSTM):
    def forward(self, tokens, lengths):
        return super().forward(tokens, lengths)[0].transpose(0, 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "modules",
    [
        lambda: (zoo.PackedLSTM(bidirectional=True), zoo.LSTMStep(memory=8, num_layers=2)),
        lambda: (MemoryOnly(bidirectional=True), zoo.transformer()[1]),
        lambda: (MemoryOnly(bidirectional=True), torch.jit.script(zoo.transformer()[1])),
    ],
    ids=["lstm", "transformer", "scripted transformer"],
)
def test_an_encoder_twice_as_wide_is_refused_with_both_widths_and_the_cause(refusal, modules, format):
    message = refusal(*modules(), format=format)
    assert "memory width is 16, but the decoder expects 8" in message
    assert "bidirectional layer concatenates" in message


def test_a_state_of_another_width_is_refused(refusal):
    assert "state width is 8, but the decoder expects 5" in refusal(zoo.PackedLSTM(), zoo.LSTMStep(width=5))


def test_a_state_with_twice_the_layers_is_refused(refusal):
    message = refusal(zoo.PackedLSTM(bidirectional=True), zoo.LSTMStep(memory=16))
    assert "state has 2 layers and directions, but the decoder expects 1" in message


@pytest.mark.parametrize("format", FORMATS)
def test_a_branch_that_only_other_lengths_take_is_found_and_named(refusal, format):
    def change(logits, memory):
        return logits * 2 if memory.size(1) > 30 else logits

    class Branching(zoo.PackedLSTM):
        def forward(self, tokens, lengths):
            memory, state = super().forward(tokens, lengths)
            return change(memory, memory), state

    message = refusal(Branching(), zoo.LSTMStep(), format=format)
    assert "The encoder differs from the module once exported" in message
    assert "test_export.py" in message
    assert "if memory.size(1) > 30" in message


@pytest.mark.parametrize("format", FORMATS)
def test_a_batch_size_fixed_by_tracing_is_refused(refusal, format):
    decoder = Changed(lambda logits, _: logits.view(len(logits), -1))
    assert "len(logits)" in refusal(zoo.PackedLSTM(), decoder, format=format)


@pytest.mark.parametrize("length", [2, 7, 11])
def test_a_length_baked_into_a_traced_encoder_is_refused(refusal, length):
    class Baked(zoo.EncoderHalf):
        def forward(self, tokens, lengths):
            return super().forward(tokens.reshape(tokens.size(0), int(tokens.size(1))), lengths)

    encoder, decoder = zoo.transformer()
    example = torch.ones(2, length, dtype=torch.int64), torch.tensor([length, 1])
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(Baked(encoder.layers).eval(), example, check_trace=False)
    assert f"{length}]' is invalid" in refusal(traced, decoder)


def test_a_traced_value_that_changes_nothing_is_only_reported(export):
    def change(logits, _):
        assert logits.size(1) == zoo.SIZE
        return logits

    with pytest.warns(UserWarning, match="assert logits.size"):
        export(zoo.PackedLSTM(), Changed(change))


def test_an_operator_that_onnx_lacks_is_named_and_works_in_torchscript(refusal, export, capfd):
    modules = zoo.PackedLSTM(), Changed(lambda logits, _: logits + logits.exp().lgamma())
    message = refusal(*modules)
    assert "aten::lgamma" in message
    assert 'format="torchscript"' in message
    assert capfd.readouterr().out == ""
    assert_equal_to_eager(export(*modules, format="torchscript"), *modules)


def test_attention_over_the_padding_is_refused(refusal):
    decoder = Changed(lambda logits, memory: logits * memory.mean((1, 2))[:, None])
    assert "Mask the memory" in refusal(zoo.PackedLSTM(), decoder)


def test_a_decoder_that_sees_later_tokens_is_refused(refusal):
    class Peeking(zoo.DecoderHalf):
        def forward(self, target, memory, lengths):
            return self.output(self.layers(self.embed(target), memory)).transpose(0, 1)

    encoder, decoder = zoo.transformer()
    assert "causal mask" in refusal(encoder, Peeking(decoder.layers))


def test_a_state_that_grows_is_refused(refusal):
    class Growing(zoo.GRUCellStep):
        def forward(self, token, h, memory, lengths):
            return super().forward(token, h, memory, lengths)[0], torch.cat([h, h], 1)

    assert "A state keeps its shapes" in refusal(zoo.PackedGRU(), Growing())


def test_a_decoder_that_cannot_take_one_row_is_refused(refusal):
    assert "squeeze()" in refusal(zoo.PackedLSTM(), Changed(lambda logits, _: logits.squeeze().log_softmax(1)))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"format": "tflite"}, 'choose "onnx" or "torchscript"'),
        ({"precision": "float16"}, 'choose "float32" or "int8"'),
        ({"precision": "int8", "format": "torchscript"}, "int8 is for ONNX"),
        ({"name": "../up"}, "cannot name a model"),
        ({"languages": "en"}, "not a pair"),
        ({"defaults": {"beams": 4}}, "num_beams"),
        ({"max_source_tokens": 0}, "above 0"),
        ({"encoder": "absent.pt"}, "torch.jit.save"),
        ({"decoder": {}}, "pass an nn.Module"),
        ({"decoder": nn.Linear(2, 2)}, "one of these two forms"),
        ({"tokenizer": "absent.json"}, "`tokenizer` cannot be read"),
        ({"tokenizer": {"a", "b"}}, "a list of words"),
        ({"tokenizer": {"a": 1, "b": 1}}, "an id of its own"),
        ({"replacements": [("(", "")]}, "as for re.sub"),
        ({"pad_to": 10}, "no length for every source"),
        ({"tokenizer": ["<unk>", "a", "b"]}, "pass its spelling or id as `start`"),
        ({"end": "<stop>"}, "end='<stop>' is not among the 30 tokens"),
        ({"tokenizer": [*zoo.WORDS, "more"]}, "the tokenizer's 31 ids"),
        ({"target_tokenizer": [*zoo.WORDS, "more"]}, "gives 30 logits and the tokenizer has 31"),
    ],
)
def test_a_wrong_argument_is_refused_with_its_fix(refusal, change, expected):
    assert expected in refusal(**{"encoder": zoo.PackedLSTM(), "decoder": zoo.LSTMStep()} | change)


def test_limits_follow_the_table_of_positions(export, refusal):
    version = export(*zoo.transformer(), max_source_tokens=None, max_target_tokens=None, format="torchscript")
    manifest = Manifest.read(version)
    assert (manifest.max_source_tokens, manifest.max_target_tokens) == (40, 40)
    assert "max_target_tokens is 41, but the modules fail beyond 40" in refusal(
        *zoo.transformer(), max_target_tokens=41
    )


def test_modules_are_left_as_they_were_and_each_export_is_a_new_version(export, tmp_path):
    encoder, decoder = zoo.PackedGRU().double(), zoo.GRUCellStep()
    decoder.energy.eval()
    assert [export(encoder, decoder) for _ in range(2)] == [tmp_path / "mine/1", tmp_path / "mine/2"]
    assert (encoder.training, decoder.training, decoder.energy.training) == (True, True, False)
    assert encoder.embedding.weight.dtype == torch.float64
    assert torch.is_grad_enabled()
    assert torch.backends.mha.get_fastpath_enabled()
    assert_equal_to_eager(tmp_path / "mine/2", encoder.float(), decoder)


@pytest.mark.parametrize("modules", [zoo.projected, zoo.transformer])
def test_torchscript_files_name_no_device_and_pass_a_workers_check_when_optimised(export, modules):
    version = export(*modules(), format="torchscript")
    for name in ("encode.pt", "step.pt"):
        assert "Device = prim::Constant" not in str(torch.jit.load(version / name).inlined_graph)
    loaded = load(Load(str(version), {}, 1, 1 << 28))[1]
    assert (loaded.runtime, loaded.verified.optimization, loaded.warnings) == ("torchscript", "all", [])


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/bring-a-model.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert Manifest.read(tmp_path / "model_store/mine/1").vocabulary_size == len(names["words"])
