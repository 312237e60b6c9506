"""What a checkpoint says about decoding."""

from collections.abc import Collection
from itertools import chain

from seqserve.contracts.options import DecodingOptions
from seqserve.errors import ModelError
from seqserve.families.files import Json, as_list
from seqserve.store.manifest import Generation, Summarization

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
    "top_h": None,
    "diversity_penalty": 0,
    "constraints": None,
    "dola_layers": None,
    "guidance_scale": 1,
    "watermarking_config": None,
    "stop_strings": None,
    "max_time": None,
    "token_healing": False,
    "forced_decoder_ids": None,
    "assistant_ensemble_weight": None,
}
_APPLIED = """min_length max_length bos_token_id eos_token_id decoder_start_token_id forced_bos_token_id
    forced_eos_token_id bad_words_ids suppress_tokens begin_suppress_tokens renormalize_logits"""
# These say how transformers computes, or what it returns besides the tokens.
_HARMLESS = """transformers_version pad_token_id use_cache cache_implementation cache_config max_cache_len
    return_legacy_cache compile_config disable_compile continuous_batching_config prefill_chunk_size low_memory
    remove_invalid_values output_attentions output_hidden_states output_scores output_logits return_dict_in_generate
    use_mtp speculation_type is_assistant num_assistant_tokens num_assistant_tokens_schedule assistant_early_exit
    assistant_confidence_threshold assistant_lookbehind target_lookbehind prompt_lookup_num_tokens
    max_matching_ngram_size"""


def unsupported(stated: Json, applied: Collection[str] = ()) -> list[str]:
    """A sentence for each setting that is neither applied nor known to be harmless, and so for any that is new.

    `applied` has those that the family reads itself.
    """
    known = {*DecodingOptions.model_fields, *_APPLIED.split(), *_HARMLESS.split(), *applied}
    is_model_config = "model_type" in stated  # where there is no generation_config.json; its other keys are sizes
    return [
        f"The checkpoint sets {name}, which seqserve does not apply; its outputs may differ from transformers'."
        for name, value in stated.items()
        if name not in known and not name.startswith("_") and (name in _UNSUPPORTED or not is_model_config)
        if value not in (_UNSUPPORTED.get(name), [], {})
    ]


def read_summarization(config: Json, limit: int) -> Summarization | None:
    if (stated := config.get("task_specific_params", {}).get("summarization")) is None:
        return None
    stated = {name: value for name, value in stated.items() if value is not None}
    return Summarization(prefix=stated.get("prefix", config.get("prefix", "")), defaults=default_options(stated, limit))


def default_options(stated: Json, limit: int) -> DecodingOptions:
    defaults = {name: stated[name] for name in DecodingOptions.model_fields if name in stated}
    for bound in ("min", "max"):
        if f"{bound}_length" in stated:  # these count the start token
            defaults.setdefault(f"{bound}_new_tokens", max(stated[f"{bound}_length"] - 1, 0))
    if "max_new_tokens" in defaults:
        defaults["max_new_tokens"] = min(defaults["max_new_tokens"], limit)
    return DecodingOptions(**defaults)


def read_generation(stated: Json, config: Json, limit: int) -> Generation:
    ids = config | stated
    ends = as_list(ids["eos_token_id"])
    banned = [words for words in stated.get("bad_words_ids", []) if len(words) > 1 or words[0] not in ends]
    return Generation(
        start=ids["decoder_start_token_id" if "decoder_start_token_id" in ids else "bos_token_id"],
        ends=ends,
        forced_first=stated.get("forced_bos_token_id"),
        forced_last=as_list(stated.get("forced_eos_token_id", [])),
        banned=banned + [[token] for token in stated.get("suppress_tokens", [])],
        banned_first=stated.get("begin_suppress_tokens", []),
        renormalize=stated.get("renormalize_logits", False),
        defaults=default_options(stated, limit),
    )


def check_tokens(generation: Generation, size: int) -> None:
    named = [generation.start, generation.forced_first or 0, *generation.ends, *generation.forced_last]
    for token in chain(named, generation.banned_first, *generation.banned):
        if not 0 <= token < size:
            raise ModelError(
                f"The generation settings name the token {token} and the vocabulary has {size}; "
                "correct generation_config.json."
            )
