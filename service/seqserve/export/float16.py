"""Keeps T5 inside float16's range with no float32 anywhere."""

from dataclasses import replace

from seqserve.families.transformer import Attention, Layer, Linear, Norm, Stack, Transformer

_SCALE = 2.0**-6  # a power of two loses no bits; flan-t5-base then peaks near 5,000, of float16's 65,504


def shrunk(model: Transformer) -> Transformer:
    """The same function with a smaller residual stream. Weights that do not change are shared with `model`.

    A root-mean-square norm ignores its input's scale, so where nothing else reads the stream, all that is added
    to it may be scaled alike. Other families stay as they are.
    """
    return replace(model, encoder=_stack(model.encoder), decoder=_stack(model.decoder))


def _stack(stack: Stack) -> Stack:
    if not stack.pre_norm or stack.embedding_norm or stack.relative_bias is None:
        return stack
    if not stack.final_norm or stack.final_norm.bias is not None:
        return stack
    return replace(
        stack,
        embedding_scale=stack.embedding_scale * _SCALE,
        layers=[_layer(layer) for layer in stack.layers],
        final_norm=_norm(stack.final_norm),
    )


def _layer(layer: Layer) -> Layer:
    block = replace(layer.feed_forward, norm=_norm(layer.feed_forward.norm))
    if block.gate:  # its product with the activation is where the largest values arise
        block.gate = _linear(block.gate)
    else:
        block.down = _linear(block.down)
    return Layer(_attention(layer.attention), block, layer.cross_attention and _attention(layer.cross_attention))


def _attention(attention: Attention) -> Attention:
    return replace(attention, norm=_norm(attention.norm), output=_linear(attention.output))


def _linear(linear: Linear) -> Linear:
    return Linear(linear.weight * _SCALE)  # this family has no biases


def _norm(norm: Norm) -> Norm:
    return replace(norm, epsilon=norm.epsilon * _SCALE**2)
