"""The kinds of tokenizer file that several families share."""

import re
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from seqserve.errors import ModelError
from seqserve.families import added_tokens
from seqserve.store.manifest import TokenizerFiles

FAIRSEQ = "sentencepiece.bpe.model"
Vocabulary = tuple[TokenizerFiles, dict[str, int]]  # and the ids of named tokens, the languages' among them


def read_tokenizer(folder: Path) -> Tokenizer:
    """From tokenizer.json, or else from the vocab.json and merges.txt that older checkpoints have instead."""
    name = "tokenizer.json" if (folder / "tokenizer.json").is_file() else "merges.txt"
    try:
        tokenizer = Tokenizer.from_file(str(folder / name)) if name == "tokenizer.json" else _byte_level(folder)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode("a")
    except Exception as error:  # tokenizers raises nothing more specific
        raise ModelError(f"{name} cannot be read ({error}); fetch or save the tokenizer again.") from error
    return tokenizer


def _byte_level(folder: Path) -> Tokenizer:
    settings, added = added_tokens.settings_of(folder), added_tokens.read(folder)
    tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
    tokenizer.decoder = decoders.ByteLevel()
    if is_bart := all(token.content != "<|startoftranscript|>" for token in added):
        tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens(
        [AddedToken(each.content, special=each.is_special, **dict.fromkeys(each.rules, True)) for each in added]
    )
    if is_bart:
        end, start = ((token, tokenizer.get_vocab()[token]) for token in ("</s>", "<s>"))
        tokenizer.post_processor = processors.RobertaProcessing(end, start)
    return tokenizer


def from_json(folder: Path) -> Vocabulary:
    tokenizer = read_tokenizer(folder)
    sample = tokenizer.encode("a")
    added = tokenizer.get_added_tokens_decoder()
    text = [place for place, sequence in enumerate(sample.sequence_ids) if sequence is not None]
    files = TokenizerFiles(
        kind="tokenizers",
        file="tokenizer.json",
        special=sorted(index for index, token in added.items() if token.special),
        before=sample.ids[: text[0]],
        after=sample.ids[text[-1] + 1 :],
    )
    return files, {token.content: index for index, token in added.items()}


def from_sentencepiece(path: Path, end: int) -> Vocabulary:
    model = open_sentencepiece(path)
    special = [index for index in (model.pad_id(), model.eos_id(), model.unk_id()) if index >= 0]
    files = TokenizerFiles(kind="sentencepiece", file=path.name, after=[end], unknown=model.unk_id(), special=special)
    return files, {}


def from_fairseq(folder: Path, end: int, added: list[str]) -> Vocabulary:
    """fairseq puts <s> <pad> </s> <unk> where SentencePiece has <unk> <s> </s>, and `added` after the last piece."""
    files = TokenizerFiles(
        kind="sentencepiece", file=FAIRSEQ, after=[end], id_offset=1, unknown=3, special=[0, 1, 2, 3]
    )
    return files, {token: index for index, token in enumerate(added, len(open_sentencepiece(folder / FAIRSEQ)) + 1)}


def language_ids(named: dict[str, int], pattern: str) -> dict[str, int]:
    """The tokens that match `pattern`, each under the code that its group captures."""
    matches = (re.fullmatch(pattern, token) for token in named)
    return {match[match.lastindex or 0]: named[match[0]] for match in matches if match}


def open_sentencepiece(path: Path) -> Any:
    try:
        return SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{path.name} cannot be read ({error}); fetch or save the tokenizer again.") from error
