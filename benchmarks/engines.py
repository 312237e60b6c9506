"""Whether the static engine, behind two front ends and over both protocols, gives the dynamic engine's tokens.

Both run the same float32 export, and requests take HTTP and gRPC in turn. The exit status is 1 if a line differs.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import grpc

from benchmarks import harness
from seqserve.export import export_checkpoint
from seqserve.v1 import inference_pb2, inference_pb2_grpc

_INPUTS_A_REQUEST, _CALLERS = 50, 4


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
    parser.add_argument("--workers", type=int)
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--format", choices=["onnx", "torchscript"], default="onnx")
    args = parser.parse_args()
    texts = [args.prefix + line for line in harness.lines(args.source, args.lines)]
    parts = [texts[start : start + _INPUTS_A_REQUEST] for start in range(0, len(texts), _INPUTS_A_REQUEST)]
    store = harness.WORK / f"{Path(args.model).name}-{args.format}-engines"
    settings = export_checkpoint(args.model, store, format=args.format).folder.parent / "model.yaml"
    options, outputs = {"num_beams": args.beams, "max_new_tokens": 256}, {}
    for engine in ("dynamic", "static"):
        settings.write_text(f"engine: {engine}\nworkers: {args.workers or 'null'}\n")
        with harness.serving(store, "--frontends", "2") as server, ThreadPoolExecutor(_CALLERS) as callers:
            [info] = server.http.get("/v1/models").json()["models"]
            assert info["engine"] == engine, info
            calls = zip(cycle([over_http, over_grpc]), parts)
            replies = [callers.submit(call, server, options, part) for call, part in calls]
            outputs[engine] = [each for reply in replies for each in reply.result()]
    pairs = zip(texts, outputs["static"], outputs["dynamic"], strict=True)
    differing = [(text, ours[0], theirs[0]) for text, ours, theirs in pairs if ours != theirs]
    for text, static, dynamic in differing:
        print(f"{text}\n  static:  {static}\n  dynamic: {dynamic}")
    print(f"{len(texts) - len(differing)} of {len(texts)} lines have the same tokens.")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
