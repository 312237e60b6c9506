"""The names by which a job asks for Whisper's logits processors, and finds their output."""

SPEECH_START = "speech_start"  # gives NO_SPEECH, and fills a placeholder after the start token with the language
TIMESTAMPS = "timestamps"  # the output obeys the rules of timestamps, and goes on from any that the prefix has
LANGUAGE_CONFIDENCE = "language_confidence"  # gives, under this name, the probability of the likeliest language
NO_SPEECH = "no_speech"  # the probability that the source holds no speech
