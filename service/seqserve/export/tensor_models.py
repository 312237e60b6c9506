"""From one ONNX file to a version in the store, as it is or in int8."""

import hashlib
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper

from seqserve.contracts.tensors import Arrays
from seqserve.engine.tensor import probes_file
from seqserve.engine.tensor.signature import Declared
from seqserve.engine.tensor.trials import Case, FixedSize, Trials
from seqserve.errors import ExportError, ModelError
from seqserve.export import int8, versions
from seqserve.export.checkpoints import Exported
from seqserve.export.int8 import distance
from seqserve.runtimes import brief, open_model
from seqserve.runtimes.model import TensorModel
from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.store import config
from seqserve.store.export_record import ExportRecord
from seqserve.store.manifest import Precision, Runtime

_FILE = "model.onnx"
_SHUFFLES = 8  # of each generated input, so that a few labels are not all the evidence
_MIN_FAST_RECURRENT_WIDTH = 128


def export_tensor_model(
    source: str | Path,
    store: str | Path = "model_store",
    *,
    name: str | None = None,
    format: Runtime = "onnx",
    precision: Precision = "float32",
    force: bool = False,
) -> Exported:
    """Write the next version of a model, unless its latest has this source and precision. Raises ExportError."""
    source = Path(source)
    if format != "onnx" or precision not in ("float32", "int8"):
        raise ExportError(
            "An ONNX file is exported as ONNX, in float32 or int8; leave out --format, or use one of those."
        )
    name = source.stem if name is None else name
    model_folder = versions.model_folder(Path(store), name)
    files = _files(source)
    origin = {"sha256": _digest(files), "precision": precision, "seqserve": version("seqserve")}
    record, warnings, written = ExportRecord(origin=origin, precision=precision), list[str](), False

    def fill(folder: Path) -> None:
        nonlocal written
        if precision == "int8":
            warnings.extend(_quantize(source, folder))
            record.report = _compare(source, folder / _FILE, model_folder)
        else:
            for file in files:
                target = folder / (_FILE if file == source else file.relative_to(source.parent))
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
            open_model(folder / _FILE, RuntimeOptions(optimization="basic"))
        record.write(folder)
        written = True

    try:
        require("onnx")
        folder = versions.write(Path(store), name, fill, None if force else origin)
    except ModelError as error:
        raise ExportError(str(error)) from error
    return Exported(folder, written, warnings, record.report)


def _files(source: Path) -> list[Path]:
    """The model's file, and those that hold its weights."""
    try:
        if places := _external(source):
            onnx.checker.check_model(source)  # which refuses a file that is missing, or outside the model's folder
        return [source, *(source.parent / place for place in places)]
    except OSError as error:
        raise ExportError(f"{source} cannot be read: {error.strerror}.") from error
    except Exception as error:  # protobuf's and the checker's share no base class
        raise ExportError(f"{source} is not a whole ONNX model: {brief(error)} Export or copy it again.") from error


def _external(source: Path) -> list[str]:
    model = onnx.load(source, "protobuf", load_external_data=False)
    if not model.graph.output:
        raise ValueError("it has no outputs")
    tensors = external_data_helper._get_all_tensors(model)
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()


def _quantize(source: Path, folder: Path) -> list[str]:
    """Returns warnings."""
    try:
        rounded = int8.quantize({source: folder / _FILE}, folder / "weights.bin")
    except OSError:
        raise
    except Exception as error:  # whatever onnx raises for a graph that it cannot follow
        raise ExportError(f"{source.name} cannot be put in int8: {brief(error)} Export it in float32.") from error
    if not rounded.products:
        raise ExportError(
            f"{source.name} has no MatMul, Gemm, LSTM, GRU or RNN with float32 weights that is worth putting in int8; "
            "export it without --precision."
        )
    if narrow := [width for width in rounded.recurrent_widths if width < _MIN_FAST_RECURRENT_WIDTH]:
        return [
            f"A recurrent layer of {min(narrow)} units is likely to be faster in float32; `seqserve bench` can tell."
        ]
    return []


def _compare(exact_file: Path, rounded_file: Path, model_folder: Path) -> str:
    """On the inputs that a worker would probe the model with."""
    settings, _ = config.read(model_folder)
    exact, rounded = (Declared(_open(file), settings) for file in (exact_file, rounded_file))
    exact.inputs = rounded.inputs  # without the weights that the file also listed as inputs
    trials, advice = (
        Trials(settings.probe_timeout),
        f"name a file of real inputs as `probes` in {model_folder / config.FILE_NAME}",
    )
    try:
        if settings.probes:
            given = probes_file.read(model_folder / settings.probes, exact.inputs)
            cases = trials.cases(exact, [each.inputs for each in given])
        else:
            cases = trials.generated(exact)
            cases += Trials(settings.probe_timeout).cases(exact, _shuffled(cases))
        found = [rounded.run(case.inputs) for case in cases]
    except FixedSize as error:
        raise ExportError(str(error)) from error
    except TimeoutError as error:
        raise ExportError(f"The model is too slow to compare; raise `probe_timeout`, or {advice}.") from error
    except RuntimeError as error:
        raise ExportError(f"The model fails in int8: {brief(error)} Export it in float32.") from error
    if not cases:
        raise ExportError(
            f"int8 cannot be compared with float32, as no input runs; {advice}. It said: {trials.refusals[0]}"
        )
    inputs = f"the inputs in {settings.probes}" if settings.probes else "generated inputs"
    return distance.of_outputs([case.outputs for case in cases], found, inputs)


def _open(file: Path) -> TensorModel:
    """Some graphs load only once constants that have no kernel are folded away."""
    try:
        return open_model(file, RuntimeOptions(optimization="disabled"))
    except ModelError:
        return open_model(file, RuntimeOptions(optimization="basic"))


def _shuffled(cases: list[Case]) -> list[Arrays]:
    random = np.random.default_rng(0)
    return [
        {
            name: random.permuted(array)
            if array.dtype.kind == "f" and array.ndim and "mask" not in name.lower()
            else array
            for name, array in case.inputs.items()
        }
        for case in cases * _SHUFFLES
    ]
