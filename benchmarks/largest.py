"""Each route's largest accepted input under the default limits, alone and many at once, for heavy.py."""

import base64
import gzip
import io
import json
import random
import wave
import zipfile
from collections.abc import Callable
from urllib.parse import urlencode

import grpc
import numpy as np

from benchmarks.senders import HEALTH, INFER, Send, at_once, call, field, post, post_json, upload
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1 import open_inference_pb2 as oip
from tests.support.whisper import sound

Makers = dict[str, Callable[[], Send]]  # by name

_OWN = "/seqserve.v1.Inference"
_VALUES = (64 << 20) // 4 - 1024  # of the largest tensor


def sentences(count: int) -> list[str]:
    """Of 39 characters, and all different."""
    return [f"On day {day:5} the council met at night." for day in range(count)]


def texts(model: str) -> Makers:
    document, terms = (
        " ".join(sentences(24_000)),
        {f"the old term {n:14}": f"der Begriff {n:15}" for n in range(50_000)},
    )
    lines = [" ".join(sentences(6)).replace("night", str(n)) for n in range(4096)]
    prompts = [f"translate English to German: {line[:200]}" for line in lines]
    catalogue = "".join(f'#: {"src/a.py:1 " * 9}\nmsgid "{each}"\nmsgstr ""\n\n' for each in sentences(50_000)).encode()
    tsv = "\n".join(map("\t".join, terms.items()))
    translation = {"text": document, "target": "de"}
    completion = {"model": model, "prompt": prompts, "n": 16, "logprobs": 0, "temperature": 1}
    return {
        "A document with 50,000 terms": lambda: post_json("/v1/translate", translation | {"glossary": terms}),
        "32 documents at once": lambda: at_once(32, post_json("/v1/translate", translation)),
        "32 requests with 50,000 terms": lambda: at_once(
            32, post_json("/v1/translate", {"text": document[:20_000], "target": "de", "glossary": terms})
        ),
        "4,096 inputs to score": lambda: post_json("/v1/score", {"input": "Hi", "target": lines}),
        "A PO file of 50,000 messages": lambda: upload("/v1/translate/file", "a.po", catalogue, target="de"),
        "8 such PO files at once": lambda: at_once(8, upload("/v1/translate/file", "a.po", catalogue, target="de")),
        "A Word file of 32 MiB": lambda: upload("/v1/translate/file", "a.docx", _word(20), target="de"),
        "A Word file of 32 MiB, over gRPC": lambda: call(
            f"{_OWN}/TranslateFile",
            pb.TranslateFileRequest(file=_word(20), name="a.docx", target="de").SerializeToString(),
        ),
        "A Word file of pictures, as JSON": lambda: upload(
            "/v1/translate/file", "a.docx", _word(0), target="de", stream=True
        ),
        "8 Word files at once": lambda: at_once(8, upload("/v1/translate/file", "a.docx", _word(20), target="de")),
        "DeepL: 4,096 texts in a form": lambda: post(
            "/v2/translate", urlencode({"text": lines, "target_lang": "DE"}, True).encode()
        ),
        "DeepL: that PO file": lambda: upload("/v2/document", "a.po", catalogue, target_lang="DE"),
        "DeepL: a glossary of 50,000 terms": lambda: post_json(
            "/v2/glossaries", {"name": "a", "source_lang": "en", "target_lang": "de", "entries": tsv}
        ),
        "16 glossaries of 50,000 terms": lambda: at_once(16, post_json("/v1/glossaries", {"entries": terms})),
        "LibreTranslate: 4,096 texts, 15 alternatives": lambda: post_json(
            "/translate", {"q": lines, "target": "de", "alternatives": 15}
        ),
        "LibreTranslate: 4,096 texts to detect": lambda: post_json("/detect", {"q": lines}),
        "LibreTranslate: that Word file": lambda: upload("/translate_file", "a.docx", _word(20), target="de"),
        "OpenAI: 4,096 prompts, 16 samples each": lambda: post_json("/openai/v1/completions", completion),
        "OpenAI: 100,000 messages": lambda: post_json(
            "/openai/v1/chat/completions", {"model": model, "messages": [{"role": "user", "content": ""}] * 100_000}
        ),
        "Hugging Face: 4,096 inputs": lambda: post_json(
            f"/hf/{model}", {"inputs": prompts, "parameters": {"details": True}}
        ),
        "64 MiB to gRPC health, on 24 connections": lambda: at_once(24, call(HEALTH, field(1, bytes(64 << 20)))),
        "64 MiB to gRPC health, compressed, 16 times": lambda: at_once(
            2, call(HEALTH, field(1, bytes(64 << 20)), 8, grpc.Compression.Gzip)
        ),
        "64 MiB to gRPC Translate, on 24 connections": lambda: at_once(
            24, call(f"{_OWN}/Translate", field(1, bytes(64 << 20)))
        ),
    }


def recordings(model: str) -> Makers:
    options = {"language": "en", "max_new_tokens": 8}
    return {
        "An hour of WAV (115 MB)": lambda: transcription("/v1/transcribe", 3600),
        "8 such recordings at once": lambda: at_once(8, transcription("/v1/transcribe", 3600)),
        "16 recordings of a minute": lambda: at_once(16, transcription("/v1/transcribe", 60)),
        "64 recordings of 5 s": lambda: at_once(64, transcription("/v1/transcribe", 5)),
        "OpenAI: an hour of WAV": lambda: transcription("/openai/v1/audio/transcriptions", 3600),
        "Hugging Face: an hour of WAV": lambda: post(f"/hf/{model}", _wav(3600)),
        "Hugging Face: 32 MiB of WAV in base64": lambda: post_json(
            f"/hf/{model}", {"inputs": base64.b64encode(_wav(780)).decode(), "parameters": options}
        ),
        "64 MiB of WAV, over gRPC": lambda: call(
            f"{_OWN}/Transcribe", pb.TranscribeRequest(file=_wav(2090), **options).SerializeToString()
        ),
    }


def tensors(model: str) -> Makers:
    """For a model whose output is as large as its input."""
    given = {"name": "x", "datatype": "FP32", "shape": [1, _VALUES]}

    def binary(is_packed: bool = False) -> Send:
        inputs = [given | {"parameters": {"binary_data_size": 4 * _VALUES}}]
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body, headers = head + bytes(4 * _VALUES), {"inference-header-content-length": str(len(head))}
        if is_packed:
            body, headers = gzip.compress(body, 1), headers | {"content-encoding": "gzip"}
        return post(f"/v2/models/{model}/infer", body, headers)

    def infer(method: str = INFER, count: int = 1) -> Send:
        message = oip.InferRequest(model_name=model, inputs=[given], raw_input_contents=[bytes(4 * _VALUES)])
        return call(method, message.SerializeToString(), count)

    def predict() -> Send:
        tensor = pb.Tensor(datatype="FP32", shape=[1, _VALUES], data=bytes(4 * _VALUES))
        return call(f"{_OWN}/Predict", pb.PredictRequest(inputs={"x": tensor}).SerializeToString())

    def numbers() -> Send:
        return post_json("/v1/predict", {"inputs": {"x": np.random.default_rng(0).random((1, 2_090_000)).tolist()}})

    return {
        "2 million numbers in JSON": numbers,
        "8 such requests at once": lambda: at_once(8, numbers()),
        "A 64 MiB tensor, binary": binary,
        "16 such tensors at once": lambda: at_once(16, binary()),
        "16 such tensors, compressed": lambda: at_once(16, binary(is_packed=True)),
        "A 64 MiB tensor to gRPC Predict": predict,
        "A 64 MiB tensor to gRPC ModelInfer": infer,
        "A 64 MiB tensor to gRPC ModelStreamInfer": lambda: infer(INFER.replace("ModelInfer", "ModelStreamInfer")),
        "16 such calls, on 8 connections": lambda: at_once(8, infer(count=2)),
    }


def transcription(path: str, seconds: int) -> Send:
    return upload(path, "a.wav", _wav(seconds), language="en", max_new_tokens=8)


def _wav(seconds: int) -> bytes:
    """A synthetic voice, all of which the detector passes on to the model."""
    samples = np.resize((18000 * sound(4.8)).astype("<i2"), 16000 * seconds)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()


def _word(megabytes: int) -> bytes:
    """With so much XML, of 2,000 paragraphs a megabyte, and a picture that fills the rest of the upload's limit."""
    style = (
        "<w:rPr>"
        + '<w:rFonts w:ascii="Times New Roman" w:hAnsi="Times New Roman" w:cs="Times New Roman"/>' * 5
        + "</w:rPr>"
    )
    body = "".join(f"<w:p><w:r>{style}<w:t>{each}</w:t></w:r></w:p>" for each in sentences(2000 * megabytes + 1))
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr(
            "[Content_Types].xml", f'<Types><Override PartName="/word/a.xml" ContentType="{kind}"/></Types>'
        )
        packed.writestr("word/a.xml", f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>')
        packed.writestr("word/media/a.png", random.Random(0).randbytes(31 << 20), zipfile.ZIP_STORED)
    return file.getvalue()
