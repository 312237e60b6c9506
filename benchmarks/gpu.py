"""seqserve through HTTP beside `transformers.generate` in process, on a GPU, offline, with random weights.

Random weights never end a sentence, so every output has the same length. That is the best case for fixed batches.
"""

import argparse
import random
import shutil
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks import harness
from seqserve.export import export_checkpoint
from tests.support.checkpoints import SENTENCES, checkpoint, reference

SIZES = {  # of T5: width, feed-forward width, heads, layers
    "tiny": (64, 128, 1, 1),
    "small": (512, 2048, 8, 6),
    "base": (768, 3072, 12, 12),
    "large": (1024, 4096, 16, 24),
}


def formats(device: str) -> list[str]:
    if find_spec("onnxruntime"):
        import onnxruntime

        if f"{device.upper()}ExecutionProvider" in onnxruntime.get_available_providers():
            return ["onnx", "torchscript"]
    print(f"ONNX Runtime has no {device} provider here, so only TorchScript is measured.")
    return ["torchscript"]


def random_model(size: str, folder: Path) -> T5ForConditionalGeneration:
    """Also save it, with the tokenizer of the tests' T5."""
    width, inner, heads, layers = SIZES[size]
    torch.manual_seed(0)
    config = T5Config(d_model=width, d_ff=inner, num_heads=heads, num_layers=layers, decoder_start_token_id=0)
    model = T5ForConditionalGeneration(config).eval()
    shutil.copytree(checkpoint("t5"), folder)
    model.save_pretrained(folder)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script out")
    parser.add_argument("--size", choices=SIZES, default="base")
    parser.add_argument("--precision", choices=["float16", "float32"], default="float16")
    parser.add_argument("--inputs", type=int, default=1024)
    parser.add_argument("--tokens", type=int, default=32, help="in every output")
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[64, 256], help="for transformers")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs; the median is reported")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    choose, tokenizer = random.Random(0), reference("t5")[1]
    texts = sorted((" ".join(choose.sample(SENTENCES, 2)) for _ in range(arguments.inputs)), key=len)
    options = {"min_new_tokens": arguments.tokens, "max_new_tokens": arguments.tokens, "num_beams": arguments.beams}
    outputs: dict[str, list[list[int]]] = {}

    def ours(name: str) -> float:
        began = time.perf_counter()
        reply = server.http.post("/v1/generate", json={"model": name, "input": texts, **options}, timeout=None)
        outputs[f"seqserve, {name}"] = [each["token_ids"] for each in reply.raise_for_status().json()["outputs"]]
        return time.perf_counter() - began

    def theirs(name: str, size: int) -> float:
        began, outputs[name] = time.perf_counter(), []
        for start in range(0, len(texts), size):
            batch = tokenizer(texts[start : start + size], padding=True, return_tensors="pt").to(arguments.device)
            outputs[name] += model.generate(**batch, **options)[:, 1:].tolist()
        return time.perf_counter() - began

    with TemporaryDirectory() as work:
        source, store = Path(work, "checkpoint"), Path(work, "store")
        model = random_model(arguments.size, source).to(arguments.device, getattr(torch, arguments.precision))
        names = formats(arguments.device)
        for name in names:
            export_checkpoint(source, store, name=name, format=name, precision=arguments.precision)
            (store / name / "model.yaml").write_text(f"providers: [{arguments.device}]\ndevices: [0]\n")
        peers = {f"transformers, sorted batches of {size}": size for size in arguments.batch_sizes}
        sides = {f"seqserve, {name}": partial(ours, name) for name in names}
        sides |= {name: partial(theirs, name, size) for name, size in peers.items()}
        with harness.serving(store, "--require", "all") as server:
            harness.alternate(1, sides)  # to warm up
            seconds = harness.alternate(arguments.runs, sides)
    best = min(peers, key=seconds.__getitem__)
    print(torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU", vars(arguments))
    harness.show(
        ["", "tokens/s", "ratio", "same tokens"],
        [
            [
                name,
                f"{sum(map(len, outputs[name])) / taken:,.0f}",
                f"{seconds[best] / taken:.2f}",
                f"{sum(a == b for a, b in zip(outputs[name], outputs[best], strict=True))} of {len(texts)}",
            ]
            for name, taken in seconds.items()
        ],
    )


if __name__ == "__main__":
    main()
