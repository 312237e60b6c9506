"""From a version's folder to a warm, probed engine."""

from dataclasses import replace
from pathlib import Path

from seqserve.contracts.messages import Load, Loaded
from seqserve.engine.protocol import Engine
from seqserve.errors import ModelError
from seqserve.runtimes import brief, providers
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import FILE_NAME, Manifest
from seqserve.store.registry import BARE_FILES
from seqserve.worker.candidates import Candidates, at_levels
from seqserve.worker.generating import GeneratingLoader
from seqserve.worker.predicting import TensorLoader


def load(request: Load) -> tuple[Engine, Loaded]:
    """Raises ModelError. With `request.verified`, it uses that provider, form and level, and looks for no other."""
    config = ModelConfig.model_validate(request.config)
    loader, notes = _find(request, config)
    working, warnings = loader.providers()
    entries = [
        candidate
        for options in working
        for form in loader.forms(options)
        for candidate in at_levels(form, replace(options, threads=request.threads), config.optimization)
    ]
    if known := request.verified:
        wanted = known.provider, known.form, known.optimization
        entries = [each for each in entries if (each.options.provider, each.form.name, each.level) == wanted]
    candidates = Candidates(entries)
    for _ in range(0 if known else request.crashes):
        candidates.reject_after_crash()
    for candidate in candidates:
        try:
            engine, loaded = candidate.form.start(candidate)
        except Exception as error:
            candidates.reject(
                candidate, str(error) if isinstance(error, ModelError) else f"The model cannot run: {brief(error)}"
            )
            continue
        if known:
            loaded.verified = known
        else:
            candidates.explain(candidate, config.optimization, loaded)
        loaded.devices = len(providers.devices(config)) if candidate.options.on_cuda else 0
        loaded.warnings = notes + warnings + loaded.warnings
        return engine, loaded
    unlisted = "The provider that the other workers use does not work for this one."
    raise ModelError(candidates.last_fault() or " ".join([unlisted, *warnings]))


def _find(request: Load, config: ModelConfig) -> tuple[GeneratingLoader | TensorLoader, list[str]]:
    """The loader for what the folder holds, and warnings about that."""
    folder = Path(request.folder)
    if (folder / FILE_NAME).exists():
        return GeneratingLoader(request, config, Manifest.read(folder)), []
    for name, runtime in BARE_FILES.items():
        if (folder / name).is_file():
            return TensorLoader(request, config, folder / name, runtime), []
    from seqserve.families import optimum

    manifest, notes = optimum.describe(folder)
    return GeneratingLoader(request, config, manifest), notes
