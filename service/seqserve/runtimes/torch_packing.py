"""A frozen TorchScript graph's products on oneDNN, with their weights packed once.

torch's own `linear` packs its weights again on every call, and on AMD processors its library ignores AVX-512.
"""

from typing import Any

import torch

_MIN_WEIGHTS = 1 << 15  # a smaller product takes less time than the call to oneDNN
_USUAL_ROWS = 64  # oneDNN chooses the layout for this many, and uses it for any number


def pack_linears(graph: Any) -> None:
    """Rewrite, in place, each large `aten::linear` whose weight is a float32 constant on the CPU."""
    if not torch.backends.mkldnn.is_available():
        return
    for node in graph.findAllNodes("aten::linear"):
        x, weight, bias = node.inputs()
        values = weight.toIValue()
        if values is None or values.ndim != 2 or values.numel() < _MIN_WEIGHTS:
            continue
        if values.dtype != torch.float32 or values.device.type != "cpu":
            continue
        with graph.insert_point_guard(node):
            packed = graph.insertNode(graph.create("prim::ConstantMKLDNNTensor"))
            packed.t_("value", torch.ops.mkldnn._reorder_linear_weight(values.detach(), _USUAL_ROWS))
            scalars = graph.insertNode(graph.create("prim::ListConstruct")).output()
            scalars.setType(torch.ListType(torch.OptionalType(torch._C.NumberType.get())))
            activation, algorithm = graph.insertConstant("none"), graph.insertConstant("")
            inputs = [x, packed.output(), bias, activation, scalars, algorithm]
            product = graph.insertNode(graph.create("mkldnn::_linear_pointwise", inputs))
        node.output().replaceAllUsesWith(product.output())
        node.destroy()
    torch._C._jit_pass_dce(graph)
