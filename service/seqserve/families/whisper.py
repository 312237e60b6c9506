"""Whisper, with its English-only and distilled relatives."""

import re
from typing import ClassVar

import numpy as np

from seqserve.errors import ModelError
from seqserve.families import bart
from seqserve.families.files import Json, read_json
from seqserve.families.transformer import Linear, Transformer, Weights
from seqserve.families.vocabulary import Vocabulary, from_json, language_ids
from seqserve.families.weights import Tensors
from seqserve.store.manifest import Audio, Manifest, Speech

_TIMESTAMP = re.compile(r"<\|[\d.]+\|>")
_GENERATION_SETTINGS = """is_multilingual lang_to_id task_to_id language task forced_decoder_ids no_timestamps_token_id
    prev_sot_token_id max_initial_timestamp_index return_timestamps alignment_heads"""
_MULTILINGUAL_SIZE = 51865  # the English-only vocabulary is one token smaller


class Whisper(bart.Bart):
    generation_settings = _GENERATION_SETTINGS.split()
    defaults: ClassVar[Json] = {"activation_function": "gelu", "max_source_positions": 1500, "num_mel_bins": 80}
    pre_norm = True
    embedding_norm = False

    def transformer(self, tensors: Tensors) -> Transformer:
        size, width = self.target_size(), self.width
        encoder = self.stack(tensors, "encoder", np.zeros((0, width), np.float32))
        decoder = self.stack(tensors, "decoder", tensors.embedding("decoder.embed_tokens.weight", size, width))
        encoder.convolutions = [
            Linear(tensors.read(f"{name}.weight", width, inputs, 3), tensors.read(f"{name}.bias", width))
            for name, inputs in (("encoder.conv1", self.config["num_mel_bins"]), ("encoder.conv2", width))
        ]
        encoder.embedding_scale = decoder.embedding_scale = 1.0  # transformers ignores `scale_embedding` here
        return Transformer(encoder, decoder, Linear(tensors.embedding("proj_out.weight", size, width)))

    def positions(self, tensors: Tensors, side: str) -> Weights:
        length = self.length_limits()[side == "decoder"]
        return tensors.read(f"{side}.embed_positions.weight", length, self.width)

    def linear(self, tensors: Tensors, name: str, outputs: int, inputs: int) -> Linear:
        if name.endswith("k_proj"):
            return Linear(tensors.read(f"{name}.weight", outputs, inputs), np.zeros(outputs, np.float32))
        return super().linear(tensors, name, outputs, inputs)

    def length_limits(self) -> tuple[int, int]:
        return self.config["max_source_positions"], self.config["max_target_positions"]

    def vocabulary(self, end: int) -> Vocabulary:
        if not self.has("tokenizer.json") and not self.has("vocab.json", "merges.txt"):
            raise ModelError("There is no tokenizer.json; save the model's processor into the same folder.")
        files, named = from_json(self.folder)
        files.before, files.after = [], []
        return files, named

    def manifest(self) -> Manifest:
        manifest = super().manifest()
        stated = read_json(self.folder / "preprocessor_config.json") or read_json(
            self.folder / "processor_config.json"
        ).get("feature_extractor", {})
        manifest.audio = Audio(
            mels=self.config["num_mel_bins"],
            sample_rate=stated.get("sampling_rate", 16000),
            frame=stated.get("n_fft", 400),
            hop=stated.get("hop_length", 160),
        )
        manifest.generation.speech = self._speech()
        return manifest

    def _speech(self) -> Speech:
        """An old or fine-tuned checkpoint's generation config lacks the ids, which its tokenizer has too."""
        stated, named = self.generation_config, from_json(self.folder)[1]
        languages, tasks = dict[str, int](), dict[str, int]()
        if stated.get("is_multilingual", "lang_to_id" in stated or self.target_size() >= _MULTILINGUAL_SIZE):
            languages = language_ids(stated.get("lang_to_id") or named, r"<\|([a-z]{2,3})\|>")
            tasks = stated.get("task_to_id") or language_ids(named, r"<\|(transcribe|translate)\|>")
        forced = []
        if "language" not in stated and "task" not in stated:
            forced = [token for _, token in (self.config | stated).get("forced_decoder_ids", [])]
        no_timestamps = stated.get("no_timestamps_token_id") or named["<|notimestamps|>"]
        if not max([*languages.values(), *tasks.values(), no_timestamps + 1]) < self.target_size():
            raise ModelError("The vocabulary has no timestamp tokens, or the generation config is another model's.")
        # A tokenizer that lacks the timestamps gives a new word the id of the first.
        added = (token for name, token in named.items() if token > no_timestamps and not _TIMESTAMP.fullmatch(name))
        timestamps_end = min(*added, self.target_size(), no_timestamps + self.length_limits()[0] + 2)
        return Speech(
            languages=languages,
            tasks=tasks,
            language=next((code for code, token in languages.items() if token in forced), stated.get("language")),
            task=next((task for task, token in tasks.items() if token in forced), stated.get("task", "transcribe")),
            previous=stated.get("prev_sot_token_id") or named["<|startofprev|>"],
            no_speech=no_timestamps - 1,
            no_timestamps=no_timestamps,
            timestamps=timestamps_end - no_timestamps - 1,
            latest_first_timestamp=stated.get("max_initial_timestamp_index"),
            alignment_heads=(self.config | stated).get("alignment_heads") or [],
        )
