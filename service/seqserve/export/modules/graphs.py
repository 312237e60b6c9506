"""Writes `encode` and `step`, and keeps each only if it agrees with the user's modules."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from seqserve.engine.dynamic.decoder import GraphDecoder
from seqserve.errors import ExportError
from seqserve.export.modules import capture, verify, wrappers
from seqserve.export.modules.calls import SAMPLES, ModuleCalls, cause, explained
from seqserve.runtimes import open_graph
from seqserve.runtimes.graph import Graph
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Graphs, Manifest, Runtime

Wrap = Callable[[ModuleCalls, nn.Module], wrappers.Encode | wrappers.Step]

_UNBATCHED_WARNING = (
    "The encoder's result for a source depends on the padding or on the other rows of a batch, so the server will "
    "encode one source at a time. To have them batched, take `lengths`, and use pack_padded_sequence before a "
    "recurrent layer and src_key_padding_mask in a Transformer."
)
_MASK_ADVICE = (
    "Mask the memory past each row's length before attention: scores.masked_fill(padding, -inf), or "
    "memory_key_padding_mask in a Transformer. If you trained on sources padded to one length with no mask, pass that "
    "length as `pad_to`. Keep no state in the module itself, and nothing random."
)
_CAUSAL_ADVICE = "Pass a causal mask, such as tgt_mask=nn.Transformer.generate_square_subsequent_mask(steps)."


def open_as_written(path: Path, runtime: Runtime) -> Graph:
    """A worker finds out by itself, from the probes, which optimisations keep the results."""
    return open_graph(path, RuntimeOptions(runtime, optimization="disabled", torch_tensors=True))


def served(folder: Path, manifest: Manifest) -> GraphDecoder:
    """The plainest form of what was written, as the engine runs it."""
    return GraphDecoder(folder, manifest, manifest.graphs[-1], partial(open_as_written, runtime=manifest.runtime))


def check_batching(calls: ModuleCalls, batches: list[list[verify.Row]]) -> tuple[bool, list[str]]:
    """Whether sources can be encoded together, and a warning if not. Raises ExportError if steps cannot be shared."""
    pads = _ignores_padding(calls, batches)
    _require_independent_rows(calls, batches)
    return pads, [] if pads else [_UNBATCHED_WARNING]


def align_memory(calls: ModuleCalls, batches: list[list[verify.Row]]) -> None:
    """Give the decoder its memory in a multiple of four positions, if it takes that.

    ONNX Runtime multiplies a matrix by a vector four rows at a time, and rounds otherwise in those left over. Attention
    would then depend, in its last bit, on the longest source in the batch.
    """
    calls.memory_multiple = 4
    try:
        verify.check_step(wrappers.Step(calls, calls.decoder), batches, calls)
    except Exception:  # whatever the user's code raises
        calls.memory_multiple = 1


def write(
    folder: Path, calls: ModuleCalls, manifest: Manifest, batches: list[list[verify.Row]], pads: bool
) -> list[str]:
    """Fills in the manifest's graphs and states, and returns warnings for the user. Raises ExportError."""
    runtime = manifest.runtime
    suffix = ".onnx" if runtime == "onnx" else ".pt"
    graphs = Graphs(form="standard", encode="encode" + suffix, step="step" + suffix, pads=pads)
    manifest.graphs, manifest.states = [graphs], wrappers.states(calls)
    notes = write_encoder(folder / graphs.encode, calls, runtime, wrappers.Encode, batches, pads)

    tokens, lengths = calls.tokens.sources(SAMPLES[0])
    encoded = wrappers.Encode(calls, calls.encoder)(tokens, lengths)
    # As in the engine, the memory lies in a longer buffer, which `memory_multiple` relies on.
    states = [
        each if slot.recurrent else verify.in_buffer(list(each))
        for each, slot in zip(encoded, calls.slots, strict=True)
    ]
    prefix = () if calls.recurrent else (torch.full([len(lengths), 9], calls.tokens.start),)
    example = (torch.full_like(lengths, calls.tokens.start), torch.arange(len(lengths)) + 2, lengths, *states, *prefix)
    _drop_needless_fills(calls, example)
    check = partial(verify.check_step, batches=batches, calls=calls)
    return notes + _write(folder / graphs.step, runtime, wrappers.Step, calls, calls.decoder, example, check)


def write_encoder(
    path: Path, calls: ModuleCalls, runtime: Runtime, wrap: Wrap, batches: list[list[verify.Row]], pads: bool
) -> list[str]:
    example = calls.tokens.sources(SAMPLES[0] if pads else SAMPLES[0][:1])
    check = partial(verify.check_encode, batches=batches if pads else _alone(batches))
    return _write(path, runtime, wrap, calls, calls.encoder, example, check)


def _drop_needless_fills(calls: ModuleCalls, example: tuple[Tensor, ...]) -> None:
    """Filling the memory's padding at every step is slow, and a decoder that masks it gives the same bits without."""
    step, (tokens, positions, lengths, *states) = wrappers.Step(calls, calls.decoder), example
    expected = step(*example)
    for place, slot in enumerate(calls.slots):
        if not slot.recurrent and slot.dtype.is_floating_point:
            noise = 10 * torch.randn(states[place].shape, generator=torch.Generator().manual_seed(0))
            for row, length in enumerate(lengths):
                noise[row, :length] = states[place][row, :length]
            fill, slot.fill = slot.fill, None
            found = step(tokens, positions, lengths, *states[:place], noise, *states[place + 1 :])
            if not all(map(torch.equal, found, expected)):
                slot.fill = fill


def _alone(batches: list[list[verify.Row]]) -> list[list[verify.Row]]:
    return [[row] for row in {len(row.source): row for batch in batches for row in batch}.values()]


def _ignores_padding(calls: ModuleCalls, batches: list[list[verify.Row]]) -> bool:
    encode = wrappers.Encode(calls, calls.encoder)
    with explained("The encoder is not repeatable", "Keep no state in it, and nothing that is random or NaN."):
        verify.check_encode(encode, batches[:2])
    try:
        verify.check_encode(encode, batches)
    except Exception:  # whatever the user's code raises
        return False
    return True


def _require_independent_rows(calls: ModuleCalls, batches: list[list[verify.Row]]) -> None:
    """Requests share a step, so a row's logits must not depend on its neighbours."""
    step = wrappers.Step(calls, calls.decoder)
    if not calls.recurrent:
        with explained("The decoder looks at later tokens of the target", _CAUSAL_ADVICE):
            verify.check_step(step, [[verify.row(calls, 5, length) for length in (1, 2, 4)]], calls)
    with explained("The decoder's result for a row is not the same in a batch as alone", _MASK_ADVICE):
        verify.check_step(step, batches, calls)


def _write(
    path: Path,
    runtime: Runtime,
    wrap: Wrap,
    calls: ModuleCalls,
    module: nn.Module,
    example: tuple[Tensor, ...],
    check: Callable[[verify.Run], None],
) -> list[str]:
    """Trace the module. Where that goes wrong, as it does for loops and branches, compile its source instead."""
    fixed: list[str] = []

    def attempt(candidate: nn.Module) -> None:
        wrapper = wrap(calls, candidate).eval()
        traced, lines = capture.trace(wrapper, example)
        fixed.extend(lines)
        if runtime == "torchscript":
            capture.write_torchscript(traced, path)
        else:
            capture.write_onnx(wrapper, traced, example, path)
        graph, names = open_as_written(path, runtime), [each.name for each in wrapper.signature()[0]]
        check(lambda *inputs: graph.run({name: x.contiguous() for name, x in zip(names, inputs, strict=True)}))

    role = wrap(calls, module).role
    try:
        attempt(module)
    except Exception as error:
        failure = error
    else:
        return [f"The {role} was traced with the value that {line} had at the time." for line in fixed]

    what = "differs from the module once exported" if isinstance(failure, verify.Mismatch) else "cannot be exported"
    message = f"The {role} {what} ({cause(failure)})."
    if not isinstance(module, torch.jit.ScriptModule):
        try:
            with warnings.catch_warnings(action="ignore"):
                attempt(torch.jit.script(module))
            return []
        except Exception as error:
            # A class that failed to compile once fails again for that reason alone.
            if not _unsupported(failure) and "Can't redefine method" not in str(error):
                message += f" Through torch.jit.script it fails too ({cause(error)})."
    raise ExportError(f"{message} {_advice(runtime, module, fixed, failure)}") from failure


def _unsupported(error: Exception) -> bool:
    return isinstance(error, torch.onnx.errors.OnnxExporterError)


def _advice(runtime: Runtime, module: nn.Module, fixed: list[str], failure: Exception) -> str:
    if fixed:
        return (
            f"Tracing turns a tensor into a constant at {', '.join(fixed)}. Keep it a tensor: x.size(0) for len(x), "
            "lengths.cpu() for lengths.tolist(), torch.where for `if`. Or move that code into a function or a "
            "submodule that torch.jit.script accepts."
        )
    if isinstance(module, torch.jit.ScriptModule) and runtime == "onnx":
        return (
            'Pass the eager module in place of its TorchScript, or export with format="torchscript". If it is a '
            "traced nn.Transformer, trace it outside torch.no_grad(), under which torch records fused kernels."
        )
    if _unsupported(failure):
        return 'Replace that operation, or export with format="torchscript".'
    return (
        "Tracing unrolls Python loops and fixes sizes such as len(x). Use x.size(0), and move a loop over the tokens "
        "into a function or a submodule that torch.jit.script accepts."
    )
