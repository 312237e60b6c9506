"""A tensor model so small that a server is most of its cost: an LSTM of 32 units, with random weights."""

from pathlib import Path

import numpy as np
import onnx.parser

from benchmarks import harness

UNITS, STEPS, HORIZON = 32, 52, 4
_GRAPH = f"""<ir_version: 9, opset_import: ["" : 18]> lstm (float[rows, {STEPS}, 1] x) => (float[rows, {HORIZON}] y) {{
    steps = Transpose <perm = [1, 0, 2]> (x)
    all, last = LSTM <hidden_size = {UNITS}> (steps, W, R)
    state = Flatten <axis = 2> (last)
    y = MatMul(state, head)
}}"""


def written() -> Path:
    """The model's file, in a store of its own."""
    if (file := harness.WORK / "lstm" / "lstm" / "1" / "model.onnx").exists():
        return file
    model, random = onnx.parser.parse_model(_GRAPH), np.random.default_rng(0)
    for name, shape in {"W": (1, 4 * UNITS, 1), "R": (1, 4 * UNITS, UNITS), "head": (UNITS, HORIZON)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f"), name))
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, file)
    return file
