"""The playground's forecasts and summaries, in headless Chromium."""

import onnx.parser
import pytest

from tests.support import checkpoints
from tests.support.server import serve, wait_for
from tests.text.test_playground import tab  # noqa: F401

pytestmark = pytest.mark.deployment
# It forecasts the history again, with a band of 1 on each side.
BAND = """<ir_version: 9, opset_import: ["" : 18]> band (float[n, 3, 1] x) => (float[n, 3, 3] y)
<float[3] spread = {-1, 0, 1}> { y = Add(x, spread) }"""


def test_a_table_is_drawn_with_its_band_and_a_text_is_summarised(tab, tmp_path):  # noqa: F811
    store = tmp_path / "store"
    (store / "band/1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(BAND), store / "band/1/model.onnx")
    (store / "band/model.yaml").write_text("forecast: {context: 3, quantiles: [0.1, 0.5, 0.9]}")
    checkpoints.add_model(store, "bart")
    (tmp_path / "a.csv").write_text("month;=<b>sales\n2024-01;1,5\n2024-02;4\n2024-03;2\n")
    with serve(store) as server:
        tab.browser.get(server.url)
        wait_for(lambda: "Forecast" in tab.text("task"), "the tasks", 20)
        tab.choose("task", "Forecast")
        tab.drop(tmp_path / "a.csv")
        assert tab.result().startswith("=<b>sales") and tab.text("notice") == ""
        assert len(tab.all("#output polygon")[0].get_attribute("points").split()) == 6
        header, first, *_ = tab.download("a.forecast.csv").read_text().splitlines()
        assert (header, first) == ("series,time,forecast,q0.1,q0.5,q0.9", '"\'=<b>sales",2024-04-01,1.5,0.5,1.5,2.5')
        tab.choose("task", "Summarise")
        tab.paste("input", checkpoints.SENTENCES[2])
        [summary] = server.http.post("/v1/summarize", json={"text": checkpoints.SENTENCES[2]}).json()["summaries"]
        assert tab.run() == summary["text"] != ""
