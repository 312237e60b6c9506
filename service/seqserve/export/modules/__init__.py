"""Exports a model written in PyTorch. `docs/bring-a-model.md` is its manual."""

import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from pydantic import ValidationError
from torch import nn

from seqserve.contracts.options import DecodingOptions
from seqserve.engine import probes
from seqserve.errors import ExportError
from seqserve.export import versions
from seqserve.export.modules import forms, graphs, tokens, verify
from seqserve.export.modules.calls import ModuleCalls, cause, explained
from seqserve.export.modules.given import FixedLength, Module, evaluating
from seqserve.export.modules.tokens import Token, TokenizerSource
from seqserve.store.manifest import Generation, Languages, Manifest, Runtime

_DEFAULT_MAX_TOKENS = 256


def export_modules(
    encoder: Module,
    decoder: Module,
    tokenizer: TokenizerSource,
    *,
    name: str,
    store: str | Path = "model_store",
    format: Runtime = "onnx",
    precision: Literal["float32", "int8"] = "float32",
    languages: tuple[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    target_tokenizer: TokenizerSource | None = None,
    start: Token | None = None,
    end: Token | None = None,
    pad: Token | None = None,
    unknown: Token | None = None,
    source_start: Token | None = None,
    source_end: Token | None = None,
    lowercase: bool = False,
    strip_accents: bool = False,
    replacements: Sequence[tuple[str, str]] = (),
    pad_to: int | None = None,
    max_source_tokens: int | None = None,
    max_target_tokens: int | None = None,
) -> Path:
    """Write the next version of the model `name`, and return its folder. The modules are left as they were.

    With `tokens` [batch, length] and `lengths` [batch], the modules have one of two forms:

        encoder(tokens, lengths) -> memory, state
        decoder(token [batch], state, memory, lengths) -> logits [batch, vocabulary], state

        encoder(tokens, lengths) -> memory
        decoder(target so far [batch, steps], memory, lengths) -> logits [batch, steps, vocabulary]

    `tokenizer` is the path of a tokenizer.json, a SentencePiece model or a word list, a list of words, or a
    dictionary between words and ids. Special tokens are spellings or ids. `languages` is the source's and the target's
    code, and `defaults` decoding options. `pad_to` is for modules trained on sources of one length, with no mask.

    Raises ExportError, and writes nothing, unless the exported graphs agree with the modules on ragged batches of
    other sizes and lengths than were traced. In int8 it prints how far the result is from float32, and refuses one
    that is far off.
    """
    if format not in get_args(Runtime):
        raise ExportError(f'The format {format!r} is unknown; choose "onnx" or "torchscript".')
    if precision not in ("float32", "int8"):
        raise ExportError(f'The precision {precision!r} is not one for modules; choose "float32" or "int8".')
    if (format, precision) == ("torchscript", "int8"):
        raise ExportError('int8 is for ONNX on a CPU; pass format="onnx", or leave out `precision`.')
    pairs, options = _pairs(languages), _options(defaults)
    special = {"start": start, "end": end, "pad": pad, "unknown": unknown}
    special |= {"source_start": source_start, "source_end": source_end}
    cleaning = {"lowercase": lowercase, "strip_accents": strip_accents, "replacements": _patterns(replacements)}
    if pad_to is not None:
        if not isinstance(pad_to, int) or pad_to < (max_source_tokens or 1):
            raise ExportError(f"pad_to={pad_to!r} is no length for every source; pass the one that you trained with.")
        max_source_tokens = max_source_tokens or pad_to
    written = forms.Written([])

    def fill(folder: Path, encoder: nn.Module, decoder: nn.Module) -> None:
        nonlocal written
        ids = tokens.write(folder, tokenizer, target_tokenizer, special, cleaning)
        calls = ModuleCalls(FixedLength(encoder, pad_to, ids.pad) if pad_to else encoder, decoder, ids)
        max_source = _limit("max_source_tokens", max_source_tokens, lambda length: verify.row(calls, length, 1))
        max_target = _limit("max_target_tokens", max_target_tokens, lambda length: verify.row(calls, 2, length))
        calls.limit_sources(max_source)
        with explained("The modules fail on a single source", "They must take any batch size and length from 1 up."):
            batches = verify.batches(calls, max_source, max_target)
        manifest = Manifest(
            family="pytorch",
            runtime=format,
            precision=precision,
            graphs=[],
            states=[],
            vocabulary_size=calls.vocabulary_size,
            max_source_tokens=max_source,
            max_target_tokens=max_target,
            tokenizer=ids.files,
            generation=Generation(start=ids.start, ends=[ids.end], defaults=options),
            languages=pairs,
        )
        written = forms.write(folder, calls, manifest, batches)
        with explained("The exported model fails in the engine", "Check that the modules take every token id."):
            manifest.probes = probes.record(graphs.served(folder, manifest), manifest)
        manifest.write(folder)

    with _exporting(), evaluating("encoder", encoder) as first, evaluating("decoder", decoder) as second:
        version = versions.write(Path(store), name, lambda folder: fill(folder, first, second))
    for note in written.warnings:
        warnings.warn(note, stacklevel=2)
    if written.report:
        print(written.report)
    return version


def _pairs(languages: tuple[str, str] | None) -> list[Languages]:
    match languages:
        case None:
            return []
        case (str(source), str(target)) if source and target and source != target:
            return [Languages(sources=[source], targets=[target])]
    raise ExportError(f'languages={languages!r} is not a pair; pass two different codes, such as ("en", "de").')


def _patterns(replacements: Sequence[tuple[str, str]]) -> list[tuple[re.Pattern[str], str]]:
    with explained("`replacements` is invalid", "Pass a list of pairs, each a pattern and a text as for re.sub."):
        compiled = [(re.compile(pattern), text) for pattern, text in replacements]
        for pattern, text in compiled:
            pattern.sub(text, "")
        return compiled


def _options(defaults: Mapping[str, Any] | None) -> DecodingOptions:
    try:
        return DecodingOptions.model_validate(defaults or {})
    except ValidationError as error:
        first = error.errors()[0]
        raise ExportError(
            f"`defaults` is invalid at {'.'.join(map(str, first['loc']))} ({first['msg']}); "
            f"the decoding options are {', '.join(DecodingOptions.model_fields)}."
        ) from error


def _limit(argument: str, given: int | None, run: Callable[[int], object]) -> int:
    """The given length, or else the usual one as far as the modules take it: a table of positions may be shorter."""
    if given is not None and not (isinstance(given, int) and given > 0):
        raise ExportError(f"{argument}={given!r} is no length; pass a whole number above 0.")
    failures = []

    def fails(length: int) -> bool:
        try:
            run(length)
        except Exception as error:  # whatever the user's code raises
            failures.append(cause(error))
            return True
        return False

    wanted = given or _DEFAULT_MAX_TOKENS
    if not fails(wanted):
        return wanted
    longest = bisect_left(range(1, wanted), True, key=fails)
    if not longest:
        raise ExportError(
            f"The modules fail on a batch of one row ({failures[-1]}). They must take any batch size and length "
            "from 1 up: give squeeze() the axis to remove."
        )
    if given:
        raise ExportError(
            f"{argument} is {given}, but the modules fail beyond {longest} tokens ({failures[0]}); lower it."
        )
    return longest


@contextmanager
def _exporting() -> Iterator[None]:
    """Sets torch up for an export, and puts it back."""
    with ExitStack() as stack, torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # Opening a TorchScript graph sets these two.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch._C._jit_set_texpr_fuser_enabled, torch._C._jit_texpr_fuser_enabled())
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # nn.Transformer's fused kernels have no ONNX form
        yield
