"""Open a generating model in the fastest form, and at the highest level, that passes its probes."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from seqserve import runtimes
from seqserve.contracts.messages import Load, Loaded, Verified
from seqserve.engine import probes
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.engine.dynamic.decoder import GraphDecoder
from seqserve.engine.dynamic.pool import Decoder
from seqserve.errors import ModelError
from seqserve.runtimes.session import ALONE, Session
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Graphs, Manifest
from seqserve.worker.levels import WrongLevel, highest_level

_GPU_ROWS = 256
_GPU_STATE_SHARE = 0.6  # of the memory that the weights leave; the rest is for activations and logits


def start(request: Load, config: ModelConfig, manifest: Manifest, session: Session) -> tuple[ContinuousEngine, Loaded]:
    folder, warnings = Path(request.folder), list[str]()
    if manifest.runtime == "onnx" and session.provider == "cpu":
        session = replace(session, spare_threads=request.spare_threads)
    if verified := request.verified:
        graphs = next((each for each in manifest.graphs if each.form == verified.form), None)
        decoder = _checked(folder, manifest, graphs, session, verified.optimization)
    else:
        decoder, verified = _verify(request, config, manifest, session, warnings)
    if session.on_cuda:
        from seqserve.runtimes.torchscript import free_gpu_memory

        budget = config.memory or int(_GPU_STATE_SHARE * free_gpu_memory(session))
        engine = ContinuousEngine(decoder, manifest.generation, budget, _GPU_ROWS)
    else:
        engine = ContinuousEngine(decoder, manifest.generation, config.memory or request.state_bytes)
        if manifest.precision == "float16":
            warnings.append("This float16 export is for GPUs; on a CPU, float32 or int8 is faster.")
    dumped = manifest.model_dump(mode="json")
    return engine, Loaded(manifest.runtime, decoder.providers, verified, engine.capacity, dumped, warnings=warnings)


def _verify(
    request: Load, config: ModelConfig, manifest: Manifest, session: Session, warnings: list[str]
) -> tuple[Decoder, Verified]:
    folder, chosen, crashes = Path(request.folder), config.optimization, request.crashes
    on_cpu = session.provider == "cpu"
    forms: list[Graphs | None] = [each for each in manifest.graphs if on_cpu or each.form == "standard"]
    if manifest.graphs and not forms:
        raise ModelError("This export has only the fused form, which is for CPUs; export the model again.")
    forms = forms or [None]
    if crashes and len(forms) > 1:
        del forms[0]
        crashes -= 1
        warnings.append("The fused form stopped a worker, so the slower standard form serves.")
    if crashes and chosen == "auto":
        chosen = "disabled"
        warnings.append("The optimised graphs stopped a worker, so optimisation is disabled.")
    reference = "the stored probes" if manifest.probes else "the unoptimised graphs"
    if not manifest.probes:
        recorded = probes.record(_open(folder, manifest, forms[-1], session, "disabled"), manifest)
        manifest = manifest.model_copy(update={"probes": recorded})
    while True:
        graphs = forms.pop(0)
        try:
            decoder, level, reason = highest_level(
                chosen, partial(_checked, folder, manifest, graphs, session), reference
            )
        except ModelError as error:
            if not forms or isinstance(error, WrongLevel):
                raise
            warnings.append(f"The fused form failed its check, so the slower standard form serves. {error}")
        else:
            if chosen != config.optimization:
                reason = f"A higher level stopped a worker. This one agrees with {reference}."
            return decoder, Verified(level, reason, form=graphs.form if graphs else None)


def _checked(folder: Path, manifest: Manifest, graphs: Graphs | None, session: Session, level: str) -> Decoder:
    decoder = _open(folder, manifest, graphs, session, level)
    fault = probes.check(decoder, manifest)
    # A second pass: the JIT compiles after its first runs, and spare threads have a session of their own.
    if not fault and (manifest.runtime == "torchscript" or session.spare_threads > session.threads):
        ALONE.set()
        try:
            fault = probes.check(decoder, manifest)
        finally:
            ALONE.clear()
    if fault:
        raise ModelError(f"The model gives wrong answers: {fault}. If its files are damaged, export it again.")
    return decoder


def _open(folder: Path, manifest: Manifest, graphs: Graphs | None, session: Session, level: str) -> Decoder:
    open_graph = partial(runtimes.open_graph, session=replace(session, optimization=level))
    if graphs:
        return GraphDecoder(folder, manifest, graphs, open_graph)
    from seqserve.engine.dynamic.optimum import OptimumDecoder

    return OptimumDecoder(folder, manifest, open_graph)
