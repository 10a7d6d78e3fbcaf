"""Encodes the cells of a table as input and target matrices."""

__lazy_modules__ = ["scipy.sparse"]

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse

from ..core.errors import DataError, format_count, format_list, truncate_repr, warn
from ..core.matrices import CHUNK_ELEMENTS, to_order
from ..core.parallel import map_parallel, split_range
from ..core.types import Bools, Floats, Ints, Matrix
from ..data.names import build_name_index
from ..io.tables import Table
from ..io.tables.cells import MISSING_MARKER, TableChunk, parse_any_numbers
from .dates import parse_days
from .layout import MISSING_LEVEL, Column, Layout

_MAX_DENSE_INDICATORS = 200
_MAX_DENSE_TARGETS = 64
_MAX_UNSEEN_EXAMPLES = 5  # per input column, in a warning
_UNSEEN_CODE, _MISSING_CODE = -1, -2  # stored instead of a level index
_NON_NUMERIC_HINT = (
    "Or clear the cell, so that it is filled as a missing value. "
    "If it is a category, fit again with this column as a label column."
)


class EncodedChunk(NamedTuple):
    x: Matrix
    y: Floats  # (rows, targets): numbers or level indices, with NaN for missing values
    chunk: TableChunk


def read_numbers(table: Table, chunk: TableChunk, columns: list[Column], hint: str = "") -> Floats:
    """Return the numbers and dates of `columns` as (rows, columns), with NaN for missing values."""
    names = [table.resolve_column(column.name) for column in columns if not column.date_format]
    values = table.parse_numbers(chunk, names, hint)
    for index, column in enumerate(columns):
        if column.date_format:
            values = np.insert(values, index, _read_days(table, chunk, column), axis=1)
    return values


def _read_days(table: Table, chunk: TableChunk, column: Column) -> Floats:
    assert column.date_format
    cells = chunk.get_text([name := table.resolve_column(column.name)])
    days = parse_days(cells, column.date_format)
    if (is_invalid := np.isnan(days) & ~cells.str.contains(MISSING_MARKER).to_numpy()).any():
        row, expected = int(is_invalid.argmax()), "a date. Use the format 2024-12-31."
        if column.kind == "durations":
            expected = f"a duration in the format {column.date_format.replace('%', '')}."
        message = f"{truncate_repr(cells[row])} is not {expected}"
        raise table.create_cell_error(chunk, row, name, message)
    return days


class Encoder:
    """Encodes a table by a layout, and counts missing values and unseen labels for its warnings."""

    def __init__(self, table: Table, layout: Layout, rejects_unseen: bool = False) -> None:
        for name, size in layout.vector_sizes.items():
            if (actual_size := table.vector_sizes.get(name, size)) != size:
                raise DataError(
                    f"{table.path}: the vectors in {name!r} have {actual_size:,} components, and "
                    f"the model's have {size:,}."
                )
        self.table, self.layout, self.rejects_unseen = table, layout, rejects_unseen
        self.missing_counts: Counter[str] = Counter()
        self._unseen_counts: Counter[str] = Counter()
        self._unseen_examples: defaultdict[str, set[str]] = defaultdict(set)
        # For each target, maps the classes that were absent in training to the codes -1, -2, ...
        self._unseen_classes: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def encode_chunks(
        self, targets: bool, extra_names: tuple[str, ...] = ()
    ) -> Iterator[EncodedChunk]:
        """Yield the encoded chunks. Each also holds the columns `extra_names` as text."""
        columns = self.layout.inputs + self.layout.targets * targets
        names = self.table.resolve_distinct_columns([column.name for column in columns])
        text_names = [n for n, c in zip(names, columns, strict=True) if c.levels or c.date_format]
        for chunk in self.table.read_chunks([*names, *extra_names], [*text_names, *extra_names]):
            y = self.encode_targets(chunk) if targets else np.zeros((len(chunk.row_numbers), 0))
            yield EncodedChunk(self._encode_inputs(chunk), y, chunk)

    def emit_warnings(self) -> None:
        if self.missing_counts:
            count_text = format_count(self.missing_counts.total(), "missing value")
            names = format_list([*self.missing_counts])
            warn(f"Filled {count_text} in {names} from the training rows.")
        for column in self.layout.inputs:
            if cell_count := self._unseen_counts[column.name]:
                warn(
                    f"{format_count(cell_count, 'cell')} in {column.name!r} had a label "
                    "absent from the training data, such as "
                    f"{format_list(sorted(self._unseen_examples[column.name]))}, which is encoded "
                    f"as zeros. Known labels: {format_list(column.levels or [])}."
                )
        for target in self.layout.targets:
            if unseen_classes := self._unseen_classes.get(target.name):
                warn(
                    f"The target {target.name!r} contains classes absent from the training data: "
                    f"{format_list([*unseen_classes])}. Those rows count as misclassified. "
                    f"Known classes: {format_list(target.levels or [])}."
                )

    def encode_targets(self, chunk: TableChunk) -> Floats:
        if not self.layout.is_classification:
            return read_numbers(self.table, chunk, self.layout.targets)
        return self._encode_levels(chunk, self.layout.targets, self._encode_unseen_class)

    def _encode_unseen_class(self, level: str, target: Column) -> float:
        codes = self._unseen_classes[target.name]
        is_missing = re.match(MISSING_MARKER, level)
        return np.nan if is_missing else codes.setdefault(level, -1 - len(codes))

    def _encode_unseen_input(self, level: str, column: Column) -> int:
        # If all known levels are numbers, a marker such as "NA" is a missing value.
        if level == MISSING_LEVEL or (
            re.match(MISSING_MARKER, level)
            and np.isfinite(parse_any_numbers(pl.Series(column.levels))).all()
        ):
            return _MISSING_CODE
        if len(examples := self._unseen_examples[column.name]) < _MAX_UNSEEN_EXAMPLES:
            examples.add(level)
        return _UNSEEN_CODE

    def _encode_levels(
        self,
        chunk: TableChunk,
        columns: list[Column],
        encode_unseen: Callable[[str, Column], float],
    ) -> Floats:
        """Return each cell's level index, or the result of `encode_unseen`, as (rows, columns)."""
        names = [self.table.resolve_column(column.name) for column in columns]
        codes = np.empty((len(chunk.row_numbers), len(columns)))
        levels, chunk_codes = chunk.encode_levels(names) if names else ([], ())
        for column, indices, output in zip(columns, chunk_codes, codes.T, strict=True):
            level_indices, lookup = build_name_index(column.levels or []), np.empty(len(levels))
            for index in np.flatnonzero(np.bincount(indices)).tolist():
                level = levels[index]
                code = level_indices.get(level)
                lookup[index] = encode_unseen(level, column) if code is None else code
            output[:] = lookup[indices]
        return codes

    def _encode_inputs(self, chunk: TableChunk) -> Matrix:
        numeric_columns = [column for column in self.layout.inputs if column.levels is None]
        label_columns = [column for column in self.layout.inputs if column.levels is not None]
        values = read_numbers(self.table, chunk, numeric_columns, _NON_NUMERIC_HINT)
        codes = self._encode_levels(chunk, label_columns, self._encode_unseen_input).astype(int)
        if (is_missing := np.isnan(values)).any():
            values = values.copy()
            for index in np.flatnonzero(is_missing.any(axis=0)).tolist():
                column, rows = numeric_columns[index], np.flatnonzero(is_missing[:, index])
                if column.fill_value is None:
                    name = self.table.resolve_column(column.name)
                    raise self.table.create_number_error(chunk, rows[0], name)
                values[rows, index] = column.fill_value
                self.missing_counts[column.name] += len(rows)
        for column, column_codes in zip(label_columns, codes.T, strict=True):
            self._count_missing_and_unseen(chunk, column, column_codes)
        return _assemble_inputs(self.layout.inputs, values, is_missing, codes)

    def _count_missing_and_unseen(self, chunk: TableChunk, column: Column, codes: Ints) -> None:
        levels, name = column.levels or [], self.table.resolve_column(column.name)
        missing_code = levels.index(MISSING_LEVEL) if MISSING_LEVEL in levels else _MISSING_CODE
        self.missing_counts += Counter({column.name: int(np.count_nonzero(codes == missing_code))})
        if len(rows := np.flatnonzero(codes == _UNSEEN_CODE)):
            if self.rejects_unseen:
                cell = truncate_repr(chunk.get_text([name])[int(rows[0])])
                labels = format_list(levels)
                message = f"{cell} is absent from the training data. Known labels: {labels}."
                raise self.table.create_cell_error(chunk, rows[0], name, message)
            self._unseen_counts[column.name] += len(rows)


def _assemble_inputs(columns: list[Column], x: Floats, is_missing: Bools, codes: Ints) -> Matrix:
    """Join the numbers `x`, their missing-value indicators and one-hot `codes`, in column order."""
    is_label = np.array([column.levels is not None for column in columns])
    has_indicator = np.array([column.has_missing_indicator for column in columns])
    if not (is_label.any() or has_indicator.any()):
        return to_order(x, "C")
    widths = np.array([len(c.levels) if c.levels else 1 + c.has_missing_indicator for c in columns])
    starts = widths.cumsum() - widths
    input_count, is_dense = int(widths.sum()), widths[is_label].sum() <= _MAX_DENSE_INDICATORS
    indices = np.hstack(
        [np.tile(starts[has_indicator] + 1, (len(x), 1)), starts[is_label] + codes.clip(0)]
    )
    entries = np.hstack([is_missing[:, has_indicator[~is_label]], codes >= 0]).astype(float)
    if not is_dense:
        indices = np.hstack([np.tile(starts[~is_label], (len(x), 1)), indices])
        return _scatter_entries(np.hstack([x, entries]), indices, input_count, False)
    result, numeric_indices = np.empty((len(x), input_count)), starts[~is_label]

    def fill_rows(rows: slice) -> None:
        block = np.zeros((rows.stop - rows.start, input_count), order="F")
        block[:, numeric_indices] = x[rows]
        np.put_along_axis(block, indices[rows], entries[rows], axis=1)
        result[rows] = block

    map_parallel(fill_rows, split_range(len(x), CHUNK_ELEMENTS // input_count))
    return result


def _scatter_entries(entries: Floats, indices: Ints, column_count: int, is_dense: bool) -> Matrix:
    shape = len(entries), column_count
    if is_dense:
        np.put_along_axis(result := np.zeros(shape), indices, entries, axis=1)
        return result
    offsets = np.arange(len(entries) + 1) * entries.shape[1]
    matrix = scipy.sparse.csr_array((entries.ravel(), indices.ravel(), offsets), shape)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def encode_one_hot(codes: Ints, level_counts: list[int]) -> Matrix:
    """Return the one-hot encoding of `codes`, a (rows, targets) array of level indices."""
    indices, width = codes + np.cumsum([0, *level_counts[:-1]]), sum(level_counts)
    return _scatter_entries(np.ones(codes.shape), indices, width, width <= _MAX_DENSE_TARGETS)
