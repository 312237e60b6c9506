"""Chronos-Bolt: a T5 that reads patches of a series, and whose decoder's one step gives every quantile of a horizon."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from seqserve.errors import ExportError
from seqserve.families.files import read_json
from seqserve.families.t5 import T5
from seqserve.families.transformer import Linear, Operations, Stack, Transformer, Weights, run
from seqserve.families.weights import Tensors
from seqserve.store.forecasters import ForecastConfig

T = TypeVar("T")


@dataclass(eq=False)
class Residual:
    """output(activation(hidden(x))) + skip(x)"""

    hidden: Linear
    output: Linear
    skip: Linear


@dataclass(eq=False)
class Chronos:
    """As a tensor model: history [rows, steps], scaled and with NaN in gaps -> forecast [rows, horizon, levels].

    Gaps in front fill the history up to whole patches. A patch is embedded from its values and its mask, side by side,
    and attention ignores one that is all gaps.
    """

    transformer: Transformer  # its head is not used
    patches: Residual
    head: Residual  # it gives [levels * steps]
    last: Weights | None  # [1, width]: the embedding that follows the patches
    start: Weights  # [1, width]: the decoder's input
    config: ForecastConfig


class ChronosOperations(Operations[T], Protocol[T]):
    stack: Stack  # the one that is running
    embedded: T  # what `embed` gives
    memory: T  # the encoder's output

    def residual(self, x: T, block: Residual) -> T: ...


def forecast(model: Chronos, ops: ChronosOperations[T], patches: T, start: T) -> T:
    """From the encoder's and the decoder's embeddings to [rows, levels * steps]."""
    ops.stack, ops.embedded = model.transformer.encoder, patches
    ops.memory = run(ops.stack, ops)
    ops.stack, ops.embedded = model.transformer.decoder, start
    return ops.residual(run(ops.stack, ops), model.head)


class _ChronosT5(T5):
    def scales_output(self) -> bool:
        return False


def recognises(folder: Path) -> bool:
    return "chronos_config" in read_json(folder / "config.json")


def read(folder: Path) -> Chronos:
    """Raises ExportError."""
    config = T5.defaults | read_json(folder / "config.json")
    own = config["chronos_config"]
    try:
        if "input_patch_size" not in own or "output_patch_size" in own:
            raise ExportError("Of the Chronos models only Chronos-Bolt is supported, such as amazon/chronos-bolt-tiny.")
        if (patch := own["input_patch_size"]) != own["input_patch_stride"]:
            raise ExportError("Patches that overlap are not supported; input_patch_stride must be input_patch_size.")
        has_last, tensors, width = bool(own.get("use_reg_token")), Tensors(folder), config["d_model"]
        transformer = _ChronosT5(folder, config | {"vocab_size": 1 + has_last}).transformer(tensors)

        def residual(name: str, inputs: int, outputs: int) -> Residual:
            def linear(part: str, *shape: int) -> Linear:
                return Linear(
                    tensors.read(f"{name}.{part}.weight", *shape), tensors.read(f"{name}.{part}.bias", shape[0])
                )

            hidden = config["d_ff"]
            return Residual(
                linear("hidden_layer", hidden, inputs),
                linear("output_layer", outputs, hidden),
                linear("residual_layer", outputs, inputs),
            )

        return Chronos(
            transformer,
            residual("input_patch_embedding", 2 * patch, width),
            residual("output_patch_embedding", width, len(own["quantiles"]) * own["prediction_length"]),
            transformer.encoder.embedding[1:] if has_last else None,
            transformer.decoder.embedding[[config["decoder_start_token_id"]]],
            ForecastConfig(
                context=own["context_length"],
                min_context=1,
                missing="nan",
                scale="standard",
                quantiles=own["quantiles"],
                patch=patch,
            ),
        )
    except KeyError as error:
        raise ExportError(f"config.json lacks {error}; use the one that was saved with these weights.") from error
    except (TypeError, ValueError, IndexError) as error:
        raise ExportError(f"config.json is invalid ({' '.join(str(error).split())}); correct it.") from error
