import datetime
import zoneinfo

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import relative_error, swinging_spot

import kkljax as kk


def test_epoch_times_keep_their_differences():
    y = kk.Signal.from_times(np.zeros(4), 1.8e9 + np.array([0, 0.01, 0.03, 0.04]))
    np.testing.assert_allclose(jax.jit(lambda y: y.dt)(y), [0.01, 0.02, 0.01], rtol=1e-4)


@pytest.mark.parametrize("dt", [0.5, np.linspace(0.1, 1, 9)])
def test_a_slice_keeps_its_clock(dt):
    y = kk.Signal(np.arange(10), dt)
    np.testing.assert_array_equal(y[2:9:3].values, [2, 5, 8])
    np.testing.assert_allclose(y[2:9:3].times, y.times[2:9:3])


def test_pictures_are_flattened(rng):
    frames = rng.random((5, 2, 3, 4))
    y = kk.Signal(frames, 1)
    assert y.frame_shape == (2, 3, 4)
    np.testing.assert_array_equal(y.values, frames.reshape(5, 24))


@pytest.mark.parametrize("times", [[0, 1, 1], [0, 2, 1], [0, np.nan, 2], np.uint8([0, 2, 1])])
def test_times_must_increase(times):
    with pytest.raises(ValueError, match="must increase"):
        kk.Signal.from_times(np.zeros(3), times)


@pytest.mark.parametrize(
    ("values", "dt", "message"),
    [
        (np.zeros(3), None, "dt is missing"),
        (np.zeros(3), 0, "positive"),
        (np.zeros(3), np.ones(3), "from_times"),
        (np.zeros((3, 2, 2)), 1, "shape"),
        (np.zeros((0, 2)), 1, "empty"),
        (np.zeros(3, complex), 1, "real numbers"),
        (["a", "b"], 1, "real numbers"),
    ],
)
def test_bad_signals(values, dt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.Signal(values, dt)


def test_every_form_of_array_gives_the_same_results(tmp_path):
    frames = swinging_spot(100, (2, 4))[0]
    rows = frames.reshape(100, -1)
    rows.tofile(tmp_path / "rows")
    table = pd.DataFrame(rows)
    forms = [
        frames,
        rows.tolist(),
        rows.astype(">i2"),
        rows.astype(">f8"),
        np.memmap(tmp_path / "rows", np.uint8, "r", shape=rows.shape),
        table,
        table.convert_dtypes(),
        table.astype({0: "Int64", 1: "Float32", 2: float, 3: object}),
    ]

    def results(y):
        return kk.lift(y, [-1.0, -5.0], np.eye(2, 24)), kk.fit_observer(y, 2)(y)

    clean = results(kk.Signal(rows.astype(float), np.full(99, 0.04)))
    times = pd.date_range("2026-01-01", periods=100, freq="40ms")
    for form in forms:
        for result, truth in zip(results(kk.Signal.from_times(form, times)), clean, strict=True):
            assert relative_error(result, truth) < 1e-3


def test_tables_keep_their_numbers_and_their_holes():
    table = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [True, False], "c": [0.1, 2]})
    np.testing.assert_array_equal(kk.Signal(table, 1).values, [[1, 1, 0.1], [np.nan, 0, 2]])
    np.testing.assert_array_equal(kk.Signal(table.a, 1).values, [1, np.nan])
    for other in ["1", "2"], pd.date_range("2026", periods=2):
        with pytest.raises(TypeError, match="numeric columns"):
            kk.Signal(table.assign(d=other), 1)
    with pytest.raises(ValueError, match="unequal length"):
        kk.Signal([[1, 2], [3]], 1)


def test_large_integers_do_not_wrap():
    z = kk.lift(kk.Signal([2**40, 2**40], 1), [-1.0], [[1.0]])
    np.testing.assert_allclose(z, 2.0**40, rtol=1e-6)


ELAPSED = np.array([0, 1, 1000, 2_000_000_000], "m8[ns]")
# Berlin's clocks go forward within these two seconds.
DATES = pd.DatetimeIndex(np.datetime64("2026-03-29T00:59:59") + ELAPSED)
BERLIN = DATES.tz_localize("UTC").tz_convert("Europe/Berlin")


@pytest.mark.parametrize(
    "times", [DATES, DATES.to_numpy(), pd.Series(DATES), BERLIN, pd.Series(BERLIN), list(BERLIN)]
)
def test_dates_lose_no_accuracy(times):
    y = kk.Signal.from_times(np.zeros(4), times)
    np.testing.assert_allclose(y.dt, [1e-9, 999e-9, 1.999999], rtol=1e-15)
    assert y.start == datetime.datetime(2026, 3, 29, 0, 59, 59, tzinfo=datetime.UTC).timestamp()


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (pd.TimedeltaIndex(ELAPSED[1:3]), 999e-9),
        (np.array([1, 3], ">m8[ms]"), 0.002),
        (np.array(["2026-02", "2026-03"], "M8[M]"), 28 * 86400),
        (pd.Series([1, 3], dtype="Int64"), 2),
        (
            [
                datetime.datetime(2026, 3, 29, hour, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
                for hour in (1, 3)
            ],
            3600,
        ),
    ],
)
def test_other_clocks(times, dt):
    np.testing.assert_allclose(kk.Signal.from_times([0, 0], times).dt, [dt], rtol=1e-15)


@pytest.mark.parametrize(
    ("dt", "seconds"),
    [
        (np.timedelta64(40, "ms"), 0.04),
        (datetime.timedelta(milliseconds=40), 0.04),
        (pd.Timedelta(1001, "ns"), 1001e-9),
        (pd.to_timedelta([1, 2], "ms"), [0.001, 0.002]),
    ],
)
def test_timedeltas_as_dt(dt, seconds):
    np.testing.assert_allclose(kk.Signal(np.zeros(3), dt).dt, seconds, rtol=1e-15)


def test_bad_dates():
    for dates in DATES, BERLIN:
        with pytest.raises(ValueError, match="must increase"):
            kk.Signal.from_times(np.zeros(5), dates.insert(2, pd.NaT))
    with pytest.raises(TypeError, match="dt must hold"):
        kk.Signal(np.zeros(5), DATES)
