"""Open a graph, run it, and own its device memory."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from seqserve.runtimes.session import Session, require

if TYPE_CHECKING:
    from seqserve.runtimes.onnx import OnnxGraph
    from seqserve.runtimes.torchscript import TorchScriptGraph

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports to Microsoft unless told before its import


def open_graph(path: Path, session: Session | None = None) -> "OnnxGraph | TorchScriptGraph":
    """Open a `.pt` file with torch and any other with ONNX Runtime, importing only that one. Raises ModelError."""
    if path.suffix == ".pt":
        require("torch")
        from seqserve.runtimes.torchscript import TorchScriptGraph

        return TorchScriptGraph(path, session or Session())
    require("onnxruntime")
    from seqserve.runtimes.onnx import OnnxGraph

    return OnnxGraph(path, session or Session())
