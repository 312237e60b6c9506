"""What is common to checkpoints. A family overrides what its own do differently."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from seqserve.contracts.lookup import listed
from seqserve.errors import ExportError, ModelError
from seqserve.families import added_tokens
from seqserve.families.files import Json, read_json
from seqserve.families.generation import check_tokens, read_generation, read_summarization
from seqserve.families.transformer import Activation, Transformer
from seqserve.families.vocabulary import FAIRSEQ, Vocabulary, from_fairseq, from_json, from_sentencepiece
from seqserve.families.weights import Tensors
from seqserve.store.manifest import Languages, LanguageTokens, Manifest, WhiteSpace

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}


def activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise ExportError(f"The activation {name} is not supported; seqserve has {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]


class Family:
    """One checkpoint's folder. Used as it is, it describes a model of any type that brings its own graphs.

    Methods may raise KeyError and the like on a faulty configuration: `checkpoint` words those for users.
    """

    defaults: ClassVar[Json] = {}  # what transformers assumes where config.json is silent
    generation_settings: ClassVar[Sequence[str]] = ()  # of generation_config.json, which only this family has

    def __init__(self, folder: Path, config: Json) -> None:
        self.folder, self.config = folder, config
        self.tokenizer_config = added_tokens.settings_of(folder)
        self.generation_config = read_json(folder / "generation_config.json") or config

    def transformer(self, tensors: Tensors) -> Transformer:
        raise NotImplementedError

    def manifest(self) -> Manifest:
        """Without graphs, states or probes."""
        source_limit, target_limit = self.length_limits()
        generation = read_generation(self.generation_config, self.config, target_limit)
        tokenizer, named = self.vocabulary(generation.ends[0])
        tokenizer.clean_up = bool(self.tokenizer_config.get("clean_up_tokenization_spaces"))
        if tokenizer.kind == "sentencepiece" and not tokenizer.vocabulary:
            tokenizer.white_space = self.white_space()
        if tokenizer.kind in ("sentencepiece", "bytes"):
            added = [token for token in added_tokens.read(self.folder) if token.id < self.config["vocab_size"]]
            added_tokens.apply(added, tokenizer)
            # With M2M100, transformers may give an added token a language's id, which then means that token.
            taken = {token.id: token.content for token in added}
            named = {name: index for name, index in named.items() if taken.get(index, name) == name}
            named |= {token.content: token.id for token in added}
        tokens = self.language_tokens(named)
        if tokens and tokens.source:  # a saved template holds whichever language was last used
            tokenizer.before, tokenizer.after = [], [generation.ends[0]]
            tokenizer.special = sorted({*tokenizer.special, *tokens.ids.values()})
            tokens.default = self.tokenizer_config.get("src_lang")
        if tokens:
            self._check_embeddings(tokens)
        check_tokens(generation, self.target_size())
        return Manifest(
            family=self.config["model_type"],
            runtime="onnx",
            graphs=[],
            states=[],
            vocabulary_size=self.target_size(),
            max_source_tokens=source_limit,
            max_target_tokens=target_limit,
            tokenizer=tokenizer,
            generation=generation,
            languages=self.languages(list(tokens.ids) if tokens else []),
            language_tokens=tokens,
            summarization=read_summarization(self.config, target_limit),
        )

    def _check_embeddings(self, tokens: LanguageTokens) -> None:
        size = self.config["vocab_size"] if tokens.target == "source" else self.target_size()
        if beyond := [code for code, token in tokens.ids.items() if token >= size]:
            raise ModelError(
                f"The model has {size} embeddings, and none for the tokens of the languages {listed(beyond)}; save "
                "the tokenizer that it was trained with, or call `resize_token_embeddings`."
            )

    def has(self, *names: str) -> bool:
        return all((self.folder / name).is_file() for name in names)

    def target_size(self) -> int:
        shared = self.config.get("share_encoder_decoder_embeddings", True)
        return int(self.config["vocab_size" if shared else "decoder_vocab_size"])

    def length_limits(self) -> tuple[int, int]:
        """The most tokens in a source, and in a target."""
        limit = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        if not limit:
            trained = self.tokenizer_config.get("model_max_length", 1e30)  # transformers writes 1e30 for "unknown"
            limit = trained if trained < 1e6 else 1024
        return int(limit), int(limit)

    def vocabulary(self, end: int) -> Vocabulary:
        if self.has("tokenizer.json") or self.has("vocab.json", "merges.txt"):
            return from_json(self.folder)
        if self.has("spiece.model"):
            return from_sentencepiece(self.folder / "spiece.model", end)
        if self.has(FAIRSEQ) and (added := self.fairseq_tokens()) is not None:
            return from_fairseq(self.folder, end, added)
        raise ModelError("There is no tokenizer.json or SentencePiece model; save the tokenizer into the same folder.")

    def white_space(self) -> WhiteSpace | None:
        """How transformers treats it, where the checkpoint has a SentencePiece model alone."""
        return None

    def fairseq_tokens(self) -> list[str] | None:
        """The tokens that follow a fairseq SentencePiece model's own, if the family has such a model."""
        return None

    def language_tokens(self, named: dict[str, int]) -> LanguageTokens | None:
        """How the model is told its languages, given the ids of the vocabulary's named tokens."""
        return None

    def languages(self, with_tokens: list[str]) -> list[Languages]:
        if with_tokens:
            return [Languages(sources=with_tokens, targets=with_tokens)]
        return [
            Languages(sources=[pair[1]], targets=[pair[2]], prefix=parameters.get("prefix") or "")
            for task, parameters in self.config.get("task_specific_params", {}).items()
            if (pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", task))
        ]
