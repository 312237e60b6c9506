"""How a user's encoder and decoder are called, and what their tensors are, learnt by running them."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from seqserve.errors import ExportError
from seqserve.export.modules.tokens import TokenScheme

CONTRACT = """The modules must have one of these two forms, where tokens is [batch, length] and lengths is [batch]:
  encoder(tokens, lengths) -> memory, state
  decoder(token [batch], state, memory, lengths) -> logits [batch, vocabulary], state
or
  encoder(tokens, lengths) -> memory
  decoder(target so far [batch, steps], memory, lengths) -> logits [batch, steps, vocabulary]
A decoder may be a method, such as decoder.forward_step, and one with a state need not take lengths."""

# Two batches that differ in rows and in length, so that an axis shows which of the two it follows.
SAMPLES = ([7, 4, 2], [11, 9, 6, 3, 1])
_STEPS = 4


@dataclass
class Slot:
    """One tensor of the memory or the state, in the user's own layout."""

    shape: list[int]  # -1 on the row axis and on the length axis
    row_axis: int
    length_axis: int | None
    dtype: torch.dtype
    fill: float | None  # what the encoder leaves past a row's end; None where the decoder never reads it
    room: int | None = None  # for a state as long as the source, such as coverage: the fixed length that holds it

    @property
    def recurrent(self) -> bool:
        """Memory without a length, such as a summary vector, is carried along unchanged like a state."""
        return self.length_axis is None or self.room is not None


def tensors(tree: Any) -> list[Tensor]:
    """The tensors of nested tuples, lists and dicts."""
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def with_tensors(tree: Any, values: Iterator[Tensor]) -> Any:
    return pytree.tree_map_only(Tensor, lambda _: next(values), tree)


class ModuleCalls:
    """Raises ExportError, saying what to change, for modules that have neither form of `CONTRACT`."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, tokens: TokenScheme) -> None:
        self.encoder, self.decoder, self.tokens = encoder, decoder, tokens
        self.memory_multiple = 1  # the decoder's memory is as long as the longest source, rounded up to this
        self._takes_lengths = accepts(encoder, 2)
        self._has_step_axis = False  # a recurrent decoder may take its token as [batch, 1]
        with explained(f"The encoder fails on a batch of the tokenizer's {tokens.source_size} ids", CONTRACT):
            small, large = (self.run_encoder(encoder, *tokens.sources(lengths)) for lengths in SAMPLES)
        self._decoder_takes_lengths = accepts(decoder, 4)
        is_pair = isinstance(small, tuple | list) and len(small) == 2
        self.recurrent = is_pair and (self._decoder_takes_lengths or self._steps_without_lengths(*small))
        if not self.recurrent and not accepts(decoder, 3):
            raise ExportError(
                f"The encoder returns {_describe(small)}, which does not suit the decoder's arguments. {CONTRACT}"
            )
        # These two also serve as the pattern in which flat tensors are nested again.
        self.memory, self.state = self.split(small)
        self.slots = [_slot(*pair) for pair in zip(tensors(small), tensors(large), strict=True)]
        self.vocabulary_size = self._fit_decoder()
        if self.vocabulary_size < tokens.target_size:
            raise ExportError(
                f"The decoder gives {self.vocabulary_size} logits and the tokenizer has {tokens.target_size} tokens; "
                "pass the tokenizer that it was trained with, as `target_tokenizer` if the encoder has another."
            )

    def limit_sources(self, longest: int) -> None:
        for slot in self.slots[len(tensors(self.memory)) :]:
            if slot.length_axis is not None:
                slot.room = longest

    def run_encoder(self, encoder: nn.Module, tokens: Tensor, lengths: Tensor) -> Any:
        return encoder(tokens, lengths) if self._takes_lengths else encoder(tokens)

    def split(self, encoded: Any) -> tuple[Any, Any]:
        """The memory and the state."""
        return (encoded[0], encoded[1]) if self.recurrent else (encoded, None)

    def run_decoder(
        self, decoder: nn.Module, tokens: Tensor, state: Any, memory: Any, lengths: Tensor
    ) -> tuple[Tensor, Any]:
        """`tokens` is [batch] for a recurrent decoder, and [batch, steps] for the other kind."""
        if not self.recurrent:
            return decoder(tokens, memory, lengths), None
        arguments = (tokens[:, None] if self._has_step_axis else tokens, state, memory, lengths)
        logits, state, *_ = decoder(*arguments[: 4 if self._decoder_takes_lengths else 3])
        return logits.flatten(1) if logits.dim() == 3 else logits, state

    def _steps_without_lengths(self, memory: Any, state: Any) -> bool:
        """Whether three arguments are a token, a state and a memory. The other form's decoder returns no tuple."""
        token = torch.full([len(SAMPLES[0])], self.tokens.start)
        for tokens in (token, token[:, None]):
            with suppress(Exception):
                return isinstance(self.decoder(tokens, state, memory), tuple | list)
        return False

    def _fit_decoder(self) -> int:
        failures = []
        layouts = (False, True) if self.recurrent else (False,)
        for self._has_step_axis in layouts:
            try:
                return self._try_decoder(self.memory, self.state)
            except Exception as error:  # whatever the user's code raises
                failures.append(error)
        if wrong_output := next((error for error in failures if isinstance(error, ExportError)), None):
            raise wrong_output
        for self._has_step_axis in layouts:
            self._refuse_other_width()
            self._refuse_both_directions()
        given = f"memory {_describe(self.memory)}" + (f" and state {_describe(self.state)}" if self.recurrent else "")
        causes = "; with the token as [batch, 1], ".join(map(cause, failures))
        raise ExportError(f"The decoder fails on {given} ({causes}). {CONTRACT}") from failures[0]

    def _try_decoder(self, memory: Any, state: Any) -> int:
        rows = [len(SAMPLES[0])] if self.recurrent else [len(SAMPLES[0]), _STEPS]
        tokens = torch.full(rows, self.tokens.start)
        logits, after = self.run_decoder(self.decoder, tokens, state, memory, torch.tensor(SAMPLES[0]))
        if not isinstance(logits, Tensor) or list(logits.shape[:-1]) != rows:
            raise ExportError(
                f"For tokens {rows} the decoder returns {_describe(logits)}; return the logits of every token, "
                f"{[*rows, 'vocabulary']}. {CONTRACT}"
            )
        if [(t.shape, t.dtype) for t in tensors(after)] != [(t.shape, t.dtype) for t in tensors(state)]:
            raise ExportError(
                f"The decoder is given the state {_describe(state)} and returns {_describe(after)}. A state keeps its "
                "shapes and types: have the encoder return the whole first state, zeros if need be, and in place of "
                "a cache that grows, have the decoder take the whole target so far."
            )
        return logits.size(-1)

    def _refuse_other_width(self) -> None:
        """Raises if the decoder runs once the memory, the state or both have another last axis."""
        parts = {"memory": self.memory, "state": self.state}
        sizes = {size for weight in self.decoder.parameters() for size in weight.shape}
        for given in sorted({t.size(-1) for t in tensors(parts) if t.is_floating_point()}, reverse=True):
            for expected, changed in product([given // 2, *sorted(sizes)], (["memory"], ["state"], list(parts))):
                trial = parts | {part: _resized(parts[part], given, expected) for part in changed}
                with suppress(Exception):
                    self._try_decoder(**trial)
                    break
            else:
                continue
            why = (
                "A bidirectional layer concatenates its two directions, which doubles its width: add the two halves, "
                "project them with nn.Linear, or build the decoder for the doubled width."
                if given == 2 * expected
                else "Project it with nn.Linear, or build the decoder for that width."
            )
            raise ExportError(
                f"The encoder's {' and '.join(changed)} width is {given}, but the decoder expects {expected}. {why}"
            )

    def _refuse_both_directions(self) -> None:
        """Raises if the decoder runs on half of a state [layers and directions, batch, width]."""
        stacked = [t for t in tensors(self.state) if t.dim() == 3 and t.size(0) % 2 == 0]
        try:
            self._try_decoder(self.memory, with_tensors(self.state, (t[::2].contiguous() for t in stacked)))
        except Exception:
            return
        raise ExportError(
            f"The encoder's state has {len(stacked[0])} layers and directions, but the decoder expects "
            f"{len(stacked[0]) // 2}. A bidirectional layer returns a state for each direction: add the two, as in "
            "h[0::2] + h[1::2], or concatenate them for a decoder of twice the width."
        )


@contextmanager
def explained(what: str, advice: str) -> Iterator[None]:
    """Turns whatever the user's code or torch raises into an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"{what} ({cause(error)}). {advice}") from error


def cause(error: Exception) -> str:
    """The gist of an error, without the graphs and tracebacks that torch puts around it."""
    lines = [line.strip() for line in str(error).split("[Caused by")[0].strip().splitlines()] or [type(error).__name__]
    gist = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]
    places = re.findall(r'File "(.+)", line (\d+)', str(error))
    if places and "TorchScript interpreter" not in lines[0]:  # the compiler's
        return f"{gist.rstrip('.:')}, at {Path(places[0][0]).name}:{places[0][1]}"
    return gist.rstrip(".:")


def accepts(module: nn.Module, count: int) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        return sum(not argument.has_default_value() for argument in arguments) <= count <= len(arguments)
    try:
        inspect.signature(module.forward).bind(*range(count))
    except TypeError:
        return False
    return True


def _slot(small: Tensor, large: Tensor) -> Slot:
    sizes = list(zip(small.shape, large.shape, strict=False))
    rows = [axis for axis, pair in enumerate(sizes) if pair == tuple(map(len, SAMPLES))]
    lengths = [axis for axis, pair in enumerate(sizes) if pair == tuple(map(max, SAMPLES))]
    shape = [first if first == second else -1 for first, second in sizes]
    if len(rows) != 1 or len(lengths) > 1 or shape.count(-1) != len(rows + lengths):
        raise ExportError(
            f"The encoder returns a tensor of shape {list(small.shape)} for {len(SAMPLES[0])} sources of up to "
            f"{max(SAMPLES[0])} tokens. Each must have one batch axis, at most one axis as long as the sources, and "
            "otherwise fixed sizes: unpack packed sequences, and compute anything else in the decoder."
        )
    fill = 0.0
    if lengths:
        past_end = torch.arange(max(SAMPLES[0])) >= torch.tensor(SAMPLES[0])[:, None]
        values = small.movedim((rows[0], lengths[0]), (0, 1))[past_end].unique()
        fill = float(values) if len(values) == 1 else 0  # a mask means something there; other values must not
    return Slot(shape, rows[0], lengths[0] if lengths else None, small.dtype, fill)


def _resized(tree: Any, given: int, width: int) -> Any:
    resized = (t.new_zeros(*t.shape[:-1], width) if t.size(-1) == given else t for t in tensors(tree))
    return with_tensors(tree, resized)


def _describe(tree: Any) -> str:
    return str(pytree.tree_map_only(Tensor, lambda tensor: list(tensor.shape), tree))
