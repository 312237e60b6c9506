"""Runs on the code of bd44e58: writes a store with a tiny model of each kind, and records that code's answers."""

import asyncio
import json
import sys
from importlib import import_module
from pathlib import Path

import onnx.parser
import torch
from torch import nn

from seqserve.export import export_checkpoint, export_modules

WORDS = ["<pad>", "<unk>", "<s>", "</s>", "the", "house", "is", "wonderful", "das", "haus", "ist"]
INPUTS = ["the house is wonderful", "Thank you."]
PBTXT = """max_batch_size: 8
input [{ name: "x", data_type: TYPE_FP32, dims: [2] }]
output [{ name: "y", data_type: TYPE_FP32, dims: [2] }]
"""


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), 8)

    def forward(self, tokens, lengths):
        memory = self.embedding(tokens)
        return memory, memory[:, 0]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell, self.output = nn.Embedding(len(WORDS), 8), nn.GRUCell(8, 8), nn.Linear(8, len(WORDS))

    def forward(self, token, h, memory, lengths):
        h = self.cell(self.embedding(token) + memory[:, 0], h)
        return 4 * self.output(h), h


class Square(nn.Module):
    def forward(self, x):
        return x * x


def write(store, t5, bart, marian, nllb):
    """Returns each request to ask, as a method and its fields."""
    exports = {
        "t5": (t5, "onnx", "float32"),
        "t5-int8": (t5, "onnx", "int8"),
        "t5-float16": (t5, "onnx", "float16"),
        "bart-torchscript": (bart, "torchscript", "float32"),
        "marian": (marian, "onnx", "float32"),
        "nllb": (nllb, "onnx", "float32"),
    }
    for name, (source, format, precision) in exports.items():
        export_checkpoint(source, store, name=name, format=format, precision=precision)
    (store / "marian" / "model.yaml").write_text("priority: 1\nworkers: 1\ndefaults: {num_beams: 2}\n")
    torch.manual_seed(0)
    export_modules(Encoder(), Decoder(), WORDS, store=store, name="modules", languages=("en", "de"))

    square = '<ir_version: 9, opset_import: ["" : 18]> g (float[n, 2] x) => (float[n, 2] y) { y = Mul(x, x) }'
    for name in ("tensor", "tensor-torchscript"):
        (store / name / "1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(square), store / "tensor" / "1" / "model.onnx")
    (store / "tensor" / "config.pbtxt").write_text(PBTXT)
    torch.jit.script(Square()).save(store / "tensor-torchscript" / "1" / "model.pt")

    asked = [("predict", {"model": name, "inputs": {"x": [[1.5, -3]]}}) for name in ("tensor", "tensor-torchscript")]
    for name in [*exports, "modules"]:
        raw = {"model": name, "input": INPUTS}
        raw |= {"source_language": "en", "target_language": "de"} if name == "nllb" else {}
        asked.append(("score", raw | {"target": ["das haus ist", "Danke."]}))
        searches = [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True, "seed": 7}]
        asked += [("generate", raw | search | {"max_new_tokens": 8, "scores": True}) for search in searches]
    return asked


async def answer(store, asked):
    schema, tensors = import_module("seqserve.schema"), import_module("seqserve.tensors")
    settings = import_module("seqserve.settings").Settings(store=store, workers=1)
    sessions = import_module("seqserve.core.sessions").SessionManager(settings)
    sessions.start()
    await sessions.wait_until_started()
    inference = import_module("seqserve.core.inference").Inference(settings, sessions)
    answers = []
    for method, fields in asked:
        reply = await getattr(inference, method)(getattr(schema, f"{method.title()}Request")(**fields))
        if method == "predict":
            reply.outputs = {name: tensors.to_values(tensor) for name, tensor in reply.outputs.items()}
        answers.append({"method": method, "request": fields, "reply": reply.model_dump(warnings=False)})
    facts = {"name", "version", "state", "kind", "runtime", "languages", "inputs", "outputs", "max_batch_size"}
    models = [model.model_dump(include=facts) for model in inference.models().models]
    await sessions.close()
    return {"answers": answers, "models": models}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    record = asyncio.run(answer(folder / "store", write(folder / "store", *sys.argv[2:6])))
    (folder / "answers.json").write_text(json.dumps(record))
