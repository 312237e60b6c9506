"""The warning for a text that a model's vocabulary cannot spell."""

from seqserve.contracts.validation import quote
from seqserve.text.tokenizers import MAX_UNREADABLE, Tokenizer


def warnings(tokenizer: Tokenizer, text: str, tokens: list[int], is_target: bool = False) -> list[str]:
    """One, or none. `tokens` are the text's."""
    if not (parts := tokenizer.unreadable(text, tokens, is_target)):
        return []
    named = ", ".join(map(quote, parts[:MAX_UNREADABLE])) + " and more" * (len(parts) > MAX_UNREADABLE)
    if is_target:
        return [f"The model cannot write {named}, so the target has its unknown token in their place."]
    return [f"The model cannot read {named}, and was given its unknown token in their place."]
