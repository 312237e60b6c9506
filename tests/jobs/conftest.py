"""One store for all of these tests, and one server with two tenants."""

import onnx
import pytest

import seqserve
from tests.serving.support import Faults, put
from tests.support import checkpoints, whisper
from tests.support.server import serve

GRAPHS = {
    "echo": "(float[n, 2, 1] x) => (float[n, 2, 1] y) { y = Identity(x) }",
    "turn": "(float[n, m] x) => (float[m, n] y) { y = Transpose(x) }",  # its rows are on another axis
    "running": "(float[n, m] x) => (float[n, m] y) <int64 a = {0}> { y = CumSum(x, a) }",  # each row sees the others
}


@pytest.fixture(scope="package")
def text_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("text")
    checkpoints.add_model(store, "t5")
    return store


@pytest.fixture(scope="package")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="package")
def server(tmp_path_factory, faults):
    store = tmp_path_factory.mktemp("all")
    checkpoints.add_model(store, "t5")
    whisper.add_model(store)
    for name, graph in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g {graph}')
        put(store, name, 1, model.SerializeToString())
    (store / "echo/model.yaml").write_text("forecast: {context: 2}")
    with serve(store, "--max-characters", "20000", env={"SEQSERVE_API_KEYS": "ours,theirs", **faults.env}) as running:
        running.http.headers["authorization"] = "Bearer ours"
        yield running


@pytest.fixture(scope="package")
def models(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        with seqserve.connect(server.url, "ours") as connected:
            yield connected
