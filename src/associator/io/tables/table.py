"""`Table`: column lookup, parsing of numbers and text, and errors that locate the invalid cell."""

from collections.abc import Collection, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from ...core.errors import ColumnTypeError, DataError, format_list, truncate_repr
from ...core.types import Bools, Floats, PathLike
from ...data.names import casefold_name, to_nfc
from .cells import MISSING_MARKER, NUMBER_WITH_UNIT, TableChunk, parse_any_numbers
from .conllu import ConlluSource
from .decimals import DecimalParser
from .delimited import DelimitedSource
from .header import NO_HEADER_HINT, FormatSpec, create_header_finder
from .npy import NpySource, is_npy
from .options import ReadOptions
from .sources import FrameSource, ParquetSource, TableSource, open_source
from .vector_columns import VectorSizes, list_components

_NUMPY_DTYPES = pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.UInt8  # convert without a cast


class Table:
    """Rows and named columns, from delimited text, Parquet, a workbook or a data frame."""

    def __init__(
        self, source: TableSource, decimal: str | None = None, expects_points: bool | None = None
    ) -> None:
        """Wrap `source`. By default, `expects_points` is true only for a comma-separated file."""
        self._source, self.path, self.names = source, source.path, source.names
        self.separator = source.separator
        self.vector_sizes: VectorSizes = getattr(source, "vector_sizes", {})
        self.starts_with_numbers: bool = getattr(source, "starts_with_numbers", False)
        self.is_file = not isinstance(source, FrameSource)
        self.stores_nulls = isinstance(source, ParquetSource | FrameSource)  # so it needs no "NA"
        if not self.names:
            raise DataError(f"{self.path} is empty. It must have at least one row.")
        expects_points = self.separator == "," if expects_points is None else expects_points
        read_text = partial(self.read_chunks, (), self.names)
        self._decimals = DecimalParser(decimal, expects_points, read_text)
        self._name_set = set(self.names)
        self._row_mask: Bools | None = None

    @classmethod
    def open(
        cls,
        path: PathLike,
        expected: Sequence[str] | FormatSpec,
        options: ReadOptions,
        expects_points: bool | None = None,
    ) -> Self:
        """Open a file. `expected` is the required column names or a format specification."""
        names = () if isinstance(expected, FormatSpec) else expected
        spec = expected if isinstance(expected, FormatSpec) else _create_spec(names)
        table = cls(open_source(path, spec, options), options.decimal, expects_points)
        for name in names:
            table.resolve_column(name)
        return table

    @classmethod
    def open_samples(
        cls,
        path: PathLike,
        required: Sequence[str],
        options: ReadOptions,
        expects_points: bool | None = None,
        target_file: tuple[PathLike, Sequence[str]] | None = None,
    ) -> Self:
        """Open a model's table, which may be a .npy file or have vector columns.

        `target_file` is the path of a file with the same rows, and the columns to read from it.
        """
        source: TableSource
        if is_npy(path):
            source = NpySource(path)
            if target_file:
                _join_targets(source, *target_file, options)
        elif target_file:
            raise DataError(f"`target_file` requires inputs in a .npy file, but {path} is not one.")
        else:
            source = open_source(path, _create_spec(required), options, expands_vectors=True)
        table = cls(source, options.decimal, expects_points)
        table.expand_columns(required)
        return table

    def expand_columns(self, names: Sequence[str]) -> list[str]:
        """Resolve `names`, and expand the name of a vector column to its components."""
        vectors = {casefold_name(name): name for name in self.vector_sizes}
        columns: list[str] = []
        for name in names:
            vector = vectors and vectors.get(casefold_name(name))
            vector = name if name in self.vector_sizes else vector
            if vector and name not in self._name_set:
                columns += list_components(vector, self.vector_sizes[vector])
            else:
                columns.append(self.resolve_column(name))
        return columns

    def match_columns(self, name: str) -> list[str]:
        """Return the column named exactly `name`, or else the matches ignoring case and spacing."""
        if to_nfc(name) in self._name_set:
            return [to_nfc(name)]
        return self._casefolded_names.get(casefold_name(name), [])

    @cached_property
    def _casefolded_names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for number, name in enumerate(self.names, 1):
            names.setdefault(casefold_name(name), []).append(name)
            if isinstance(self._source, ConlluSource):  # it has column names, but no header
                names[casefold_name(f"column {number}")] = [name]
        return names

    def resolve_column(self, name: str) -> str:
        """Return the exact name of the column that matches `name`, or raise DataError."""
        if len(columns := self.match_columns(name)) > 1:
            raise DataError(
                f"{self.path}: the column name {name!r} is ambiguous: it matches "
                f"{format_list(columns)}. Use the exact name."
            )
        if not columns:
            hints = []
            if isinstance(self._source, DelimitedSource) and self.names[0] != "column 1":
                hints = [NO_HEADER_HINT]
            elif isinstance(self._source, NpySource):
                hints = ["Pass a file of targets with `target_file=`; in a .npy file they are 'y'."]
            names = format_list(self.names, 20)
            raise DataError(f"{self.path} has no column {name!r}. Its columns are {names}.", *hints)
        return columns[0]

    def resolve_distinct_columns(self, names: Sequence[str]) -> list[str]:
        """Resolve `names`. Raise DataError if two different names match the same column."""
        name_by_column: dict[str, str] = {}
        for name in names:
            if (other := name_by_column.setdefault(self.resolve_column(name), name)) != name:
                raise DataError(f"{self.path}: {other!r} and {name!r} match the same column.")
        return [self.resolve_column(name) for name in names]

    def filter_rows(self, mask: Bools) -> Self:
        """Return a view of the selected rows. `mask` has an entry for each non-empty row."""
        view = copy(self)
        view._row_mask = mask
        return view

    def read_chunks(
        self, names: Collection[str], text_names: Collection[str]
    ) -> Iterator[TableChunk]:
        """Yield unvalidated chunks of non-empty rows with `names`, and `text_names` unparsed."""
        is_empty, offset = True, 0
        if self._decimals.explicit_mark == ",":  # polars would parse any point as a decimal point
            text_names = self.names
        for chunk in self._source.read_chunks(text_names):
            if absent_names := sorted({*names} - {*chunk.cells.columns}):
                raise DataError(
                    f"{self.path}: the column {format_list(absent_names)} has an unsupported type. "
                    "It must contain numbers, text or vectors of equal length.",
                    "Exclude it with `drop=`.",
                )
            chunk = _drop_empty_rows(chunk) if self.is_file else chunk
            if self._row_mask is not None:
                start, offset = offset, offset + len(chunk.row_numbers)
                chunk = chunk.filter_rows(self._row_mask[start:offset])
            if len(chunk.row_numbers) or chunk.ragged_rows:
                is_empty = False
                yield chunk
        if is_empty:
            raise DataError(f"{self.path} has no rows under its header. Add at least one.")

    def parse_numbers(self, chunk: TableChunk, names: list[str], hint: str = "") -> Floats:
        """Parse `names` as (rows, columns). Missing values become NaN; invalid cells raise."""
        values = self.coerce_numbers(chunk, names)
        if len(indices := np.flatnonzero(~np.isfinite(values).all(axis=0))):
            cells = chunk.get_text([names[i] for i in indices])
            is_missing = chunk.reshape_mask(cells.str.contains(MISSING_MARKER))
            is_invalid = ~np.isfinite(values[:, indices]) & ~is_missing.T
            if is_invalid.any():
                row, column = divmod(int(is_invalid.argmax()), len(indices))
                raise self.create_number_error(chunk, row, names[indices[column]], hint)
        return values

    def coerce_numbers(self, chunk: TableChunk, names: list[str]) -> Floats:
        """Parse `names` as (rows, columns). Missing, invalid and ambiguous cells become NaN."""
        text_columns = chunk.get_text_columns()
        is_text = np.array([name in text_columns for name in names], dtype=bool)
        values = np.empty((len(chunk.row_numbers), len(names)), order="F")
        if numeric_names := [name for name in names if name not in text_columns]:
            numbers = chunk.cells
            if numeric_names != numbers.columns:
                numbers = pl.DataFrame([*map(numbers.get_column, numeric_names)])
            if len(dtypes := {*numbers.dtypes}) > 1 or dtypes.pop() not in _NUMPY_DTYPES:
                numbers = pl.DataFrame([column.cast(pl.Float64) for column in numbers])
            matrix = numbers.to_numpy().astype(float, copy=False)
            self._decimals.record_parsed_columns(chunk, numeric_names, matrix)
            if not is_text.any():
                return matrix
            values[:, ~is_text] = matrix
        if is_text.any() and len(chunk.row_numbers):
            text_names = [name for name in names if name in text_columns]
            values[:, is_text] = self._decimals.parse_columns(chunk, text_names).T
        return values

    def has_decimal_points(self) -> bool:
        """Return whether the decimal mark inferred from the parsed rows is a point."""
        if self._decimals.explicit_mark or self.separator is None:
            return self._decimals.explicit_mark != ","
        marks = self._decimals.used_marks
        return marks == {"."} or (not marks and self.separator == ",")

    def _format_location(self, chunk: TableChunk, row: int, name: str) -> str:
        path, row_number = self.path, int(chunk.row_numbers[row])
        if isinstance(self._source, NpySource):
            path, row_number = self._source.locate_cell(row_number, name)
        return f"{path}, row {row_number}, column {name!r}"

    def create_cell_error(
        self, chunk: TableChunk, row: int, name: str, message: str, *hints: str
    ) -> DataError:
        return DataError(f"{self._format_location(chunk, row, name)}: {message}", *hints)

    def create_number_error(
        self, chunk: TableChunk, row: int, name: str, hint: str = ""
    ) -> DataError:
        """Return the error for a cell that is not a number. `hint` applies if the cell is text."""
        cells = chunk.get_text([name])[row : row + 1]
        cell = truncate_repr(cells[0])
        if cells.str.contains(MISSING_MARKER).item():
            message = f"{cell} is a missing value" if cells[0] else "the cell is empty"
            return self.create_cell_error(chunk, row, name, f"{message}. Enter a number.")
        if cells.cast(pl.Float64, strict=False).is_infinite().item():
            message = f"{cell} is not a finite number. Correct it."
        elif np.isfinite(parse_any_numbers(cells)[0]):
            messages = self._decimals.describe_ambiguity(name, cells[0])
            return self.create_cell_error(chunk, row, name, *messages)
        elif cells.str.contains(NUMBER_WITH_UNIT).item():
            message = f"{cell} has a unit or symbol. Save plain numbers."
        else:
            message = f"{cell} is not a number. Correct it."
            if hint:
                return self.create_cell_error(chunk, row, name, message, hint)
        hint = "Or read the column as labels with `label=`, or exclude it with `drop=`."
        return ColumnTypeError(f"{self._format_location(chunk, row, name)}: {message}", hint)


def _create_spec(required_names: Sequence[str]) -> FormatSpec:
    return FormatSpec(create_header_finder(required_names))


def _join_targets(
    source: NpySource, path: PathLike, names: Sequence[str], options: ReadOptions
) -> None:
    is_array = is_npy(path)
    table = Table(NpySource(path, True)) if is_array else Table.open_samples(path, names, options)
    columns = list(dict.fromkeys(table.expand_columns(names)))
    chunks = table.read_chunks(columns, columns)
    rows, cells = zip(*((chunk.row_numbers, chunk.cells[columns]) for chunk in chunks), strict=True)
    source.join_columns(TableChunk(np.concatenate(rows), pl.concat(cells)), path, table.separator)
    source.vector_sizes = {k: n for k, n in table.vector_sizes.items() if f"{k}[0]" in columns}


def _drop_empty_rows(chunk: TableChunk) -> TableChunk:
    is_empty = np.ones(len(chunk.row_numbers), bool)
    for column in chunk.cells:
        if column.dtype != pl.String:
            is_empty &= column.is_null().to_numpy()
        elif not column.has_nulls() and "!" <= str(column.min()) <= str(column.max()) < "\x7f":
            return chunk  # fast path: every cell starts with a visible ASCII character
        else:
            is_empty &= (column.str.strip_chars_start() == "").fill_null(True).to_numpy()
        if not is_empty.any():
            return chunk
    return chunk.filter_rows(~is_empty)
