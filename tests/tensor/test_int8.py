"""`seqserve export model.onnx`: any graph in int8, against the same graph in float32."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from seqserve.contracts.messages import Load, PredictJob
from seqserve.contracts.tensors import from_array, to_array
from seqserve.errors import ExportError
from seqserve.export import export_tensor_model
from seqserve.runtimes import native
from seqserve.worker.loading import load
from tests.support.engine import answers

NATIVE = f"native-{native.paths()[0]}"
PERCEPTRON = "(float[n, 64] x) => (float[n, 9] y) {a = Gemm <transB = 1> (x, A, B) b = Relu(a) y = MatMul(b, C)}"
PERCEPTRON_SHAPES = {"A": (70, 64), "B": (70,), "C": (70, 9)}
SEQUENCE = "(float[n, t, 64] x, int32[n] lengths) => (float[n, t, d, 8] y, float[n, d, 8] last)"
BY_ROW = "y = Transpose <perm = [2, 0, 1, 3]> (all) last = Transpose <perm = [1, 0, 2]> (state)"


def recurrent(layer, gates, directions=1):
    shapes = {"W": (directions, 8 * gates, 64), "R": (directions, 8 * gates, 8), "B": (directions, 16 * gates)}
    return f"{SEQUENCE} {{s = Transpose <perm = [1, 0, 2]> (x) {layer} {BY_ROW}}}", shapes


GRAPHS = {
    "a perceptron": (PERCEPTRON, PERCEPTRON_SHAPES),
    "weights that are inputs too": (PERCEPTRON.replace(" x)", " x, float[70, 9] C)", 1), PERCEPTRON_SHAPES),
    "an old opset": (PERCEPTRON, PERCEPTRON_SHAPES, 9),
    "a new opset": (PERCEPTRON, PERCEPTRON_SHAPES, 21),
    "Gemm's options": (
        "(float[n, 64] x) => (float[n, 9] y)"
        "{t = Transpose(x) y = Gemm <transA = 1, alpha = 0.5, beta = 3.0> (t, A, B)}",
        {"A": (64, 9), "B": (1, 9)},
    ),
    "a tied embedding": (
        "(int64[n, t] ids) => (float[n, t, 50] y){e = Gather(A, ids) T = Transpose(A) p = MatMul(e, T) y = Add(B, p)}",
        {"A": (50, 40), "B": (50,)},
    ),
    "a branch": (
        """(float[n, 64] x) => (float[n, 9] y) {on = Constant <value = bool {1}> () y = If (on) <
            then_branch = a () => (float[n, 9] p) {p = MatMul(x, A)},
            else_branch = b () => (float[n, 9] p) {p = MatMul(x, B)}>}""",
        {"A": (64, 9), "B": (64, 9)},
    ),
    "a BiLSTM": recurrent(
        'all, h, state = LSTM <hidden_size = 8, direction = "bidirectional"> (s, W, R, B, lengths)', 4, 2
    ),
    "a reversed GRU": recurrent('all, state = GRU <hidden_size = 8, direction = "reverse"> (s, W, R, B)', 3),
    "PyTorch's GRU": recurrent("all, state = GRU <hidden_size = 8, linear_before_reset = 1> (s, W, R, B, lengths)", 3),
    "an RNN": recurrent('all, state = RNN <hidden_size = 8, activations = ["Relu"]> (s, W, R)', 1),
}


def save(file, graph, shapes, opset=17, **arrays):
    model, random = (
        parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}'),
        np.random.default_rng(0),
    )
    for name, array in ({name: random.normal(0, 0.1, shape) for name, shape in shapes.items()} | arrays).items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    onnx.save(model, file)
    return file


def predicted(engine, inputs):
    job = PredictJob(0, {name: from_array(array) for name, array in inputs.items()})
    return [to_array(tensor) for tensor in answers(engine, [job])[0].outputs.values()]


def assert_near(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


@pytest.mark.parametrize("kind", GRAPHS)
def test_int8_is_standard_onnx_near_float32_and_the_same_in_any_batch(tmp_path, kind):
    file = save(tmp_path / "m.onnx", *GRAPHS[kind])
    folder = export_tensor_model(file, tmp_path / "store", precision="int8").folder
    onnx.checker.check_model(folder / "model.onnx")
    weights = onnx.load(folder / "model.onnx").graph.initializer
    assert any(each.data_type == onnx.TensorProto.INT8 for each in weights)

    exact, random = onnxruntime.InferenceSession(file), np.random.default_rng(1)
    inputs = {}
    for spec in exact.get_inputs():
        shape = [{"n": 4, "t": 6}.get(size, size) for size in spec.shape]
        values = random.normal(size=shape) if spec.name == "x" else np.resize([6, 1, 0, 4, 5], shape)
        inputs[spec.name] = values.astype(spec.type[7:-1].replace("float", "float32"))
    for operators in (NATIVE, "stock"):
        engine, loaded = load(Load(str(folder), {"operators": operators}, 1, 1 << 30))
        assert (loaded.operators, loaded.warnings, loaded.max_batch_size) == (operators, [], 64)
        assert [spec.name for spec in loaded.inputs] == list(inputs)
        together = predicted(engine, inputs)
        assert_near(together, exact.run(None, inputs))
        alone = predicted(engine, {name: array[1:2] for name, array in inputs.items()})
        assert all(np.array_equal(one, every[1:2]) for one, every in zip(alone, together, strict=True))


@pytest.mark.parametrize("operators", [NATIVE, "stock"])
def test_features_in_their_own_units_are_kept_and_so_is_a_nan(tmp_path, operators):
    random, units = np.random.default_rng(2), np.geomspace(1e-3, 1e5, 64)
    file = save(tmp_path / "m.onnx", PERCEPTRON, PERCEPTRON_SHAPES, A=random.normal(0, 0.1, (70, 64)) / units)
    folder = export_tensor_model(file, tmp_path / "store", precision="int8").folder
    engine, _ = load(Load(str(folder), {"operators": operators}, 1, 1 << 30))
    x = (random.normal(size=(5, 64)) * units).astype(np.float32)
    assert_near(predicted(engine, {"x": x}), onnxruntime.InferenceSession(file).run(None, {"x": x}))

    file = save(tmp_path / "n.onnx", *GRAPHS["Gemm's options"])
    engine, _ = load(
        Load(str(export_tensor_model(file, tmp_path, precision="int8").folder), {"operators": operators}, 1, 1)
    )
    x[2, 40] = np.nan
    assert np.isnan(predicted(engine, {"x": x})[0]).all(1).tolist() == [False, False, True, False, False]


def test_real_inputs_show_what_generated_ones_do_not(tmp_path):
    """The model takes differences between readings that are all near 1,000."""
    weights = np.eye(64, 9) - np.eye(64, 9, -1)
    file = save(tmp_path / "m.onnx", "(float[n, 64] x) => (float[n, 9] y) {y = MatMul(x, A)}", {}, A=weights)
    assert "on generated inputs" in export_tensor_model(file, tmp_path, precision="int8").report
    np.savez(tmp_path / "m/real.npz", x=np.random.default_rng(0).normal(1000, 1, (8, 64)))
    (tmp_path / "m/model.yaml").write_text("probes: real.npz")
    with pytest.raises(ExportError, match=r"real.npz, y is off by .* too far off"):
        export_tensor_model(file, tmp_path, precision="int8", force=True)
    assert not (tmp_path / "m/2").exists()


def test_what_cannot_be_exported_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "empty.onnx").touch()
    save(tmp_path / "narrow.onnx", "(float[n, 3] x) => (float[n, 9] y) {y = MatMul(x, A)}", {"A": (3, 9)})
    for name, precision, expected in [
        ("absent", "int8", "cannot be read"),
        ("text", "int8", "not a whole ONNX model"),
        ("empty", "int8", "not a whole ONNX model"),
        ("narrow", "int8", "no MatMul, Gemm"),
        ("narrow", "float16", "float32 or int8"),
    ]:
        with pytest.raises(ExportError, match=expected):
            export_tensor_model(tmp_path / f"{name}.onnx", tmp_path / "store", precision=precision)
    assert not list((tmp_path / "store").rglob("*"))


def test_the_command_reports_the_distance_and_writes_each_version_once(tmp_path):
    file = save(tmp_path / "scorer.onnx", PERCEPTRON, PERCEPTRON_SHAPES)
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="scorer.data")
    command = [sys.executable, "-m", "seqserve", "export", file, "--store", tmp_path, "--precision", "int8"]
    said = subprocess.check_output(command, text=True)
    assert "y is off by" in said
    assert f"Wrote {tmp_path / 'scorer/1'}" in said
    assert not export_tensor_model(file, tmp_path, precision="int8").written

    copied = export_tensor_model(file, tmp_path).folder
    assert copied.name == "2"
    assert (copied / "model.onnx").read_bytes() == file.read_bytes()
    assert load(Load(str(copied), {}, 1, 1))[1].operators == "stock"
