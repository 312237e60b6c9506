"""A user's tokenizer: its files in the version's folder, and the ids of its special tokens."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal, TypeAlias

import tokenizers
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqserve.errors import ExportError
from seqserve.store.manifest import TokenizerFiles
from seqserve.text import vocabularies

Token: TypeAlias = str | int  # its spelling or its id
# A file, words in the order of their ids, or a dictionary either way round.
TokenizerSource: TypeAlias = str | Path | Sequence[str] | Mapping[str, int] | Mapping[int, str]
Kind: TypeAlias = Literal["tokenizers", "sentencepiece", "words"]

_SUFFIXES: dict[Kind, str] = {"tokenizers": ".json", "sentencepiece": ".model", "words": ".txt"}
_COMMON_SPELLINGS = {
    "start": ["<s>", "<bos>", "<sos>", "<start>", "[BOS]", "[SOS]", "[CLS]", "SOS"],
    "end": ["</s>", "<eos>", "<end>", "[EOS]", "[SEP]", "EOS"],
    "pad": ["<pad>", "<blank>", "[PAD]"],
    "unknown": ["<unk>", "[UNK]", "UNK"],
}


@dataclass
class TokenScheme:
    files: TokenizerFiles
    source_size: int
    target_size: int
    start: int
    end: int
    pad: int  # of sources

    def sources(self, lengths: list[int]) -> tuple[Tensor, Tensor]:
        """A padded batch of made-up sources and their lengths."""
        rows = [self._random_ids(length, self.source_size, seed=length) for length in lengths]
        return pad_sequence(rows, batch_first=True, padding_value=self.pad), torch.tensor(lengths)

    def target(self, length: int, seed: int) -> Tensor:
        """The start token, then made-up ones."""
        return torch.cat([torch.tensor([self.start]), self._random_ids(length, self.target_size, seed)[:-1]])

    def _random_ids(self, length: int, size: int, seed: int) -> Tensor:
        """Ids below `size`, none of them padding."""
        ids = torch.randint(size - 1, [length], generator=torch.Generator().manual_seed(seed))
        ids[length // 2] = size - 2  # the highest id shows an embedding that is too small
        return ids + (ids >= self.pad)


def write(
    folder: Path,
    tokenizer: TokenizerSource,
    target_tokenizer: TokenizerSource | None,
    given: dict[str, Token | None],
    cleaning: dict[str, Any],
) -> TokenScheme:
    """Copy the tokenizers into `folder`. `given` holds the special tokens under the names of their arguments."""
    source = _Side(folder, "tokenizer", tokenizer)
    target = source if target_tokenizer is None else _Side(folder, "target_tokenizer", target_tokenizer)
    if source.kind != target.kind:
        raise ExportError(f"The two tokenizers must be of one kind, and are {source.kind} and {target.kind}.")
    start, end = (target.require(role, given[role]) for role in ("start", "end"))
    before, after = source.frame()
    if given["source_start"] is not None or given["source_end"] is not None:
        before, after = (source.listed(role, given[role]) for role in ("source_start", "source_end"))
    files = TokenizerFiles(
        kind=source.kind,
        file=source.file,
        target_file=None if target is source else target.file,
        unknown=source.find("unknown", given["unknown"]) if source.kind == "words" else None,
        special=[start, end, *target.listed("pad", given["pad"] if target is source else None)],
        before=before,
        after=after,
        **cleaning,
    )
    return TokenScheme(files, len(source.pieces), len(target.pieces), start, end, source.find("pad", given["pad"]) or 0)


def _listed(argument: str, table: Mapping[Any, Any]) -> list[str]:
    """An id that the dictionary leaves out, as many do those of special tokens, is spelt <ID>."""
    words = {value: key for key, value in table.items()} if all(isinstance(key, str) for key in table) else table
    if not 0 < len(words) == len(table) or not all(isinstance(token, int) and 0 <= token < 2**24 for token in words):
        raise ExportError(f"`{argument}` must give each word an id of its own, from 0 up; is it a table of counts?")
    return [words.get(token, f"<{token}>") for token in range(max(words) + 1)]


class _Side:
    def __init__(self, folder: Path, argument: str, origin: TokenizerSource) -> None:
        self.kind: Kind = "words"
        if isinstance(origin, Mapping):
            origin = _listed(argument, origin)
        if isinstance(origin, str | Path):
            kinds: dict[str, Kind] = {".json": "tokenizers", ".model": "sentencepiece", ".spm": "sentencepiece"}
            self.kind = kinds.get(Path(origin).suffix.lower(), "words")
        elif not isinstance(origin, Sequence) or not all(isinstance(word, str) for word in origin):
            raise ExportError(f"`{argument}` is a {type(origin).__name__}; pass its file, a list of words or a dict.")
        elif broken := [word for word in origin if "\n" in word or "\r" in word]:
            raise ExportError(f"The word {broken[0]!r} of `{argument}` holds a line break; spell it another way.")
        self.file = argument + _SUFFIXES[self.kind]
        self._path = folder / self.file
        try:
            if isinstance(origin, str | Path):
                shutil.copyfile(origin, self._path)
            else:
                self._path.write_text("".join(word + "\n" for word in origin), encoding="utf-8")
            vocabulary = vocabularies.read(folder, TokenizerFiles(kind=self.kind, file=self.file), self.file, None)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ExportError(
                f"`{argument}` cannot be read ({error}); pass a tokenizer.json, a SentencePiece .model, "
                "or a UTF-8 file with a word on each line."
            ) from error
        self.pieces = list(takewhile(lambda piece: piece is not None, map(vocabulary.piece, count())))

    def find(self, role: str, token: Token | None) -> int | None:
        """The id of `token`, or failing one, of the first usual spelling that is there."""
        if token is None:
            spellings = (form for usual in _COMMON_SPELLINGS.get(role, []) for form in (usual, usual.upper()))
            return next((self.pieces.index(form) for form in spellings if form in self.pieces), None)
        if token not in (self.pieces if isinstance(token, str) else range(len(self.pieces))):
            raise ExportError(
                f"{role}={token!r} is not among the {len(self.pieces)} tokens of {self.file}, which start "
                f"{self.pieces[:5]}; pass the spelling or the id of one of them."
            )
        return self.pieces.index(token) if isinstance(token, str) else int(token)

    def require(self, role: str, token: Token | None) -> int:
        if (found := self.find(role, token)) is None:
            raise ExportError(
                f"{self.file} has none of the usual {role} tokens ({' '.join(_COMMON_SPELLINGS[role])}); "
                f"pass its spelling or id as `{role}`."
            )
        return found

    def listed(self, role: str, token: Token | None) -> list[int]:
        return [] if (found := self.find(role, token)) is None else [found]

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that a tokenizer.json's post-processor puts before and after a text."""
        if self.kind != "tokenizers":
            return [], []
        tokenizer = tokenizers.Tokenizer.from_file(str(self._path))
        tokenizer.no_padding()
        framed = tokenizer.encode(" ".join(map(str, self.pieces[-10:])))
        text = [place for place, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        return framed.ids[: text[0]], framed.ids[text[-1] + 1 :]
