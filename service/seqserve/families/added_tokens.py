"""The tokens that were added to a tokenizer, where no tokenizer.json records them."""

from pathlib import Path
from typing import Any, NamedTuple, get_args

from seqserve.families.files import Json, as_list, read_json
from seqserve.store.manifest import TokenizerFiles, TokenRule

_OWN = ("<s>", "</s>", "<pad>", "<unk>")  # each family places these itself, and Marian's two sides may differ


class Added(NamedTuple):
    content: str
    id: int
    is_special: bool
    rules: list[TokenRule]


def settings_of(folder: Path) -> Json:
    return read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")


def read(folder: Path) -> list[Added]:
    """By id. Newer checkpoints describe each in tokenizer_config.json, and older ones have added_tokens.json."""
    settings = settings_of(folder)
    described = {index: {"content": token} for token, index in read_json(folder / "added_tokens.json").items()}
    described |= {int(index): token for index, token in settings.get("added_tokens_decoder", {}).items()}
    special = {
        _content(token)
        for key, value in settings.items()
        if key.endswith(("_token", "_special_tokens"))
        for token in (value.values() if isinstance(value, dict) and "content" not in value else as_list(value))
    }
    added = []
    for index, token in sorted(described.items()):
        is_special = bool(token.get("special")) or token["content"] in special
        rules = [rule for rule in get_args(TokenRule) if ({"normalized": not is_special} | token).get(rule)]
        added.append(Added(token["content"], index, is_special, rules))
    return added


def apply(added: list[Added], files: TokenizerFiles) -> None:
    """Add them to a SentencePiece model or to bytes."""
    for token in added:
        if token.content not in _OWN:
            files.added[token.content] = token.id
            if token.rules:
                files.added_rules[token.content] = token.rules
            if token.is_special and token.id not in files.special:
                files.special.append(token.id)


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)
