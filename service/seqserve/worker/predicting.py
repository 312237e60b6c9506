"""Open a tensor model at the highest level that agrees with its unoptimised graph, and learn how it may batch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqserve import runtimes
from seqserve.contracts.messages import Batching, Load, Loaded, TensorSpec, Verified
from seqserve.contracts.tensors import ANY, DATATYPES
from seqserve.engine.tensor import samples
from seqserve.engine.tensor.batcher import TensorEngine
from seqserve.engine.tensor.signature import Declared
from seqserve.engine.tensor.trials import Case, Trials
from seqserve.errors import ModelError
from seqserve.runtimes.model import TensorModel
from seqserve.runtimes.session import Session
from seqserve.store.config import ModelConfig
from seqserve.worker.levels import WrongLevel, highest_level

_MAX_BATCH_SIZE = 64
_UNVERIFIED = "Unverified"
_ADVICE = "Name a file of sample inputs as `probes` in model.yaml"

Opener = Callable[[str], TensorModel]  # at a level


class _Unverified(Exception):
    """Says why the levels cannot be compared."""


def start(request: Load, config: ModelConfig, path: Path, session: Session) -> tuple[TensorEngine, Loaded]:
    def open_at(level: str) -> TensorModel:
        names = ([each.name for each in side] for side in (config.inputs, config.outputs))
        return Declared(runtimes.open_model(path, replace(session, optimization=level), *names), config)

    warnings: list[str] = []
    trials, sample = Trials(config.probe_timeout), path.parent.parent / config.probes if config.probes else None
    if verified := request.verified:
        model = open_at(verified.optimization)
        if not verified.reason.startswith(_UNVERIFIED):
            with suppress(_Unverified, TimeoutError):
                _cases(model, trials, sample)  # to be warm
    else:
        try:
            model, verified, cases = _verify(open_at, trials, sample, config.optimization, request.crashes)
        except (_Unverified, TimeoutError) as error:
            slow = f"its probes took over {config.probe_timeout:g} s. {_ADVICE}, or raise `probe_timeout`."
            cause = slow if isinstance(error, TimeoutError) else error
            level: str = config.optimization
            model, level = _lowest(open_at) if level == "auto" else (open_at(level), level)
            verified = Verified(level, f"{_UNVERIFIED}: no level could be compared with another.")
            warnings.append(f"This model is unverified, and its requests are not batched: {cause}")
        else:
            model.outputs = _seen_outputs(model.outputs, cases)
            verified.batching = _batching(model, trials, cases, config, warnings)
    max_rows = (config.max_batch_size or _MAX_BATCH_SIZE) if verified.batching else 0
    engine = TensorEngine(model, verified.batching, max_rows, config.padding)
    return engine, Loaded(
        "torchscript" if path.suffix == ".pt" else "onnx",
        model.providers,
        verified,
        engine.capacity,
        inputs=model.inputs,
        outputs=model.outputs,
        max_batch_size=max_rows,
        warnings=model.warnings + warnings,
    )


def _cases(model: TensorModel, trials: Trials, sample: Path | None) -> list[Case]:
    cases = trials.given(model, samples.read(sample, model.inputs)) if sample else trials.generated(model)
    if cases:
        return cases
    if misplaced := [refusal for refusal in trials.refusals if "same device" in refusal]:
        raise ModelError(f"The model has a device built into its code: {misplaced[0]}")
    if sample:
        raise ModelError(f"The model fails on the inputs in {sample.name}: {trials.refusals[0]}")
    raise _Unverified(f"no generated input runs. {_ADVICE}, or state its `inputs`. It said: {trials.refusals[0]}")


def _verify(
    open_at: Opener, trials: Trials, sample: Path | None, chosen: str, crashes: int
) -> tuple[TensorModel, Verified, list[Case]]:
    """Each worker that died here takes a suspect away: first the optimiser, then the probes."""
    if crashes > 1:
        raise _Unverified(f"its probes stopped a worker. {_ADVICE}.")
    model, lowest = _lowest(open_at)
    cases = _cases(model, trials, sample)
    if trials.disagreement(model, cases):
        raise _Unverified("the graph is random.")
    if crashes:
        if chosen not in ("auto", lowest):
            raise WrongLevel(f"`optimization: {chosen}` stopped a worker; set `auto` in model.yaml.")
        return model, Verified(lowest, "A worker stopped while it checked the higher levels."), cases
    del model  # or it would be in memory twice

    def attempt(level: str) -> TensorModel:
        opened = open_at(level)
        if fault := trials.disagreement(opened, cases):
            raise ModelError(fault)
        return opened

    reference = "the unoptimised graph" if lowest == "disabled" else f"{lowest}, the lowest that loads"
    try:
        model, level, reason = highest_level(chosen, attempt, reference)
    except WrongLevel:
        raise
    except ModelError as error:
        raise _Unverified(f"its answers change from one load to the next: {error}") from error
    return model, Verified(level, reason), cases


def _batching(
    model: TensorModel, trials: Trials, cases: list[Case], config: ModelConfig, warnings: list[str]
) -> list[Batching]:
    if config.max_batch_size == 0:
        return []
    try:
        batching = trials.batching(model, cases, config.padding)
    except TimeoutError:
        warnings.append("Requests are not batched, since the probes ran out of time; raise `probe_timeout`.")
        return []
    if config.max_batch_size and not batching:
        warnings.append("Requests are not batched: no probe showed that rows are independent along axis 0.")
    if config.padding and not any(each.padded for each in batching):
        warnings.append("`padding` is not used: no probe showed that it changes nothing. Unequal lengths run apart.")
    return batching


def _lowest(open_at: Opener) -> tuple[TensorModel, str]:
    """Some graphs load only once constants that have no kernel are folded away."""
    try:
        return open_at("disabled"), "disabled"
    except ModelError:
        with suppress(ModelError):
            return open_at("basic"), "basic"
        raise


def _seen_outputs(stated: list[TensorSpec], cases: list[Case]) -> list[TensorSpec]:
    """Fill in what a TorchScript file does not state, where every case agrees on it."""
    specs = []
    for spec in stated or [TensorSpec(name, ANY, None) for name in dict.fromkeys(n for c in cases for n in c.outputs)]:
        arrays = [case.outputs[spec.name] for case in cases if spec.name in case.outputs]
        datatypes = {DATATYPES[array.dtype] for array in arrays}
        datatype = datatypes.pop() if spec.datatype == ANY and len(datatypes) == 1 else spec.datatype
        specs.append(TensorSpec(spec.name, datatype, spec.shape, spec.optional))
    return specs
