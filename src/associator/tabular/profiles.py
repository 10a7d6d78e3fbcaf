"""Column statistics from one pass over a table, in memory that is independent of the row count."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import polars as pl

from ..core.errors import ColumnTypeError
from ..core.types import Bools, Floats, Ints
from ..io.columns import factorize_strings
from ..io.tables import Table
from ..io.tables.cells import (
    MISSING_MARKER,
    NUMBER_WITH_UNIT,
    SHEET_ERROR,
    ZERO_PADDED,
    TableChunk,
    normalize_level,
    parse_any_numbers,
)
from .dates import DURATION_FORMATS, describe_ambiguity, find_date_formats, is_date_like, parse_days

MAX_LEVELS = 10_000
_MAX_HEADER_ROWS = 2  # below the column names, as in an export from Qualtrics
_SUMMARY_LABEL = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt|average|mean|mittelwert)\s*:?$"


class Profiles:
    """Column statistics, with one array entry per name. `tracked_names` and text have level counts.

    Date formats are detected if `date_formats` is None. `targets` may be durations, but not dates.
    """

    def __init__(
        self,
        table: Table,
        names: list[str],
        tracked_names: set[str],
        date_formats: dict[str, str] | None,
        non_dates: Collection[str] = (),
        targets: Collection[str] = (),
    ) -> None:
        self.table, self.names, self.row_count = table, names, 0
        self.indices = {name: i for i, name in enumerate(names)}
        self.date_formats = date_formats or {}
        self.levels: dict[str, Counter[str]] = {name: Counter() for name in tracked_names}
        self.missing_markers: list[set[str]] = [set() for _ in names]  # such as "NA" and "?"
        self.distinct_fractions: dict[str, float] = {}  # distinct values per non-empty cell
        counts = np.zeros((8, len(names)), np.int64)
        self.number_counts, self.unit_counts, self.word_counts = counts[:3]  # "5", "5 kg", "red"
        self.missing_counts, self.empty_counts = counts[3:5]  # missing includes empty
        self.padded_counts, self.summary_counts = counts[5:7]  # "007", "Total"
        self.finite_counts, self.sums = counts[7], np.zeros(len(names))  # of parsed values
        self.is_integer, self.is_increasing, self.is_counter = np.ones((3, len(names)), bool)
        self.last_values: Floats = np.empty((0, len(names)))
        self._text_names = {*tracked_names, *self.date_formats}  # the reader sees later additions
        for chunk in table.read_chunks(names, self._text_names):
            self._count_cells(chunk)
            if not self.row_count:
                excluded_names = non_dates if date_formats is None else names
                self._find_text_columns(chunk, excluded_names, targets)
                self.first_row = chunk.row_numbers[0]
                self._first_cells = dict(zip(chunk.cells.columns, chunk.cells.row(0), strict=True))
            self._accumulate_numbers(chunk)
            self.row_count += len(chunk.row_numbers)
            self._count_levels(chunk)

    def _count_cells(self, chunk: TableChunk) -> None:
        text_names, row_count = chunk.get_text_columns(), len(chunk.row_numbers)
        is_text = np.array([name in text_names for name in self.names])
        self.number_counts += row_count
        if not is_text.any():
            return
        cells = chunk.get_text([name for name in self.names if name in text_names])
        is_float = cells.cast(pl.Float64, strict=False).is_not_nan().fill_null(False)
        offsets = (~is_float).arg_true().to_numpy().astype(np.int64)
        strings, inverse = factorize_strings(cells.gather(offsets))

        def count_by_column(string_mask: Bools | pl.Series) -> Ints:
            selected_offsets = offsets[np.asarray(string_mask, bool)[inverse]]
            return np.bincount(selected_offsets // row_count, minlength=is_text.sum())

        is_missing = strings.str.contains(MISSING_MARKER).to_numpy()
        is_marker = (is_missing & (strings != "").to_numpy())[inverse]
        columns = np.flatnonzero(is_text)[offsets[is_marker] // row_count]
        markers = pl.DataFrame({"column": columns, "marker": strings.gather(inverse[is_marker])})
        for column, marker in markers.unique().iter_rows():
            self.missing_markers[column].add(marker)
        is_number = np.isfinite(parse_any_numbers(strings))
        has_unit = strings.str.contains(NUMBER_WITH_UNIT).to_numpy() & ~is_number
        self.number_counts[is_text] -= count_by_column(~is_number)
        self.unit_counts[is_text] += count_by_column(has_unit)
        self.word_counts[is_text] += count_by_column(~(is_number | has_unit | is_missing))
        self.missing_counts[is_text] += count_by_column(is_missing)
        self.empty_counts[is_text] += count_by_column(strings.str.contains(f"^(|{SHEET_ERROR})$"))
        self.summary_counts[is_text] += count_by_column(strings.str.contains(_SUMMARY_LABEL))
        is_padded = chunk.reshape_mask(cells.str.contains(f"^{ZERO_PADDED}$"))
        self.padded_counts[is_text] += is_padded.sum(axis=1)

    def _find_text_columns(
        self, chunk: TableChunk, non_dates: Collection[str], targets: Collection[str]
    ) -> None:
        text_counts = self.word_counts + self.unit_counts + self.padded_counts
        for i in np.flatnonzero(text_counts + (self.number_counts == 0)):
            self._text_names.add(name := self.names[i])
            if name not in non_dates:
                self._detect_date_format(chunk, name, name in targets)
            if name not in self.date_formats:
                self.levels.setdefault(name, Counter())

    def _detect_date_format(self, chunk: TableChunk, name: str, is_target: bool) -> None:
        sample = chunk.cells[name].drop_nulls().head(20).to_list()
        if not any(is_date_like(str(cell).strip()) for cell in {*sample}):
            return
        cells = chunk.get_text([name]).unique(maintain_order=True)
        formats = find_date_formats(cells := cells.filter(~cells.str.contains(MISSING_MARKER)))
        formats = [pattern for pattern in formats if pattern in DURATION_FORMATS or not is_target]
        if ambiguity := describe_ambiguity(cells, formats):
            raise ColumnTypeError(
                f"{self.table.path}, column {name!r}: dates such as {cells[0]!r} are ambiguous, as "
                f"they could have {ambiguity}. Use the format 2024-12-31.",
                "Or treat them as labels with `label=`, or exclude them with `drop=`.",
            )
        if formats:
            self.date_formats[name] = formats[0]

    def _accumulate_numbers(self, chunk: TableChunk) -> None:
        values = self._parse_values(chunk)
        sums, finite_counts = values.sum(axis=0), np.full(len(self.names), len(values))
        if len(nonfinite_columns := np.flatnonzero(~np.isfinite(sums))):
            is_finite = np.isfinite(values[:, nonfinite_columns])
            sums[nonfinite_columns] = values[:, nonfinite_columns].sum(axis=0, where=is_finite)
            finite_counts[nonfinite_columns] = is_finite.sum(axis=0)
            is_typed = [chunk.cells[self.names[i]].dtype != pl.String for i in nonfinite_columns]
            typed_columns = nonfinite_columns[is_typed]
            null_counts = np.isnan(values[:, typed_columns]).sum(axis=0)
            self.missing_counts[typed_columns] += null_counts
            self.empty_counts[typed_columns] += null_counts
            self.number_counts[typed_columns] -= null_counts
        self.sums, self.finite_counts = self.sums + sums, self.finite_counts + finite_counts
        self.is_integer &= ~(values > np.floor(values)).any(axis=0)
        mask = self.is_increasing & self.is_integer & (finite_counts == len(values))
        mask &= (np.diff(values[:3], axis=0) > 0).all(axis=0)  # excludes most columns cheaply
        steps = np.diff(np.vstack([self.last_values[:, mask], values[:, mask]]), axis=0)
        self.is_counter[mask] &= (steps == 1).all(axis=0)
        mask[np.flatnonzero(mask)] = (steps > 0).all(axis=0)
        self.is_counter &= mask & (self.row_count > 0 or np.isin(values[0], (0, 1)))
        self.is_increasing, self.last_values = mask, values[-1:].copy()
        self.last_row = chunk.row_numbers[-1]
        self._last_cells = dict(zip(chunk.cells.columns, chunk.cells.row(-1), strict=True))

    def _parse_values(self, chunk: TableChunk) -> Floats:
        is_numeric = (self.number_counts > 0) & [n not in self.date_formats for n in self.names]
        numeric_names = [self.names[i] for i in np.flatnonzero(is_numeric)]
        values = numbers = self.table.coerce_numbers(chunk, numeric_names)
        if not is_numeric.all():
            values = np.full((len(chunk.row_numbers), len(self.names)), np.nan, order="F")
            values[:, is_numeric] = numbers
        for name, date_format in self.date_formats.items():
            values[:, self.indices[name]] = parse_days(chunk.get_text([name]), date_format)
        return values

    def _count_levels(self, chunk: TableChunk) -> None:
        names = [name for name, counts in self.levels.items() if len(counts) <= MAX_LEVELS]
        chunk_levels, chunk_codes = chunk.encode_levels(names) if names else ([], ())
        for name, codes in zip(names, chunk_codes, strict=True):
            level_counts, counts = self.levels[name], np.bincount(codes)
            levels = [chunk_levels[i] for i in np.flatnonzero(counts).tolist()]
            nonempty_count = max(self.row_count - self.empty_counts[self.indices[name]], 1)
            self.distinct_fractions[name] = len({*level_counts, *levels} - {""}) / nonempty_count
            for level, count in zip(levels, counts[counts > 0].tolist(), strict=True):
                if level in level_counts or len(level_counts) <= MAX_LEVELS:
                    level_counts[level] += count

    def has_second_header(self) -> bool:
        """Return whether the first row has only unique text, in several otherwise regular columns.

        A survey export has such a row of questions, and an instrument log has one of units.
        """
        regular_column_count = 0
        for name, i in self.indices.items():
            cell = normalize_level(str(self._first_cells[name]))
            if self._first_cells[name] is None or re.match(MISSING_MARKER, cell):
                continue
            counts = self.levels.get(name, Counter())
            if counts[cell] != 1 or np.isfinite(parse_any_numbers(pl.Series([cell]))[0]):
                return False
            value_count = self.row_count - self.missing_counts[i] - _MAX_HEADER_ROWS
            is_numeric = self.number_counts[i] >= max(value_count, _MAX_HEADER_ROWS + 1)
            unique_count = sum(count == 1 for count in counts.values())
            is_categorical = unique_count <= _MAX_HEADER_ROWS and self.row_count >= 3 * len(counts)
            regular_column_count += is_numeric or is_categorical
        return regular_column_count > 1

    def has_summary_row(self) -> bool:
        """Return whether the last row holds the sums or means of the other rows."""
        is_number = np.isfinite(values := self.last_values[0]) & (values != 0)
        values, sums, cells = values[is_number], (self.sums - values)[is_number], self._last_cells
        if self.row_count < 3 or not len(values):
            return False
        names = [name for name in cells if re.match(_SUMMARY_LABEL, str(cells[name]).strip())]
        # "Average" is an ordinary label if other rows have it too.
        if any(n not in self.indices or self.summary_counts[self.indices[n]] == 1 for n in names):
            means = sums / np.maximum(self.finite_counts[is_number] - 1, 1)
            is_mean = np.isclose(values, means, 0.01, 0)
            return bool(np.isclose(values, sums, 0.01, 0).any() or is_mean.mean() > 0.5)
        has_blank = any(cell in (None, "") for cell in cells.values())
        has_only_blank = has_blank and self.missing_counts.max() == 1
        has_enough_values = self.row_count > 5 and len(values) > 1
        return bool((has_enough_values or has_only_blank) and np.allclose(values, sums, 1e-9, 0))
