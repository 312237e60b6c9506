"""CTranslate2 as a library, in one lasting process: its first run on a GPU may compile kernels for minutes."""

import sys
import time
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer


class Run(NamedTuple):
    texts: list[str]
    ids: list[list[int]]
    seconds: float


class Setting(NamedTuple):
    precision: str
    workers: int  # each has a stream of its own
    rows: int  # in a batch, beams included

    def __str__(self) -> str:
        return f"{self.precision}, {self.workers} × {self.rows} rows"


def precisions(device: str) -> list[str]:
    """Those worth a try, the likeliest first. T5 may overflow in float16."""
    supported = _library().get_supported_compute_types(device)
    return [each for each in ("float16", "bfloat16", "float32") if each in supported]


def decode(model: Path, tokenizer_file: Path, device: str, setting: Setting, texts: list[str], options: dict) -> Run:
    tokenizer, beams = _tokenizer(tokenizer_file), options["num_beams"]
    translator = _translator(model, device, setting.precision, setting.workers)
    began = time.perf_counter()
    results = translator.translate_batch(
        [each.tokens for each in tokenizer.encode_batch(texts)],
        max_batch_size=max(setting.rows // beams, 1),
        beam_size=beams,
        max_decoding_length=options["max_new_tokens"],
        return_end_token=True,
    )
    ids = [[tokenizer.token_to_id(token) for token in each.hypotheses[0]] for each in results]
    return Run(tokenizer.decode_batch(ids), ids, time.perf_counter() - began)


@lru_cache(1)
def _tokenizer(file: Path) -> Tokenizer:
    return Tokenizer.from_file(str(file))


@lru_cache(1)
def _translator(model: Path, device: str, precision: str, workers: int):
    translator = _library().Translator(
        str(model), device, compute_type=precision, inter_threads=workers, intra_threads=1
    )
    translator.translate_batch([["</s>"] * 8] * 4 * workers, max_batch_size=2, max_decoding_length=8)
    return translator


def _library():
    sys.modules.update(torch=None, transformers=None)  # only its converters need them
    import ctranslate2

    return ctranslate2
