import pytest

from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.store.manifest import Manifest
from tests.support import static
from tests.support.checkpoints import exported
from tests.support.engine import decoder

_ON_CUDA = [pytest.param(("cuda", format), marks=pytest.mark.gpu) for format in ("onnx", "torchscript")]


@pytest.fixture(params=[("dynamic", "onnx"), ("cpu", "onnx"), *_ON_CUDA], ids="-".join)
def either(request):
    """Makes the dynamic engine for a family, and then the static one. `changes` are to the manifest's generation."""
    place, format = request.param

    def make(family, state_bytes=1 << 30, **changes):
        folder = exported(family, format)
        generation = Manifest.read(folder).generation.model_copy(update=changes)
        if place == "dynamic":
            return ContinuousEngine(decoder(folder), generation, state_bytes)
        return static.engine(folder, place, state_bytes, **({"generation": generation} if changes else {}))

    return make
