"""A CTranslate2 folder or an unpacked Argos package, as a manifest, a tokenizer and a Transformer."""

from pathlib import Path
from typing import Any

from seqserve.contracts.options import DecodingOptions
from seqserve.errors import ExportError
from seqserve.families.ctranslate2 import architecture, vocabulary
from seqserve.families.ctranslate2.binary import FILE_NAME, Variables
from seqserve.families.ctranslate2.files import ARGOS_METADATA
from seqserve.families.family import Family
from seqserve.families.files import Json, read_json
from seqserve.families.generation import default_options
from seqserve.families.m2m100 import M2M100
from seqserve.families.marian import Marian
from seqserve.families.mbart import MBart
from seqserve.families.transformer import Transformer
from seqserve.families.whisper import Whisper
from seqserve.store.manifest import Generation, Languages, LanguageTokens, Manifest

_MAX_POSITIONS = 1024  # CTranslate2's own default; its converters write tables of up to 5,000
_USUAL_TOKENS = {"unk": "<unk>", "bos": "<s>", "eos": "</s>"}
_PADDING = ("<blank>", "<pad>")
_ARGOS_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}
_ARGOS_SEARCH = DecodingOptions(num_beams=4, length_penalty=0.2)


class Folder:
    """Raises ModelError or ExportError, and KeyError and the like for faulty JSON files."""

    def __init__(self, root: Path) -> None:
        self._home = home = root if (root / FILE_NAME).is_file() else root / "model"
        self._variables = variables = Variables(home / FILE_NAME)
        architecture.require_supported(variables)
        self._argos = {} if home == root else read_json(root / ARGOS_METADATA)
        self._config = self._read_config()
        unknown, size = self._config["unk_token"], self._size("decoder")
        self._target = vocabulary.read_tokens(home, "target", unknown, size)
        self._ids = vocabulary.ids(self._target)
        self._order: list[int] | None = None  # of the source's embeddings
        if variables.spec == architecture.SPEECH:
            self.manifest = self._speech()
            self.tokenizer_files = vocabulary.find([home], self._target, self._target, unknown, []).contents
            return
        special = [unknown, self._config["bos_token"], self._config["eos_token"], *_PADDING]
        source = vocabulary.read_tokens(home, "source", unknown, self._size("encoder"))
        if (order := vocabulary.source_order(source, self._target, special)) != list(range(len(source))):
            self._order, source = order, [source[old] for old in order]
        found = vocabulary.find(list(dict.fromkeys([root, home])), source, self._target, unknown, special)
        self.manifest, self.tokenizer_files = self._text(found, vocabulary.ids(source)), found.contents

    def transformer(self) -> Transformer:
        limits = self.manifest.max_source_tokens, self.manifest.max_target_tokens
        model = architecture.read(self._variables, self._config.get("layer_norm_epsilon"), limits)
        if self._order:
            model.encoder.embedding = model.encoder.embedding[self._order]
        return model

    def _read_config(self) -> Json:
        """Before version 6 of model.bin there was no config.json."""
        setting = self._variables.setting
        config = {f"{name}_token": setting(f"{name}_token", usual) for name, usual in _USUAL_TOKENS.items()}
        config |= {f"add_source_{name}": setting(f"with_source_{name}") for name in ("bos", "eos")}
        start = config["bos_token" if setting("with_target_bos", True) else "eos_token"]
        if stated := read_json(self._home / "config.json"):
            return config | stated
        return config | ({} if setting("user_decoder_start_tokens") else {"decoder_start_token": start})

    def _size(self, side: str) -> int:
        return self._variables.shape(architecture.embedding_name(self._variables, side))[0]

    def _length(self, side: str) -> int | None:
        name = architecture.positions_name(side)
        return self._variables.shape(name)[0] if name in self._variables else None

    def _id(self, token: Any, ids: dict[str, int]) -> int:
        if token not in ids:
            raise ExportError(f"The vocabulary lacks the token {token!r}, which the model's settings name.")
        return ids[token]

    def _speech(self) -> Manifest:
        config = {
            "model_type": "whisper",
            "vocab_size": len(self._target),
            "num_mel_bins": self._variables.shape("encoder/conv1/weight")[1],
            "max_source_positions": self._length("encoder"),
            "max_target_positions": self._length("decoder"),
            "decoder_start_token_id": self._id("<|startoftranscript|>", self._ids),
            "eos_token_id": self._id("<|endoftext|>", self._ids),
            "suppress_tokens": self._config.get("suppress_ids", []),
            "begin_suppress_tokens": self._config.get("suppress_ids_begin", []),
            "max_initial_timestamp_index": 50,  # as CTranslate2 decodes
            "alignment_heads": self._config.get("alignment_heads", []),
        }
        return Whisper(self._home, config).manifest()

    def _text(self, found: vocabulary.Tokenization, source_ids: dict[str, int]) -> Manifest:
        config, files = self._config, found.files
        name, family = self._family(source_ids)
        tokens = self._language_tokens(family, source_ids)
        end = self._id(config["eos_token"], self._ids)
        generation = Generation(start=self._start(tokens), ends=[end])
        # A converted transformers model leaves the source's end token to its tokenizer. OpenNMT's, which alone start
        # their output with <s>, say whether they have one, and Argos adds none of its own.
        is_ended = generation.start != self._ids.get("<s>") and not self._argos
        if config["add_source_bos"]:
            files.before = [self._id(config["bos_token"], source_ids)]
        if config["add_source_eos"] or (is_ended and files.kind != "tokenizers"):
            files.after = [self._id(config["eos_token"], source_ids)]
        if tokens and tokens.source:  # a saved template holds whichever language was last used
            files.before, files.after, files.special = [], [end], sorted({*files.special, *tokens.ids.values()})
        if files.kind == "sentencepiece":
            files.added = {token: index for token, index in source_ids.items() if token.startswith("<extra_id_")}
            files.special += files.added.values()
        files.clean_up = bool(family.tokenizer_config.get("clean_up_tokenization_spaces"))
        languages = family.languages(list(tokens.ids) if tokens else [])
        if self._argos:
            generation.defaults, languages = _ARGOS_SEARCH, self._argos_languages()
            if prefix := self._argos.get("target_prefix"):
                generation.forced_first = self._id(prefix, self._ids)
                files.special.append(generation.forced_first)
        else:
            stated = read_json(self._home / "generation_config.json")
            generation.defaults = default_options(stated, self._limit("decoder", family))
        return Manifest(
            family=name,
            runtime="onnx",
            graphs=[],
            states=[],
            vocabulary_size=len(self._target) + architecture.starts_from_zero(self._variables),
            max_source_tokens=self._limit("encoder", family),
            max_target_tokens=self._limit("decoder", family),
            tokenizer=files,
            generation=generation,
            languages=languages,
            language_tokens=tokens,
        )

    def _limit(self, side: str, family: Family) -> int:
        return min(self._length(side) or family.length_limits()[0], _MAX_POSITIONS)

    def _family(self, source_ids: dict[str, int]) -> tuple[str, Family]:
        """The folder does not name one, but its languages are asked for as in the family that it looks like."""
        home = self._home
        if architecture.starts_from_zero(self._variables):
            return "marian", Marian(home, {})
        if "encoder/layer_0/self_attention/relative_attention_bias" in self._variables:
            return "t5", Family(home, {})
        is_mbart50 = "decoder_start_token" in self._config or "gl_ES" in source_ids
        mbart = MBart(home, {"tokenizer_class": "MBart50Tokenizer" if is_mbart50 else ""})
        for name, family in (("mbart", mbart), ("m2m_100", M2M100(home, {}))):
            if family.language_tokens(source_ids) and self._config.get("decoder_start_token") != "<s>":
                return name, family
        return "transformer", Family(home, {})

    def _language_tokens(self, family: Family, source_ids: dict[str, int]) -> LanguageTokens | None:
        if self._argos or not (tokens := family.language_tokens(source_ids)):
            return None
        if tokens.source and any(self._target[index : index + 1] != [token] for token, index in source_ids.items()):
            return None  # a manifest has one id for a language, on both sides
        tokens.default = family.tokenizer_config.get("src_lang") if tokens.source else None
        return tokens

    def _start(self, tokens: LanguageTokens | None) -> int:
        if architecture.starts_from_zero(self._variables):
            return len(self._target)
        if "decoder_start_token" not in self._config and not tokens:
            raise ExportError(
                "This model expects each request to give the decoder's first token; "
                "set decoder_start_token in config.json to that token."
            )
        return self._id(self._config.get("decoder_start_token", self._config["eos_token"]), self._ids)

    def _argos_languages(self) -> list[Languages]:
        codes = [str(self._argos.get(key, "")) for key in ("from_code", "to_code")]
        source, target = (_ARGOS_CODES.get(code, code) for code in codes)
        return [Languages(sources=[source], targets=[target])] if source and target else []
