"""CTranslate2 and transformers as libraries: texts in, texts and token ids out, with nothing in between."""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from tokenizers import Tokenizer


@dataclass
class Run:
    texts: list[str]
    ids: list[list[int]]
    seconds: float
    memory: int = 0


@dataclass
class Setting:
    batch: int  # inputs
    workers: int
    threads: int
    environment: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        variables = "".join(f", {name}={value}" for name, value in self.environment.items())
        return f"batches of {self.batch}, {self.workers} × {self.threads} threads{variables}"


def isolated(decode, *arguments) -> Run:
    """In a fresh process, so that its environment applies and its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(decode, *arguments).result()


def with_ctranslate2(model: Path, tokenizer_file: Path, precision: str, setting: Setting, texts, options) -> Run:
    os.environ.update(setting.environment)
    sys.modules.update(torch=None, transformers=None)  # only its converters need them, and they would count as memory
    import ctranslate2

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    translator = ctranslate2.Translator(
        str(model), compute_type=precision, inter_threads=setting.workers, intra_threads=setting.threads
    )
    settings = {
        "max_batch_size": setting.batch,
        "beam_size": options["num_beams"],
        "max_decoding_length": options["max_new_tokens"],
        "min_decoding_length": options.get("min_new_tokens", 1),
        "no_repeat_ngram_size": options.get("no_repeat_ngram_size", 0),
        "length_penalty": options.get("length_penalty", 1),
        "return_end_token": True,
    }
    translator.translate_batch([tokenizer.encode("Warm up.").tokens] * setting.workers, max_batch_size=1)

    began = time.perf_counter()
    results = translator.translate_batch([each.tokens for each in tokenizer.encode_batch(texts)], **settings)
    ids = [[tokenizer.token_to_id(token) for token in each.hypotheses[0]] for each in results]
    outputs = tokenizer.decode_batch(ids)
    return Run(outputs, ids, time.perf_counter() - began, psutil.Process().memory_full_info().pss)


def with_transformers(source: str, setting: Setting, texts, options) -> Run:
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    torch.set_num_threads(setting.threads)
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(source).eval(), AutoTokenizer.from_pretrained(source)
    model.generate(**tokenizer(["Warm up."], return_tensors="pt"), max_new_tokens=8)

    began, found = time.perf_counter(), [[] for _ in texts]
    lengths = [len(ids) for ids in tokenizer(texts).input_ids]
    order = sorted(range(len(texts)), key=lengths.__getitem__)
    for start in range(0, len(order), setting.batch):
        rows = order[start : start + setting.batch]
        batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        for row, ids in zip(rows, model.generate(**batch, **options)[:, 1:].tolist(), strict=True):
            found[row] = ids[: ids.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in ids else ids
    outputs = tokenizer.batch_decode(found, skip_special_tokens=True)
    return Run(outputs, found, time.perf_counter() - began, psutil.Process().memory_full_info().pss)
