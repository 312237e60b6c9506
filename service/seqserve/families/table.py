"""Each `model_type` that can be exported, and its family."""

from seqserve.families import bart, m2m100, marian, mbart, t5, whisper
from seqserve.families.family import Family

FAMILIES: dict[str, type[Family]] = {
    "t5": t5.T5,
    "mt5": t5.MT5,
    "bart": bart.Bart,
    "mbart": mbart.MBart,
    "m2m_100": m2m100.M2M100,
    "marian": marian.Marian,
    "whisper": whisper.Whisper,
}
