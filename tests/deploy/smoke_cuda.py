"""Inside the CUDA image: the server loads t5-small in both formats on the null device, and answers from its recordings.

`make check-image-cuda` puts this file beside deploy/smoke.py, tests/cuda and the device's libraries.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnxruntime
from smoke import SENTENCE, serving

from tests.cuda.build import DRIVER
from tests.cuda.card import Card

UNCHECKED = Path(__file__).parent / "tests/cuda/unchecked"
MODELS = {"t5-small": "onnx", "t5-scripted": "torchscript"}

# Attention over one key is such a product, and torch compiles a kernel for it unless it is told not to.
OUTER_PRODUCT = "import torch; torch.ones(8, 4, 1, device='cuda') @ torch.ones(8, 1, 64, device='cuda')"


def find_real_libraries():
    """ONNX Runtime needs nothing from the host but the driver. On the null device, a missing cuBLAS would not show."""
    onnxruntime.preload_dlls()
    provider = Path(onnxruntime.__file__).with_name("capi") / "libonnxruntime_providers_cuda.so"
    needed = set(re.findall(r"(\S+) =>", subprocess.check_output(["ldd", provider], text=True)))
    assert DRIVER in needed
    for name in needed - {DRIVER}:
        ctypes.CDLL(name)


def use(http, card, name, runtime):
    model = http.get(f"/v1/models/{name}").raise_for_status().json()
    assert (model["runtime"], model["providers"][0], model["engine"]) == (runtime, "cuda", "static"), model
    assert model["warnings"] == [], model
    for options in ({}, {"num_beams": 4}, {"do_sample": True, "seed": 1}):
        with card.counting() as counts:
            reply = http.post("/v1/generate", json={"model": name, "input": SENTENCE, **options})
        assert reply.status_code == 200 and len(reply.json()["outputs"]) == 1, reply.text
        assert counts.replays > 0, counts
        print(f"{name} {options}: {counts.replays} replays")


def main():
    card = Card(Path(tempfile.mkdtemp()))
    find_real_libraries()
    subprocess.run([sys.executable, "-c", OUTER_PRODUCT], env=os.environ | card.env, check=True)
    with serving(**card.env, PYTHONPATH=str(UNCHECKED), SEQSERVE_REQUIRE="all") as (http, _):
        for name, runtime in MODELS.items():
            use(http, card, name, runtime)
    assert card.faults() == []


if __name__ == "__main__":
    main()
