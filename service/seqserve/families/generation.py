"""What a checkpoint says about decoding."""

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
}


def unsupported(stated: Json) -> list[str]:
    """A sentence for each generation setting of the checkpoint that seqserve does not apply."""
    return [
        f"The checkpoint sets {name}, which seqserve does not apply; its outputs may differ from transformers'."
        for name, off in _UNSUPPORTED.items()
        if stated.get(name, off) != off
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
