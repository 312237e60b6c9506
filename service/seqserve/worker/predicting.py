"""A tensor model is compared with its unoptimised graph and asked how it may batch, or else served unverified."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqserve.contracts.messages import Batching, Load, Loaded, TensorSpec, Verified
from seqserve.contracts.tensors import ANY, DATATYPES
from seqserve.engine.protocol import Engine
from seqserve.engine.tensor import probes_file
from seqserve.engine.tensor.batcher import TensorEngine
from seqserve.engine.tensor.signature import Declared
from seqserve.engine.tensor.trials import Case, FixedSize, Trials
from seqserve.errors import ModelError
from seqserve.runtimes import native, open_model, providers
from seqserve.runtimes.model import TensorModel
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.config import ModelConfig
from seqserve.store.export_record import ExportRecord
from seqserve.store.manifest import Runtime
from seqserve.worker.candidates import Candidate, Form, on_native_operators

_MAX_BATCH_SIZE = 64
_ADVICE = "Name a file of sample inputs as `probes` in model.yaml"


@dataclass
class _Reference:
    """What the model answers on one provider with the least optimisation."""

    name: str = ""
    cases: list[Case] = field(default_factory=list)
    fault: str | None = None  # why there are none
    fatal: bool = False  # the fault also forbids serving the model unverified


class TensorLoader:
    def __init__(self, request: Load, config: ModelConfig, path: Path, runtime: Runtime) -> None:
        self._request, self._config, self._path, self._runtime = request, config, path, runtime
        self._sample = path.parent.parent / config.probes if config.probes else None
        record = ExportRecord.read(path.parent)
        self._is_int8 = bool(record and record.precision == "int8")
        self._references: dict[str, _Reference] = {}  # by provider
        self._trials = Trials(config.probe_timeout)

    def providers(self) -> tuple[list[RuntimeOptions], list[str]]:
        cpu_only = "int8 is for CPUs; export in float32." if self._is_int8 else None
        return providers.choose(self._config, self._runtime, self._request.index, cpu_only=cpu_only)

    def forms(self, options: RuntimeOptions) -> list[Form]:
        start = self._follow if self._request.verified else self._probed
        paths = native.chosen_paths(self._config.operators) if self._is_int8 and options.provider == "cpu" else []
        return [
            *(on_native_operators(path, start) for path in paths),
            Form("probed", "stock operators" if paths else "its probes", start),
            Form("unprobed", "the unverified model", self._unprobed, checked=False),
        ]

    def _probed(self, candidate: Candidate) -> tuple[Engine, Loaded]:
        provider, warnings = candidate.options.provider, list[str]()
        if provider not in self._references:
            self._references[provider] = self._reference(replace(candidate.options, native=None))
        reference = self._references[provider]
        if reference.fault:
            raise ModelError(reference.fault)
        model = self._open(candidate.options)
        try:
            fault = self._trials.disagreement(model, reference.cases)
        except TimeoutError:
            self._references[provider] = _Reference(fault=(fault := self._too_slow()))
        if fault:
            raise ModelError(f"{fault.rstrip('.')}.")
        model.outputs = _seen_outputs(model.outputs, reference.cases)
        verified = candidate.verified(f"agrees with {reference.name}")
        verified.batching = _batching(model, self._trials, reference.cases, self._config, warnings)
        return self._start(model, verified, warnings)

    def _follow(self, candidate: Candidate) -> tuple[Engine, Loaded]:
        assert self._request.verified
        model = self._open(candidate.options)
        with suppress(TimeoutError, FixedSize):
            self._cases(model)  # to be warm
        return self._start(model, self._request.verified, [])

    def _unprobed(self, candidate: Candidate) -> tuple[Engine, Loaded]:
        reference = self._references.get(candidate.options.provider)
        if reference and reference.fatal:
            raise ModelError(str(reference.fault))
        verified = candidate.verified("Unverified: no level could be compared with another.")
        return self._start(self._open(candidate.options), verified, [])

    def _start(self, model: TensorModel, verified: Verified, warnings: list[str]) -> tuple[Engine, Loaded]:
        max_rows = (self._config.max_batch_size or _MAX_BATCH_SIZE) if verified.batching else 0
        engine = TensorEngine(model, verified.batching, max_rows, self._config.padding)
        return engine, Loaded(
            "torch.export" if self._path.name == "model.pt2" else self._runtime,
            model.providers,
            verified,
            engine.capacity,
            inputs=model.inputs,
            outputs=model.outputs,
            max_batch_size=max_rows,
            warnings=model.warnings + warnings,
        )

    def _open(self, options: RuntimeOptions) -> TensorModel:
        names = ([each.name for each in side] for side in (self._config.inputs, self._config.outputs))
        return Declared(open_model(self._path, options, *names), self._config)

    def _reference(self, options: RuntimeOptions) -> _Reference:
        trials = self._trials = Trials(self._config.probe_timeout)
        try:
            model, name = self._lowest(options)
            if self._sample:
                given = probes_file.read(self._sample, model.inputs)
                probes_file.check(model, trials, given, self._sample.name)
                name += ", which gives the known outputs" * any(each.known for each in given)
            cases = self._cases(model)
            if cases and trials.disagreement(model, cases):
                return _Reference(fault="Two runs differ: the graph is random.")
        except TimeoutError:
            return _Reference(fault=self._too_slow())
        except FixedSize as error:
            return _Reference(fault=str(error))
        except ModelError as error:
            return _Reference(fault=str(error), fatal=True)
        if cases:
            return _Reference(name, cases)
        said = trials.refusals[0]
        if misplaced := [refusal for refusal in trials.refusals if "same device" in refusal]:  # torch's words
            return _Reference(fault=f"The model has a device built into its code: {misplaced[0]}", fatal=True)
        if self._sample:
            return _Reference(fault=f"The model fails on the inputs in {self._sample.name}: {said}", fatal=True)
        advice = f"{_ADVICE}, or state its `inputs`."
        return _Reference(fault=f"It has no probes, as no generated input runs. {advice} It said: {said}")

    def _lowest(self, options: RuntimeOptions) -> tuple[TensorModel, str]:
        """Some graphs load only once constants that have no kernel are folded away."""
        try:
            return self._open(replace(options, optimization="disabled")), "the unoptimised graph"
        except ModelError:
            with suppress(ModelError):
                return self._open(replace(options, optimization="basic")), "basic, the lowest that loads"
            raise

    def _cases(self, model: TensorModel) -> list[Case]:
        if self._sample:
            return self._trials.given(model, [each.inputs for each in probes_file.read(self._sample, model.inputs)])
        return self._trials.generated(model)

    def _too_slow(self) -> str:
        return f"Its probes took over {self._config.probe_timeout:g} s. {_ADVICE}, or raise `probe_timeout`."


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


def _seen_outputs(stated: list[TensorSpec], cases: list[Case]) -> list[TensorSpec]:
    """Fill in what a TorchScript file does not state, where every case agrees on it."""
    specs = []
    for spec in stated or [TensorSpec(name, ANY, None) for name in dict.fromkeys(n for c in cases for n in c.outputs)]:
        arrays = [case.outputs[spec.name] for case in cases if spec.name in case.outputs]
        datatypes = {DATATYPES[array.dtype] for array in arrays}
        datatype = datatypes.pop() if spec.datatype == ANY and len(datatypes) == 1 else spec.datatype
        specs.append(TensorSpec(spec.name, datatype, spec.shape, spec.optional))
    return specs
