"""The static engine's logits processors, by the names that `Generation.processors` and jobs use."""

from seqserve.contracts.whisper import LANGUAGE_CONFIDENCE, SPEECH_START, TIMESTAMPS
from seqserve.engine.static.processors import whisper
from seqserve.engine.static.processors.base import LogitsProcessor

PROCESSORS: dict[str, type[LogitsProcessor]] = {
    SPEECH_START: whisper.SpeechStart,
    TIMESTAMPS: whisper.Timestamps,
    LANGUAGE_CONFIDENCE: whisper.LanguageConfidence,
}
