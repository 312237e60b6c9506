"""The names by which a job asks for Whisper's logits processors, and finds their output."""

SPEECH_START = "speech_start"  # gives NO_SPEECH, and fills a placeholder after the start token with the language
TIMESTAMPS = "timestamps"  # what follows the prefix obeys the rules of timestamps
NO_SPEECH = "no_speech"  # the probability that the source holds no speech
