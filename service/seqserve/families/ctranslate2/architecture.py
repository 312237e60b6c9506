"""The variables of a `model.bin` as the neutral Transformer. A variant that it cannot express is refused by name."""

import re
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from seqserve.errors import ExportError
from seqserve.families.bart import sinusoids
from seqserve.families.ctranslate2.binary import Variables
from seqserve.families.t5 import spread_relative_bias
from seqserve.families.transformer import (
    Activation,
    Attention,
    FeedForward,
    Layer,
    Linear,
    Norm,
    RelativePositions,
    Stack,
    Transformer,
    Weights,
)

SPEECH = "WhisperSpec"
_LATEST_REVISIONS = {"": 7, "TransformerBase": 7, "TransformerBig": 7, "TransformerSpec": 7, SPEECH: 3}
_OTHER_SPECS = {"TransformerDecoderSpec": "a decoder-only model", "TransformerEncoderSpec": "an encoder-only model"}
# By CTranslate2's number, each with a factor: Marian's GELU, x * sigmoid(1.702 x), is silu(1.702 x) / 1.702.
_ACTIVATIONS: list[tuple[Activation, float]] = [
    ("relu", 1),
    ("gelu_tanh", 1),
    ("silu", 1),
    ("gelu", 1),
    ("silu", 1.702),
]
_GELU = 3
_WITHOUT_EFFECT = re.compile(r"alignment_(layer|heads)|embeddings_merge|multi_query_attention|alibi_use_positive")
_VARIANTS = {
    "embeddings_1": "source features",
    "rotary": "rotary positions",
    "alibi": "ALiBi",
    "window": "sliding-window attention",
    "project_in": "embeddings narrower than its layers",
    "softcapping": "soft-capped logits",
    "[qkv]_norm": "normalised queries and keys",
    "(input|feedforward)_layer_norm": "norms on both sides of a block",
    "asymmetric": "asymmetric relative positions",
}
_BANNED_LOGIT = -1e4  # float16 can hold it


def require_supported(variables: Variables) -> None:
    """What can be refused before any weight is read."""
    if variables.spec not in _LATEST_REVISIONS:
        kind = _OTHER_SPECS.get(variables.spec, "another kind of model")
        raise ExportError(
            f"This CTranslate2 folder holds {kind} ({variables.spec[:60]}); "
            "seqserve reads its encoder-decoder Transformers and Whisper."
        )
    if variables.revision > _LATEST_REVISIONS[variables.spec]:
        raise ExportError(f"This folder has revision {variables.revision} of {variables.spec}; upgrade seqserve.")
    for pattern, variant in _VARIANTS.items():
        found = (name for name in variables.unread() if re.search(pattern, name) and not _WITHOUT_EFFECT.search(name))
        if name := next(found, None):
            raise ExportError(f"This CTranslate2 model has {variant} ({name}), which seqserve cannot run.")


def embedding_name(variables: Variables, side: str) -> str:
    return f"{side}/embeddings{'_0' * (f'{side}/embeddings_0/weight' in variables)}/weight"


def positions_name(side: str) -> str:
    return f"{side}/position_encodings/encodings"


def starts_from_zero(variables: Variables) -> bool:
    """Marian's decoder begins with no token. It is then given one more, whose embedding is zero."""
    return bool(variables.setting("decoder/start_from_zero_embedding"))


def read(variables: Variables, epsilon: float | None, limits: tuple[int, int]) -> Transformer:
    """`limits` are the most positions of a source and of a target."""
    encoder, decoder = (
        _StackReader(variables, side, epsilon).stack(limit)
        for side, limit in zip(("encoder", "decoder"), limits, strict=True)
    )
    size, width = decoder.embedding.shape
    head = Linear(
        variables.table("decoder/projection/weight", size, width), _bias(variables, "decoder/projection", size)
    )
    if (scale := variables.setting("decoder/scale_outputs")) is not None:
        if norm := decoder.final_norm:  # which keeps the head tied
            norm.weight, norm.bias = norm.weight * scale, None if norm.bias is None else norm.bias * scale
        else:
            head.weight = head.weight * scale
    if starts_from_zero(variables):
        tables = {id(table): table for table in (encoder.embedding, decoder.embedding, head.weight)}
        longer = {key: np.pad(table, ((0, 1), (0, 0))) for key, table in tables.items()}
        encoder.embedding, decoder.embedding = longer[id(encoder.embedding)], longer[id(decoder.embedding)]
        bias = np.zeros(size, np.float32) if head.bias is None else head.bias
        head = Linear(longer[id(head.weight)], np.append(bias, np.float32(_BANNED_LOGIT)))
    if unread := [name for name in variables.unread() if not _WITHOUT_EFFECT.search(name)]:
        raise ExportError(f"This CTranslate2 model has {unread[0]}, a part that seqserve cannot run.")
    return Transformer(encoder, decoder, head)


def _bias(variables: Variables, scope: str, size: int) -> Weights | None:
    return variables.read(f"{scope}/bias", size) if f"{scope}/bias" in variables else None


class _StackReader:
    def __init__(self, variables: Variables, side: str, epsilon: float | None) -> None:
        self._variables, self._side, self._epsilon = variables, side, epsilon
        self._first = f"{side}/layer_0/self_attention"
        self._width = variables.shape(f"{self._first}/layer_norm/gamma")[0]
        self._heads: int = self._setting("num_heads", 16 if variables.spec == "TransformerBig" else 8)
        number = self._setting("activation", _GELU if variables.spec == SPEECH else 0)
        if not 0 <= number < len(_ACTIVATIONS):
            name = {5: "tanh", 6: "sigmoid"}.get(number, f"number {number}")
            raise ExportError(f"This CTranslate2 model has the activation {name}, which seqserve cannot run.")
        self._activation, self._sharpness = _ACTIVATIONS[number]
        self._scales: set[float] = set()  # of the attentions read so far

    def stack(self, limit: int) -> Stack:
        variables, side, width = self._variables, self._side, self._width
        scopes = list(
            takewhile(lambda scope: f"{scope}/ffn/linear_0/weight" in variables, (f"{side}/layer_{n}" for n in count()))
        )
        layers = [self._layer(scope) for scope in scopes]
        if len(self._scales) != 1:
            raise ExportError("This CTranslate2 model scales its layers' attention unequally, which seqserve cannot.")
        is_speech = f"{side}/conv1/weight" in variables
        stack = Stack(
            embedding=np.zeros((0, width), np.float32)
            if is_speech
            else variables.table(embedding_name(variables, side), -1, width),
            layers=layers,
            heads=self._heads,
            attention_scale=self._scales.pop(),
            activation=self._activation,
            pre_norm=bool(self._setting("pre_norm", True)),
            embedding_scale=1.0 if is_speech else self._embedding_scale(),
            relative_bias=self._relative_bias(scopes),
            embedding_norm=self._optional_norm(f"{side}/layernorm_embedding"),
            final_norm=self._optional_norm(f"{side}/layer_norm"),
        )
        if positions_name(side) in variables:
            stack.positions = variables.read(positions_name(side), -1, width)[:limit]
        elif stack.relative_bias is None and not layers[0].attention.relative:  # OpenNMT-tf's, which count from 1
            stack.positions = sinusoids(np.arange(limit) + 1, width, width // 2 - 1)
        for scope in (f"{side}/conv1", f"{side}/conv2") if is_speech else ():
            weight = variables.read(f"{scope}/weight", width, -1, 3)
            stack.convolutions.append(Linear(weight, variables.read(f"{scope}/bias", width)))
        return stack

    def _setting(self, name: str, default: Any) -> Any:
        """Before revision 5, both sides had the same."""
        return self._variables.setting(f"{self._side}/{name}", self._variables.setting(name, default))

    def _embedding_scale(self) -> float:
        """An integer says whether to scale by the root of the width."""
        older = embedding_name(self._variables, self._side).replace("/weight", "/multiply_by_sqrt_depth")
        scale = self._setting("scale_embeddings", self._variables.setting(older, True))
        return float((self._width**0.5 if scale else 1) if isinstance(scale, int) else scale)

    def _relative_bias(self, scopes: list[str]) -> Weights | None:
        """CTranslate2 too uses the first layer's for all."""
        if f"{self._first}/relative_attention_bias" not in self._variables:
            return None
        found = [
            (
                self._variables.read(f"{scope}/self_attention/relative_attention_bias", -1, self._heads),
                self._variables.setting(f"{scope}/self_attention/relative_attention_max_distance"),
            )
            for scope in scopes
        ]
        return spread_relative_bias(*found[0], bidirectional=self._side == "encoder")

    def _layer(self, scope: str) -> Layer:
        cross = self._attention(f"{scope}/attention", is_cross=True) if self._side == "decoder" else None
        return Layer(self._attention(f"{scope}/self_attention", is_cross=False), self._block(f"{scope}/ffn"), cross)

    def _block(self, scope: str) -> FeedForward:
        up = self._linear(f"{scope}/linear_0", -1, self._width)
        down = self._linear(f"{scope}/linear_1", self._width, len(up.weight))
        if (factor := self._sharpness) != 1:
            up = Linear(up.weight * factor, None if up.bias is None else up.bias * factor)
            down = replace(down, weight=down.weight / factor)
        gated = f"{scope}/linear_0_noact/weight" in self._variables
        gate = self._linear(f"{scope}/linear_0_noact", len(up.weight), self._width) if gated else None
        return FeedForward(self._norm(f"{scope}/layer_norm"), up, down, gate)

    def _attention(self, scope: str, is_cross: bool) -> Attention:
        """The query, key and value are stored end to end, except that a cross-attention's query is apart."""
        setting, heads, width = self._variables.setting, self._heads, self._width
        output = self._linear(f"{scope}/linear_{1 + is_cross}", width, -1)
        size, rest = divmod(output.weight.shape[1], max(heads, 1))
        shared = 1 if setting(f"{scope}/multi_query") else setting(f"{scope}/num_heads_kv", heads)
        if rest or not 0 < shared <= heads or heads % shared:
            raise ExportError(f"The {heads} heads of {scope} do not fit its weights; convert the model again.")
        self._scales.add(setting(f"{scope}/queries_scale", setting(f"{scope}/head_dim", width // heads) ** -0.5))
        # Heads that share a key and a value each get a copy.
        own = np.arange(shared * size).reshape(shared, size).repeat(heads // shared, 0).ravel()
        first = 0 if is_cross else heads * size
        joined = self._linear(f"{scope}/linear_{int(is_cross)}", first + 2 * shared * size, width)
        query = self._linear(f"{scope}/linear_0", heads * size, width) if is_cross else _rows(joined, slice(first))
        key, value = (_rows(joined, first + part * shared * size + own) for part in (0, 1))
        attention = Attention(self._norm(f"{scope}/layer_norm"), query, key, value, output)
        if not is_cross and f"{scope}/relative_position_keys" in self._variables:
            keys = self._variables.read(f"{scope}/relative_position_keys", -1, size)
            values = self._variables.read(f"{scope}/relative_position_values", *keys.shape)
            attention.relative = RelativePositions(keys, values)
        return attention

    def _linear(self, scope: str, outputs: int, inputs: int) -> Linear:
        weight = self._variables.read(f"{scope}/weight", outputs, inputs)
        return Linear(weight, _bias(self._variables, scope, len(weight)))

    def _norm(self, scope: str) -> Norm:
        variables = self._variables
        weight = variables.read(f"{scope}/gamma", self._width) + bool(
            variables.setting(f"{scope}/layer_norm_use_residual")
        )
        bias = variables.read(f"{scope}/beta", self._width) if f"{scope}/beta" in variables else None
        return Norm(weight, bias, self._epsilon or (1e-6 if bias is None else 1e-5))

    def _optional_norm(self, scope: str) -> Norm | None:
        return self._norm(scope) if f"{scope}/gamma" in self._variables else None


def _rows(linear: Linear, rows: Any) -> Linear:
    return Linear(linear.weight[rows], None if linear.bias is None else linear.bias[rows])
