"""Each `model_type` that can be exported, and its family."""

from seqserve.families import bart, byt5, m2m100, marian, mbart, pegasus, t5, whisper
from seqserve.families.family import Family

FAMILIES: dict[str, type[Family]] = {
    "t5": t5.T5,
    "mt5": t5.MT5,
    "bart": bart.Bart,
    "mbart": mbart.MBart,
    "m2m_100": m2m100.M2M100,
    "marian": marian.Marian,
    "pegasus": pegasus.Pegasus,
    "whisper": whisper.Whisper,
}
# Families that have another's `model_type`, and are told from it by their `tokenizer_class`.
VARIANTS: dict[tuple[str, str], type[Family]] = {("t5", "ByT5Tokenizer"): byt5.ByT5}
