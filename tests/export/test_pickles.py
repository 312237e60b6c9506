"""Files from `torch.save`, read without torch."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from seqserve.errors import ExportError
from seqserve.families import pickles


@pytest.fixture(params=[True, False], ids=["zip", "before torch 1.6"])
def save(request, tmp_path):
    def save(content):
        torch.save(content, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=request.param)
        return tmp_path / "pytorch_model.bin"

    return save


def test_views_parameters_and_every_float_type_are_read_as_torch_has_them(save):
    table = torch.arange(24.0).reshape(4, 6)
    stored = torch.nn.BatchNorm1d(3).state_dict() | {"whole": table, "part": table[1:3, 2:5], "turned": table.T}
    stored |= {"parameter": torch.nn.Parameter(table + 1), "half": table.half(), "brain": table.bfloat16()}
    found = {name: read().astype(np.float32).tolist() for name, read in pickles.readers(save(stored)).items()}
    assert found == {name: tensor.float().tolist() for name, tensor in stored.items()}


def test_torch_is_not_imported(save):
    code = "import sys, pathlib; from seqserve.families import pickles; "
    code += "print(pickles.readers(pathlib.Path(sys.argv[1]))['a']().tolist(), 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, save({"a": torch.ones(2).bfloat16()})], text=True)
    assert output == "[1.0, 1.0] False\n"


def test_a_whole_module_and_half_a_download_are_refused(save):
    with pytest.raises(ExportError, match=r"asks for torch\.nn\.modules\.linear\.Linear"):
        pickles.readers(save(torch.nn.Linear(2, 2)))
    path = save({"a": torch.ones(1000)})
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(ExportError, match="damaged"):
        pickles.readers(path)
