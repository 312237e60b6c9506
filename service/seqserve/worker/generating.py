"""The forms in which a generating model can run, and how each is opened and checked against its probes."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from seqserve.contracts.messages import Load, Loaded
from seqserve.engine import probes
from seqserve.engine.alignment import AligningEngine
from seqserve.engine.dynamic.background_encoder import BackgroundEncoder
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.engine.dynamic.decoder import GraphDecoder
from seqserve.engine.dynamic.pool import Decoder, SharingDecoder
from seqserve.engine.protocol import Engine
from seqserve.errors import ModelError
from seqserve.runtimes import native, open_graph, providers
from seqserve.runtimes.options import RuntimeOptions, SpareCores, require
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Graphs, Manifest
from seqserve.worker import static
from seqserve.worker.candidates import Candidate, Form, on_native_operators

_MAX_GPU_ROWS = 256
_GPU_STATE_SHARE = 0.6  # of the memory that the weights leave; the rest is for activations and logits


class GeneratingLoader:
    def __init__(self, request: Load, config: ModelConfig, manifest: Manifest) -> None:
        self._request, self._config, self._manifest = request, config, manifest
        self._folder = Path(request.folder)
        self._probed = manifest if manifest.probes else None

    def providers(self) -> tuple[list[RuntimeOptions], list[str]]:
        manifest = self._manifest
        cpu_only = "int8 is for CPUs; export in float32 or float16." if manifest.precision == "int8" else None
        working, warnings = providers.choose(
            self._config, manifest.runtime, self._request.index, generating=True, cpu_only=cpu_only
        )
        return [replace(options, tf32=manifest.precision == "float16") for options in working], warnings

    def forms(self, options: RuntimeOptions) -> list[Form]:
        """The fastest first. Each line is a form and the condition on which it is tried."""
        graphs = {each.form: each for each in self._manifest.graphs}
        fused, standard = graphs.get("fused"), graphs.get("standard")
        rewritable = fused or (standard if self._manifest.precision == "int8" else None)
        paths = native.chosen_paths(self._config.operators) if options.provider == "cpu" else []
        is_static = self._wants_static(options) and self._manifest.static and options.provider in ("cuda", "cpu")
        table = [
            (
                Form("recorded", "the static engine's recordings", partial(self._static, True)),
                is_static and options.on_cuda,
            ),
            (Form("unrecorded", "the unrecorded static engine", partial(self._static, False)), is_static),
            *((on_native_operators(path, partial(self._dynamic, rewritable)), rewritable) for path in paths),
            (Form("fused", "the fused form", partial(self._dynamic, fused)), fused and options.provider == "cpu"),
            (Form("standard", "the slower standard form", partial(self._dynamic, standard)), standard),
            (Form("optimum", "the Optimum export", partial(self._dynamic, None)), not graphs),
        ]
        return [form for form, applies in table if applies] or [Form("none", "its graphs", _refuse)]

    def _wants_static(self, options: RuntimeOptions) -> bool:
        return self._config.engine == "static" or (self._config.engine == "auto" and options.provider == "cuda")

    def _static(self, recorded: bool, candidate: Candidate) -> tuple[Engine, Loaded]:
        manifest = self._with_probes(candidate.options)
        engine, in_use = static.start(self._request, self._config, manifest, candidate.options, recorded)
        return self._aligning(engine, candidate.options), self._loaded(candidate, engine, in_use, "static")

    def _dynamic(self, graphs: Graphs | None, candidate: Candidate) -> tuple[Engine, Loaded]:
        request, manifest, options = self._request, self._manifest, candidate.options
        if manifest.runtime == "onnx" and options.provider == "cpu" and request.spare_threads > options.threads:
            options = replace(options, spare_cores=SpareCores(request.spare_threads))
        decoder = self._checked(graphs, options)
        if options.on_cuda:
            from seqserve.runtimes.torchscript import free_gpu_memory

            budget = self._config.memory or int(_GPU_STATE_SHARE * free_gpu_memory(options, request.gpu))
            engine = ContinuousEngine(decoder, manifest.generation, budget, _MAX_GPU_ROWS)
        else:
            budget = self._config.memory or request.state_bytes
            engine = ContinuousEngine(
                decoder,
                manifest.generation,
                budget,
                spare_cores=options.spare_cores,
                saturation_tokens=decoder.saturation_tokens,
                background_encoder=BackgroundEncoder() if options.provider == "cpu" else None,
            )
        loaded = self._loaded(candidate, engine, decoder.providers, "dynamic")
        if self._wants_static(options) and (reason := static.ruled_out(manifest, options, self._config.engine)):
            loaded.warnings.append(f"The dynamic engine serves, since the static engine {reason}")
        return self._aligning(engine, candidate.options, decoder), loaded

    def _aligning(self, engine: Engine, options: RuntimeOptions, decoder: Decoder | None = None) -> Engine:
        if not self._manifest.alignment:
            return engine
        if isinstance(decoder, SharingDecoder):
            return AligningEngine(engine, self._manifest, partial(decoder.open, self._manifest.alignment))
        # No probe covers this graph, so torch does not rewrite it. On a CPU its memory is returned after each run.
        level = "disabled" if options.runtime == "torchscript" else options.optimization
        plain = replace(options, optimization=level, native=None, arena=options.on_cuda)
        return AligningEngine(
            engine, self._manifest, partial(open_graph, self._folder / self._manifest.alignment, plain)
        )

    def _loaded(self, candidate: Candidate, engine: Engine, in_use: list[str], name: str) -> Loaded:
        manifest = self._manifest
        verified = candidate.verified(f"agrees with the {'stored probes' if manifest.probes else 'unoptimised graphs'}")
        loaded = Loaded(manifest.runtime, in_use, verified, engine.capacity, engine=name)
        if manifest.precision == "float16" and not candidate.options.on_cuda:
            loaded.warnings = ["This float16 export is for GPUs; on a CPU, float32 or int8 is faster."]
        return loaded

    def _checked(self, graphs: Graphs | None, options: RuntimeOptions) -> Decoder:
        manifest = self._manifest if self._request.verified else self._with_probes(options)
        decoder = self._open(graphs, options)
        fault = probes.check(decoder, manifest)
        # A second pass: the JIT compiles after its first runs, and spare cores have a session of their own.
        if not fault and (manifest.runtime == "torchscript" or options.spare_cores):
            if options.spare_cores:
                options.spare_cores.idle = True
            fault = probes.check(decoder, manifest)
        if fault:
            raise ModelError(f"The model gives wrong answers: {fault}. If its files are damaged, export it again.")
        return decoder

    def _with_probes(self, options: RuntimeOptions) -> Manifest:
        """Where none are stored, they are recorded from the plainest graphs with no optimisation."""
        if self._probed is None:
            plainest = self._manifest.graphs[-1] if self._manifest.graphs else None
            decoder = self._open(plainest, replace(options, optimization="disabled", spare_cores=None, native=None))
            self._probed = self._manifest.model_copy(update={"probes": probes.record(decoder, self._manifest)})
        return self._probed

    def _open(self, graphs: Graphs | None, options: RuntimeOptions) -> Decoder:
        opener = partial(open_graph, options=options)
        if graphs and options.native:
            require("onnx")
            from seqserve.engine.dynamic.native_graphs import NativeGraphDecoder
            from seqserve.engine.dynamic.paged_kv_cache import NativeDecoder

            kind = NativeDecoder if graphs.form == "fused" else NativeGraphDecoder
            return kind(self._folder, self._manifest, graphs, options)
        if graphs:
            return GraphDecoder(self._folder, self._manifest, graphs, opener)
        from seqserve.engine.dynamic.optimum import OptimumDecoder

        return OptimumDecoder(self._folder, self._manifest, opener)


def _refuse(candidate: Candidate) -> tuple[Engine, Loaded]:
    raise ModelError("This export has only the fused form, which is for CPUs; export the model again.")
