"""Frames that are converted in blocks give the same inputs as their plain arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from associator import DataWarning
from associator.data.frames import to_narwhals_frame
from associator.io.columns import to_polars_frame
from associator.io.tables import ReadOptions, sources
from associator.tabular.frames import FrameInputs
from associator.tabular.stream_steps import create_steps, update_steps


def test_pandas_columns_keep_their_order_types_and_missing_values():
    columns = {
        "a": [1.5, np.nan],
        "b": [2**60 + 1, 3],
        "c": ["x", None],
        "d": [np.inf, -np.inf],
        "e": np.array([0.5, 2], np.float32),
        "f": [True, False],
        "g": [7, 8],
    }
    frame = to_polars_frame(to_narwhals_frame(pd.DataFrame(columns), "X"), "X")
    assert frame.rows() == [
        (1.5, 2**60 + 1, "x", np.inf, 0.5, True, 7),
        (None, 3, None, -np.inf, 2.0, False, 8),
    ]
    assert frame.columns == [*columns]
    assert frame["e"].dtype == pl.Float32


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.filterwarnings("ignore::associator.DataWarning")
def test_vectors_labels_and_missing_numbers_are_encoded_in_column_order(dtype):
    rng = np.random.default_rng(0)
    vectors, codes = (100 * rng.normal(size=(9000, 70))).astype(dtype), rng.integers(3, size=9000)
    numbers = np.where(np.arange(9000) % 7, rng.normal(size=9000), np.nan)
    frame = pl.DataFrame({"k": np.array(["a", "b", "c"])[codes], "e": vectors, "n": numbers})
    filled_numbers = np.nan_to_num(numbers, nan=np.nanmean(numbers))
    expected = np.column_stack([np.eye(3)[codes], vectors, filled_numbers, np.isnan(numbers)])
    np.testing.assert_allclose(FrameInputs.fit(frame, None, None, False)[1], expected, atol=1e-15)
    np.testing.assert_array_equal(FrameInputs.fit(frame.select("e"), None, None, False)[1], vectors)


def test_parquet_vectors_are_read_once_and_in_order(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 9)
    vectors = np.arange(330.0).reshape(110, 3)
    pl.DataFrame({"e": vectors}).write_parquet("vectors.parquet")
    chunks = [*sources.ParquetSource("vectors.parquet", ReadOptions(), True).read_chunks(())]
    np.testing.assert_array_equal(np.vstack([chunk.cells.to_numpy() for chunk in chunks]), vectors)
    assert np.concatenate([chunk.row_numbers for chunk in chunks]).tolist() == [*range(1, 111)]


def test_largest_steps_do_not_depend_on_the_batches():
    x, steps = np.random.default_rng(0).normal(size=(500, 4)), create_steps(np.zeros(4))
    for batch in np.array_split(x, 40):
        steps = update_steps(steps, batch, np.zeros(0, int))
    expected = np.sort(np.abs(np.diff(x, axis=0)), axis=0)[1 - len(steps) :]
    np.testing.assert_array_equal(steps, np.vstack([x[-1], expected]))


@pytest.mark.parametrize("missing_value", [None, np.nan])
@pytest.mark.parametrize("missing_row", [0, 5])
def test_a_missing_vector_among_arrays_is_imputed(missing_value, missing_row):
    vectors = np.random.default_rng(0).normal(size=(20, 3))
    is_missing = np.arange(20) == missing_row
    cells = [missing_value if is_missing[row] else vector for row, vector in enumerate(vectors)]
    with pytest.warns(DataWarning, match="Filled 3 missing"):
        x = FrameInputs.fit(pd.DataFrame({"e": pd.Series(cells)}), None, None, False)[1]
    expected = np.where(is_missing[:, None], vectors[~is_missing].mean(axis=0), vectors)
    np.testing.assert_allclose(x[:, ::2], expected)
    np.testing.assert_array_equal(x[:, 1], is_missing)
