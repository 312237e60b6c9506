"""M2M100 and NLLB."""

import numpy as np

from seqserve.families import bart
from seqserve.families.files import read_json
from seqserve.families.transformer import Weights
from seqserve.families.vocabulary import FAIRSEQ, Vocabulary, language_ids
from seqserve.families.weights import Tensors
from seqserve.store.manifest import LanguageTokens, TokenizerFiles, WhiteSpace

# M2M100's files do not always name its languages, whose ids follow the vocabulary in this order.
_M2M100_LANGUAGES = """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
    hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl
    ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"""


class M2M100(bart.Bart):
    defaults = bart.DEFAULTS | {"decoder_start_token_id": 2, "activation_function": "relu", "scale_embedding": True}
    pre_norm = True
    embedding_norm = False

    def positions(self, tensors: Tensors, side: str) -> Weights:
        first = self.config["pad_token_id"] + 1
        places = first + np.arange(self.config["max_position_embeddings"])
        return bart.sinusoids(places, self.width, self.width // 2 - 1)

    def vocabulary(self, end: int) -> Vocabulary:
        if not self.has(FAIRSEQ, "vocab.json"):  # NLLB
            return super().vocabulary(end)
        pieces = read_json(self.folder / "vocab.json")
        files = TokenizerFiles(
            kind="sentencepiece",
            file=FAIRSEQ,
            vocabulary="vocab.json",
            after=[end],
            unknown=pieces.get("<unk>"),
            special=[pieces[token] for token in ("<s>", "<pad>", "</s>", "<unk>") if token in pieces],
        )
        wmt21 = self.tokenizer_config.get("language_codes") == "wmt21"
        codes = "en ha is ja cs ru zh de" if wmt21 else _M2M100_LANGUAGES
        return files, {f"__{code}__": index for index, code in enumerate(codes.split(), len(pieces))}

    def white_space(self) -> WhiteSpace:
        return "nllb"

    def fairseq_tokens(self) -> list[str]:
        return list(self.tokenizer_config.get("additional_special_tokens", []))

    def language_tokens(self, named: dict[str, int]) -> LanguageTokens | None:
        ids = language_ids(named, r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})")
        legacy = self.tokenizer_config.get("legacy_behaviour")
        return LanguageTokens(ids=ids, source="last" if legacy else "first", target="forced") if ids else None
