"""Optimum's own `generate` on sorted batches: reads a JSON list of texts, and writes token ids and seconds."""

import json
import sys
import time

import onnxruntime
import torch
from optimum.onnxruntime import ORTModelForSeq2SeqLM
from transformers import AutoTokenizer


def main() -> None:
    folder, (threads, batch_size, cap) = sys.argv[1], map(int, sys.argv[2:])
    texts = json.load(sys.stdin)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    torch.set_num_threads(1)  # or its threads fight ONNX Runtime's for the cores
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = ORTModelForSeq2SeqLM.from_pretrained(folder, session_options=options)
    model.generate(**tokenizer(texts[:2], padding=True, return_tensors="pt"), max_new_tokens=8)

    began, outputs = time.perf_counter(), [[] for _ in texts]
    lengths = [len(ids) for ids in tokenizer(texts).input_ids]
    order = sorted(range(len(texts)), key=lengths.__getitem__)
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        generated = model.generate(**batch, max_new_tokens=cap)
        tokenizer.batch_decode(generated, skip_special_tokens=True)
        for row, ids in zip(rows, generated[:, 1:].tolist(), strict=True):
            outputs[row] = ids[: ids.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in ids else ids
    json.dump({"outputs": outputs, "seconds": time.perf_counter() - began}, sys.stdout)


if __name__ == "__main__":
    main()
