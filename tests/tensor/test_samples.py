"""Models that other tools wrote: ONNX's and Triton's test models, and exports from other frameworks."""

import shutil

import numpy as np
import onnx

from seqserve.contracts.tensors import conform, to_array
from seqserve.errors import ModelError
from tests.tensor.models import predict, started


def sample_cases(folder):
    """Pairs of inputs and right outputs for one of the sample models."""
    if folder.parent.name == "onnx":
        graph = onnx.load(folder / "model.onnx").graph
        return [
            [
                {
                    value.name: onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{side}_{n}.pb"))
                    for n, value in enumerate(values)
                }
                for side, values in (("input", graph.input), ("output", graph.output))
            ]
        ]
    if folder.name == "add_with_initializer":
        own = onnx.numpy_helper.to_array(onnx.load(folder / "1/model.onnx").graph.initializer[0])
        x = np.arange(25.0).reshape(5, 5)
        return [({"INPUT": x}, {"OUTPUT": x + own}), ({"INPUT": x, "INITIALIZER": x}, {"OUTPUT": 2 * x})]
    if folder.parent.name == "triton":
        kind = str if folder.name == "simple_string" else int
        return [
            (
                {"INPUT0": a.astype(kind), "INPUT1": b.astype(kind)},
                {"OUTPUT0": (a + b).astype(kind), "OUTPUT1": (a - b).astype(kind)},
            )
            for a, b in np.random.default_rng(0).integers(50, size=(3, 2, 2, 16))
        ]
    inputs, outputs = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    if folder.name != "paddle_bilstm":
        return [(inputs, outputs)]
    return [
        ({"x": inputs["x"][[row], :n], "lengths": n[None]}, {"fetch_name_0": outputs["fetch_name_0"][[row], :n]})
        for row, n in enumerate(inputs["lengths"])
    ]


def copied(file, store):
    """The sample's own folder, and its version's in the store. Triton's samples are whole model folders."""
    if file.parent.name == "1":
        folder = file.parents[1]
        shutil.copytree(folder, store / folder.name)
    else:
        folder = file.parent
        (store / folder.name / "1").mkdir(parents=True)
        shutil.copy(file, store / folder.name / "1")
    return folder, store / folder.name / "1"


def test_every_sample_model_gives_its_right_answer_or_a_clear_load_error(tmp_path, shared_data):
    failed = {}
    for file in (shared_data / "cases/models").rglob("model.onnx"):
        folder, version = copied(file, tmp_path)
        try:
            engine, loaded = started(version)
        except ModelError as error:
            failed[folder.name] = str(error)
            continue
        cases, requests = sample_cases(folder) * 4, []
        for inputs, _ in cases:  # as the server reads them from JSON
            tensors = conform({name: array.tolist() for name, array in inputs.items()}, loaded.inputs)
            requests.append({name: to_array(tensor) for name, tensor in tensors.items()})
        for (_, expected), outputs in zip(cases, predict(engine, *requests)[0], strict=True):
            for name, want in expected.items():
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(outputs[name], want, rtol=1e-4, atol=1e-5, err_msg=folder.name)
                else:
                    assert outputs[name].tolist() == want.tolist(), folder.name
    assert set(failed) == {"test_gru_batchwise", "test_lstm_batchwise"}
    assert all("Batchwise recurrent operations (layout == 1) are not supported" in each for each in failed.values())
