"""Readers from each family's checkpoint to the neutral `Transformer`."""

from pathlib import Path

import numpy as np

from seqserve.errors import ExportError
from seqserve.families.checkpoint import Json, read_config
from seqserve.families.transformer import (
    Activation,
    Attention,
    FeedForward,
    Layer,
    Linear,
    Norm,
    Stack,
    Transformer,
    Weights,
)
from seqserve.families.weights import Tensors

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}


def read(folder: Path) -> Transformer:
    config = read_config(folder)
    reader = _t5 if config["model_type"] in ("t5", "mt5") else _bart
    try:
        return reader(config, Tensors(folder))
    except KeyError as error:
        raise ExportError(f"config.json lacks {error}; use the one that was saved with these weights.") from error
    except (TypeError, ZeroDivisionError) as error:
        raise ExportError(f"config.json has an invalid size ({error}); correct it.") from error


def _activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise ExportError(f"The activation {name} is not supported; seqserve has {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]


def _t5(config: Json, tensors: Tensors) -> Transformer:
    width, heads, hidden = config["d_model"], config["num_heads"], config["d_ff"]
    inner = heads * config["d_kv"]
    kind = config["feed_forward_proj"]
    activation = config.get("dense_act_fn", "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"))

    def linear(name: str, outputs: int, inputs: int) -> Linear:
        return Linear(tensors.read(f"{name}.weight", outputs, inputs))

    def norm(name: str) -> Norm:
        return Norm(tensors.read(f"{name}.weight", width), None, config["layer_norm_epsilon"])

    def attention(block: str, name: str) -> Attention:
        query, key, value = (linear(f"{block}.{name}.{part}", inner, width) for part in "qkv")
        return Attention(norm(f"{block}.layer_norm"), query, key, value, linear(f"{block}.{name}.o", width, inner))

    def feed_forward(block: str) -> FeedForward:
        parts = ("wi_0", "wi_1") if kind.startswith("gated-") else ("wi",)
        up, *gate = (linear(f"{block}.DenseReluDense.{part}", hidden, width) for part in parts)
        return FeedForward(norm(f"{block}.layer_norm"), up, linear(f"{block}.DenseReluDense.wo", width, hidden), *gate)

    def layer(block: str, decoder: bool) -> Layer:
        cross = attention(f"{block}.1", "EncDecAttention") if decoder else None
        return Layer(attention(f"{block}.0", "SelfAttention"), feed_forward(f"{block}.{2 if decoder else 1}"), cross)

    def stack(side: str, depth: int) -> Stack:
        tensors.refuse(f"{side}.block.{depth}.")
        buckets = tensors.read(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight", -1, heads)
        return Stack(
            embedding=tensors.embedding(f"{side}.embed_tokens.weight", config["vocab_size"], width),
            layers=[layer(f"{side}.block.{index}.layer", side == "decoder") for index in range(depth)],
            heads=heads,
            attention_scale=1.0,
            activation=_activation(activation),
            pre_norm=True,
            relative_bias=_relative_bias(
                buckets, config.get("relative_attention_max_distance", 128), side == "encoder"
            ),
            final_norm=norm(f"{side}.final_layer_norm"),
        )

    encoder = stack("encoder", config["num_layers"])
    decoder = stack("decoder", config.get("num_decoder_layers") or config["num_layers"])
    # transformers 4 scaled the output of tied models; 5 calls every model tied, and writes the scale as its own key.
    scaled = config["model_type"] == "t5" and config.get(
        "scale_decoder_outputs", config.get("tie_word_embeddings", True)
    )
    if scaled and decoder.final_norm:
        decoder.final_norm.weight = decoder.final_norm.weight * width**-0.5
    return Transformer(encoder, decoder, Linear(tensors.embedding("lm_head.weight", config["vocab_size"], width)))


def _relative_bias(buckets: Weights, reach: int, bidirectional: bool) -> Weights:
    """Spread T5's biases, [buckets, heads], over the offsets from -reach to reach."""
    offset = np.arange(-reach, reach + 1)
    count = len(buckets) // 2 if bidirectional else len(buckets)
    distance = np.abs(offset) if bidirectional else np.maximum(-offset, 0)
    exact = count // 2
    # In float32, as transformers has it: some distances fall exactly on a bucket's edge.
    growth = np.log(np.maximum(distance, 1) / exact).astype(np.float32) / np.float32(np.log(reach / exact))
    far = np.minimum(exact + (growth * np.float32(count - exact)).astype(np.int64), count - 1)
    bucket = np.where(distance < exact, distance, far) + count * (bidirectional & (offset > 0))
    return np.ascontiguousarray(buckets[bucket].T)


def _bart(config: Json, tensors: Tensors) -> Transformer:
    family, width = config["model_type"], config["d_model"]
    pre_norm = family in ("mbart", "m2m_100")
    shared = config.get("share_encoder_decoder_embeddings", True)
    target_size = config["vocab_size" if shared else "decoder_vocab_size"]

    def linear(name: str, outputs: int = width, inputs: int = width) -> Linear:
        return Linear(tensors.read(f"{name}.weight", outputs, inputs), tensors.read(f"{name}.bias", outputs))

    def norm(name: str) -> Norm:
        return Norm(tensors.read(f"{name}.weight", width), tensors.read(f"{name}.bias", width), 1e-5)

    def attention(name: str) -> Attention:
        return Attention(
            norm(f"{name}_layer_norm"), *(linear(f"{name}.{part}_proj") for part in ("q", "k", "v", "out"))
        )

    def layer(side: str, index: int) -> Layer:
        name, hidden = f"{side}.layers.{index}", config[f"{side}_ffn_dim"]
        up, down = linear(f"{name}.fc1", hidden, width), linear(f"{name}.fc2", width, hidden)
        cross = attention(f"{name}.encoder_attn") if side == "decoder" else None
        return Layer(attention(f"{name}.self_attn"), FeedForward(norm(f"{name}.final_layer_norm"), up, down), cross)

    def positions(name: str) -> Weights:
        length = config["max_position_embeddings"]
        if family == "m2m_100":  # counts from after the padding token's id
            return _sinusoids(np.arange(length) + config["pad_token_id"] + 1, width, width // 2 - 1)
        if family == "marian":
            return (
                tensors.read(name, length, width)
                if name in tensors
                else _sinusoids(np.arange(length), width, width / 2)
            )
        return tensors.read(name, length + 2, width)[2:]

    def stack(side: str, vocabulary: int) -> Stack:
        heads, depth = config[f"{side}_attention_heads"], config[f"{side}_layers"]
        tensors.refuse(f"{side}.layers.{depth}.")
        if width % heads:
            raise ExportError(f"config.json has {heads} {side} heads, which do not divide d_model {width}; correct it.")
        return Stack(
            embedding=tensors.embedding(f"{side}.embed_tokens.weight", vocabulary, width),
            layers=[layer(side, index) for index in range(depth)],
            heads=heads,
            attention_scale=(width // heads) ** -0.5,
            activation=_activation(config["activation_function"]),
            pre_norm=pre_norm,
            embedding_scale=width**0.5 if config.get("scale_embedding") else 1.0,
            positions=positions(f"{side}.embed_positions.weight"),
            embedding_norm=norm(f"{side}.layernorm_embedding") if family in ("bart", "mbart") else None,
            final_norm=norm(f"{side}.layer_norm") if pre_norm else None,
        )

    head = Linear(tensors.embedding("lm_head.weight", target_size, width))
    if "final_logits_bias" in tensors and (bias := tensors.read("final_logits_bias", 1, target_size)[0]).any():
        head.bias = bias
    return Transformer(stack("encoder", config["vocab_size"]), stack("decoder", target_size), head)


def _sinusoids(positions: np.ndarray, width: int, steps: float) -> Weights:
    """Sines and then cosines, whose wavelength grows by a factor of 10,000 over `steps` columns."""
    angles = positions[:, None] / 10000 ** (np.arange(width // 2) / steps)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)
