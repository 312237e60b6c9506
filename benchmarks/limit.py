"""Greedy bulk throughput as a share of what the same cores would give if a model were only its matrix products."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks import harness

ROWS = {"encode": 512, "step": 64}  # a full batch of each
SECONDS = 3


def products(graph: Path, rows: int) -> tuple[onnxruntime.InferenceSession, dict[str, np.ndarray], int]:
    """The graph's products with its weights and nothing else, inputs for them, and the multiply-adds for one row."""
    source = onnx.load(graph).graph
    weights = {each.name: each for each in source.initializer}
    nodes = [node for node in source.node if node.op_type in ("Gemm", "MatMulInteger") and node.input[1] in weights]
    inputs, outputs, random = {}, [], np.random.default_rng(0)
    for node in nodes:
        integer, sizes = node.op_type == "MatMulInteger", weights[node.input[1]].dims
        inputs[node.input[0]] = random.integers(0, 255, (rows, sizes[not integer])).astype("u1" if integer else "f4")
        outputs.append(onnx.ValueInfoProto(name=node.output[0]))
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in inputs.items()
    ]
    used = [weights[name] for name in {name for node in nodes for name in node.input} & weights.keys()]
    alone = onnx.helper.make_graph(nodes, "products", declared, outputs, used)
    model = onnx.helper.make_model(alone, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session, inputs, sum(int(np.prod(weights[node.input[1]].dims)) for node in nodes)


def rows_a_second(session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]) -> float:
    """With every core at work."""

    def one_core(_: int) -> float:
        session.run(None, inputs)
        began, rows = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < SECONDS:
            rows += len(session.run(None, inputs)[0])
        return rows / seconds

    with ThreadPoolExecutor(harness.cores()) as threads:
        return sum(threads.map(one_core, range(harness.cores())))


def measure(store: Path, request: dict, runs: int) -> list[str]:
    graphs = {name: products(max(store.glob(f"*/*/{name}.standard.onnx")), rows) for name, rows in ROWS.items()}
    tokens = {}

    def served() -> float:
        began = time.perf_counter()
        usage = server.http.post("/v1/generate", json=request, timeout=None).raise_for_status().json()["usage"]
        tokens.update(encode=usage["input_tokens"], step=usage["output_tokens"])
        return time.perf_counter() - began

    def limit() -> float:
        return sum(tokens[name] / rows_a_second(session, inputs) for name, (session, inputs, _) in graphs.items())

    with harness.serving(store) as server:
        seconds = harness.alternate(runs, {"served": served, "limit": limit})
    work = sum(tokens[name] * multiply_adds for name, (*_, multiply_adds) in graphs.items())
    return [
        f"{work / seconds['limit'] / harness.cores() / 1e9:.0f}",
        *(f"{tokens['step'] / seconds[side]:,.0f}" for side in ("limit", "served")),
        f"{seconds['limit'] / seconds['served']:.0%}",
    ]


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.set_defaults(lines=1000)
    args = parser.parse_args()
    texts = [args.prefix + line for line in harness.lines(args.source, args.lines)]
    request = {"input": texts, "num_beams": 1, "max_new_tokens": 256}
    rows = [[each, *measure(harness.exported(args.model, each), request, args.runs)] for each in ("int8", "float32")]
    harness.show(["Precision", "G multiply-adds/s a core", "Limit (tokens/s)", "seqserve (tokens/s)", "Share"], rows)


if __name__ == "__main__":
    main()
