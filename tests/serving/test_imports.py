"""Each process holds only the libraries that it uses."""

import psutil
import pytest

from tests.support.checkpoints import t5_small
from tests.support.server import serve


def libraries(process):
    paths = (each.path.partition("site-packages/")[2] for each in process.memory_maps())
    return {path.split("/")[0] for path in paths}


@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
def test_the_server_has_no_runtime_and_a_worker_nothing_for_text(tmp_path):
    (tmp_path / "t5").symlink_to(t5_small("int8").parent)
    with serve(tmp_path, "--workers", "2") as server:
        assert server.http.post("/v1/translate", json={"text": "Good morning.", "target": "de"}).status_code == 200
        own, workers = libraries(psutil.Process(server.process.pid)), list(map(libraries, server.workers()))
    assert "tokenizers" in own
    assert not own & {"onnxruntime", "onnx", "torch", "av"}
    assert ["onnxruntime" in each for each in workers] == [True, True]
    assert not set.union(*workers) & {"tokenizers", "grpc", "regex", "uvloop", "torch", "av"}
    assert sum("onnx" in each for each in workers) <= 1  # the one that packs the weights
