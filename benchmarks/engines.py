"""Whether the static engine, behind two front ends and over both protocols, gives the dynamic engine's tokens.

Both run the same float32 export. The exit status is 1 if a line differs.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import sacrebleu

from benchmarks import harness
from seqserve.export import export_checkpoint
from seqserve.v1 import inference_pb2, inference_pb2_grpc

_INPUTS_A_REQUEST, _CALLERS = 100, 4


def over_http(server, options: dict, texts: list[str]) -> list[tuple[str, list[int]]]:
    reply = server.http.post("/v1/generate", json={"input": texts, **options}, timeout=None).raise_for_status()
    return [(each["text"], each["token_ids"]) for each in reply.json()["outputs"]]


def over_grpc(server, options: dict, texts: list[str]) -> list[tuple[str, list[int]]]:
    with grpc.insecure_channel(server.grpc_address) as channel:
        reply = inference_pb2_grpc.InferenceStub(channel).Generate(
            inference_pb2.GenerateRequest(input=texts, **options)
        )
    return [(each.text, list(each.token_ids)) for each in reply.outputs]


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("references", nargs="?", type=Path, help="the right output for each line, for BLEU")
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--format", choices=["onnx", "torchscript"], default="onnx")
    args = parser.parse_args()
    texts = [args.prefix + line for line in harness.lines(args.source, args.lines)]
    parts = [texts[start : start + _INPUTS_A_REQUEST] for start in range(0, len(texts), _INPUTS_A_REQUEST)]
    store = harness.WORK / f"{Path(args.model).name}-{args.format}-engines"
    settings = export_checkpoint(args.model, store, format=args.format).folder.parent / "model.yaml"
    options, rows, expected = {"num_beams": args.beams, "max_new_tokens": 256}, [], None
    for engine, protocols in (("dynamic", {"HTTP": over_http}), ("static", {"HTTP": over_http, "gRPC": over_grpc})):
        settings.write_text(f"engine: {engine}\n")
        with harness.serving(store, "--frontends", "2") as server, ThreadPoolExecutor(_CALLERS) as callers:
            [info] = server.http.get("/v1/models").json()["models"]
            assert info["engine"] == engine, info
            for protocol, call in protocols.items():
                began = time.perf_counter()
                outputs = [each for part in callers.map(partial(call, server, options), parts) for each in part]
                seconds, expected = time.perf_counter() - began, expected or outputs
                references = args.references and [harness.lines(args.references, args.lines)]
                bleu = (
                    f"{sacrebleu.corpus_bleu([text for text, _ in outputs], references).score:.2f}"
                    if references
                    else ""
                )
                same = sum(ours == theirs for ours, theirs in zip(outputs, expected, strict=True))
                rows.append([engine, protocol, f"{same} of {len(texts)}", bleu, f"{seconds:.0f}"])
    harness.show(["Engine", "Protocol", "Same tokens", "BLEU", "Seconds"], rows)
    sys.exit(len({row[2] for row in rows}) > 1)


if __name__ == "__main__":
    main()
