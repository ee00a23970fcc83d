"""The order, the times and the validation of a sequence of snapshot files."""

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import chronotope as ct
from chronotope.cli.commands import app

Y, X = np.mgrid[:3, :4].reshape(2, -1)


def write_frames(directory, names):
    """Write an image for each of `names`, whose first pixel is its index, and return their pattern."""
    for index, name in enumerate(names):
        iio.imwrite(directory / f"cam2_{name}.png", np.arange(index, index + 6, dtype=np.uint8).reshape(2, 3))
    return directory / "*.png"


def write_tables(directory, snapshots, **options):
    for index, columns in enumerate(snapshots):
        pd.DataFrame({"x": X, "y": Y} | columns).to_csv(directory / f"s{index}.csv", index=False, **options)
    return directory / "*.csv"


@pytest.mark.parametrize(
    ("date_format", "start", "frequency"),
    [
        ("%d.%m.%Y", "2019-03-29", "D"),
        ("%m-%d-%Y", "2019-12-29", "D"),
        ("%d%m%Y", "2019-10-01", "MS"),
        ("%d%b%Y", "2019-03-20", "7D"),
        ("%B_%Y", "2019-10-01", "MS"),
        ("%Y_%m", "2019-10-01", "MS"),
        ("%Y%j", "2020-12-29", "D"),
        ("%Y%m%dT%H", "2019-03-29", "6h"),
        ("%Y-%m-%d_%H%M", "2019-03-29 10:20", "20min"),
        ("%Y%m%d_%H%M%S_%f", "2019-03-29 23:59:59", "400ms"),
    ],
)
def test_dates_in_names_give_the_order_and_the_times(tmp_path, date_format, start, frequency):
    dates = pd.date_range(start, periods=6, freq=frequency)
    data = ct.read(write_frames(tmp_path, dates.strftime(date_format)))
    assert_array_equal(data[:, 0, 0], range(6))
    assert_array_equal(data["time"], dates)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["095920", "095940", "100000", "100020"], [35960, 35980, 36000, 36020]),
        (["000000", "000050", "000100", "000150"], [0, 1, 2, 3]),
        (["20190329_0001", "20190329_0002", "20190329_0003", "20190329_0005"], [0, 1, 2, 4]),
        (["095958_001", "095958_002", "095958_003", "095959_004"], [0, 1, 2, 3]),
        (["0p125", "0p25", "0p375", "0p5"], [0.125, 0.25, 0.375, 0.5]),
        (["t0.25_it7", "t0.5_it9", "t0.75_it30", "t1_it31"], [0.25, 0.5, 0.75, 1]),
        (["ts_0_t_0.000", "ts_1_t_60.000", "ts_2_t_180.000", "ts_3_t_420.000"], [0, 60, 180, 420]),
        (["0.1", "0.2", "0.7", "1.5"], [0.1, 0.2, 0.7, 1.5]),
        (["t-01", "t-02", "t-03", "t-04"], [0, 1, 2, 3]),
        (["1_fa3", "2_0bc", "3_77d", "4_e1e"], [0, 1, 2, 3]),
        (["jan", "feb", "mar", "apr"], [0, 1, 2, 3]),
        (["9998", "9999", "0001", "0002"], [0, 1, 2, 3]),
        (["997", "998", "000", "001"], [0, 1, 3, 4]),
        (["65532", "65534", "00000", "00002"], [0, 1, 2, 3]),
        (["0001", "0002", "0003", "9000"], [0, 1, 2, 8999]),
        (["1", "2", "3", "999"], [0, 1, 2, 998]),
        (["235940", "235950", "000000", "000010"], [86380, 86390, 86400, 86410]),
        (["nov", "dec", "jan", "feb"], [0, 1, 2, 3]),
        (["aa", "ab", "ac", "ba"], [0, 1, 2, 3]),
        (["take1_1", "take1_2", "take2_3", "take2_4"], [0, 1, 2, 3]),
        (["take1_1", "take1_2", "take2_1", "take2_2"], [0, 1, 3, 4]),
    ],
)
def test_counters_and_times_of_day_give_the_order_and_the_times(tmp_path, names, expected):
    data = ct.read(write_frames(tmp_path, names))
    assert_array_equal(data[:, 0, 0], range(4))
    assert_array_equal(data["time"], expected)


@pytest.mark.parametrize("stray_name", ["background", "2_old", "2 - Copy"])
def test_stray_file_is_rejected(tmp_path, stray_name):
    with pytest.raises(ct.ChronotopeError, match=f"{stray_name}.png is not named like"):
        ct.read(write_frames(tmp_path, [1, 2, 3, stray_name]))


def test_interleaved_sequences_are_rejected(tmp_path):
    with pytest.raises(ct.ChronotopeError, match="not one sequence"):
        ct.read(write_frames(tmp_path, ["1L", "1R", "2L", "2R"]), step=1)


def test_mixed_bit_depths_are_rejected(tmp_path):
    iio.imwrite(tmp_path / "cam2_3.png", np.ones((2, 3), np.uint16))
    with pytest.raises(ct.ChronotopeError, match=r"cam2_3\.png has values of type uint16"):
        ct.read(write_frames(tmp_path, [1, 2]))


def test_directory_error_suggests_a_pattern(tmp_path):
    write_frames(tmp_path, [1, 2])
    with pytest.raises(ct.ChronotopeError, match="give a pattern"):
        ct.read(tmp_path)


def test_error_in_a_later_file_names_it(tmp_path):
    pattern = write_tables(tmp_path, [{"u": X}, {"u": Y}])
    with (tmp_path / "s1.csv").open("a") as file:
        file.write("1,2,3,4,5\n1,2,3\n")
    with pytest.raises(ct.ChronotopeError, match=r"s1\.csv"):
        ct.read(pattern)


@pytest.mark.parametrize("masked_value", [0, 1])
def test_only_a_mask_that_marks_zero_vectors_is_applied(tmp_path, masked_value):
    is_masked = np.eye(3, 12, dtype=bool)
    values = np.random.default_rng(0).normal(size=(3, 12)) * ~is_masked
    masks = np.where(is_masked, masked_value, 1 - masked_value)
    snapshots = [{"u": u, "v": 2 * u, "mask": mask} for u, mask in zip(values, masks, strict=True)]
    data = ct.read(write_tables(tmp_path, snapshots))
    assert_allclose(data["u"].values.reshape(3, 12), np.where(is_masked & bool(masked_value), np.nan, values))


def test_step_numbers_and_quality_columns_are_omitted(tmp_path):
    snapshots = [{"iteration": step, "u": step * X, "Uncertainty Vx [m/s]": step * Y} for step in range(3)]
    pattern = write_tables(tmp_path, snapshots)
    assert ct.read(pattern).name == "u"
    assert list(ct.read(pattern, ["u", "iteration"])) == ["u", "iteration"]


def test_unnamed_columns_beyond_a_vector_need_a_choice(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 3, 12))
    pattern = write_tables(tmp_path, [dict(zip("uvs", rows, strict=True)) for rows in values], header=False)
    with pytest.raises(ct.ChronotopeError, match="variable="):
        ct.read(pattern)
    assert_allclose(ct.read(pattern, "column_[23]")["column_3"], values[:, 1].reshape(3, 3, 4))


def test_unquoted_pattern_error_suggests_quotes(tmp_path):
    paths = sorted(tmp_path.glob(write_frames(tmp_path, range(3)).name))
    result = CliRunner().invoke(app, ["decompose", *map(str, paths)])
    assert result.exit_code == 2
    assert "put it in quotes" in result.output


def test_collection_error_suggests_a_pattern(tmp_path):
    (tmp_path / "flow.pvd").write_text('<VTKFile type="Collection"/>')
    with pytest.raises(ct.ChronotopeError, match="Give a pattern"):
        ct.read(tmp_path / "flow.pvd")
