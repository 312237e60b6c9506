"""How far a model in int8 is from itself in float32. Each function gives a sentence, or refuses a far-off model."""

from collections.abc import Sequence

import numpy as np

from seqserve.contracts.tensors import Arrays
from seqserve.engine.dynamic.pool import Decoder
from seqserve.errors import ExportError
from seqserve.store.manifest import Manifest

MAX_DISTANCE = 0.1
_STEPS = 24


def of_decoders(exact: Decoder, rounded: Decoder, sources: Sequence[list[int]], manifest: Manifest) -> str:
    """The total variation distance between the next token's probabilities, along float32's greedy outputs."""
    pools = [decoder.pool(1) for decoder in (exact, rounded)]
    for pool in pools:
        pool.add(sources, [1] * len(sources))
    tokens, running = np.full(len(sources), manifest.generation.start), np.ones(len(sources), bool)
    moved, same = list[float](), list[bool]()
    for position in range(min(_STEPS, manifest.max_target_tokens)):
        logits = [pool.step(tokens, np.full_like(tokens, position)) for pool in pools]
        for each in logits:
            exact.arrays.log_softmax(each)
        wanted, found = (np.exp(np.from_dlpack(each)) for each in logits)
        tokens = wanted.argmax(1)
        moved += (np.abs(wanted - found).sum(1) / 2)[running].tolist()
        same += (found.argmax(1) == tokens)[running].tolist()
        running &= ~np.isin(tokens, manifest.generation.ends)
    distance = float(np.mean(moved))
    report = (
        f"On {len(sources)} made-up sources, int8 moves {distance:.2%} of the next token's probability away from "
        f"float32's, and has the same best token at {np.mean(same):.1%} of {len(same)} steps."
    )
    return _judged(report, distance)


def of_outputs(exact: Sequence[Arrays], rounded: Sequence[Arrays], inputs: str) -> str:
    """For floats, the size of the errors beside that of the values. For labels and the like, the share that differ."""
    distances, parts = [], []
    for name in dict.fromkeys(name for outputs in exact for name in outputs):
        wanted, found = (
            np.concatenate([each[name].ravel() for each in side if name in each]) for side in (exact, rounded)
        )
        if wanted.shape != found.shape:
            distances.append(1.0)
            parts.append(f"{name} has another shape")
        elif wanted.dtype.kind in "biuO":
            distances.append(float(np.mean(wanted != found)) if wanted.size else 0.0)
            parts.append(f"{distances[-1]:.2%} of the values of {name} differ")
        else:
            wanted, found = wanted.astype(np.float64), found.astype(np.float64)
            # Masks, which are infinite or huge and the same on both sides, say nothing of an output's scale.
            is_mask = (np.isnan(wanted) & np.isnan(found)) | ((wanted == found) & (np.abs(wanted) >= 1e4))
            wanted, found = wanted[~is_mask], found[~is_mask]
            distances.append(float(np.linalg.norm(found - wanted) / max(float(np.linalg.norm(wanted)), 1e-30)))
            parts.append(f"{name} is off by {distances[-1]:.2%} of its size")
    return _judged(f"In int8 beside float32, on {inputs}, {', '.join(parts)}.", float(np.max(distances)))


def _judged(report: str, distance: float) -> str:
    if not distance <= MAX_DISTANCE:  # NaN too
        raise ExportError(f"{report} That is too far off (the limit is {MAX_DISTANCE:.0%}); export it in float32.")
    return report
