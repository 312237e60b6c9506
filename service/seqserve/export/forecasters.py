"""From a Chronos-Bolt checkpoint to a tensor model that says how it forecasts."""

from pathlib import Path

import numpy as np

from seqserve.errors import ExportError
from seqserve.families import chronos
from seqserve.families.chronos import Chronos
from seqserve.runtimes import open_model
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.export_record import ExportRecord
from seqserve.store.manifest import Precision, Runtime


def write(source: Path, format: Runtime, precision: Precision, origin: dict[str, str], folder: Path) -> None:
    model = chronos.read(source)
    file = folder / ("model.pt" if format == "torchscript" else "model.onnx")
    if format == "torchscript":
        from seqserve.export.torchscript.chronos import emit
    else:
        from seqserve.export.onnx.chronos import emit

    emit(model, folder, precision)
    _check(model, file, format)
    ExportRecord(origin=origin, precision=precision, forecast=model.config).write(folder)


def _check(model: Chronos, file: Path, format: Runtime) -> None:
    history = np.sin(np.arange(8 * model.config.patch, dtype=np.float32)).reshape(2, -1)
    [forecast] = open_model(file, RuntimeOptions(format)).run({"history": history}).values()
    if not np.isfinite(forecast).all():
        raise ExportError("The exported model gives infinite values or NaN; try float32, or check the weights.")
