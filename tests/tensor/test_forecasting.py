"""examples/forecasting, run as its documentation says."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.server import serve

EXAMPLE = Path(__file__).parents[2] / "examples" / "forecasting"
NAN = np.nan


@pytest.fixture(scope="module")
def series():
    spec = importlib.util.spec_from_file_location("series", EXAMPLE / "series.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run(script, *arguments):
    done = subprocess.run([sys.executable, EXAMPLE / script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def errors(output):
    """The forecast's, and that of repeating the last value."""
    return [float(each) for each in re.search(r"forecasts: (\S+); repeating the last value: (\S+)", output).groups()]


@pytest.mark.parametrize(
    "text",
    [
        "week,sales\n1,1200.5\n2,\n3,-7\n",
        'Sales\r\n\r\nweek,  SALES ,\r\n,EUR/m2\r\n1,"1,200.50",\r\n2,n/a,\r\n\r\n3,(7),\r\nTotal,1193.5,\r\n,,',
        "sep=;\nweek;sales\n1;1.200,5 €\n2;#N/A\n3;−7\n",
        "sales\tweek\r1\xa0200,5\t1\r-\t2\r-7\t3\rSource: the shop\r",
        "date,sales\n2024-03-01,-7\n2024-02-01,NaN\n2024-01-01,1.2005e3\n",
        "date;sales\n02.01.2024;-7\n01.01.2024;\n31.12.2023;1200,5\n",
        "sales\n1200,5\n\n-7\n\n",
        "week,sales\n0,\n1,1200.5\n2\nweek,sales\n3,-7\n4,\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_column_is_read_as_people_save_it(tmp_path, series, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(series.read_column(tmp_path / "a.csv", "sales"), [1200.5, NAN, -7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("week;sales\n1;1.200\n2;900\n", "line 2 has '1.200', which is 1.2 or 1200; pass --decimal"),
        ("week,sales\n1,12\n2,about 13\n", "line 3 has 'about 13'"),
        ("week,sales\n1,12,5\n", "line 2 has more fields than the header"),
        ("week,cost\n1,2\n", "no column 'sales'; the columns seem to be week, cost"),
        ("sales,sales\n1,2\n", "several columns"),
        ("week,sales\n", "has no values"),
        ("", "is empty"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, series, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(series.SeriesError, match=message):
        series.read_column(tmp_path / "a.csv", "sales")


def test_a_column_number_and_a_decimal_mark_settle_a_file_without_a_header(tmp_path, series):
    (tmp_path / "a.csv").write_text("1;1.200\n2;900\n")
    assert series.read_column(tmp_path / "a.csv", "2", decimal=",").tolist() == [1200, 900]


def test_the_smallest_model_is_trained_served_in_both_formats_and_plotted(tmp_path):
    import torch

    (tmp_path / "a.csv").write_text("t,level\n" + "".join(f"{t},{'' if t == 9 else 2 * t}\n" for t in range(40)))
    data, store = [tmp_path / "a.csv", "level", "--steps", 3, "--horizon", 2], tmp_path / "store"
    trained = errors(run("train.py", *data, "--hidden", 2, "--updates", 60, "--store", store))
    expected = torch.jit.load(store / "forecast-torchscript/1/model.pt")(torch.tensor([[2.0, 4, 6]]))["forecast"]
    with serve(store) as server:
        for name in ("forecast", "forecast-torchscript"):
            reply = server.http.post("/v1/predict", json={"model": name, "inputs": {"history": [[2, 4, 6]]}}).json()
            np.testing.assert_allclose(reply["outputs"]["forecast"], expected.detach(), atol=1e-5)
            assert server.http.get(f"/v1/models/{name}").json()["warnings"] == []
        served = errors(run("plot.py", *data, "--url", server.url, "--output", tmp_path / "a.png"))
    assert expected.shape == (1, 2) and (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert served == pytest.approx(trained, abs=1e-3) and served[0] < served[1] == 3


def test_it_beats_repeating_the_last_value_on_weekly_co2(tmp_path, shared_data):
    model, last_value = errors(
        run("train.py", shared_data / "data/co2_weekly.csv", "co2", "--updates", 100, "--store", tmp_path)
    )
    assert model < 0.8 * last_value
