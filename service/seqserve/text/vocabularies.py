"""The three kinds of tokenizer file, each as one side of a model: text to ids and back, with no ids added."""

import json
from pathlib import Path
from typing import Protocol

import regex

from seqserve.store.manifest import TokenizerFiles

_WORD = regex.compile(r"\w+(?:[-'’]\w+)*|\S")
_NEEDLESS_SPACE = regex.compile(r" (?=[.,;:!?)])|(?<=\() ")


class Vocabulary(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: list[int]) -> str: ...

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
        self.is_bpe = isinstance(self._tokenizer.model, tokenizers.models.BPE)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True)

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
            if files.id_offset:  # fairseq shifts the pieces to make room for its own order of these
                self._ids |= {"<s>": 0, "<pad>": 1, "</s>": 2}
        self._pieces = {token: piece for piece, token in self._ids.items()}
        special = [self._pieces[token] for token in files.special if token in self._pieces]
        self._special = regex.compile(r"(\L<special>)" if special else r"((?!))", special=special, ignore_unused=True)

    def encode(self, text: str) -> list[int]:
        pieces: list[str] = []
        for index, part in enumerate(self._special.split(text)):
            pieces += [part] if index % 2 else self._model.encode(part, out_type=str)
        return [self._ids.get(piece, self._unknown) for piece in pieces]

    def decode(self, ids: list[int]) -> str:
        text: str = self._model.decode_pieces([self._pieces[token] for token in ids if token in self._pieces])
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
        words = (word for chunk in text.split() for word in ([chunk] if chunk in self._ids else split_words(chunk)))
        return [token for word in words if (token := self._ids.get(word, self._unknown)) is not None]

    def decode(self, ids: list[int]) -> str:
        return _NEEDLESS_SPACE.sub("", " ".join(self._words[token] for token in ids if token < len(self._words)))

    def piece(self, token: int) -> str | None:
        return self._words[token] if token < len(self._words) else None


def split_words(text: str) -> list[str]:
    """Words and single punctuation marks, as a word list is looked up."""
    return _WORD.findall(text)


def read(folder: Path, files: TokenizerFiles, file: str, vocabulary: str | None, size: int | None = None) -> Vocabulary:
    """`size` is how many ids the model has on this side, where that is known."""
    if files.kind == "tokenizers":
        return TokenizerJson(folder / file, size)
    if files.kind == "sentencepiece":
        return SentencePiece(folder / file, folder / vocabulary if vocabulary else None, files)
    return WordList(folder / file, files.unknown)
