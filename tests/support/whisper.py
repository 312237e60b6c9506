"""Tiny random Whisper checkpoints with windows of two seconds, their exports, and sound to give them."""

import hashlib
import io
import shutil
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import tokenizers

from tests.support import checkpoints

RATE, WINDOW_SECONDS, MAX_TOKENS = 16000, 2, 64
LANGUAGES = ["en", "zh", "de", "es", "ru", "ko", "fr"]  # in transformers' order, which its tokenizer assumes
_SIZES = {"d_model": 32, "max_source_positions": 50 * WINDOW_SECONDS, "max_target_positions": MAX_TOKENS} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 48))
}
# name: (what differs, a seed whose outputs depend on the sound and end at varied lengths)
KINDS = {
    "whisper": ({}, 1),
    "whisper.en": ({}, 1),
    "distil-whisper": ({"encoder_layers": 3, "decoder_layers": 1, "num_mel_bins": 128}, 1),
}
_KEY = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


def checkpoint(kind="whisper"):
    return checkpoints.cached(f"{checkpoints.checkpoints_key()}/{kind}-{_KEY}", lambda folder: _save(kind, folder))


def exported(kind="whisper", format="onnx", precision="float32"):
    """The version folder of an export. `kind` may also be "whisper-tiny", the real one."""
    from seqserve.export import export_checkpoint

    def fill(store):
        source = checkpoint(kind) if kind in KINDS else f"openai/{kind}"
        export_checkpoint(source, store, name=kind, format=format, precision=precision)

    return checkpoints.cached(f"{checkpoints._exports_key()}/{kind}-{_KEY}-{format}-{precision}", fill) / kind / "1"


def add_model(store, kind="whisper", name=None, **options):
    shutil.copytree(exported(kind, **options), store / (name or kind) / "1")


@cache
def reference(kind="whisper"):
    """The model and the processor as transformers loads them."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    source = checkpoint(kind) if kind in KINDS else f"openai/{kind}"
    return WhisperForConditionalGeneration.from_pretrained(source).eval(), WhisperProcessor.from_pretrained(source)


def sound(seconds=1.5, seed=0, rate=RATE):
    """What the speech detector takes for a voice: vowels of three gliding formants, with a hiss between them."""
    random, time, syllable = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate, 0.16

    def glide(low, high):
        starts = np.arange(0, seconds + 1, syllable)
        return np.interp(time, starts, random.uniform(low, high, len(starts)))

    pitch, formants = glide(88, 132), [glide(300, 750), glide(900, 2200), glide(2400, 3000)]
    phase, swell = 2 * np.pi * np.cumsum(pitch) / rate, np.sin(np.pi * time / syllable) ** 2
    vowels = sum(
        np.sin(harmonic * phase)
        * sum(1 / n / (1 + ((harmonic * pitch - f) / 160) ** 2) for n, f in enumerate(formants, 1))
        for harmonic in range(1, 21)
    )
    voice = vowels * swell + 0.1 * np.diff(random.normal(size=len(time) + 1)) * (1 - swell) ** 4
    return (0.5 * voice / np.abs(voice).max()).astype(np.float32)


def tones(seconds=1.5, seed=0, rate=RATE):
    """Gliding tones that swell and fade."""
    random, time = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    pitches, glides = random.uniform(100, 3000, (2, 3, 1))
    chord = np.sin(2 * np.pi * pitches * time + glides / 20 * np.sin(5 * time)).mean(0)
    return (0.5 * chord * np.sin(random.uniform(8, 14) * time) ** 2).astype(np.float32)


def noise(seconds, decibels, seed=0):
    """The rumble of a fan, at this level below full scale."""
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=round(seconds * RATE)))
    samples = np.fft.irfft(spectrum / np.maximum(np.arange(len(spectrum)) / seconds, 80) ** 0.6)
    return (samples / samples.std() * 10 ** (decibels / 20)).astype(np.float32)


def music(seconds, seed=0):
    """Plucked notes, of 0.4 seconds each."""
    time, pitches = (
        np.arange(6400) / RATE,
        220 * 2 ** (np.random.default_rng(seed).integers(0, 14, int(seconds / 0.4)) / 12),
    )
    notes = [sum(np.sin(2 * np.pi * pitch * n * time) / n for n in (1, 2, 3)) * np.exp(-3 * time) for pitch in pitches]
    return 0.15 * np.concatenate(notes, dtype=np.float32)


def encoded(samples, format="wav", codec="pcm_f32le", rate=RATE, layout="mono"):
    """A sound file's bytes, with the same samples in every channel."""
    import av

    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        channels = np.repeat(samples, stream.layout.nb_channels)[None]
        frame = av.AudioFrame.from_ndarray(channels, format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _save(kind, folder):
    import torch
    import transformers

    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(checkpoints.SENTENCES, vocab_size=300, show_progress=False)
    trained.save_model(str(folder))
    tokenizer = transformers.WhisperTokenizer.from_pretrained(folder, pad_token="<|endoftext|>")
    names = ["startoftranscript", *LANGUAGES, "translate", "transcribe", "startoflm", "startofprev", "nospeech"]
    tokenizer.add_special_tokens({"additional_special_tokens": [f"<|{name}|>" for name in [*names, "notimestamps"]]})
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(50 * WINDOW_SECONDS + 1)])
    ids = {token.strip("<|>"): number for token, number in tokenizer.get_added_vocab().items()}
    end, (sizes, seed) = ids["endoftext"], KINDS[kind]
    shared = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    shared["decoder_start_token_id"] = ids["startoftranscript"]
    config = transformers.WhisperConfig(
        **_SIZES | sizes, **shared, vocab_size=len(tokenizer), begin_suppress_tokens=None
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        **shared,
        max_length=MAX_TOKENS,
        suppress_tokens=[*range(0, 256, 3), *(ids[name] for name in names)],
        begin_suppress_tokens=[220, end],
        no_timestamps_token_id=ids["notimestamps"],
        prev_sot_token_id=ids["startofprev"],
        max_initial_timestamp_index=10,
        alignment_heads=[[0, 1], [1, 0], [1, 1]],  # of which the distilled one lacks the last two
        is_multilingual=kind != "whisper.en",
    )
    if kind != "whisper.en":
        model.generation_config.lang_to_id = {f"<|{code}|>": ids[code] for code in LANGUAGES}
        model.generation_config.task_to_id = {task: ids[task] for task in ("transcribe", "translate")}
        model.generation_config.forced_decoder_ids = [[1, None], [2, ids["transcribe"]]]

    for name, tensor in model.named_parameters():
        values = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(tuple(tensor.shape))
        if "norm" in name and name.endswith("weight"):
            values = np.sign(values) + 0.2 * values  # with mixed signs, a tied model does not repeat its input
        elif name.endswith("bias"):
            values *= 0.05
        elif "embed_tokens" in name:
            values[end] *= 1.5
            values[ids["nospeech"]] = 0
        elif "embed_positions" not in name:
            values *= (3 if "q_proj" in name or "conv" in name else 1) / values[0].size ** 0.5
        tensor.data.copy_(torch.from_numpy(values))
    model.save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(config.num_mel_bins, chunk_length=WINDOW_SECONDS)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
