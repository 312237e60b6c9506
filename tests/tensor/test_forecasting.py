"""`forecast`, with a tiny Chronos-Bolt beside its own package, and with the LSTM of examples/forecasting."""

import csv
import io
import json
import warnings

import grpc
import numpy as np
import onnx.parser
import pandas as pd
import pytest
import torch

import seqserve
from examples.forecasting import train
from seqserve.errors import ExportError, InvalidRequest, TooLarge
from seqserve.export import export_checkpoint
from seqserve.v1 import inference_pb2, inference_pb2_grpc
from tests.support import warm
from tests.support.server import serve
from tests.tensor.models import started

LEVELS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
WEEKS = pd.date_range("2024-01-06", periods=60, freq="W-SAT")
# It gives back what it is given, so a test sees what reached the model.
ECHO = '<ir_version: 9, opset_import: ["" : 18]> echo (float[n, 4, 1] x) => (float[n, 4, 1] y) { y = Identity(x) }'


def walk(length, gaps=()):
    values = 100 + np.random.default_rng(length).normal(size=length).cumsum()
    values[list(gaps)] = np.nan
    return values


SERIES = [np.zeros(1), walk(7), walk(8), walk(37, [0, 5, 36]), walk(40, range(8, 27)), walk(200), np.zeros(9)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecasting")
    rows = [f"{week:%d.%m.%Y};{2 * at},5\n" for at, week in enumerate(WEEKS) if at != 9]
    (folder / "a.csv").write_text("".join(["date;level\n", *rows]))
    return folder


@pytest.fixture(scope="module")
def pipeline(folder):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting, ChronosBoltPipeline
    from transformers import T5Config

    own = {"context_length": 60, "prediction_length": 6, "input_patch_size": 8, "input_patch_stride": 8}
    own |= {"quantiles": LEVELS, "use_reg_token": True}
    sizes = {"d_model": 64, "d_kv": 8, "num_heads": 3, "d_ff": 64, "num_layers": 2, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    model = ChronosBoltModelForForecasting(T5Config(**sizes, chronos_config=own)).eval()
    for name, weights in model.named_parameters():
        if name.endswith(".bias") or "relative" in name:
            torch.nn.init.normal_(weights, std=0.3)
    model.save_pretrained(folder / "bolt")
    return ChronosBoltPipeline(model)


@pytest.fixture(scope="module")
def server(folder, pipeline):
    store = folder / "store"
    export_checkpoint(folder / "bolt", store)
    export_checkpoint(folder / "bolt", store, name="bolt-torchscript", format="torchscript")
    export_checkpoint(folder / "bolt", store, name="bolt-int8", precision="int8")
    sizes = ["--steps=3", "--horizon=2", "--hidden=2", "--updates=60"]
    train.main([str(folder / "a.csv"), "level", f"--store={store}", *sizes])
    (store / "forecast-torchscript").rename(folder / "scripted")  # tested in this process, which has torch already
    for name, settings in {
        "interpolating": "forecast: {context: 4, missing: interpolate}",
        "strict": "forecast: {context: 4}",
        "misdescribed": "forecast: {context: 5}",
        "plain": "",
    }.items():
        (store / name / "1").mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(ECHO), store / name / "1/model.onnx")
        (store / name / "model.yaml").write_text(settings)
    with serve(store) as running:
        yield running


@pytest.fixture(scope="module")
def models(server):
    with seqserve.connect(server.url) as connected:
        yield connected


def expected(pipeline, series, horizon, levels):
    with warnings.catch_warnings(action="ignore"):  # of the long horizon
        return pipeline.predict_quantiles([torch.tensor(series)], horizon, levels)[0][0].T.numpy()


@pytest.mark.parametrize("model", ["bolt", "bolt-torchscript"])
@pytest.mark.parametrize(("horizon", "levels"), [(4, LEVELS), (20, LEVELS), (6, [0.25, 0.5, 0.85])])
def test_chronos_gives_its_packages_quantiles(models, pipeline, model, horizon, levels):
    for series, found in zip(
        SERIES, models.forecast(SERIES, horizon, quantiles=levels, model=model).forecasts, strict=True
    ):
        tolerance = 1e-4 * np.ptp(list(found.quantiles.values()))
        assert list(found.quantiles) == list(map(str, levels))
        np.testing.assert_allclose(
            list(found.quantiles.values()), expected(pipeline, series, horizon, levels), 0, tolerance
        )
        np.testing.assert_allclose(found.values, expected(pipeline, series, horizon, [0.5])[0], 0, tolerance)


@pytest.mark.parametrize("model", ["bolt", "bolt-int8"])
def test_an_answer_does_not_depend_on_its_batch(models, model):
    together = models.forecast(SERIES, 10, model=model).forecasts
    assert together == [models.forecast([series], 10, model=model).forecasts[0] for series in SERIES]


def test_every_form_is_verified_and_exported_once(models, folder):
    described = {each.name: each for each in models.models().models}
    assert {name: each.warnings for name, each in described.items() if each.warnings or not each.max_batch_size} == {}
    assert "forecast" in described["bolt"].tasks and described["plain"].tasks == ["predict"]
    assert not export_checkpoint(
        folder / "bolt", folder / "store", name="bolt-torchscript", format="torchscript"
    ).written
    exact, rounded = (models.forecast(SERIES[5:6], model=name).forecasts[0].values for name in ("bolt", "bolt-int8"))
    assert rounded != exact and rounded == pytest.approx(exact, abs=0.01 * np.ptp(exact))


def test_another_kind_of_chronos_is_refused_by_name(folder, pipeline, tmp_path):
    config = json.loads((folder / "bolt/config.json").read_text()) | {"chronos_config": {"n_tokens": 4096}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(folder / "bolt/model.safetensors")
    with pytest.raises(ExportError, match="only Chronos-Bolt"):
        export_checkpoint(tmp_path, tmp_path / "store", name="old")


def test_a_gap_is_filled_with_a_warning_and_the_forecast_has_timestamps(server, models):
    series = pd.Series([1, 2, 3, 5.0, 6], WEEKS[[0, 1, 2, 4, 5]])[::-1]
    [found] = models.forecast([series], 6, model="interpolating").forecasts
    assert found.values == [3, 4, 5, 6, 3, 4] and found.timestamps == list(WEEKS[6:12].strftime("%Y-%m-%d"))
    assert "the first at 2024-01-27, were filled by interpolation" in found.warnings[1]
    request = inference_pb2.ForecastRequest(model="bolt", series=[{"values": SERIES[3]}])
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        [reply] = inference_pb2_grpc.InferenceStub(channel).Forecast(request).forecasts
    nulls = [None if np.isnan(each) else each for each in SERIES[3]]
    [same] = server.http.post("/v1/forecast", json={"model": "bolt", "series": [nulls]}).json()["forecasts"]
    assert reply.quantiles["0.9"].values == same["quantiles"]["0.9"]


@pytest.mark.parametrize(
    ("model", "series", "fields", "cause"),
    [
        ("strict", [[1, None, 3, 4]], {}, "Series 0 has gaps in 1 of its last 4 steps, the first at index 1"),
        ("strict", [[1, 2, 3, 4], [None, 2, 3, 4]], {}, "Series 1 is too short: it has 3 steps, and 'strict' needs 4"),
        ("strict", [[1, 2, 3, 4]], {"quantiles": [0.1]}, "no quantiles"),
        ("strict", [[1, 2, 3, 1e300]], {}, "too large"),
        ("misdescribed", [[1] * 5], {}, r"it takes x: FP32 \[-1, 4, 1\]"),
        ("plain", [[1] * 4], {}, "not set up to forecast"),
        ("bolt", [[None]], {}, "has no values"),
        ("bolt", [[1, np.inf]], {}, "infinite"),
        ("bolt", [1, 2, 3], {}, "each series is itself a list"),
        ("bolt", [{"values": [1, 2], "timestamps": ["2024-01-01"]}], {}, "2 values and 1 timestamps"),
        ("bolt", [[1]] * 99, {"horizon": 4096}, "ask for fewer"),
    ],
)
def test_a_refusal_names_its_cause(models, model, series, fields, cause):
    with pytest.raises((InvalidRequest, TooLarge), match=cause):
        models.forecast(series, model=model, **fields)


def test_the_examples_lstm_is_given_a_filled_and_scaled_history(models, folder):
    history = np.array([2, 2, 6])
    module = torch.jit.load(folder / "scripted/1/model.pt")
    scaled = module(torch.tensor((history[None] - history.mean()) / history.std()).float())[0].detach().numpy()
    [found] = models.forecast([[9, 2, None, 6]], model="forecast").forecasts
    np.testing.assert_allclose(found.values, scaled * history.std() + history.mean(), atol=1e-5)


def test_the_examples_torchscript_form_has_the_same_settings_and_is_batched(server, folder):
    assert (folder / "scripted/model.yaml").read_text() == (folder / "store/forecast/model.yaml").read_text()
    loaded = started(folder / "scripted/1")[1]
    assert (loaded.warnings, [each.ranks for each in loaded.verified.batching]) == ([], [[2]])


def test_the_command_writes_a_table_a_plot_and_a_backtest_and_the_upload_agrees(server, models, folder):
    flags = ["--model=forecast", f"--url={server.url}", "--backtest", "--season=1", f"--plot={folder / 'a.png'}"]
    done = warm.run("forecast", folder / "a.csv", *flags)
    assert "60 steps of 1 week, 1 of them missing" in done.stderr and "repeating the last value: 3\n" in done.stderr
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [row["time"] for row in rows] == ["2025-03-01", "2025-03-08"]
    assert [float(row["forecast"]) for row in rows] == pytest.approx([120.5, 122.5], abs=1)
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")
    [uploaded] = models.forecast_file(folder / "a.csv", model="forecast").forecasts
    assert uploaded.values == pytest.approx([float(row["forecast"]) for row in rows])
    assert (uploaded.history.timestamps[-1], uploaded.history.values[-1]) == ("2025-02-22", 118.5)
