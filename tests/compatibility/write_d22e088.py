"""Runs on the code of d22e088: writes a store, glossaries and documents, and records that code's answers."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from benchmarks.server import serve, wait_for
from seqserve.export import export_checkpoint, export_modules
from seqserve.formats.files import identify
from seqserve.store.documents import Document, DocumentFolder
from tests.compatibility import write_bd44e58 as earlier
from tests.compatibility.replies import ask
from tests.support import whisper

LIFETIME = 10**9  # seconds, so that the documents outlast the tests' cache
FACTS = ("name", "version", "state", "kind", "runtime", "languages", "inputs", "outputs", "max_batch_size")
SOUND, TEXT = "sound.wav", b"Thank you.\n\nThe house is wonderful.\n"
STATIC = ("t5", "bart-torchscript")


def write_adapter(folder, base):
    random, layer = np.random.default_rng(0), "base_model.model.decoder.block.0.layer.1.EncDecAttention.v"
    shapes = {f"{layer}.lora_A.weight": (2, 32), f"{layer}.lora_B.weight": (24, 2)}
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 1, "target_modules": ["v"], "base_model_name_or_path": base}
    folder.mkdir()
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def write(folder, t5, bart, marian, nllb, speech):
    """The kinds of model that bd44e58 had, and those added since. Returns each request to ask."""
    store = folder / "store"
    asked = earlier.write(store, t5, bart, marian, nllb)
    export_checkpoint(write_adapter(folder / "adapter", t5), store, name="adapted")
    export_checkpoint(t5, store, name="t5-torchscript-float16", format="torchscript", precision="float16")
    torch.manual_seed(0)
    modules = earlier.Encoder(), earlier.Decoder(), earlier.WORDS
    export_modules(*modules, store=store, name="modules-torchscript", format="torchscript")
    for name in ("adapted", "t5-torchscript-float16", "modules-torchscript"):
        asked += [(method, fields | {"model": name}) for method, fields in asked if fields["model"] == "t5"]
    for name, precision in (("whisper", "float32"), ("whisper-int8", "int8")):
        export_checkpoint(speech, store, name=name, precision=precision)
        asked.append(("transcribe", {"model": name, "file": SOUND, "seed": 7}))
    (folder / SOUND).write_bytes(whisper.encoded(whisper.sound()))
    return asked


def store_glossaries(http):
    """Returns the glossaries as they are read back, and the requests that use them."""
    own = {"name": "Größe", "source": "en", "target": "de", "entries": {"house": "Gebäude", "Berlin": "Berlin"}}
    pairs = [
        {"source_lang": "en", "target_lang": target, "entries": f"house\t{term}", "entries_format": "tsv"}
        for target, term in (("de", "Hütte"), ("fr", "cabane"))
    ]
    ids = [
        http.post("/v1/glossaries", json=own).json()["id"],
        http.post("/v3/glossaries", json={"name": "Two pairs", "dictionaries": pairs}).json()["glossary_id"],
    ]
    asked = [("translate", {"model": "marian", "text": "house", "target": "de", "glossary": id}) for id in ids]
    return [http.get(f"/v1/glossaries/{id}").json() for id in ids], asked


def store_documents(http, data):
    """One in each state, of which the unfinished ones are as a server leaves them when it is killed."""
    fields, files = {"source_lang": "EN", "target_lang": "DE"}, {"file": ("letter.txt", TEXT)}
    handle = http.post("/v2/document", data=fields, files=files).json()
    id, key = handle["document_id"], handle["document_key"]
    wait_for(lambda: http.post(f"/v2/document/{id}", data={"document_key": key}).json()["status"] == "done")
    done = {"status": "done", "content": (data / "documents" / f"{id}.out").read_text()}

    folder = DocumentFolder(data / "documents", 1 << 20, LIFETIME)
    request = {"name": "letter.txt", "format": identify("letter.txt", TEXT, None), "source": "EN", "target": "DE"}
    failed = {"status": "error", "error_message": "The file is broken."}
    unfinished = [
        (Document(request=request), done),
        (Document(request=request, state="translating", attempts=1), done),
        (Document(state="error", error=failed["error_message"]), failed),
    ]
    return [{"id": id, "key": key, **done}] + [
        {"id": folder.create(document, key, TEXT), "key": key, **outcome} for document, outcome in unfinished
    ]


def add_static(store, record):
    """The static engine runs other graphs of the same export, and owes the same answers."""
    for name in STATIC:
        copy = f"{name}-static"
        shutil.copytree(store / name, store / copy)
        (store / copy / "model.yaml").write_text("engine: static\npriority: -1\n")
        record["models"] += [
            model | {"name": copy, "engine": "static"} for model in record["models"] if model["name"] == name
        ]
        record["answers"] += [
            each | {"request": each["request"] | {"model": copy}, "reply": each["reply"] | {"model": copy}}
            for each in record["answers"]
            if each["request"]["model"] == name and not each["request"].get("do_sample")
        ]


def main(folder, sources):
    asked = write(folder, *sources)
    settings = {"DATA_DIR": folder / "data", "DOCUMENT_LIFETIME": LIFETIME, "WORKERS": 1, "REQUIRE": "all"}
    with serve(folder / "store", env={f"SEQSERVE_{name}": str(value) for name, value in settings.items()}) as server:
        glossaries, translations = store_glossaries(server.http)
        models = server.http.get("/v1/models").json()["models"]
        record = {
            "models": [{name: model[name] for name in FACTS} for model in models],
            "answers": [
                {"method": method, "request": fields, "reply": ask(server, folder, method, fields)}
                for method, fields in asked + translations
            ],
            "glossaries": glossaries,
            "documents": store_documents(server.http, folder / "data"),
        }
    add_static(folder / "store", record)
    (folder / "answers.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
