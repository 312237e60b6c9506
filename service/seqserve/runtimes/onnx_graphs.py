"""Reading and pruning ONNX graphs, for the code that rewrites them."""

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, NodeProto, helper


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The branches of an `If`, or the body of a loop."""
    return [each.g for each in node.attribute if each.HasField("g")]


def reads(node: NodeProto) -> Iterator[str]:
    """The names of its inputs, and of everything that its subgraphs read."""
    yield from node.input
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def replace(field: Any, items: list[Any]) -> None:
    """Set a repeated field, such as a graph's nodes."""
    del field[:]
    field.extend(items)


def prune_nodes(graph: GraphProto) -> set[str]:
    """Drop the nodes that no output needs. Returns the names that are still read."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(filter(None, node.output)):
            for inner in subgraphs(node):
                prune(inner)
            needed.update(reads(node))
            kept.append(node)
    replace(graph.node, kept[::-1])
    return needed


def prune(graph: GraphProto) -> None:
    """Drop the nodes and the constants that no output needs."""
    needed = prune_nodes(graph) | {each.name for each in graph.input}
    for field in (graph.initializer, graph.value_info):
        for place in reversed(range(len(field))):
            if field[place].name not in needed:
                del field[place]
