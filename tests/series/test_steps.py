"""Finding the step of timestamps. pandas gives the expected ones."""

import random

import numpy as np
import pandas as pd
import pytest

from seqserve.errors import InvalidRequest
from seqserve.series import dates
from seqserve.series.history import History
from seqserve.series.steps import Step


def history(texts, step=None, zone=None, order=None):
    times = dates.parse(texts, lambda at: f"Line {at}", order)
    values = np.arange(len(texts), dtype=float)
    return History.of("a", "Series 0", values, times, step and Step.parse(step), dates.zone_of(zone))


def future(texts, count=2, **options):
    found = history(texts, **options)
    return found.labels(found.end, found.end + count)


@pytest.mark.parametrize(
    ("frequency", "zone", "step", "season"),
    [
        ("D", None, "1 day", 7),
        ("B", None, "1 business day", 5),
        (pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu Fri"), None, "1 business day", 6),
        ("W-SAT", None, "1 week", 52),
        ("28D", None, "4 weeks", 13),
        ("MS", None, "1 month", 12),
        ("ME", None, "1 month", 12),
        ("BME", None, "1 month", 12),
        ("BMS", None, "1 month", 12),
        ("QE", None, "1 quarter", 4),
        ("YS", None, "1 year", 1),
        ("15min", None, "15 minutes", 96),
        ("h", "Europe/Berlin", "1 hour", 24),
        ("6h", "Europe/Berlin", "6 hours", 4),
        ("D", "Europe/Berlin", "1 day", 7),
    ],
)
@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-25 08:00"])  # the clock changes in the past or the future
def test_the_step_is_found_in_any_order_and_missing_steps_are_gaps(frequency, zone, step, season, start):
    times = pd.date_range(start, periods=70, freq=frequency, tz=zone)
    kept = [at for at in range(40) if at not in (7, 20, 21)]
    random.Random(0).shuffle(kept)
    found = history([times[at].isoformat() for at in kept], zone=zone)
    assert (str(found.timeline.step), found.timeline.season) == (step, season)
    assert [pd.Timestamp(each) for each in found.labels(found.end, found.end + 30)] == list(times[40:])
    np.testing.assert_array_equal(found.last(99), [kept.index(at) if at in kept else np.nan for at in range(40)])
    assert "3 of its 40 steps" in found.warnings[0]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2024-01-04", "2024-01-05", "2024-01-08"], ["2024-01-09", "2024-01-10"]),
        (["2024-01-03", "2024-01-04", "2024-01-05"], ["2024-01-06", "2024-01-07"]),
        (["2023-11-30", "2023-12-30", "2024-01-30"], ["2024-02-29", "2024-03-30"]),
        (["19991225", "20000101"], ["2000-01-08", "2000-01-15"]),
        (["202311", "202312"], ["2024-01-01", "2024-02-01"]),
        (["2023-11", "2023-12"], ["2024-01-01", "2024-02-01"]),
        (["Nov-99", "Dec-99"], ["2000-01-01", "2000-02-01"]),
        (["2023Q3", "Q4 2023"], ["2024-01-01", "2024-04-01"]),
        (["2021", "2022"], ["2023", "2024"]),
        (["12/01/58", "13/01/58"], ["1958-01-14", "1958-01-15"]),
        (["01/12/2024", "01/13/2024"], ["2024-01-14", "2024-01-15"]),
        (["01.02.2024", "01.03.2024"], ["2024-04-01", "2024-05-01"]),
        (["5 Jan 2024 11:00 PM", "January 6, 2024 0:00"], ["2024-01-06T01:00:00", "2024-01-06T02:00:00"]),
        (
            ["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"],
            ["2024-03-31T04:00:00+02:00", "2024-03-31T05:00:00+02:00"],
        ),
    ],
)
def test_dates_are_read_as_people_write_them(texts, expected):
    assert future(texts) == expected


def test_options_settle_what_the_timestamps_leave_open():
    repeated = [f"2024-10-27 0{hour}:00" for hour in (1, 2, 2, 3)]
    assert future(repeated, 1, zone="Europe/Berlin") == ["2024-10-27T04:00:00+01:00"]
    assert future(["01/02/2024", "01/03/2024"], 1, order="mdy") == ["2024-01-04"]
    assert future(["2024-01-05"], 1, step="business day") == ["2024-01-08"]
    assert future(["2024-01-01", "2024-01-03", "2024-01-05", "2024-01-06"], 1, step="1 day") == ["2024-01-07"]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-01"], "duplicate timestamps: 2024-01-01"),
        (["2024-10-27 01:00", "2024-10-27 02:00", "2024-10-27 02:00"], "If the clock went back"),
        (["2024-01-01", "2024-01-08", "2024-01-15", "2024-01-23"], "uneven.* 1 week, but 2024-01-23 is 8 days after"),
        ([f"2024-01-{day:02}" for day in (1, 2, 5, 11, 13, 17, 28)], "uneven"),
        (["2024-01-01T00:00", "2024-01-01T01:00", "2024-01-01T02:00", "2024-01-01T02:30"], "uneven"),
        (["2024-01-01"], "takes two"),
        (["2024-01-01T00:00Z", "2024-01-01T01:00"], "others without"),
        (["01/02/2024", "01/03/2024"], "the day or the month may be first"),
        (["13/02/2024", "02/14/2024"], "Line 1 has '02/14/2024', but the day is first"),
        (["2024-01-01", "soon"], "Line 1 has 'soon'"),
        (["Jan 5", "Jan 6"], "not a date with a year"),
        (["9999-12-30", "9999-12-31"], "after the year 9999"),
    ],
)
def test_a_message_names_the_cause(texts, cause):
    with pytest.raises(InvalidRequest, match=cause):
        future(texts)
