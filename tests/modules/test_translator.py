"""The translator example's options and input files. `test_serving.py` trains it until it translates."""

import runpy
from pathlib import Path

import pytest
import torch

from seqserve.store.manifest import Manifest

EXAMPLE = Path(__file__).parents[2] / "examples/translator"


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)

    def train(source, target, *options):
        Path("a.txt").write_bytes(source)
        Path("b.txt").write_bytes(target)
        usual = ["a.txt", "b.txt", "--source", "en", "--target", "ja", "--width", "8", "--epochs", "1"]
        monkeypatch.setattr("sys.argv", ["train.py", *usual, *options])
        runpy.run_path(str(EXAMPLE / "train.py"), run_name="__main__")

    return train


def test_other_kinds_train_on_untidy_files_in_any_script(train, capsys):
    source = "\ufeffa cat\r\n\r\na\u2028dog\r\nno translation\r\n" + "x y " * 300
    target = "猫\n\n犬\n\n長い"
    kinds = ["--encoder", "bilstm-add", "--decoder", "transformer", "--format", "torchscript", "--pieces", "5"]
    train(source.encode(), target.encode(), *kinds)
    assert "Training on 2 pairs; 1 longer" in capsys.readouterr().out
    manifest = Manifest.read(Path("model_store/translator/1"))
    assert (manifest.runtime, manifest.languages[0].targets) == ("torchscript", ["ja"])
    assert [state.kind for state in manifest.states] == ["source", "target"]
    assert torch.load("checkpoint/model.pt")["weights"]["encoder.lstm.weight_hh_l0"].shape == (4 * 8, 8)


@pytest.mark.parametrize(
    ("source", "target", "options", "expected"),
    [
        (b"a\nb\n", b"a\n", [], "a.txt has 2 lines and b.txt has 1"),
        (b"\xff\n", b"a\n", [], "UTF-8"),
        (b"\n", b"a\n", [], "no line has text"),
        (b"a\n", b"b\n", ["--name", "a/b"], "cannot name a model"),
    ],
)
def test_bad_input_is_refused_before_any_training(train, source, target, options, expected):
    with pytest.raises(SystemExit, match=expected):
        train(source, target, *options)
    assert not Path("checkpoint").exists()
