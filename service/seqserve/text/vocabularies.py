"""The kinds of tokenizer, each as one side of a model: text to ids and back, with no ids added."""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import regex

from seqserve.store.manifest import TokenizerFiles, WhiteSpace
from seqserve.text.added_tokens import AddedTokens

if TYPE_CHECKING:
    import tokenizers

_CACHED_WORDS = 1 << 14
_PROBE = " The  two of them , 1 2 </s> é. "
_MAX_CACHED_WORD_CHARS = 40
_UNUSUAL = re.compile(r"[^ -~\xc0-\u024f\u2013-\u201e]")  # a normaliser might read it together with a space
_WORD = regex.compile(r"\w+(?:[-'’]\w+)*|\S")
_NEEDLESS_SPACE = regex.compile(r" (?=[.,;:!?)])|(?<=\() ")


class _Spaces(NamedTuple):
    """What transformers does with spaces that SentencePiece itself would drop."""

    strips_end: bool  # of the text between two added tokens that are not `normalized`
    run: str  # what several in a row become
    kept: tuple[str, ...]  # what becomes a token, at the end or before an added token


_SPACES: dict[WhiteSpace, _Spaces] = {
    "t5": _Spaces(strips_end=False, run=r"\g<0>", kept=()),
    "nllb": _Spaces(strips_end=False, run=" ", kept=(" ",)),
    "mbart": _Spaces(strips_end=True, run="▁", kept=("▁",)),
    "mbart50": _Spaces(strips_end=True, run=" ", kept=(" ",)),
}


class Vocabulary(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        """The caller leaves out the special tokens that the manifest names, and the file may know of more."""

    def piece(self, token: int) -> str | None:
        """How a token is spelt, or None for an id that the file does not have."""


class TokenizerJson:
    def __init__(self, path: Path, size: int | None) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        # bart-large-cnn has no embedding for its <mask>. Such a token is read as the text that it is.
        if size is not None and any(token >= size for token in self._tokenizer.get_added_tokens_decoder()):
            content = json.loads(path.read_bytes())
            content["added_tokens"] = [token for token in content["added_tokens"] if token["id"] < size]
            self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._word: Callable[[str], list[int]] | None = None
        self.is_bpe = isinstance(self._tokenizer.model, tokenizers.models.BPE)

    @property
    def has_added_words(self) -> bool:
        return any(each.normalized and not each.special for each in self._tokenizer.get_added_tokens_decoder().values())

    def split_at_white_space(self) -> None:
        """Have white space only part words, as in SentencePiece. Many files make a token of a space at the end."""
        from tokenizers import models, pre_tokenizers

        own = self._tokenizer.pre_tokenizer
        if isinstance(self._tokenizer.model, models.Unigram) and isinstance(own, pre_tokenizers.Metaspace):
            steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(own.replacement)]
            self._tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        word = lru_cache(_CACHED_WORDS)(partial(_encode, self._tokenizer))
        spans_words = any(" " in token.content for token in self._tokenizer.get_added_tokens_decoder().values())
        if not spans_words and [token for each in _PROBE.split(" ") for token in word(each)] == self.encode(_PROBE):
            self._word = word

    def encode(self, text: str) -> list[int]:
        """Where each word is tokenised by itself, remembering the words takes a fraction of the library's time."""
        if self._word and not _UNUSUAL.search(text):
            words = text.split(" ")
            if max(map(len, words)) < _MAX_CACHED_WORD_CHARS:
                return list(chain.from_iterable(map(self._word, words)))
        return _encode(self._tokenizer, text)

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=skip_special)

    def piece(self, token: int) -> str | None:
        return self._tokenizer.id_to_token(token)


class SentencePiece:
    def __init__(self, path: Path, vocabulary: Path | None, files: TokenizerFiles) -> None:
        import sentencepiece

        self._model = model = sentencepiece.SentencePieceProcessor(model_file=str(path))
        self._unknown: int = model.unk_id() if files.unknown is None else files.unknown
        self._ids: dict[str, int]
        if vocabulary:
            self._ids = json.loads(vocabulary.read_bytes())
        else:
            pieces = model.id_to_piece(list(range(model.get_piece_size())))
            self._ids = {piece: own + files.id_offset for own, piece in enumerate(pieces)}
            self._ids[pieces[model.unk_id()]] = self._unknown
            if files.id_offset == 1:  # fairseq shifts the pieces to make room for its own order of these
                self._ids |= {"<s>": 0, "<pad>": 1, "</s>": 2}
        self._ids |= files.added
        self._pieces = {token: piece for piece, token in self._ids.items()}
        self._special = {self._pieces[token] for token in files.special if token in self._pieces}
        whole, rules = self._special | set(files.added), files.added_rules
        self._spaces = _SPACES[files.white_space] if files.white_space else None
        if self._spaces:
            self._normalizer = sentencepiece.SentencePieceNormalizer(
                model_file=str(path), add_dummy_prefix=False, escape_whitespaces=False, remove_extra_whitespaces=False
            )
            later = {token for token in whole if "normalized" in rules.get(token, ())}
            self._split, self._split_later = (AddedTokens(each, rules).split for each in (whole - later, later))
        else:
            self._split = AddedTokens(whole, rules).split_as_python_tokenizers

    def encode(self, text: str) -> list[int]:
        pieces: list[str] = []
        for part, is_added in self._split(text):
            pieces += [part] if is_added else self._encode_between(part)
        return [self._ids.get(piece, self._unknown) for piece in pieces]

    def _encode_between(self, text: str) -> list[str]:
        if (spaces := self._spaces) is None:
            return list(self._model.encode(text, out_type=str))
        text = self._normalizer.normalize(text)
        text = re.sub(" {2,}", spaces.run, text.rstrip() if spaces.strips_end else text)
        pieces: list[str] = []
        for part, is_added in self._split_later(text):
            if is_added:
                pieces.append(part)
            else:
                pieces += self._model.encode(part, out_type=str) + ["▁"] * part.endswith(spaces.kept)
        return pieces

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        text = ""
        for is_special, group in groupby(filter(None, map(self._pieces.get, ids)), self._special.__contains__):
            run = list(group)
            if is_special:
                text += "".join(run)
            else:
                text += " " * run[0].startswith("▁") + self._model.decode_pieces(run).removeprefix("▁")
        # Marian's vocabulary holds both sides' pieces, and SentencePiece leaves those of the other side as they are.
        return text.replace("▁", " ").strip()

    def piece(self, token: int) -> str | None:
        return self._pieces.get(token)


class WordList:
    def __init__(self, path: Path, unknown: int | None) -> None:
        self._words = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        self._ids = {word: token for token, word in enumerate(self._words)}
        self._unknown = unknown

    def encode(self, text: str) -> list[int]:
        return [token for word in self._split(text) if (token := self._ids.get(word, self._unknown)) is not None]

    def missing(self, text: str) -> str | None:
        """The first word that `encode` leaves out, for want of an unknown token."""
        return None if self._unknown is not None else next((w for w in self._split(text) if w not in self._ids), None)

    def _split(self, text: str) -> list[str]:
        return [word for chunk in text.split() for word in ([chunk] if chunk in self._ids else split_words(chunk))]

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        return _NEEDLESS_SPACE.sub("", " ".join(self._words[token] for token in ids if token < len(self._words)))

    def piece(self, token: int) -> str | None:
        return self._words[token] if token < len(self._words) else None


class Bytes:
    def __init__(self, files: TokenizerFiles) -> None:
        self._offset, self._added = files.id_offset, files.added
        self._spellings = {byte + self._offset: bytes([byte]) for byte in range(256)}
        self._spellings |= {token: spelling.encode() for spelling, token in files.added.items()}
        own = (spelling for spelling, token in files.added.items() if token < self._offset)  # </s> and its like
        rules = dict.fromkeys(own, ("lstrip", "rstrip")) | files.added_rules
        self._split = AddedTokens(set(files.added), rules).split_as_python_tokenizers

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part, is_added in self._split(text):
            ids += [self._added[part]] if is_added else [byte + self._offset for byte in part.encode()]
        return ids

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        return b"".join(self._spellings.get(token, b"") for token in ids).decode(errors="ignore")

    def piece(self, token: int) -> str | None:
        return self._spellings[token].decode("latin-1") if token in self._spellings else None


def _encode(tokenizer: "tokenizers.Tokenizer", text: str) -> list[int]:
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
    return ids


def split_words(text: str) -> list[str]:
    """Words and single punctuation marks, as a word list is looked up."""
    return _WORD.findall(text)


def read(folder: Path, files: TokenizerFiles, file: str, vocabulary: str | None, size: int | None = None) -> Vocabulary:
    """`size` is how many ids the model has on this side, where that is known."""
    if files.kind == "tokenizers":
        return TokenizerJson(folder / file, size)
    if files.kind == "sentencepiece":
        return SentencePiece(folder / file, folder / vocabulary if vocabulary else None, files)
    if files.kind == "bytes":
        return Bytes(files)
    return WordList(folder / file, files.unknown)
