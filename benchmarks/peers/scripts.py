"""For each task, the script that someone would write with the fastest library. Each imports only what it needs.

python -m benchmarks.peers.scripts TASK SETTINGS

A line of standard input names a JSON file with a request's fields, in which a `file` is a path. The answers go to
NAME.out, and the seconds that the library took to standard output.
"""

import json
import sys
import time
from pathlib import Path


def _without_torch() -> None:
    sys.modules.update(torch=None, transformers=None)  # only CTranslate2's converters need them


class Script:
    def read(self, fields: dict) -> dict:
        """The arguments as a program would already hold them. This is not timed."""
        return fields


class Generate(Script):
    def __init__(self, model: str, tokenizer: str, cores: list[int], batch: int) -> None:
        _without_torch()
        import ctranslate2
        from tokenizers import Tokenizer

        self._tokenizer, self._batch = Tokenizer.from_file(tokenizer), batch
        self._translator = ctranslate2.Translator(model, inter_threads=cores[0], intra_threads=cores[1])

    def __call__(self, input: list[str], num_beams: int = 1, early_stopping: bool = True) -> list[str]:
        return self._decode(input, beam_size=num_beams, max_decoding_length=256)

    def _tokens(self, texts: list[str]) -> list[list[str]]:
        return [each.tokens for each in self._tokenizer.encode_batch(texts)]

    def _decode(self, texts: list[str], **options) -> list[str]:
        results = self._translator.translate_batch(self._tokens(texts), max_batch_size=self._batch, **options)
        ids = [list(map(self._tokenizer.token_to_id, each.hypotheses[0])) for each in results]
        return self._tokenizer.decode_batch(ids)


class Translate(Generate):
    def __call__(self, text: list[str], source: str, target: str) -> list[str]:
        return super().__call__([f"translate English to German: {each}" for each in text])


class TranslateFile(Translate):
    def __call__(self, file: str, source: str, target: str) -> str:
        import polib

        catalogue = polib.pofile(file)
        texts = super().__call__([entry.msgid for entry in catalogue], source, target)
        for entry, text in zip(catalogue, texts, strict=True):
            entry.msgstr = text
        return str(catalogue)


class Summarize(Generate):
    def __call__(self, text: list[str]) -> list[str]:
        lengths = {"min_decoding_length": 29, "max_decoding_length": 199, "length_penalty": 2}  # as t5-small states
        return self._decode([f"summarize: {each}" for each in text], beam_size=4, no_repeat_ngram_size=3, **lengths)


class Score(Generate):
    def __call__(self, input: list[str], target: list[str]) -> list[float]:
        targets = [tokens[:-1] for tokens in self._tokens(target)]  # it adds the end token itself
        results = self._translator.score_batch(self._tokens(input), targets, max_batch_size=self._batch)
        return [sum(each.log_probs) for each in results]


class Transcribe(Script):
    def __init__(self, model: str, threads: int, batch: int) -> None:
        _without_torch()
        from faster_whisper import BatchedInferencePipeline, WhisperModel

        whisper = WhisperModel(model, compute_type="int8", cpu_threads=threads)
        self._model = BatchedInferencePipeline(whisper) if batch else whisper
        self._options = {"batch_size": batch} if batch else {"condition_on_previous_text": False}

    def __call__(self, file: str, language: str) -> list[str]:
        options = {"beam_size": 1, "vad_filter": True, "without_timestamps": False, **self._options}
        return ["".join(each.text for each in self._model.transcribe(file, language, **options)[0])]


class Forecast(Script):
    def __init__(self, model: str, threads: int, batch: int) -> None:
        import torch
        from chronos import BaseChronosPipeline

        torch.set_num_threads(threads)
        self._torch, self._batch = torch, batch
        self._pipeline = BaseChronosPipeline.from_pretrained(model)

    def __call__(self, series: list[list[float]], horizon: int):
        batches = self._torch.tensor(series).split(self._batch)
        return self._torch.cat([self._pipeline.predict(batch, horizon)[:, 4] for batch in batches])  # the median


class ForecastFile(Forecast):
    def __call__(self, file: str, by: str, column: str, time: str, horizon: int):
        import pandas

        groups = pandas.read_csv(file).groupby(by, sort=False)[column]
        return super().__call__([values.tolist() for _, values in groups], horizon)


class Predict(Script):
    def __init__(self, model: str, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows whatever is timed next
        self._session = onnxruntime.InferenceSession(model, options)

    def read(self, fields: dict) -> dict:
        import numpy

        return {"inputs": {name: numpy.array(values, "float32") for name, values in fields["inputs"].items()}}

    def __call__(self, inputs: dict):
        return self._session.run(None, inputs)[0]


def main(task: str, settings: str) -> None:
    script = globals()[task.title().replace("_", "")](**json.loads(settings))
    for line in sys.stdin:
        fields = script.read(json.loads(Path(name := line.strip()).read_bytes()))
        began = time.perf_counter()
        answers = script(**fields)
        seconds = time.perf_counter() - began
        Path(f"{name}.out").write_text(json.dumps(answers, default=lambda array: array.tolist()))
        print(seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
