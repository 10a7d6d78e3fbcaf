"""Cell parsing, vectorized across columns so that wide tables have no per-column overhead."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ...core.errors import DataError, truncate_repr
from ...core.types import Bools, Floats, Ints, PathLike
from ...data.names import to_nfc
from ..columns import factorize_strings

AMBIGUOUS_NUMBER = r"[+−-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # decimal mark or thousands separator
ZERO_PADDED = r"0[0-9]+"  # a zero-padded code, such as 007
SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
# Missing-value markers in a numeric column.
MISSING_MARKER = (
    rf"(?i)^(|n/?a|n\.[ad]\.|[+-]?nan|nat|<na>|null|none|missing|{SHEET_ERROR}|[-–—?.*]+)$"
)
_SYMBOL = r"(\p{Sc}|[%‰()<>~]|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|kr\.?|zł)"
_DIGITS = r"[+−-]?[0-9.,][0-9.,'’\s]*"
# A number with a unit, a currency symbol or parentheses.
NUMBER_WITH_UNIT = (
    rf"^([+−-]?({_SYMBOL}\s*)+{_DIGITS}{_SYMBOL}*|{_DIGITS}({_SYMBOL}+|-)|"
    r"-?[0-9]+([.,][0-9]+\s*|\s+)°?\pL+[23²³]?(/\pL+)?)$"
)
_ITEM = r"""(?:'[^']*'|"[^"]*")"""
# A list serialized as text by Python, NumPy, JSON, R or Spark.
LIST_LITERAL = rf"^(?:(?:\[|c\()\s*{_ITEM}|[({{]{_ITEM},|\[[^\[\]]*, ).*[\])}}]$|^\{{{_ITEM}\}}$"
_LIST_SAMPLE_ROWS = 1000
_MIN_LIST_FRACTION = 0.2  # R writes a one-element list without brackets
_INTEGER_AS_FLOAT = re.compile(r"([+-]?\d+)[.,](?:00?|0{4,})")
_SHEET_ERROR = re.compile(SHEET_ERROR)
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class TableChunk(NamedTuple):
    """A chunk of rows whose columns are numeric or text."""

    row_numbers: Ints  # the number of each row in the file
    cells: pl.DataFrame
    ragged_rows: Sequence[list[str]] = ()  # rows of another length, if the format collects them
    assumes_points: bool = False  # whether cells such as 1.200 are already parsed as decimals

    def get_text_columns(self) -> set[str]:
        dtypes = zip(self.cells.columns, self.cells.dtypes, strict=True)
        return {name for name, dtype in dtypes if isinstance(dtype, pl.String)}

    def filter_rows(self, mask: Bools) -> Self:
        return self._replace(row_numbers=self.row_numbers[mask], cells=self.cells.filter(mask))

    def _stack_columns(self, names: list[str]) -> pl.Series:
        columns = [self.cells.get_column(name).cast(pl.String) for name in names]
        return pl.concat(columns, rechunk=True) if columns else pl.Series(dtype=pl.String)

    def get_text(self, names: list[str]) -> pl.Series:
        """Return the columns `names` concatenated and stripped, with "" for an empty cell."""
        return self._stack_columns(names).str.strip_chars().fill_null("")

    def encode_levels(self, names: list[str]) -> tuple[list[str], Ints]:
        """Return the labels in the columns `names`, and each cell's code as (columns, rows)."""
        labels, codes = factorize_strings(self._stack_columns(names).fill_null(""))
        shape = len(names), len(self.row_numbers)
        return [*map(normalize_level, labels.to_list())], codes.reshape(shape)

    def reshape_mask(self, mask: pl.Series) -> Bools:
        """Reshape a mask over concatenated columns to (columns, rows)."""
        return mask.to_numpy().reshape(-1, len(self.row_numbers))


def unstack_columns(cells: pl.Series, names: list[str]) -> list[pl.Series]:
    row_count = len(cells) // max(len(names), 1)
    return [cells.slice(i * row_count, row_count).alias(name) for i, name in enumerate(names)]


def find_list_literal(cells: pl.Series) -> int | None:
    """Return the index of the first list literal, or None if list literals are rare."""
    cells = cells[:_LIST_SAMPLE_ROWS].cast(pl.String).str.strip_chars()
    indices = cells.str.contains(f"(?s){LIST_LITERAL}").arg_true()
    is_column_of_lists = len(indices) >= max(1, _MIN_LIST_FRACTION * int((cells != "").sum()))
    return int(indices[0]) if is_column_of_lists else None


def require_no_lists(path: PathLike, words: list[str], features: pl.DataFrame) -> None:
    """Raise DataError if `words` or a column of `features` contains list literals."""
    for cells in (pl.Series(words[:_LIST_SAMPLE_ROWS]), *features):
        if (row := find_list_literal(cells)) is not None:
            raise DataError(
                f"{path}: the cell {truncate_repr(cells[row])} is a list, not a single name.",
                "Remove its brackets and quotes.",
                "Join outcomes with '_', and pass `split=True`.",
                "Join a word's segments with a character such as '-', and pass `separator=-`.",
            )


def parse_numbers(cells: pl.Series, mark: str) -> Floats:
    """Parse `cells` with the decimal mark `mark`. Invalid cells become NaN."""
    if cells.is_empty():
        return np.zeros(0)
    group_mark = "," if mark == "." else "."
    groups = rf"([{group_mark}]\d{{3}})+|('\d{{3}})+|([{group_mark}]\d\d)+[{group_mark}]\d{{3}}"
    pattern = rf"^[+-]?([1-9]\d{{0,2}}({groups})([{mark}]\d*)?|\d*([{mark}]\d*)?([eE][+-]?\d+)?)$"
    cells = cells.str.replace_all(r"[\p{Zs}’]", "'").str.replace_all("[−–]", "-")
    numerals = cells.str.replace_all(f"[{group_mark}']", "").str.replace(",", ".", literal=True)
    values = numerals.cast(pl.Float64, strict=False).to_numpy()
    return np.where(cells.str.contains(pattern).to_numpy(), values, np.nan)


def parse_any_numbers(cells: pl.Series) -> Floats:
    """Parse each cell with whichever decimal mark is valid for it. Invalid cells become NaN."""
    if not cells.str.contains(r"^\P{L}*\d(?:[eE][+-]?\d+)?\P{L}*$").any():  # fast path for text
        return np.full(len(cells), np.nan)
    return np.fmin(parse_numbers(cells, "."), parse_numbers(cells, ","))


def normalize_level(cell: str) -> str:
    """Return a label's format-independent canonical form, or "" for a missing value."""
    cell = to_nfc(cell.strip())
    if match := _INTEGER_AS_FLOAT.fullmatch(cell):
        return match[1]
    return "" if _SHEET_ERROR.fullmatch(cell) else _BOOLEANS.get(cell, cell)
