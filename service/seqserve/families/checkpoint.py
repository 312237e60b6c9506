"""What a Hugging Face folder says of its model: how it decodes, tokenizes and is told its languages."""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from seqserve.contracts.options import DecodingOptions
from seqserve.errors import ModelError
from seqserve.store.manifest import Generation, Languages, LanguageTokens, Manifest, TokenizerFiles

Json = dict[str, Any]

# Each supported `model_type`, with what transformers assumes where config.json is silent.
_T5 = {"eos_token_id": 1, "decoder_start_token_id": 0, "layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu"}
_BART = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "activation_function": "gelu"}
FAMILIES: dict[str, Json] = {
    "t5": _T5,
    "mt5": _T5 | {"feed_forward_proj": "gated-gelu"},
    "bart": _BART | {"decoder_start_token_id": 2, "forced_eos_token_id": 2},
    "mbart": _BART | {"forced_eos_token_id": 2},
    "m2m_100": _BART | {"decoder_start_token_id": 2, "activation_function": "relu", "scale_embedding": True},
    "marian": {"eos_token_id": 0, "forced_eos_token_id": 0, "activation_function": "gelu"},
}
_OTHER_TASKS = ("Classification", "QuestionAnswering", "CausalLM", "EncoderModel")

# Every file that `describe` may read.
FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "vocab.json",
    "merges.txt",
    "target_vocab.json",
)

# These models' files do not always name their languages, whose ids follow the vocabulary in this order.
_M2M100_LANGUAGES = """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
    hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl
    ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"""
_MBART_LANGUAGES = """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
    my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"""
_MBART50_LANGUAGES = f"""{_MBART_LANGUAGES} af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN
    mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"""
_LANGUAGE_TOKEN = {
    "marian": re.compile(r">>(\w+)<<"),
    "mbart": re.compile(r"([a-z]{2}_[A-Z]{2})"),
    "m2m_100": re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})"),
}

# Settings of `transformers.generate` that seqserve does not have, each with the value that turns it off.
_UNSUPPORTED: Json = {
    "num_beam_groups": 1,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "sequence_bias": None,
    "force_words_ids": None,
    "penalty_alpha": 0,
    "typical_p": 1,
    "min_p": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}


def read_json(path: Path) -> Json:
    """The file's object without its null entries; empty if there is no such file."""
    try:
        return {key: value for key, value in json.loads(path.read_bytes()).items() if value is not None}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise ModelError(f"{path.name} is not a JSON object ({error}); fetch or save the checkpoint again.") from error


def read_config(folder: Path, any_family: bool = False) -> Json:
    """config.json with its family's defaults. Raises ModelError, by name, for any other architecture.

    `any_family` is for a model that brings its own graphs.
    """
    if not (folder / "config.json").is_file():
        raise ModelError("There is no config.json; expected a folder that `save_pretrained` wrote.")
    config = read_json(folder / "config.json")
    family = str(config.get("model_type"))
    architecture = ", ".join(map(str, _as_list(config.get("architectures", family))))
    if not (family in FAMILIES or any_family) or architecture.endswith(_OTHER_TASKS):
        raise ModelError(
            f"The architecture {architecture} (model_type {family}) is not supported; "
            f"seqserve reads text generation models of the types {', '.join(FAMILIES)}."
        )
    stated = json.loads((folder / "config.json").read_bytes())  # an explicit null turns a default off
    return {key: value for key, value in FAMILIES.get(family, {}).items() if key not in stated} | config


def describe(folder: Path, any_family: bool = False) -> Manifest:
    """The folder's model as a manifest without graphs, states or probes. Raises ModelError."""
    config = read_config(folder, any_family)
    settings = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    try:
        limit = _length_limit(config, settings)
        generation = _generation(folder, config, limit)
        tokenizer, language_ids = _tokenizer(folder, config, settings, generation.ends[0])
        tokenizer.clean_up = bool(settings.get("clean_up_tokenization_spaces"))
        language_tokens = _language_tokens(config, settings, language_ids) if language_ids else None
        size = config["vocab_size" if config.get("share_encoder_decoder_embeddings", True) else "decoder_vocab_size"]
        _check_tokens(generation, size)
        return Manifest(
            family=config["model_type"],
            runtime="onnx",
            graphs=[],
            states=[],
            vocabulary_size=size,
            max_source_tokens=limit,
            max_target_tokens=limit,
            tokenizer=tokenizer,
            generation=generation,
            languages=_languages(config, settings, list(language_ids)),
            language_tokens=language_tokens,
        )
    except KeyError as error:
        raise ModelError(f"The checkpoint's configuration lacks {error}; add it to config.json.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise ModelError(f"The checkpoint's {place} is invalid; correct its JSON files: {fault['msg']}.") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ModelError(f"The checkpoint's configuration is invalid; correct its JSON files: {error}") from error


def warnings(folder: Path) -> list[str]:
    """A sentence for each generation setting of the checkpoint that seqserve does not apply."""
    stated = _generation_settings(folder, read_config(folder, any_family=True))
    return [
        f"The checkpoint sets {name}, which seqserve does not apply; its outputs may differ from transformers'."
        for name, off in _UNSUPPORTED.items()
        if stated.get(name, off) != off
    ]


def _length_limit(config: Json, settings: Json) -> int:
    if stated := config.get("max_position_embeddings") or config.get("n_positions"):
        return int(stated)
    trained = settings.get("model_max_length", 1e30)  # transformers writes 1e30 for "unknown"
    return int(trained) if trained < 1e6 else 1024


def _generation_settings(folder: Path, config: Json) -> Json:
    return read_json(folder / "generation_config.json") or config


def _generation(folder: Path, config: Json, limit: int) -> Generation:
    stated = _generation_settings(folder, config)
    ids = config | stated
    defaults = {name: stated[name] for name in DecodingOptions.model_fields if name in stated}
    for bound in ("min", "max"):
        if f"{bound}_length" in stated:  # these count the start token
            defaults.setdefault(f"{bound}_new_tokens", max(stated[f"{bound}_length"] - 1, 0))
    if "max_new_tokens" in defaults:
        defaults["max_new_tokens"] = min(defaults["max_new_tokens"], limit)
    ends = _as_list(ids["eos_token_id"])
    banned = [words for words in stated.get("bad_words_ids", []) if len(words) > 1 or words[0] not in ends]
    return Generation(
        start=ids["decoder_start_token_id" if "decoder_start_token_id" in ids else "bos_token_id"],
        ends=ends,
        forced_first=stated.get("forced_bos_token_id"),
        forced_last=_as_list(stated.get("forced_eos_token_id", [])),
        banned=banned + [[token] for token in stated.get("suppress_tokens", [])],
        banned_first=stated.get("begin_suppress_tokens", []),
        renormalize=stated.get("renormalize_logits", False),
        defaults=DecodingOptions(**defaults),
    )


def _check_tokens(generation: Generation, size: int) -> None:
    named = [generation.start, generation.forced_first or 0, *generation.ends, *generation.forced_last]
    for token in chain(named, generation.banned_first, *generation.banned):
        if not 0 <= token < size:
            raise ModelError(
                f"The generation settings name the token {token} and the vocabulary has {size}; "
                "correct generation_config.json."
            )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tokenizer(folder: Path, config: Json, settings: Json, end: int) -> tuple[TokenizerFiles, dict[str, int]]:
    """The tokenizer, and the id of each language that it has a token for."""
    family, fairseq = config["model_type"], "sentencepiece.bpe.model"

    def has(*names: str) -> bool:
        return all((folder / name).is_file() for name in names)

    files = TokenizerFiles(kind="sentencepiece", file=fairseq, after=[end])
    named: dict[str, int] = {}  # holds the language tokens, among others
    if has("source.spm", "target.spm", "vocab.json"):
        files.file, files.target_file, files.vocabulary = "source.spm", "target.spm", "vocab.json"
        named = read_json(folder / "vocab.json")
        files.unknown = named.get("<unk>")
        if settings.get("separate_vocabs") and has("target_vocab.json"):
            files.target_vocabulary = "target_vocab.json"
        targets = read_json(folder / (files.target_vocabulary or "vocab.json"))
        files.special = [targets[token] for token in ("</s>", "<unk>", "<pad>") if token in targets]
    elif family == "m2m_100" and has(fairseq, "vocab.json"):
        files.vocabulary = "vocab.json"
        pieces = read_json(folder / "vocab.json")
        files.unknown = pieces.get("<unk>")
        files.special = [pieces[token] for token in ("<s>", "<pad>", "</s>", "<unk>") if token in pieces]
        codes = "en ha is ja cs ru zh de" if settings.get("language_codes") == "wmt21" else _M2M100_LANGUAGES
        named = {f"__{code}__": index for index, code in enumerate(codes.split(), len(pieces))}
    elif has("tokenizer.json") or has("vocab.json", "merges.txt"):
        files, named = _tokenizer_json(read_tokenizer(folder))
    elif has("spiece.model"):
        model = _sentencepiece(folder / "spiece.model")
        files.file, files.unknown = "spiece.model", model.unk_id()
        files.special = [index for index in (model.pad_id(), model.eos_id(), model.unk_id()) if index >= 0]
    elif has(fairseq) and family in _LANGUAGE_TOKEN:
        # fairseq puts <s> <pad> </s> <unk> where SentencePiece has <unk> <s> </s>.
        files.id_offset, files.unknown, files.special = 1, 3, [0, 1, 2, 3]
        tokens = (_MBART50_LANGUAGES if _is_mbart50(config, settings) else _MBART_LANGUAGES).split()
        if family == "m2m_100":
            tokens = settings.get("additional_special_tokens", [])
        named = {token: index for index, token in enumerate(tokens, len(_sentencepiece(folder / fairseq)) + 1)}
    else:
        raise ModelError("There is no tokenizer.json or SentencePiece model; save the tokenizer into the same folder.")

    pattern = _LANGUAGE_TOKEN.get(family)
    matches = (pattern.fullmatch(token) for token in named) if pattern else ()
    language_ids = {match[match.lastindex or 0]: named[match[0]] for match in matches if match}
    if language_ids and family != "marian":
        files.before, files.after = [], [end]  # a saved template holds whichever language was last used
        files.special = sorted({*files.special, *language_ids.values()})
    return files, language_ids


def read_tokenizer(folder: Path) -> Tokenizer:
    """From tokenizer.json, or else from the vocab.json and merges.txt that older BART checkpoints have instead."""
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
    settings = read_json(folder / "tokenizer_config.json")
    tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)])
    added = read_json(folder / "added_tokens.json")
    tokenizer.add_tokens(sorted(added, key=added.__getitem__))
    tokenizer.add_special_tokens([token for token in added if token in settings.get("additional_special_tokens", [])])
    end, start = ((token, tokenizer.get_vocab()[token]) for token in ("</s>", "<s>"))
    tokenizer.post_processor = processors.RobertaProcessing(end, start)
    return tokenizer


def _tokenizer_json(tokenizer: Tokenizer) -> tuple[TokenizerFiles, dict[str, int]]:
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


def _sentencepiece(path: Path) -> Any:
    try:
        return SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{path.name} cannot be read ({error}); fetch or save the tokenizer again.") from error


def _is_mbart50(config: Json, settings: Json) -> bool:
    return "MBart50" in (config | settings).get("tokenizer_class", "")


def _language_tokens(config: Json, settings: Json, ids: dict[str, int]) -> LanguageTokens:
    if config["model_type"] == "marian":
        return LanguageTokens(ids=ids, target="source")
    if config["model_type"] == "mbart" and not _is_mbart50(config, settings):
        return LanguageTokens(ids=ids, source="last", target="start")
    return LanguageTokens(ids=ids, source="last" if settings.get("legacy_behaviour") else "first", target="forced")


def _languages(config: Json, settings: Json, with_tokens: list[str]) -> list[Languages]:
    if config["model_type"] == "marian":
        sources = re.findall(r"[^+]+", settings.get("source_lang", ""))
        targets = with_tokens or re.findall(r"[^+]+", settings.get("target_lang", ""))
        return [Languages(sources=sources, targets=targets)] if sources and targets else []
    if with_tokens:
        return [Languages(sources=with_tokens, targets=with_tokens)]
    return [
        Languages(sources=[pair[1]], targets=[pair[2]], prefix=parameters.get("prefix") or "")
        for task, parameters in config.get("task_specific_params", {}).items()
        if (pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", task))
    ]
