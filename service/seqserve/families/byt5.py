"""ByT5: T5 on UTF-8 bytes, with no tokenizer file."""

from seqserve.families.t5 import T5
from seqserve.families.vocabulary import Vocabulary
from seqserve.store.manifest import TokenizerFiles

_FIRST = ["<pad>", "</s>", "<unk>"]  # the 256 bytes follow these


class ByT5(T5):
    def vocabulary(self, end: int) -> Vocabulary:
        stated = self.tokenizer_config.get("added_tokens_decoder", {})
        added = {token: index for index, token in enumerate(_FIRST)}
        if stated:
            added |= {token["content"]: int(index) for index, token in stated.items()}
        else:
            count = self.tokenizer_config.get("extra_ids", 125)
            added |= {f"<extra_id_{number}>": len(_FIRST) + 256 + number for number in range(count)}
        files = TokenizerFiles(
            kind="bytes",
            file="config.json",  # nothing in it is read
            id_offset=len(_FIRST),
            added=added,
            unknown=added["<unk>"],
            special=[index for index in added.values() if stated.get(str(index), {}).get("special", True)],
            after=[end],
        )
        return files, {}
