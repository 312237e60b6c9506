"""Marian, which OPUS-MT's models are."""

import re
from typing import ClassVar

from seqserve.families import bart
from seqserve.families.files import Json, read_json
from seqserve.families.transformer import Weights
from seqserve.families.vocabulary import Vocabulary, language_ids
from seqserve.families.weights import Tensors
from seqserve.store.manifest import Languages, LanguageTokens, TokenizerFiles


class Marian(bart.Bart):
    defaults: ClassVar[Json] = {"eos_token_id": 0, "forced_eos_token_id": 0, "activation_function": "gelu"}
    embedding_norm = False

    def positions(self, tensors: Tensors, side: str) -> Weights:
        return self.fixed_positions(tensors, side)

    def vocabulary(self, end: int) -> Vocabulary:
        if not self.has("source.spm", "target.spm", "vocab.json"):
            return super().vocabulary(end)
        sources = read_json(self.folder / "vocab.json")
        separate = self.tokenizer_config.get("separate_vocabs") and self.has("target_vocab.json")
        targets = read_json(self.folder / "target_vocab.json") if separate else sources
        files = TokenizerFiles(
            kind="sentencepiece",
            file="source.spm",
            target_file="target.spm",
            vocabulary="vocab.json",
            target_vocabulary="target_vocab.json" if separate else None,
            after=[end],
            unknown=sources.get("<unk>"),
            special=[targets[token] for token in ("</s>", "<unk>", "<pad>") if token in targets],
        )
        return files, sources

    def language_tokens(self, named: dict[str, int]) -> LanguageTokens | None:
        ids = language_ids(named, r">>(\w+)<<")
        return LanguageTokens(ids=ids, target="source") if ids else None

    def languages(self, with_tokens: list[str]) -> list[Languages]:
        sources = re.findall(r"[^+]+", self.tokenizer_config.get("source_lang", ""))
        targets = with_tokens or re.findall(r"[^+]+", self.tokenizer_config.get("target_lang", ""))
        return [Languages(sources=sources, targets=targets)] if sources and targets else []
