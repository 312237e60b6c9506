"""One Optimum export, served through HTTP beside Optimum's own `generate`, and checked against transformers."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.peers import optimum_export

CAP = 256


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 32, 64], help="for Optimum")
    parser.add_argument("--no-check", action="store_true", help="do not run transformers")
    parser.set_defaults(lines=300)
    arguments = parser.parse_args()
    texts = [arguments.prefix + line for line in harness.lines(arguments.source, arguments.lines)]
    store = harness.WORK / f"{Path(arguments.model).name}-optimum"
    folder = store / "model" / "1"
    if not (folder / "decoder_model_merged.onnx").exists():
        optimum_export.export({arguments.model: folder})
    outputs: dict[str, list[list[int]]] = {}

    def ours() -> float:
        began = time.perf_counter()
        reply = server.http.post("/v1/generate", json={"input": texts, "max_new_tokens": CAP}, timeout=None)
        outputs["seqserve"] = [output["token_ids"] for output in reply.raise_for_status().json()["outputs"]]
        return time.perf_counter() - began

    def theirs(name: str, batch_size: int) -> float:
        command = [sys.executable, "-m", "benchmarks.peers.optimum_generate", folder, harness.cores(), batch_size, CAP]
        printed = subprocess.check_output(
            [str(part) for part in command], input=json.dumps(texts).encode(), env=optimum_export.environment()
        )
        result = json.loads(printed)
        outputs[name] = result["outputs"]
        return result["seconds"]

    peers = {f"Optimum, sorted batches of {size}": size for size in arguments.batch_sizes}
    with harness.serving(store, "--require", "all") as server:
        sides = {"seqserve": ours} | {name: partial(theirs, name, size) for name, size in peers.items()}
        seconds = harness.alternate(arguments.runs, sides)
    expected = None if arguments.no_check else transformers_tokens(arguments.model, texts)
    best = min(seconds[name] for name in peers)
    rows = [
        [
            name,
            f"{len(texts) / taken:.1f}",
            f"{sum(map(len, outputs[name])) / taken:.0f}",
            f"{best / taken:.2f}",
            f"{sum(map(list.__eq__, outputs[name], expected))} of {len(texts)}" if expected else "",
        ]
        for name, taken in seconds.items()
    ]
    harness.show(["", "sentences/s", "tokens/s", "to Optimum's best", "transformers' tokens"], rows)


def transformers_tokens(source: str, texts: list[str]) -> list[list[int]]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    end, ordered, found = tokenizer.eos_token_id, sorted(texts, key=len), {}
    for start in range(0, len(ordered), 16):
        batch = ordered[start : start + 16]
        generated = model.generate(**tokenizer(batch, padding=True, return_tensors="pt"), max_new_tokens=CAP)
        for text, ids in zip(batch, generated[:, 1:].tolist(), strict=True):
            found[text] = ids[: ids.index(end) + 1] if end in ids else ids
    return [found[text] for text in texts]


if __name__ == "__main__":
    main()
