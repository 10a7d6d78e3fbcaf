"""Conversions to polars columns, and between text columns and integer codes."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ..core.matrices import compute_offsets
from ..core.types import Bools, Floats, Ints
from ..data.frames import Frame, Series, get_column_names
from ..data.names import RaggedCodes, to_nfc

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped]


def to_polars_frame(frame: Frame, argument_name: str) -> pl.DataFrame:
    """Convert a data frame of any library to polars, with string column names."""
    names, native = get_column_names(frame, argument_name), frame.to_native()
    if isinstance(native, pl.DataFrame):
        new_names = dict(zip(native.columns, names, strict=True))
        return native if native.columns == names else native.rename(new_names)
    columns = _convert_numeric_columns(native, names) if frame.implementation.is_pandas() else {}
    for index, name in enumerate(frame.columns):
        if index not in columns:
            columns[index] = _to_polars_column(frame.get_column(name), names[index])
    return pl.DataFrame([columns[index] for index in range(len(names))])


def _convert_numeric_columns(frame: "pd.DataFrame", names: list[str]) -> dict[int, pl.Series]:
    """Convert the columns of each NumPy number type together, which is far faster than singly."""
    groups: dict[object, list[int]] = {}
    for index, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
            groups.setdefault(dtype, []).append(index)
    columns: dict[int, pl.Series] = {}
    for indices in groups.values():
        block = (frame if len(indices) == len(names) else frame.take(indices, axis=1)).to_numpy()
        has_nan = np.isnan(block.sum(axis=0)).tolist()
        for index, values, nan_to_null in zip(
            indices, np.asfortranarray(block).T, has_nan, strict=True
        ):
            columns[index] = pl.Series(names[index], values, nan_to_null=nan_to_null)
    return columns


def _to_polars_column(column: Series, name: str) -> pl.Series:
    # Convert through NumPy, because polars' own conversion from pandas requires pyarrow.
    if str(getattr(native := column.to_native(), "dtype", "")).startswith("period["):
        return pl.Series(name, native.dt.to_timestamp().to_numpy("M8[us]"))  # type: ignore[attr-defined]
    values, is_category = column.to_numpy(), str(column.dtype).startswith(("Categorical", "Enum"))
    if values.dtype.kind in "Mm":  # polars supports only some time units
        values = values.astype(f"{values.dtype.kind}8[us]")
    if values.dtype.kind in "fiubMm" and not is_category:
        return pl.Series(name, values, nan_to_null=True)
    is_null = column.is_null().to_numpy()
    cells = np.where(is_null, np.array(None), values).tolist()
    if is_null.any():  # polars infers no list type from arrays mixed with None
        cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    with suppress(TypeError, pl.exceptions.PolarsError):
        if (series := pl.Series(name, cells)).dtype != pl.Object:
            return series.cast(pl.String).cast(pl.Categorical) if is_category else series
    return pl.Series(name, [cell if cell is None else str(cell) for cell in cells], pl.String)


def find_unique_rows(frame: pl.DataFrame) -> tuple[Ints, Ints]:
    """Return the index of each unique row's first occurrence, and each row's unique-row code."""
    indexed_frame = frame.with_row_index(" row")
    indices = indexed_frame.select(pl.first(" row").over(frame.columns)).to_series().to_numpy()
    is_first = indices == np.arange(len(indices), dtype=indices.dtype)
    return np.flatnonzero(is_first), (np.cumsum(is_first, dtype=np.uint32) - np.uint32(1))[indices]


def factorize_strings(strings: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the unique strings in order of first occurrence, and the code of each element."""
    uniques = strings.unique(maintain_order=True)
    return uniques, strings.cast(pl.Enum(uniques)).to_physical().cast(pl.UInt32).to_numpy()


def _encode_rows(lengths: Ints, names: pl.Series) -> RaggedCodes:
    """Encode the concatenated `names` as rows with the specified `lengths`."""
    uniques, codes = factorize_strings(names)
    return RaggedCodes(uniques.to_list(), compute_offsets(lengths), codes)


def split_names(cells: pl.Series, separator: str = "_") -> RaggedCodes:
    """Split each cell into stripped, NFC-normalized names. Empty names are dropped."""
    lists = cells.fill_null("").str.split(separator)
    rows = _encode_rows(lists.list.len().to_numpy(), lists.explode().cast(pl.String))
    return rows.replace_names([to_nfc(name.strip()) for name in rows.names])


def join_names(rows: RaggedCodes, separator: str = "_") -> pl.Series:
    """Join the names of each row into one string."""
    names = pl.Series(rows.names, dtype=pl.String).gather(rows.codes)
    if (rows.lengths == 1).all():
        return names
    frame = pl.DataFrame({"row": pl.Series(rows.row_indices).set_sorted(), "name": names})
    strings = frame.group_by("row", maintain_order=True).agg(pl.col("name").str.join(separator))
    result = pl.repeat("", len(rows), eager=True)
    return result.scatter(strings["row"], strings["name"]) if len(strings) else result


def to_nullable_series(values: Floats | Ints, is_known: Bools | None = None) -> pl.Series:
    """Return a column that is null where `values` is NaN or `is_known` is false."""
    column = pl.Series(values, nan_to_null=True)
    if is_known is None or is_known.all():
        return column
    return column.scatter(np.flatnonzero(~is_known), None)
