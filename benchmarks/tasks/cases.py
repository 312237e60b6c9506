"""For each task: its inputs, its model, its peer, its command, and how near its answers must be to the peer's."""

import base64
import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import polib
import sacrebleu
from huggingface_hub import hf_hub_download

from benchmarks import harness, lstm
from benchmarks.peers.processes import CTRANSLATE2_SWITCHES, Choices, Settings
from benchmarks.tasks.inputs import Inputs
from seqserve.v1 import inference_pb2 as pb

Fields = dict[str, Any]  # of a request, in which a `file` is a path

_CORES = harness.cores()
_LANGUAGES = {"source": "en", "target": "de"}


class Case:
    task: str
    peer: str
    unit: str  # what a size counts
    sizes: tuple[int, int]  # small and large
    columns: tuple[str, ...] = ()  # the fields that have a value for each row; with none, the request is a file
    results: str  # the reply's list
    result = "text"  # the field of each that is compared
    model = harness.MODEL
    shares_settings_with = ""  # a task whose peer does the same work

    def fields(self, inputs: Inputs, size: int) -> Fields:
        raise NotImplementedError

    def store(self) -> Path:
        return harness.exported(self.model, "int8")

    def peer_files(self, store: Path) -> Settings:
        raise NotImplementedError

    def peer_choices(self, is_large: bool) -> Choices:
        raise NotImplementedError

    def require_alike(self, ours: list, theirs: list) -> None:
        raise NotImplementedError

    def answers(self, reply: dict) -> list:
        """From a reply as JSON."""
        return [each[self.result] for each in reply[self.results]]

    def peer_answers(self, answers: Any) -> list:
        return answers

    def message(self, fields: Fields) -> Fields:
        """As gRPC has them."""
        return fields

    def arguments(self, fields: Fields) -> Fields:
        """As a Python program has them."""
        return fields

    def options(self, fields: Fields) -> Fields:
        return {name: value for name, value in fields.items() if name not in (*self.columns, "file")}

    def rows(self, fields: Fields) -> list[Fields]:
        rows = zip(*(fields[name] for name in self.columns), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in rows]

    def dataset(self, inputs: Inputs, fields: Fields) -> Path:
        """What a job takes."""
        if not self.columns:
            return fields["file"]
        return inputs.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in self.rows(fields)))

    def job_answers(self, result: bytes) -> list:
        if not self.columns:
            return self.answers(json.loads(result))
        return [json.loads(line)["output"] for line in result.splitlines()]

    def command(self, inputs: Inputs, fields: Fields) -> tuple[list, str]:
        """Its arguments, and the suffix of its --output."""
        options = [f"--set={name}={value}" for name, value in self.options(fields).items()]
        return ["run", self.task, self.dataset(inputs, fields), *options, "--restart"], ".jsonl"

    def command_answers(self, output: Path) -> list:
        return self.job_answers(output.read_bytes())

    def _flags(self, fields: Fields) -> list[str]:
        return [f"--{name}={value}" for name, value in self.options(fields).items()]


class TextCase(Case):
    peer, unit, sizes = "CTranslate2", "sentence", (1, 384)
    batches = (32, 16, 64)
    min_chrf = 60  # the two sides round differently in int8; an unrelated text has about 20

    def peer_files(self, store: Path) -> Settings:
        return {"model": harness.converted(self.model, "int8"), "tokenizer": max(store.glob("*/*/tokenizer.json"))}

    def peer_choices(self, is_large: bool) -> Choices:
        if is_large:
            return {"batch": list(self.batches), "cores": [[_CORES, 1], [1, _CORES]], **CTRANSLATE2_SWITCHES}
        return {"batch": [1], "cores": [[1, _CORES], [1, 1]], **CTRANSLATE2_SWITCHES}

    def require_alike(self, ours: list, theirs: list) -> None:
        chrf = sacrebleu.corpus_chrf(ours, [theirs]).score
        assert all(ours) and chrf >= self.min_chrf, f"chrF is {chrf:.0f}: {ours[0]!r} beside {theirs[0]!r}"


class Generate(TextCase):
    task, columns, results = "generate", ("input",), "outputs"

    def fields(self, inputs: Inputs, size: int) -> Fields:
        return {"input": [harness.PREFIX + each for each in inputs.sentences(size)]}


class Translate(TextCase):
    task, columns, results, shares_settings_with = "translate", ("text",), "translations", "generate"

    def fields(self, inputs: Inputs, size: int) -> Fields:
        return {"text": inputs.sentences(size), **_LANGUAGES}

    def command(self, inputs: Inputs, fields: Fields) -> tuple[list, str]:
        return ["translate", inputs.write("lines.txt", "\n".join(fields["text"])), *self._flags(fields)], ".txt"

    def command_answers(self, output: Path) -> list:
        return harness.lines(output)


class TranslateFile(TextCase):
    task, peer, unit, shares_settings_with = "translate_file", "CTranslate2 and polib", "PO message", "generate"

    def fields(self, inputs: Inputs, size: int) -> Fields:
        catalogue = polib.POFile()
        catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
        catalogue.extend(polib.POEntry(msgid=each) for each in inputs.sentences(size))
        return {"file": inputs.write(f"{size}.po", str(catalogue)), **_LANGUAGES}

    def peer_answers(self, answers: str) -> list:
        return [entry.msgstr for entry in polib.pofile(answers)]

    def job_answers(self, result: bytes) -> list:
        return self.peer_answers(result.decode())

    def answers(self, reply: dict) -> list:
        return self.job_answers(base64.b64decode(reply["content"]))

    def message(self, fields: Fields) -> Fields:
        return fields | {"name": fields["file"].name}

    def command(self, inputs: Inputs, fields: Fields) -> tuple[list, str]:
        return ["translate", fields["file"], *self._flags(fields)], ".po"


class Summarize(TextCase):
    task, columns, results, unit, sizes = "summarize", ("text",), "summaries", "article", (1, 24)
    batches, min_chrf = (6, 3, 12), 40  # beam search goes its own way after one different token

    def fields(self, inputs: Inputs, size: int) -> Fields:
        return {"text": inputs.articles(size)}

    def command(self, inputs: Inputs, fields: Fields) -> tuple[list, str]:
        if len(fields["text"]) > 1:
            return super().command(inputs, fields)
        return ["summarize", inputs.write("article.txt", fields["text"][0])], ".txt"

    def command_answers(self, output: Path) -> list:
        return [output.read_text()] if output.suffix == ".txt" else super().command_answers(output)


class Score(TextCase):
    task, columns, results, result, unit = "score", ("input", "target"), "scores", "log_prob", "pair"
    batches = (8, 2, 4, 16, 32)

    def fields(self, inputs: Inputs, size: int) -> Fields:
        pairs = inputs.pairs(size)
        return {"input": [harness.PREFIX + english for english, _ in pairs], "target": [german for _, german in pairs]}

    def require_alike(self, ours: list, theirs: list) -> None:
        assert (error := np.abs(np.divide(ours, theirs) - 1).mean()) < 0.05, f"the scores differ by {error:.0%}"


class Transcribe(TextCase):
    task, peer, unit, sizes, model = "transcribe", "faster-whisper", "second", (7, 180), "openai/whisper-tiny"

    def fields(self, inputs: Inputs, size: int) -> Fields:
        return {"file": inputs.recording(size), "language": "en"}

    def peer_files(self, store: Path) -> Settings:
        folder = harness.converted(self.model, "int8")
        for name in ("tokenizer.json", "preprocessor_config.json"):
            if not (folder / name).exists():
                (folder / name).write_bytes(Path(hf_hub_download(self.model, name)).read_bytes())
        return {"model": folder}

    def peer_choices(self, is_large: bool) -> Choices:
        return {"batch": [8, 0, 4] if is_large else [0, 1], "threads": [_CORES], **CTRANSLATE2_SWITCHES}

    def answers(self, reply: dict) -> list:
        return [reply["text"]]

    def command(self, inputs: Inputs, fields: Fields) -> tuple[list, str]:
        return ["transcribe", fields["file"], *self._flags(fields)], ".json"


class Forecast(Case):
    task, peer, unit, sizes, model = "forecast", "chronos-forecasting", "series", (1, 480), "amazon/chronos-bolt-tiny"
    columns, results, result = ("series",), "forecasts", "values"
    steps, horizon = 512, 64

    def fields(self, inputs: Inputs, size: int) -> Fields:
        return {"series": inputs.windows(size, self.steps).tolist(), "horizon": self.horizon}

    def peer_files(self, store: Path) -> Settings:
        return {"model": Path(hf_hub_download(self.model, "config.json")).parent}

    def peer_choices(self, is_large: bool) -> Choices:
        return {"batch": [32, 16, 64], "threads": [_CORES]} if is_large else {"batch": [1], "threads": [_CORES, 1]}

    def require_alike(self, ours: list, theirs: list) -> None:
        error = np.abs(np.subtract(ours, theirs)).mean() / np.std(theirs, axis=1).mean()
        assert error < 0.1, f"the medians differ by {error:.0%} of a forecast's deviation"

    def message(self, fields: Fields) -> Fields:
        return fields | {"series": [{"values": each} for each in fields["series"]]}

    def job_answers(self, result: bytes) -> list:
        return [each["values"] for each in super().job_answers(result)]


class ForecastFile(Forecast):
    task, peer, columns, shares_settings_with = "forecast_file", "chronos-forecasting and pandas", (), "forecast"
    message, job_answers = Case.message, Case.job_answers

    def fields(self, inputs: Inputs, size: int) -> Fields:
        rows = (f"s{name},{value}\n" for name, each in enumerate(inputs.windows(size, self.steps)) for value in each)
        file = inputs.write(f"{size}.csv", "name,value\n" + "".join(rows))
        return {"file": file, "by": "name", "column": "value", "time": "none", "horizon": self.horizon}

    def command(self, inputs: Inputs, fields: Fields) -> tuple[list, str]:
        return ["forecast", fields["file"], *self._flags(fields)], ".csv"

    def command_answers(self, output: Path) -> list:
        medians = [float(row["forecast"]) for row in csv.DictReader(harness.lines(output))]
        return np.reshape(medians, (-1, self.horizon)).tolist()


class Predict(Case):
    task, peer, unit, sizes, columns = "predict", "ONNX Runtime", "row", (1, 4000), ("inputs",)

    def fields(self, inputs: Inputs, size: int) -> Fields:
        windows = inputs.windows(size, lstm.STEPS)
        return {"inputs": {"x": (windows - windows.mean(1, keepdims=True)).round(4)[..., None].tolist()}}

    def store(self) -> Path:
        return lstm.written().parents[2]

    def peer_files(self, store: Path) -> Settings:
        return {"model": lstm.written()}

    def peer_choices(self, is_large: bool) -> Choices:
        return {"threads": [1, _CORES]}

    def require_alike(self, ours: list, theirs: list) -> None:
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

    def answers(self, reply: dict) -> list:
        if isinstance(y := reply["outputs"]["y"], dict):  # gRPC's
            y = np.frombuffer(base64.b64decode(y["data"]), "f").reshape(-1, lstm.HORIZON)
        return list(y)

    def arguments(self, fields: Fields) -> Fields:
        return {"inputs": {"x": np.array(fields["inputs"]["x"], "f")}}

    def message(self, fields: Fields) -> Fields:
        x = self.arguments(fields)["inputs"]["x"]
        return {"inputs": {"x": pb.Tensor(datatype="FP32", shape=x.shape, data=x.tobytes())}}

    def rows(self, fields: Fields) -> list[Fields]:
        return [{"inputs": {"x": [row]}} for row in fields["inputs"]["x"]]

    def job_answers(self, result: bytes) -> list:
        return [each["y"][0] for each in super().job_answers(result)]


_KINDS = Generate, Translate, TranslateFile, Summarize, Score, Transcribe, Forecast, ForecastFile, Predict
CASES = {kind.task: kind() for kind in _KINDS}
