"""`seqserve export` on folders that the real `optimum-cli export onnx` wrote."""

import json

import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from seqserve.errors import ExportError
from seqserve.export import export_checkpoint
from seqserve.store.manifest import Manifest
from tests.export.compare import our_tokens
from tests.export.test_optimum import LAYOUTS, copy, expected
from tests.support import checkpoints, optimum_exports, whisper


@pytest.mark.parametrize(("family", "layout", "graphs_in"), [("t5", "merged", "."), ("marian", "alone", "onnx")])
def test_an_import_equals_transformers_and_the_checkpoints_export(tmp_path, family, layout, graphs_in):
    folder = copy(tmp_path / "copied", family, LAYOUTS[layout], graphs_in)
    if layout == "alone":  # as a model of over 2 GB is saved
        for path in folder.glob("onnx/*.onnx"):
            onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}_data")
    assert our_tokens(export_checkpoint(folder, tmp_path / "store").folder, num_beams=4) == expected(family, 4)
    small = export_checkpoint(folder, tmp_path / "store", precision="int8").folder
    assert (small / "weights.bin").read_bytes() == (
        checkpoints.exported(family, "onnx", "int8") / "weights.bin"
    ).read_bytes()
    assert not export_checkpoint(folder, tmp_path / "store", precision="int8").written


def test_whisper_is_imported(tmp_path):
    version = export_checkpoint(optimum_exports.exported("whisper"), tmp_path).folder
    assert (version / "weights.bin").read_bytes() == (whisper.exported() / "weights.bin").read_bytes()
    assert Manifest.read(version).generation == Manifest.read(whisper.exported()).generation


def test_a_config_that_is_not_the_graphs_is_caught_by_the_graphs(tmp_path):
    config = copy(tmp_path / "copied") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"relative_attention_max_distance": 64}))
    with pytest.raises(ExportError, match=r"differ by up to .* from those of the folder's own graphs"):
        export_checkpoint(config.parent, tmp_path / "store", precision="int8")
    assert not list(tmp_path.glob("store/*"))


def test_quantised_graphs_are_refused(tmp_path):
    path = copy(tmp_path / "copied") / "encoder_model.onnx"
    quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
    with pytest.raises(ExportError, match="is quantised, which cannot be undone"):
        export_checkpoint(path.parent, tmp_path / "store")
