"""T5, Flan-T5 and mT5."""

from typing import ClassVar

import numpy as np

from seqserve.families.family import Family, activation
from seqserve.families.files import Json
from seqserve.families.transformer import Attention, FeedForward, Layer, Linear, Norm, Stack, Transformer, Weights
from seqserve.families.vocabulary import Vocabulary, open_sentencepiece
from seqserve.families.weights import Tensors
from seqserve.store.manifest import WhiteSpace


class T5(Family):
    defaults: ClassVar[Json] = {
        "eos_token_id": 1,
        "decoder_start_token_id": 0,
        "layer_norm_epsilon": 1e-6,
        "feed_forward_proj": "relu",
    }

    def scales_output(self) -> bool:
        """transformers 4 scaled tied models' output; 5 calls every model tied, and writes the scale as its own key."""
        return bool(self.config.get("scale_decoder_outputs", self.config.get("tie_word_embeddings", True)))

    def white_space(self) -> WhiteSpace:
        return "t5"

    def vocabulary(self, end: int) -> Vocabulary:
        files, named = super().vocabulary(end)
        if files.kind == "sentencepiece":  # the sentinels follow its pieces, the last one first
            size, count = len(open_sentencepiece(self.folder / files.file)), self.tokenizer_config.get("extra_ids", 100)
            if size + count <= self.config["vocab_size"]:
                files.added = {f"<extra_id_{number}>": size + count - 1 - number for number in range(count)}
                files.special += files.added.values()
        return files, named

    def transformer(self, tensors: Tensors) -> Transformer:
        config = self.config
        width, heads, hidden = config["d_model"], config["num_heads"], config["d_ff"]
        inner = heads * config["d_kv"]
        kind = config["feed_forward_proj"]
        function = config.get("dense_act_fn", "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"))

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
            return FeedForward(
                norm(f"{block}.layer_norm"), up, linear(f"{block}.DenseReluDense.wo", width, hidden), *gate
            )

        def layer(block: str, decoder: bool) -> Layer:
            cross = attention(f"{block}.1", "EncDecAttention") if decoder else None
            return Layer(
                attention(f"{block}.0", "SelfAttention"), feed_forward(f"{block}.{2 if decoder else 1}"), cross
            )

        def stack(side: str, depth: int) -> Stack:
            tensors.refuse(f"{side}.block.{depth}.")
            buckets = tensors.read(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight", -1, heads)
            return Stack(
                embedding=tensors.embedding(f"{side}.embed_tokens.weight", config["vocab_size"], width),
                layers=[layer(f"{side}.block.{index}.layer", side == "decoder") for index in range(depth)],
                heads=heads,
                attention_scale=1.0,
                activation=activation(function),
                pre_norm=True,
                relative_bias=spread_relative_bias(
                    buckets, config.get("relative_attention_max_distance", 128), side == "encoder"
                ),
                final_norm=norm(f"{side}.final_layer_norm"),
            )

        encoder = stack("encoder", config["num_layers"])
        decoder = stack("decoder", config.get("num_decoder_layers") or config["num_layers"])
        if self.scales_output() and decoder.final_norm:
            decoder.final_norm.weight = decoder.final_norm.weight * width**-0.5
        return Transformer(encoder, decoder, Linear(tensors.embedding("lm_head.weight", config["vocab_size"], width)))


class MT5(T5):
    defaults = T5.defaults | {"feed_forward_proj": "gated-gelu"}

    def scales_output(self) -> bool:
        return False


def spread_relative_bias(buckets: Weights, reach: int, bidirectional: bool) -> Weights:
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
