"""The dynamic engine's logits processors, by the names that `Generation.processors` and jobs use."""

from seqserve.contracts.whisper import LANGUAGE_CONFIDENCE, SPEECH_START, TIMESTAMPS
from seqserve.engine.dynamic.processors import whisper
from seqserve.engine.dynamic.processors.base import LogitsProcessor

PROCESSORS: dict[str, type[LogitsProcessor]] = {
    SPEECH_START: whisper.SpeechStart,
    TIMESTAMPS: whisper.Timestamps,
    LANGUAGE_CONFIDENCE: whisper.LanguageConfidence,
}
