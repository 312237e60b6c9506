"""A Chronos-Bolt checkpoint, made without its package, which the CUDA environment lacks."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.support import checkpoints

PATCH, HORIZON, LEVELS = 8, 6, [0.1, 0.5, 0.9]


def save(folder):
    """The tiny T5, with Chronos-Bolt's two blocks around it."""
    t5 = checkpoints.checkpoint("t5")
    config, tensors = json.loads((t5 / "config.json").read_text()), load_file(t5 / "model.safetensors")
    tensors["shared.weight"] = tensors["shared.weight"][:2]
    width, hidden = config["d_model"], config["d_ff"]
    for block, inputs, outputs in (("input", 2 * PATCH, width), ("output", width, HORIZON * len(LEVELS))):
        shapes = {"hidden": (hidden, inputs), "output": (outputs, hidden), "residual": (outputs, inputs)}
        for layer, shape in shapes.items():
            tensors[f"{block}_patch_embedding.{layer}_layer.weight"] = np.full(shape, 0.01, np.float32)
            tensors[f"{block}_patch_embedding.{layer}_layer.bias"] = np.ones(shape[0], np.float32)
    save_file(tensors, folder / "model.safetensors")
    own = {"context_length": 64, "prediction_length": HORIZON, "quantiles": LEVELS, "use_reg_token": True}
    own |= {"input_patch_size": PATCH, "input_patch_stride": PATCH}
    (folder / "config.json").write_text(json.dumps(config | {"chronos_config": own}))
