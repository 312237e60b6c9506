"""Open a generating model in the static engine, warm it, and check it against its probes."""

from pathlib import Path

from seqserve.contracts.defaults import merged
from seqserve.contracts.messages import Load, Search
from seqserve.engine.protocol import Engine
from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Manifest

_GPU_SHARE = 0.8  # of the memory that the weights leave; the rest is for activations and recordings


def ruled_out(manifest: Manifest, options: RuntimeOptions, chosen: str) -> str | None:
    """Why the static engine is not even tried. With `auto`, only a reason that the operator can remove is given."""
    if options.provider not in ("cuda", "cpu"):
        return "runs only on cuda and cpu."
    if manifest.static:
        return None
    if manifest.precision == "int8":
        return "runs only float32 and float16."
    if manifest.graphs and manifest.graphs[0].packed:  # as only the exports of checkpoints are
        return "needs graphs that this export lacks; run `seqserve export --force` again."
    return "runs only the exports of checkpoints." if chosen == "static" else None


def start(
    request: Load, config: ModelConfig, manifest: Manifest, options: RuntimeOptions, recorded: bool
) -> tuple[Engine, list[str]]:
    """Also returns the providers in use. The engine's tensors are torch's, whichever runtime runs the graphs."""
    require("torchscript")
    from seqserve.engine.static.check import check
    from seqserve.engine.static.engine import CPU_SIZES, GPU_SIZES, StaticEngine
    from seqserve.engine.static.model import StaticModel
    from seqserve.runtimes.replay import Recorder
    from seqserve.runtimes.torchscript import configure_torch, free_gpu_memory

    configure_torch(options)
    model = StaticModel(Path(request.folder), manifest, options, Recorder(options.torch_device or "cpu", recorded))
    budget, sizes = config.memory or request.state_bytes, CPU_SIZES
    if options.on_cuda:
        room = int(_GPU_SHARE * free_gpu_memory(options, request.gpu))
        budget, sizes = min(config.memory or room, room), GPU_SIZES
    engine = StaticEngine(model, budget, sizes=sizes, searches=default_searches(config, manifest))
    engine.warm()
    check(engine, model)
    return engine, model.step.providers


def default_searches(config: ModelConfig, manifest: Manifest) -> list[Search]:
    """The searches of requests that state no option: a translation, if the model has languages, and then any other."""
    tasks = (True, False) if manifest.languages else (False,)
    return [Search(**merged(manifest.generation.defaults, config.defaults, translating=each)) for each in tasks]
