"""CTranslate2 takes tokens, so its folder has only their lists. The tokenizer is whichever the user put beside them."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from seqserve.errors import ExportError
from seqserve.families.ctranslate2.files import SENTENCEPIECE
from seqserve.families.vocabulary import from_json, open_sentencepiece, read_tokenizer
from seqserve.store.manifest import TokenizerFiles

_SIDES = (re.compile("source|src"), re.compile("target|tgt|trg"))
_BPE_CODES = "bpe.model"  # Argos's name for subword-nmt's merges
_MARKS = {"SentencePiece": re.compile("▁"), "byte-level BPE": re.compile("^Ġ."), "BPE": re.compile(".@@$|￭")}
_COPY_ADVICE = (
    "copy the model's SentencePiece file (or source.spm and target.spm), or its tokenizer.json, into the folder. "
    "`ct2-transformers-converter --copy_files` does that"
)


class Tokenization(NamedTuple):
    files: TokenizerFiles
    contents: dict[str, bytes]  # of those files


def read_tokens(folder: Path, side: str, unknown: str, size: int) -> list[str]:
    """One side's tokens, by id. `size` is the number of its embeddings."""
    paths = (
        folder / f"{prefix}vocabulary.{kind}" for prefix in ("shared_", f"{side}_", "") for kind in ("json", "txt")
    )
    if not (path := next(filter(Path.is_file, paths), None)):
        raise ExportError(
            f"There is no shared_vocabulary or {side}_vocabulary beside model.bin; copy the whole folder."
        )
    text = path.read_bytes().decode(errors="replace")
    if path.suffix == ".json":
        tokens = json.loads(text)
    else:  # a token may itself end in a carriage return
        tokens = text.removesuffix("\n").split("\n")
        tokens = [token[:-1] for token in tokens] if all(token.endswith("\r") for token in tokens) else tokens
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        raise ExportError(f"{path.name} must be a list of tokens; convert the model again.")
    tokens += [unknown] * (len(tokens) < size and unknown not in tokens)
    if len(tokens) != size:
        raise ExportError(f"{path.name} has {len(tokens)} tokens and the model {size}; they are from different models.")
    return tokens


def ids(tokens: list[str]) -> dict[str, int]:
    """A token that is listed twice has its first id."""
    found: dict[str, int] = {}
    for index, token in enumerate(tokens):
        found.setdefault(token, index)
    return found


def source_order(source: list[str], target: list[str], special: Iterable[str]) -> list[int]:
    """Each new source id's old one. A manifest has one id for a special token; OpenNMT-tf has one for each side."""
    order, own, theirs = list(range(len(source))), ids(source), ids(target)
    for token in special:
        if token in own and token in theirs and (place := order.index(own[token])) != (wanted := theirs[token]):
            order += [own[token]] * (wanted + 1 - len(order))
            order[place], order[wanted] = order[wanted], order[place]
    return order


def find(folders: list[Path], source: list[str], target: list[str], unknown: str, special: list[str]) -> Tokenization:
    """Only a tokenizer.json says what is put before and after a source."""
    for folder in folders:
        if (folder / "tokenizer.json").is_file() or all(
            (folder / name).is_file() for name in ("vocab.json", "merges.txt")
        ):
            return _from_json(folder, source, target)
    own, theirs = ids(source), ids(target)
    own |= {token: theirs[token] for token in special if token in own and token in theirs}
    models = [path for folder in folders for path in sorted(folder.iterdir()) if SENTENCEPIECE.fullmatch(path.name)]
    if models := [path for path in models if path.name != _BPE_CODES or not path.read_bytes().startswith(b"#version")]:
        if unknown not in own:
            raise ExportError(f"The vocabulary lacks its unknown token, {unknown}; set unk_token in config.json.")
        files, contents = _from_sentencepiece(models, own, theirs)
    else:
        files, contents = _from_words(source, target)
    files.unknown, files.special = own.get(unknown), sorted({theirs[token] for token in special if token in theirs})
    return Tokenization(files, contents)


def _from_json(folder: Path, source: list[str], target: list[str]) -> Tokenization:
    tokenizer = read_tokenizer(folder)
    wrong = (token for token, index in tokenizer.get_vocab().items() if source[index : index + 1] not in ([token], []))
    if source != target or any(wrong):
        raise ExportError(
            "The tokenizer's ids are not those of the model's vocabulary; use the tokenizer that the model was "
            "converted with, or leave only its SentencePiece file in the folder."
        )
    return Tokenization(from_json(folder)[0], {"tokenizer.json": tokenizer.to_str().encode()})


def _from_sentencepiece(models: list[Path], source: dict[str, int], target: dict[str, int]) -> Tokenization:
    sides = [[path for path in models if len(models) == 1 or side.search(path.name)] for side in _SIDES]
    if any(len(side) != 1 for side in sides):
        names = ", ".join(path.name for path in models)
        raise ExportError(f"It is unclear which of {names} to use; keep one, or name them source.spm and target.spm.")
    [[source_model], [target_model]] = sides
    for path, listed in ((source_model, source), (target_model, target)):
        model = open_sentencepiece(path)
        pieces = model.id_to_piece(list(range(len(model))))
        if 2 * sum(piece in listed for piece in pieces) < min(len(pieces), len(listed)):
            raise ExportError(f"Most pieces of {path.name} are not in the vocabulary; it is another model's tokenizer.")
    files = TokenizerFiles(kind="sentencepiece", file="source.spm", vocabulary="vocab.json")
    contents = {"source.spm": source_model.read_bytes(), "vocab.json": json.dumps(source).encode()}
    if target_model != source_model:
        files.target_file, contents["target.spm"] = "target.spm", target_model.read_bytes()
    if target != source:
        files.target_vocabulary, contents["target_vocab.json"] = "target_vocab.json", json.dumps(target).encode()
    return Tokenization(files, contents)


def _from_words(source: list[str], target: list[str]) -> Tokenization:
    for kind, mark in _MARKS.items():
        if sum(bool(mark.search(token)) for token in source + target) > len(source + target) // 100:
            if kind == "BPE":
                raise ExportError("The vocabulary is of subword-nmt's or OpenNMT's BPE, which seqserve does not apply.")
            raise ExportError(f"The vocabulary is of {kind} pieces, and their tokenizer is missing; {_COPY_ADVICE}.")
    sides = {"source.txt": source, "target.txt": target}
    contents = {
        name: "".join(re.sub("[\r\n]", " ", word) + "\n" for word in words).encode() for name, words in sides.items()
    }
    return Tokenization(TokenizerFiles(kind="words", file="source.txt", target_file="target.txt"), contents)
