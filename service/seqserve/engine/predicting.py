"""Open a tensor model at the highest level that agrees with its unoptimised graph, and learn how it may batch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqserve import runtimes
from seqserve.config import ModelConfig
from seqserve.engine import samples
from seqserve.engine.levels import highest_level
from seqserve.engine.signature import Declared
from seqserve.engine.tensor import TensorEngine
from seqserve.engine.trials import Case, Trials
from seqserve.errors import ModelError
from seqserve.messages import Load, Loaded, TensorSpec, Verified
from seqserve.runtimes.model import TensorModel
from seqserve.runtimes.session import Session
from seqserve.tensors import ANY, DATATYPES

_MAX_BATCH_SIZE = 64
_UNVERIFIED = "Unverified"

Opener = Callable[[str], TensorModel]  # at a level


class _Unverified(Exception):
    """Says why the levels cannot be compared."""


def start(request: Load, config: ModelConfig, path: Path, session: Session) -> tuple[TensorEngine, Loaded]:
    def open_at(level: str) -> TensorModel:
        names = ([each.name for each in side] for side in (config.inputs, config.outputs))
        return Declared(runtimes.open_model(path, replace(session, optimization=level), *names), config)

    def find_cases(model: TensorModel, trials: Trials) -> list[Case]:
        if not config.probes:
            return trials.generated(model)
        return trials.given(model, samples.read(path.parent.parent / config.probes, model.inputs))

    warnings: list[str] = []
    if verified := request.verified:
        model = open_at(verified.optimization)
        if not verified.reason.startswith(_UNVERIFIED):
            with suppress(TimeoutError):
                find_cases(model, Trials(config.probe_timeout))  # to be warm
    else:
        try:
            model, verified = _verify(open_at, find_cases, config, request.crashes, warnings)
        except _Unverified as cause:
            model, level = (
                _lowest(open_at)
                if config.optimization == "auto"
                else (open_at(config.optimization), config.optimization)
            )
            verified = Verified(level, f"{_UNVERIFIED}: {cause}")
            warnings.append(f"This model is unverified, and its requests are not batched: {cause}")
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


def _verify(
    open_at: Opener,
    find_cases: Callable[[TensorModel, Trials], list[Case]],
    config: ModelConfig,
    crashes: int,
    warnings: list[str],
) -> tuple[TensorModel, Verified]:
    advice = "Name a file of sample inputs as `probes` in model.yaml"
    if crashes > 1:
        raise _Unverified(f"its probes stopped a worker. {advice}.")
    trials = Trials(config.probe_timeout)
    model, lowest = _lowest(open_at)
    try:
        cases = find_cases(model, trials)
        if not cases and config.probes:
            raise ModelError(f"The model fails on the inputs in {config.probes}: {trials.refusal}")
        if not cases:
            raise _Unverified(f"no generated input runs. {advice}, or state its `inputs`. It said: {trials.refusal}")
        if trials.disagreement(model, cases * 2):
            raise _Unverified("the graph is random.")

        def attempt(level: str) -> TensorModel:
            opened = open_at(level)
            if fault := trials.disagreement(opened, cases):
                raise ModelError(fault)
            return opened

        if crashes and config.optimization not in ("auto", lowest):
            raise ModelError(f"`optimization: {config.optimization}` stopped a worker; set `auto` in model.yaml.")
        if crashes:
            level, reason = lowest, "A worker stopped while it checked the higher levels."
        else:
            del model  # or it would be in memory twice
            reference = "the unoptimised graph" if lowest == "disabled" else f"{lowest}, the lowest that loads"
            model, level, reason = highest_level(config.optimization, attempt, reference)
    except TimeoutError:
        raise _Unverified(
            f"its probes took over {config.probe_timeout:g} s. {advice}, or raise `probe_timeout`."
        ) from None
    verified = Verified(level, reason)
    if config.max_batch_size != 0:
        try:
            verified.batching = trials.batching(model, cases, config.padding)
        except TimeoutError:
            warnings.append("Requests are not batched, since the probes ran out of time; raise `probe_timeout`.")
        else:
            if config.max_batch_size and not verified.batching:
                warnings.append("Requests are not batched: no probe showed that rows are independent along axis 0.")
    if config.padding and not any(each.padded for each in verified.batching):
        warnings.append("`padding` is not used: no probe showed that it changes nothing. Unequal lengths run apart.")
    model.outputs = _seen_outputs(model.outputs, cases)
    return model, verified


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
