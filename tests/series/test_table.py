"""Reading series from files, and scoring a backtest."""

import numpy as np
import pandas as pd
import pytest

from seqserve.contracts.forecasts import Forecast, ForecastFileRequest
from seqserve.errors import InvalidRequest
from seqserve.series import backtest, table
from seqserve.series.history import History


def read(path, text=None, **options):
    if text is not None:
        path.write_bytes(text.encode())
    return table.read(path, ForecastFileRequest(file=b"", name=path.name, **options)).histories


@pytest.mark.parametrize(
    "text",
    [
        "week,sales\n1,1200.5\n2,\n3,-7\n",
        'Sales\r\n\r\nweek,  SALES ,\r\n,EUR/m2\r\n1,"1,200.50",\r\n2,n/a,\r\n\r\n3,(7),\r\nTotal,1193.5,\r\n,,',
        "sep=;\nweek;sales\n1;1.200,5 €\n2;#N/A\n3;−7\n",
        "sales\tweek\r1\xa0200,5\t1\r-\t2\r-7\t3\rSource: the shop\r",
        "date,sales\n2024-03-01,-7\n2024-02-01,NaN\n2024-01-01,1.2005e3\n",
        "date;sales\n02.01.2024;-7\n01.01.2024;\n31.12.2023;1200,5\n",
        "year,month,sales\n2023,12,1200.5\n2024,1,\n2024,2,-7\n",
        "day,hour,sales\n2024-01-01,23:00,1200.5\n2024-01-02,00:00,\n2024-01-02,01:00,-7\n",
        "sales\n1200,5\nn/a\n-7\n\n",
        "week,sales\n0,\n1,1200.5\n2\nweek,sales\n3,-7\n4,\n",
    ],
)
@pytest.mark.parametrize("column", ["sales", None])
def test_a_column_is_read_as_people_save_it(tmp_path, text, column):
    [series] = read(tmp_path / "a.csv", text, column=column)
    np.testing.assert_array_equal(series.last(9), [1200.5, np.nan, -7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("week;sales\n1;1.200\n2;900\n", "Line 2 has '1.200', which is 1.2 or 1200"),
        ("week,sales\n1,12\n2,about 13\n", "Line 3 has 'about 13'"),
        ("week,sales\n1,12\n2,13\n3,12,5\n", "Line 4 .* more cells"),
        ("week,cost\n1,2\n", "no column 'sales'; the columns are 'week', 'cost'"),
        ("date,sales\n2024-01-01,1\n,2\n2024-01-03,3\n", "Line 3 has ''"),
        ("date,shop,sales\n2024-01-01,a,1\n2024-01-01,b,2\n", "duplicate.*--by"),
        ("sales\n1\n\n2\n", "Line 3 is empty"),
        ("week,sales\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InvalidRequest, match=message):
        read(tmp_path / "a.csv", text, column="sales")


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    [series] = read(tmp_path / "a.csv", "2024-01-01;1.200\n2024-01-02;900\n", decimal=",")
    assert series.values.tolist() == [1200, 900]


def test_parquet_has_many_series_and_their_time_zone(tmp_path):
    times = pd.date_range("2024-03-30 23:00", periods=3, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"shop": ["a", "b"] * 3, "at": times.repeat(2), "sales": [1.234, 2, 3, None, 5, 6]})
    frame.to_parquet(tmp_path / "a.parquet")
    first, second = read(tmp_path / "a.parquet", by="shop")
    assert (first.name, first.values.tolist(), second.positions.tolist()) == ("a", [1.234, 3, 5], [0, 2])
    assert first.labels(3, 4) == ["2024-03-31T03:00:00+02:00"]


def test_a_backtest_compares_with_the_last_season_on_the_values_that_are_present():
    series = History.of("a", "a", np.array([1, 10, 2, 20, 4, np.nan, 7]))
    pasts = backtest.origins(series, 3, 1)
    forecast = Forecast(values=[5, 99, 7], quantiles={"0.1": [5, 0, 0], "0.9": [9, 9, 9]})
    assert pasts[0].last(9).tolist() == [1, 10, 2, 20]
    assert backtest.score(series, pasts, [forecast], 2) == (2, 0.5, 3.5, 2, 0.5)
