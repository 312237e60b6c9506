"""From a version's folder to a warm, probed engine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from seqserve.contracts.messages import Load, Loaded
from seqserve.engine.protocol import Engine
from seqserve.errors import ModelError
from seqserve.runtimes import brief, providers
from seqserve.runtimes.session import Session
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import FILE_NAME, Manifest, Runtime
from seqserve.worker import generating, predicting
from seqserve.worker.levels import WrongLevel

_BARE_FILES: dict[str, Runtime] = {"model.onnx": "onnx", "model.pt": "torchscript"}


def load(request: Load) -> tuple[Engine, Loaded]:
    """Raises ModelError. With `request.verified`, it uses that provider, form and level, and looks for no other."""
    folder, config = Path(request.folder), ModelConfig.model_validate(request.config)
    start: Callable[[Session], tuple[Engine, Loaded]]
    found, notes = _find(folder)
    if isinstance(found, Manifest):
        start = partial(generating.start, request, config, found)
        cpu_only = "int8 is for CPUs; export in float32 or float16." if found.precision == "int8" else None
        sessions, warnings = providers.choose(config, found.runtime, request.index, generating=True, cpu_only=cpu_only)
    else:
        start = partial(predicting.start, request, config, found)
        sessions, warnings = providers.choose(config, _BARE_FILES[found.name], request.index)
    if request.verified:
        sessions = [session for session in sessions if session.provider == request.verified.provider]
    fault = " ".join(["The provider that the other workers use does not work for this one.", *warnings])
    for session in sessions:
        try:
            engine, loaded = start(replace(session, threads=request.threads))
        except WrongLevel:
            raise
        except Exception as error:
            fault = str(error) if isinstance(error, ModelError) else f"The model cannot run: {brief(error)}"
            warnings.append(f"The {session.provider} provider cannot run this model. {fault}")
            continue
        loaded.verified.provider = session.provider
        loaded.devices = len(providers.devices(config)) if session.on_cuda else 0
        loaded.warnings = notes + warnings + loaded.warnings
        return engine, loaded
    raise ModelError(fault)


def _find(folder: Path) -> tuple[Manifest | Path, list[str]]:
    """A generating model's manifest, or a tensor model's file, and warnings about it."""
    if (folder / FILE_NAME).exists():
        return Manifest.read(folder), []
    for name in _BARE_FILES:
        if (folder / name).is_file():
            return folder / name, []
    from seqserve.engine.dynamic import optimum

    if optimum.is_export(folder):
        return optimum.describe(folder)
    others = sorted(path.name for path in folder.glob("*") if path.suffix in (".onnx", ".pt", ".pth"))
    fix = f"rename {others[0]}" if others else "copy the whole model there, or run `seqserve export`"
    raise ModelError(f"Version {folder.name} has no {FILE_NAME}, model.onnx, model.pt or Optimum export; {fix}.")
