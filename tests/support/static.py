"""The static engine in this process: on a CPU as it is, on a CPU with recordings imitated, or on a GPU."""

from functools import cache

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from seqserve.engine.static.engine import CPU_SIZES, GPU_SIZES, StaticEngine
from seqserve.engine.static.model import StaticModel
from seqserve.runtimes.options import RuntimeOptions
from seqserve.runtimes.replay import Recorder
from seqserve.store.manifest import Manifest


class Trace(TorchDispatchMode):
    """Every operator that runs, with its arguments and results."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        self.calls.append((operator, arguments, options or {}, result))
        return result


class Imitation(Recorder):
    """As a CUDA graph does, it replays the operators of the first call on the same tensors, and none of its Python."""

    def __init__(self):
        super().__init__("cpu", on=True)

    def record(self, function):
        trace = Trace()

        def run():
            if not trace.calls:
                with trace:
                    return function()
            latest = {}
            for operator, arguments, options, result in trace.calls:
                named = {name: _current(value, latest) for name, value in options.items()}
                _note(result, operator(*_current(arguments, latest), **named), latest)
            return None

        return run


def _current(value, latest):
    """An operator's argument, with the tensors of this replay in place of those that the first call made."""
    if isinstance(value, list | tuple):
        return [_current(each, latest) for each in value]
    return latest.get(id(value), value)


def _note(recorded, replayed, latest):
    if isinstance(recorded, torch.Tensor):
        latest[id(recorded)] = replayed
    elif isinstance(recorded, list | tuple):
        latest.update(zip(map(id, recorded), replayed, strict=True))


def need_cuda(format):
    assert torch.cuda.is_available(), "the GPU checks need a GPU and a CUDA build of torch"
    if format == "onnx":
        onnxruntime = pytest.importorskip("onnxruntime")
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            pytest.skip("this ONNX Runtime has no CUDA")
        onnxruntime.preload_dlls()


def new_model(folder, place="cpu", recorder=None, **changes):
    """`place` is cpu, imitated or cuda. `changes` are to the manifest."""
    manifest = Manifest.read(folder).model_copy(update=changes)
    options = RuntimeOptions(manifest.runtime)
    if place == "cuda":
        need_cuda(manifest.runtime)
        options, recorder = RuntimeOptions(manifest.runtime, {"cuda": {}, "cpu": {}}), Recorder("cuda:0", on=True)
    return StaticModel(folder, manifest, options, recorder or (Imitation() if place == "imitated" else Recorder("cpu")))


model = cache(new_model)


def engine(folder, place="cpu", state_bytes=1 << 30, **changes):
    opened = new_model(folder, place, **changes) if changes else model(folder, place)
    return StaticEngine(opened, state_bytes, sizes=GPU_SIZES if place == "cuda" else CPU_SIZES)
