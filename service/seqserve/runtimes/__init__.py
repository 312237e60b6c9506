"""Open a graph, run it, and own its device memory."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from seqserve.runtimes.options import RuntimeOptions, require

if TYPE_CHECKING:
    from seqserve.runtimes.model import TensorModel
    from seqserve.runtimes.onnx import OnnxGraph
    from seqserve.runtimes.torchscript import TorchScriptGraph

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports to Microsoft unless told before its import
# With one query a row, as in a decoder's step, the plain kernel is twice as fast.
os.environ.setdefault("ORT_GQA_DISABLE_FLASH_ATTENTION", "1")


def open_graph(path: Path, options: RuntimeOptions) -> "OnnxGraph | TorchScriptGraph":
    """Imports only the runtime that the options name. Raises ModelError."""
    require(options.runtime)
    if options.runtime == "torchscript":
        from seqserve.runtimes.torchscript import TorchScriptGraph

        return TorchScriptGraph(path, options)
    from seqserve.runtimes.onnx import OnnxGraph

    return OnnxGraph(path, options)


def open_model(
    path: Path, options: RuntimeOptions, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> "TensorModel":
    """Likewise for a tensor model. `inputs` and `outputs` name those of a TorchScript module."""
    if path.name == "model.pt2":
        from seqserve.runtimes.exported_program import ExportedProgramModel

        return ExportedProgramModel(path, options)
    if options.runtime == "torchscript":
        from seqserve.runtimes.torchscript_model import TorchScriptModel

        return TorchScriptModel(path, options, inputs, outputs)
    from seqserve.runtimes.onnx_model import OnnxModel

    return OnnxModel(path, options)


def brief(error: Exception) -> str:
    """A runtime's message as one sentence of bounded length."""
    return f"{' '.join(str(error).split())[:600].rstrip('.') or type(error).__name__}."
