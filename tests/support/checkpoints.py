"""Tiny checkpoints of every family, as transformers saves them, and their exports.

The weights are random but seeded. Outputs depend on the input and end at varied lengths; the text means nothing.
Both are cached under `.pytest_cache`, keyed by the code that makes them. Do not write into a cached folder.
"""

import hashlib
import io
import json
import shutil
import string
import sys
import zlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version as package_version
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
from filelock import FileLock

from seqserve.store.manifest import Precision, Runtime

SENTENCES = [
    "The house is wonderful.",
    "Hello!",
    "A small dog runs over the green field, and the children follow it down to the river.",
    "Where is the station?",
    "She reads a book every week.",
    "It rained all day, so we stayed at home.",
    "Two men are playing music in the street.",
    "Thank you.",
    "The train to Berlin leaves at 9:45 from platform 3.",
    "My brother does not like cold coffee.",
    "Please close the window before you go.",
    "Nobody knew why the old clock had stopped.",
]
_TARGET_SENTENCES = [
    "Das Haus ist wunderbar, und die Kinder spielen im großen Garten.",
    "Ein kleiner Hund läuft über das grüne Feld.",
    "Wo ist der Bahnhof? Der Zug nach Köln fährt gleich ab.",
    "Sie liest jede Woche ein schönes Buch.",
    "Le café est fermé, mais nous restons à la maison.",
]
_CORPUS = [*SENTENCES, *_TARGET_SENTENCES, "translate English to German: French", string.printable.strip()]

MAX_TOKENS = 512  # on either side
_T5 = {"d_model": 32, "d_kv": 8, "num_heads": 3, "d_ff": 48, "num_layers": 2, "decoder_start_token_id": 0}
_BART = {"d_model": 32, "max_position_embeddings": MAX_TOKENS} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 48))
}
_MARIAN = _BART | {"activation_function": "swish", "scale_embedding": True}
_TASKS = {
    f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
    for code, name in (("de", "German"), ("fr", "French"))
}

# name: (model_type, configuration, a seed whose outputs differ and end at varied lengths).
# "mt5", "byt5", "bart" and "pegasus" have no languages, "marian" has English into German, and the rest French too.
FAMILIES: dict[str, tuple[str, dict[str, Any], int]] = {
    "t5": ("t5", _T5 | {"n_positions": MAX_TOKENS, "task_specific_params": _TASKS}, 6),
    "flan-t5": (
        "t5",
        _T5
        | {"n_positions": MAX_TOKENS, "task_specific_params": _TASKS, "num_layers": 3, "num_decoder_layers": 2}
        | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        4,
    ),
    "mt5": ("mt5", _T5 | {"relative_attention_num_buckets": 16, "relative_attention_max_distance": 32}, 1),
    "byt5": ("t5", _T5 | {"num_decoder_layers": 1, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}, 4),
    "bart": ("bart", _BART, 11),
    "pegasus": ("pegasus", _BART | {"activation_function": "relu", "scale_embedding": True}, 11),
    "marian": ("marian", _MARIAN, 10),
    "marian-multi": ("marian", _MARIAN, 10),
    "m2m100": ("m2m_100", _BART, 14),
    "nllb": ("m2m_100", _BART, 14),
    "mbart": ("mbart", _BART | {"scale_embedding": True}, 11),
    "mbart50": ("mbart", _BART | {"activation_function": "relu", "decoder_start_token_id": 2}, 11),
}


def checkpoint(family: str = "t5") -> Path:
    return cached(f"{checkpoints_key()}/{family}", lambda folder: _save(family, folder))


def exported(family: str = "t5", format: Runtime = "onnx", precision: Precision = "float32") -> Path:
    """The version folder of an export."""
    from seqserve.export import export_checkpoint

    def fill(store: Path) -> None:
        export_checkpoint(str(checkpoint(family)), store, name=family, format=format, precision=precision)

    return cached(f"{_exports_key()}/{family}-{format}-{precision}", fill) / family / "1"


def t5_small(precision: Precision = "float32") -> Path:
    """The version folder of the real google-t5/t5-small. Its grandparent is a store that holds only that model."""
    from seqserve.export import export_checkpoint

    def fill(store: Path) -> None:
        export_checkpoint("google-t5/t5-small", store, precision=precision)

    return cached(f"{_exports_key()}/t5-small-{precision}", fill) / "t5-small" / "1"


def add_model(store: Path, family: str = "t5", name: str | None = None, version: int = 1, **options: Any) -> Path:
    """Copy an export into a store, all at once. `options` are those of `exported`. Returns the version's folder."""
    model = store / (name or family)
    return Path(shutil.copytree(exported(family, **options), model / ".copying")).rename(model / str(version))


@cache
def reference(family: str = "t5") -> tuple[Any, Any]:
    """The model and the tokenizer as transformers loads them."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    folder = checkpoint(family)
    return AutoModelForSeq2SeqLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder / "reference")


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    folder = Path(__file__).parents[2] / ".pytest_cache" / "models" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder


@cache
def checkpoints_key() -> str:
    versions = " ".join(map(package_version, ("transformers", "tokenizers", "sentencepiece")))
    return hashlib.sha256(Path(__file__).read_bytes() + versions.encode()).hexdigest()[:12]


@cache
def _exports_key() -> str:
    package = Path(__file__).parents[2] / "service" / "seqserve"
    patterns = ("store/manifest.py", "families/**/*.py", "export/**/*.py", "engine/probes.py")
    code = b"".join(path.read_bytes() for pattern in patterns for path in sorted(package.glob(pattern)))
    return f"{checkpoints_key()}-{hashlib.sha256(code).hexdigest()[:12]}"


def _save(family: str, folder: Path) -> None:
    tokenizer = _save_tokenizer(family, folder)
    _model(family, tokenizer, FAMILIES[family][2]).save_pretrained(folder)
    if family == "flan-t5":  # as transformers 4 wrote it
        config = json.loads((folder / "config.json").read_text())
        config.pop("scale_decoder_outputs")
        (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))


def _model(family: str, tokenizer: Any, seed: int) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    model_type, sizes, _ = FAMILIES[family]
    pad, end = tokenizer.pad_token_id, tokenizer.eos_token_id
    size = max(tokenizer.get_vocab().values()) + (101 if family == "m2m100" else 1)
    ids = {"pad_token_id": pad, "eos_token_id": end, "vocab_size": size}
    if model_type == "marian":
        ids["decoder_start_token_id"] = pad
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(model_type, **sizes, **ids)).eval()
    if family in ("flan-t5", "mt5", "byt5"):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    if model_type == "marian":
        model.generation_config.update(bad_words_ids=[[pad]], renormalize_logits=True)
    if family == "bart":
        model.generation_config.forced_bos_token_id = 0

    learned = [(name, tensor) for name, tensor in model.named_parameters() if tensor.requires_grad]
    for name, tensor in [*learned, *model.named_buffers(recurse=False)]:
        values = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(tuple(tensor.shape))
        if "norm" in name and name.endswith("weight"):
            values = np.sign(values) + 0.2 * values  # with mixed signs, a tied model does not repeat its input
        elif name.endswith("bias"):
            values *= 0.05
        elif len(values) == size:  # a table of tokens
            scale = 0.3 if model_type in ("marian", "m2m_100") else 0.5
            values *= 2 if "t5" in family and name == "shared.weight" else scale
            values[[*tokenizer.all_special_ids, *range(tokenizer.vocab_size, size)]] *= 0.4
            values[end] *= 4.5  # a larger row wins now and then
            values[pad] = 0
        elif "embed_positions" not in name and "relative_attention_bias" not in name:
            values *= (2 if "q_proj" in name else 1) / values.shape[1] ** 0.5
        tensor.data.copy_(torch.from_numpy(values))
    return model


def _save_tokenizer(family: str, folder: Path) -> Any:
    """Leave the files that the family's published checkpoints have."""
    import transformers

    def vocabulary(tokens: list[str]) -> str:
        (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(dict.fromkeys(tokens))}))
        return str(folder / "vocab.json")

    fairseq, specials = folder / "sentencepiece.bpe.model", dict.fromkeys(["<s>", "<pad>", "</s>", "<unk>"], 0.0)
    tokenizer: Any
    if family in ("t5", "flan-t5", "mt5"):
        pieces = _train(folder / "spiece.model", _CORPUS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        scores = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces.items()]
        tokenizer = transformers.T5Tokenizer(scores, extra_ids=0 if family == "mt5" else 4)
    elif family == "byt5":
        tokenizer = transformers.ByT5Tokenizer()
    elif family == "pegasus":
        pieces = _train(folder / "spiece.model", _CORPUS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        first = ["<pad>", "</s>", "<mask_1>", "<mask_2>", *(f"<unk_{n}>" for n in range(2, 103)), "<unk>"]
        tokenizer = transformers.PegasusTokenizer([*dict.fromkeys(first, 0.0).items(), *pieces.items()])
    elif family == "bart":
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(_CORPUS, vocab_size=340, special_tokens=[*specials, "<mask>"], show_progress=False)
        trained.save_model(str(folder))
        tokenizer = transformers.BartTokenizer.from_pretrained(folder)
    elif family.startswith("marian"):
        pieces = _train(folder / "source.spm", _CORPUS) | _train(folder / "target.spm", _TARGET_SENTENCES, size=70)
        codes = [">>deu<<", ">>fra<<"] if family == "marian-multi" else []
        tokenizer = transformers.MarianTokenizer(
            str(folder / "source.spm"),
            str(folder / "target.spm"),
            vocabulary(["</s>", "<unk>", *sorted(pieces), *codes, "<pad>"]),
            source_lang="en",
            target_lang="mul" if codes else "de",
        )
    elif family == "m2m100":
        pieces = _train(fairseq, _CORPUS, model_type="bpe")
        tokenizer = transformers.M2M100Tokenizer(vocabulary([*specials, *sorted(pieces)]), str(fairseq))
    elif family == "nllb":
        ids = {piece: n for n, piece in enumerate(specials | _train(fairseq, _CORPUS, model_type="bpe"))}
        splits = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
        merges = [(left, right) for left, right in splits if left in ids and right in ids]
        codes = ["deu_Latn", "eng_Latn", "fra_Latn", "zho_Hans", "zho_Hant"]
        tokenizer = transformers.NllbTokenizer(ids, merges, additional_special_tokens=codes)
    else:
        kind = transformers.MBart50Tokenizer if family == "mbart50" else transformers.MBartTokenizer
        codes = dict.fromkeys([*sys.modules[kind.__module__].FAIRSEQ_LANGUAGE_CODES, "<mask>"], 0.0)
        tokenizer = kind(list((specials | _train(fairseq, _CORPUS) | codes).items()))
    tokenizer.model_max_length = MAX_TOKENS
    tokenizer.save_pretrained(folder)
    tokenizer.save_pretrained(folder / "reference")
    if family in ("mt5", "mbart50"):  # published with a SentencePiece model alone
        (folder / "tokenizer.json").unlink()
    return tokenizer


def _train(path: Path, text: list[str], size: int = 150, **options: Any) -> dict[str, float]:
    """Write a SentencePiece model, and return its ordinary pieces with their scores."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    path.write_bytes(model.getvalue())
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {trained.id_to_piece(index): trained.get_score(index) for index in range(3, len(trained))}
