"""Known answers that an export stores, and that a worker checks before it serves."""

import numpy as np

from seqserve.contracts.messages import Source
from seqserve.engine.dynamic.pool import Decoder, Fork
from seqserve.engine.sources import synthetic
from seqserve.store.manifest import Manifest, Probe

_LENGTHS = [(7, 4), (2, 3), (12, 4)]  # of each probe's source and target: a ragged batch

# The mean and the largest error allowed in a log-probability. In int8 a difference in the last bit can round an
# activation the other way, and later layers carry that on.
_TOLERANCES = {"float32": (2e-3, 1e-2), "float16": (0.1, 0.5), "int8": (0.25, 1.0)}


def record(decoder: Decoder, manifest: Manifest) -> list[Probe]:
    """Probes of small token ids, which every vocabulary has, with the model's own best tokens as targets."""
    probes = []
    for number, (source_length, target_length) in enumerate(_LENGTHS):
        ids = np.random.default_rng(number).integers(min(manifest.vocabulary_size, 5), size=source_length)
        probe = Probe(source=ids.tolist()[: manifest.max_source_tokens], target=[0], log_probs=[])
        pool, tokens = decoder.pool(1), [manifest.generation.start]
        pool.add([source_of(probe, manifest)], [1])
        for position in range(min(target_length, manifest.max_target_tokens)):
            logits = pool.step(np.array(tokens[-1:]), np.array([position]))
            decoder.arrays.log_softmax(logits)
            # The second and later best tokens too: the best is often so certain that it would hide a fault.
            tokens.append(int(decoder.arrays.top(logits, min(position + 1, logits.shape[1]))[1][0, -1]))
            probe.log_probs.append(float(logits[0, tokens[-1]]))
        probes.append(probe.model_copy(update={"target": tokens[1:]}))
    return probes


def check(decoder: Decoder, manifest: Manifest) -> str | None:
    """Run the probes as a batch at every beam width. Returns what disagreed, if anything."""
    probes = manifest.probes or record(decoder, manifest)
    for width in decoder.widths:
        if (worst := excess(_errors(decoder, probes, manifest, width), manifest, decoder.slack)) is not None:
            return f"its probes' log-probabilities are off by up to {worst:.3g} at beam width {width}"
    return None


def excess(errors: list[float], manifest: Manifest, slack: float = 1) -> float | None:
    """The largest of these errors in log-probabilities, unless rounding explains them."""
    sizes, (mean_limit, worst_limit) = np.abs(errors), _TOLERANCES[manifest.precision]
    return None if sizes.mean() <= slack * mean_limit and sizes.max() <= slack * worst_limit else float(sizes.max())


def source_of(probe: Probe, manifest: Manifest) -> Source:
    return synthetic(probe.source, manifest)


def _errors(decoder: Decoder, probes: list[Probe], manifest: Manifest, width: int) -> list[float]:
    """Probes join a step apart. In each slot one row follows the probe, and is forked to the next after every step."""
    pool, errors = decoder.pool(width), []
    waiting, running = list(probes), list[tuple[Probe, int]]()  # with its next position
    while waiting or running:
        if waiting:
            joining = waiting[:2] if decoder.continuous else waiting
            pool.add([source_of(probe, manifest) for probe in joining], [1] * len(joining))
            running += [(probe, 0) for probe in joining]
            waiting = waiting[len(joining) :]
        rows = [slot * width + position % width for slot, (_, position) in enumerate(running)]
        tokens = np.zeros(len(running) * width, np.int64)
        tokens[rows] = [[manifest.generation.start, *probe.target][position] for probe, position in running]
        logits = pool.step(tokens, np.repeat([position for _, position in running], width))
        decoder.arrays.log_softmax(logits)
        for row, (probe, position) in zip(rows, running, strict=True):
            errors.append(float(logits[row, probe.target[position]]) - probe.log_probs[position])
        if width > 1:
            pool.fork([Fork(row - row % width + (row + 1) % width, row, 0) for row in rows])
        running = [(probe, position + 1) for probe, position in running]
        while ended := [slot for slot, (probe, position) in enumerate(running) if position == len(probe.target)]:
            kept = list(range(len(running)))
            kept[ended[0]] = kept[-1]
            pool.keep(kept[:-1])
            running = [running[slot] for slot in kept[:-1]]
    return errors
