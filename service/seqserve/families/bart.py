"""BART, whose names for weights and sizes several other families share."""

import numpy as np

from seqserve.errors import ExportError
from seqserve.families.family import Family, activation
from seqserve.families.transformer import Attention, FeedForward, Layer, Linear, Norm, Stack, Transformer, Weights
from seqserve.families.weights import Tensors

DEFAULTS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "activation_function": "gelu"}


class Bart(Family):
    defaults = DEFAULTS | {"decoder_start_token_id": 2, "forced_eos_token_id": 2}
    pre_norm = False  # if so, each stack also ends in a norm
    embedding_norm = True

    def transformer(self, tensors: Tensors) -> Transformer:
        size = self.target_size()
        head = Linear(tensors.embedding("lm_head.weight", size, self.width))
        if "final_logits_bias" in tensors and (bias := tensors.read("final_logits_bias", 1, size)[0]).any():
            head.bias = bias
        encoder, decoder = (
            self.stack(tensors, side, tensors.embedding(f"{side}.embed_tokens.weight", tokens, self.width))
            for side, tokens in (("encoder", self.config["vocab_size"]), ("decoder", size))
        )
        return Transformer(encoder, decoder, head)

    @property
    def width(self) -> int:
        return int(self.config["d_model"])

    def positions(self, tensors: Tensors, side: str) -> Weights:
        length = self.config["max_position_embeddings"]
        return tensors.read(f"{side}.embed_positions.weight", length + 2, self.width)[2:]

    def fixed_positions(self, tensors: Tensors, side: str) -> Weights:
        """For the relatives that do not learn theirs, and so need not save them."""
        name, length = f"{side}.embed_positions.weight", self.config["max_position_embeddings"]
        if name in tensors:
            return tensors.read(name, length, self.width)
        return sinusoids(np.arange(length), self.width, self.width / 2)

    def linear(self, tensors: Tensors, name: str, outputs: int, inputs: int) -> Linear:
        return Linear(tensors.read(f"{name}.weight", outputs, inputs), tensors.read(f"{name}.bias", outputs))

    def stack(self, tensors: Tensors, side: str, embedding: Weights) -> Stack:
        config, width = self.config, self.width
        heads, depth, hidden = (config[f"{side}_{size}"] for size in ("attention_heads", "layers", "ffn_dim"))
        tensors.refuse(f"{side}.layers.{depth}.")
        if width % heads:
            raise ExportError(f"config.json has {heads} {side} heads, which do not divide d_model {width}; correct it.")

        def norm(name: str) -> Norm:
            return Norm(tensors.read(f"{name}.weight", width), tensors.read(f"{name}.bias", width), 1e-5)

        def attention(name: str) -> Attention:
            parts = (self.linear(tensors, f"{name}.{part}_proj", width, width) for part in ("q", "k", "v", "out"))
            return Attention(norm(f"{name}_layer_norm"), *parts)

        def layer(name: str) -> Layer:
            up = self.linear(tensors, f"{name}.fc1", hidden, width)
            down = self.linear(tensors, f"{name}.fc2", width, hidden)
            cross = attention(f"{name}.encoder_attn") if side == "decoder" else None
            return Layer(attention(f"{name}.self_attn"), FeedForward(norm(f"{name}.final_layer_norm"), up, down), cross)

        return Stack(
            embedding=embedding,
            layers=[layer(f"{side}.layers.{index}") for index in range(depth)],
            heads=heads,
            attention_scale=(width // heads) ** -0.5,
            activation=activation(config["activation_function"]),
            pre_norm=self.pre_norm,
            embedding_scale=width**0.5 if config.get("scale_embedding") else 1.0,
            positions=self.positions(tensors, side),
            embedding_norm=norm(f"{side}.layernorm_embedding") if self.embedding_norm else None,
            final_norm=norm(f"{side}.layer_norm") if self.pre_norm else None,
        )


def sinusoids(positions: np.ndarray, width: int, steps: float) -> Weights:
    """Sines and then cosines, whose wavelength grows by a factor of 10,000 over `steps` columns."""
    angles = positions[:, None] / 10000 ** (np.arange(width // 2) / steps)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)
