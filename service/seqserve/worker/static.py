"""Open a generating model in the static engine, warm it, and check it against its probes."""

from pathlib import Path

from seqserve.contracts.messages import Load
from seqserve.engine.protocol import Engine
from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Manifest

_GPU_SHARE = 0.8  # of the memory that the weights leave; the rest is for activations and recordings


def start(
    request: Load, config: ModelConfig, manifest: Manifest, options: RuntimeOptions, recorded: bool
) -> tuple[Engine, list[str]]:
    """Also returns the providers in use. The engine's tensors are torch's, whichever runtime runs the graphs."""
    require("torchscript")
    from seqserve.engine.static.check import check
    from seqserve.engine.static.engine import CPU_SIZES, GPU_SIZES, StaticEngine
    from seqserve.engine.static.model import StaticModel
    from seqserve.runtimes.replay import Recorder
    from seqserve.runtimes.torchscript import free_gpu_memory, prepare_torch

    prepare_torch(options)
    model = StaticModel(Path(request.folder), manifest, options, Recorder(options.torch_device or "cpu", recorded))
    width = config.defaults.num_beams or manifest.generation.defaults.num_beams or 1
    if options.on_cuda:
        engine = StaticEngine(model, config.memory or int(_GPU_SHARE * free_gpu_memory(options)), width, GPU_SIZES)
    else:
        engine = StaticEngine(model, config.memory or request.state_bytes, width, CPU_SIZES)
    engine.warm()
    check(engine, model, width)
    return engine, model.step.providers
