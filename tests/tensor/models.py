"""Small tensor models, and loading them as a worker does."""

import warnings

import onnx
import yaml

from seqserve.contracts.messages import Load, Predicted, PredictJob
from seqserve.contracts.tensors import from_array, to_array
from seqserve.store import config
from seqserve.worker.loading import load
from tests.support.engine import reports

# ONNX Runtime 1.32 fuses the transposition into the product, and loses it since the other factor is a vector.
MISCOMPILED = """(float[n, 2, 2] x) => (float[n, 2] y) <float[2] v = {3, -2}> {
    t = Transpose<perm = [0, 2, 1]>(x)
    y = MatMul(t, v)
}"""
ENDLESS = """(float[n] x) => (float[n] y) <int64 rounds = {4000000000000}, bool go = {1}> {
    y = Loop(rounds, go, x) <body = again (int64 i, bool c, float[n] a) => (bool d, float[n] b) {
        d = Identity(c)
        b = Sin(a)
    }>
}"""


def version_folder(model, settings):
    (model / "1").mkdir(parents=True, exist_ok=True)
    (model / "model.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return model / "1"


def onnx_model(model, graph, opset=18, **settings):
    """Write a graph that is given in ONNX's text form. Returns the version's folder."""
    folder = version_folder(model, settings)
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}'), folder / "model.onnx"
    )
    return folder


def script_model(model, module, trace=None, **settings):
    import torch

    folder = version_folder(model, settings)
    with warnings.catch_warnings(action="ignore"):
        saved = torch.jit.script(module) if trace is None else torch.jit.trace(module, trace, check_trace=False)
        saved.save(folder / "model.pt")
    return folder


def exported_model(model, module, example, axes, **settings):
    """`axes` has the variable axes of each input, and then of the outputs."""
    import torch

    folder, names = version_folder(model, settings), list(axes)
    options = {"input_names": names[: len(example)], "output_names": names[len(example) :], "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), example, folder / "model.onnx", dynamo=False, **options)
    return folder


def started(folder, **fields):
    """The engine and what it reports."""
    return load(Load(str(folder), config.read(folder.parent)[0].model_dump(mode="json"), 1, 1 << 30, **fields))


def predict(engine, *requests):
    """Add the requests at once. Returns each one's outputs or its `Failed`, and the rows in each step."""
    jobs = [PredictJob(n, {name: from_array(array) for name, array in each.items()}) for n, each in enumerate(requests)]
    steps = list(reports(engine, jobs))
    answers = sorted((answer for step in steps for answer in step.answers), key=lambda answer: answer.id)
    assert [answer.id for answer in answers] == list(range(len(jobs)))
    results = [
        {name: to_array(tensor) for name, tensor in answer.outputs.items()} if isinstance(answer, Predicted) else answer
        for answer in answers
    ]
    return results, [step.batch_size for step in steps]
