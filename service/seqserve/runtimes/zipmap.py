"""ZipMap, with which converters of classifiers turn a tensor of probabilities into a map for each row."""

from typing import Any

import numpy as np


def classes(graph: Any) -> dict[str, list[int | str]]:
    """The labels of each value that a ZipMap gives, in the order of its columns."""
    found: dict[str, list[int | str]] = {}
    for node in graph.node:
        if node.op_type == "ZipMap":
            labels = (label for each in node.attribute for label in (*each.ints, *map(bytes.decode, each.strings)))
            found[node.output[0]] = list(labels)
        elif node.op_type == "Identity" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return {output.name: found[output.name] for output in graph.output if output.name in found}


def to_array(rows: Any, labels: list[int | str]) -> np.ndarray:
    """[rows, classes], as scikit-learn's `predict_proba` gives them."""
    return np.array([[row[label] for label in labels] for row in rows], np.float32).reshape(-1, len(labels))
