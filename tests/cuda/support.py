"""Processes and servers on a null device, and the models that they load. The tests' own process is not on it."""

import gc
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from benchmarks import server
from seqserve.contracts.messages import Load
from seqserve.export import export_checkpoint
from seqserve.store.config import ModelConfig
from tests.cuda.unchecked.sitecustomize import accept_any_answer
from tests.support import checkpoints, whisper

FORMATS = ["onnx", "torchscript"]
WIDE = "t5-256k"  # a tiny T5 with a vocabulary as large as NLLB's


def exported(family, format="onnx", precision="float16"):
    def fill(store):
        model, _ = checkpoints.reference.__wrapped__("t5")
        source = shutil.copytree(checkpoints.checkpoint("t5"), store / ".checkpoint")
        model.resize_token_embeddings(256_000, mean_resizing=False)
        model.save_pretrained(source)
        export_checkpoint(str(source), store, name=WIDE, format=format, precision=precision)

    if family == WIDE:
        return checkpoints.cached(f"{checkpoints._exports_key()}/{WIDE}-{format}-{precision}", fill) / WIDE / "1"
    return (whisper if family in whisper.KINDS else checkpoints).exported(family, format, precision)


def add_model(store, name, folder, settings=""):
    """It may use nothing but CUDA, so that a fall to the CPU fails a test."""
    shutil.copytree(folder, store / name / "1")
    (store / name / "model.yaml").write_text(f"providers: [cuda]\n{settings}")


@contextmanager
def serve(card, store, *flags, checked=False):
    """The real server with its default settings."""
    unchecked = {} if checked else {"PYTHONPATH": str(Path(__file__).with_name("unchecked"))}
    with server.serve(store, *flags, env=card.env | unchecked) as running:
        yield running
    assert card.faults() == []


def recorded(server):
    """The models that the static engine serves. One that fell back to its unrecorded form has a warning."""
    static = {each["model"] for each in server.events("model ready") if each["engine"] == "static"}
    return static - {each["model"] for each in server.events("model warning")}


@contextmanager
def process(card):
    """Gives `call(function, *arguments)`, which runs a module's function in one process on the card."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, card.env):
            pool.submit(_prepare).result()
        yield lambda function, *arguments, **options: pool.submit(function, *arguments, **options).result()


def _prepare():
    accept_any_answer()
    gc.freeze()  # the engine collects garbage whenever a pool goes, and would walk all of torch each time


def load(folder, **settings):
    """In a process on a card: the engine, loaded as a worker loads it. Raises unless it is the recorded one."""
    from seqserve.worker import loading

    config = ModelConfig.model_validate({"providers": ["cuda"]} | settings)
    engine, loaded = loading.load(Load(str(folder), config.model_dump(mode="json"), 1, 0))
    assert (loaded.verified.form, loaded.verified.optimization, loaded.warnings) == ("recorded", "all", []), loaded
    return engine
