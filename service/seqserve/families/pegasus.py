"""Pegasus."""

from typing import ClassVar

from seqserve.families import bart
from seqserve.families.files import Json
from seqserve.families.transformer import Weights
from seqserve.families.vocabulary import Vocabulary
from seqserve.families.weights import Tensors
from seqserve.store.manifest import WhiteSpace


class Pegasus(bart.Bart):
    defaults: ClassVar[Json] = {
        "pad_token_id": 0,
        "eos_token_id": 1,
        "decoder_start_token_id": 0,
        "forced_eos_token_id": 1,
        "activation_function": "gelu",
    }
    pre_norm = True
    embedding_norm = False

    def positions(self, tensors: Tensors, side: str) -> Weights:
        return self.fixed_positions(tensors, side)

    def white_space(self) -> WhiteSpace:
        return "nllb"

    def vocabulary(self, end: int) -> Vocabulary:
        files, named = super().vocabulary(end)
        if files.kind == "sentencepiece" and (offset := self.tokenizer_config.get("offset", 103)):
            # Tokens of its pre-training stand between SentencePiece's first two pieces and the rest.
            first = ["<pad>", "</s>", "<mask_1>", "<mask_2>", *(f"<unk_{number}>" for number in range(2, offset))]
            files.added = {token: index for index, token in enumerate(first)}
            files.id_offset, files.unknown = offset, len(first)
            files.special = [*files.added.values(), files.unknown]
        return files, named
