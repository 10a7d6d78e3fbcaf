"""Format dispatch, and the sources with typed cells: data frames, Parquet and workbooks."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from ...core.errors import DataError, require_extra
from ...core.types import PathLike
from ..files import detect_binary_kind, detect_file_kind
from .cells import AMBIGUOUS_NUMBER, TableChunk
from .comments import is_comment, warn_about_comments
from .conllu import ConlluSource
from .delimited import DelimitedSource
from .header import SAMPLE_ROWS, FormatSpec, build_column_index, reject_data_as_header
from .options import ReadOptions
from .vector_columns import VectorSizes, expand_column, expand_names, find_vector_sizes

CHUNK_CELLS = 2**21
_VECTOR_CHUNKS_PER_READ = 16
_AS_TEXT = pl.String, pl.Boolean, pl.Categorical, pl.Enum, pl.Date, pl.Datetime, pl.Time, pl.Null


class TableSource(Protocol):
    @property
    def path(self) -> PathLike:
        """The name of the source in messages."""

    @property
    def names(self) -> list[str]: ...

    @property
    def separator(self) -> str | None:
        """The column separator of delimited text, otherwise None."""

    def read_chunks(self, text_names: Collection[str]) -> Iterator[TableChunk]:
        """Yield all rows. A text source leaves the columns `text_names` unparsed."""


@contextmanager
def _report_corruption(path: PathLike, *errors: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"{path} is corrupt or encrypted ({cause}). Save it again.") from None


def _frame_to_chunk(
    frame: pl.DataFrame, names: list[str], start_row: int, vector_sizes: VectorSizes
) -> TableChunk:
    """Convert durations to days, expand vectors, and drop columns of unsupported types."""
    if names == frame.columns and all(d.is_numeric() or d == pl.String for d in {*frame.dtypes}):
        return TableChunk(np.arange(len(frame)) + start_row, frame)
    frame = frame.with_columns(pl.col(pl.Duration).dt.total_days(fractional=True))
    columns: list[pl.Series] = []
    for name, column in zip(names, frame, strict=True):
        if name in vector_sizes:
            columns.extend(expand_column(column.alias(name), vector_sizes[name]))
        elif column.dtype.is_numeric():
            columns.append(column.alias(name))
        elif column.dtype in _AS_TEXT:
            columns.append(column.cast(pl.String).alias(name))
    return TableChunk(np.arange(len(frame)) + start_row, pl.DataFrame(columns))


class FrameSource:
    """A data frame. Its row numbers start at 0."""

    separator = None

    def __init__(self, name: str, frame: pl.DataFrame, expands_vectors: bool = False) -> None:
        self.vector_sizes = find_vector_sizes(frame.lazy()) if expands_vectors else {}
        self.path, self.names = name, expand_names(frame.columns, self.vector_sizes, name)
        self._chunk = _frame_to_chunk(frame, frame.columns, 0, self.vector_sizes)

    def read_chunks(self, text_names: Collection[str]) -> Iterator[TableChunk]:
        yield self._chunk


class ParquetSource:
    separator = None
    _errors = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

    def __init__(self, path: PathLike, options: ReadOptions, expands_vectors: bool) -> None:
        self.path = path
        with _report_corruption(path, *self._errors), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Extension type")
            self._scan = pl.scan_parquet(Path(path).resolve(), glob=False)
            self._row_count: int = self._scan.select(pl.len()).collect().item()
            header = self._scan.collect_schema().names()
            sizes = find_vector_sizes(self._scan) if expands_vectors else {}
        names = [""] * len(header) if options.header is False else header
        self._column_names = list(build_column_index(path, names, [["data"] * len(header)]))
        pairs = zip(self._column_names, header, strict=True)
        self.vector_sizes = {name: sizes[key] for name, key in pairs if key in sizes}
        self.names = expand_names(self._column_names, self.vector_sizes, str(path))

    def read_chunks(self, text_names: Collection[str]) -> Iterator[TableChunk]:
        chunk_rows = max(CHUNK_CELLS // len(self.names), 1)
        # For any slice of a vector column, polars decodes the whole row group.
        read_rows = chunk_rows * (_VECTOR_CHUNKS_PER_READ if self.vector_sizes else 1)
        for start in range(0, self._row_count, chunk_rows):
            with _report_corruption(self.path, *self._errors):
                if start % read_rows == 0:
                    frame = self._scan.slice(start, read_rows).collect()
                rows = frame.slice(start % read_rows, chunk_rows)
                chunk = _frame_to_chunk(rows, self._column_names, start + 1, self.vector_sizes)
            yield chunk


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    # Append a zero to a stored 1.234, so that its point is not read as a thousands separator.
    return repr(cell).removesuffix(".0") + "0" * bool(re.fullmatch(AMBIGUOUS_NUMBER, repr(cell)))


def _convert_durations(cells: list[object]) -> list[object]:
    """Convert durations to days. An h:mm value of 24 hours or more is read as a 1900 date."""
    types = set(map(type, cells))
    is_overflowing = time in types and any(isinstance(c, date) and c.year == 1900 for c in cells)
    if timedelta not in types and not is_overflowing:
        return cells

    def convert_to_days(cell: object) -> object:
        if isinstance(cell, time):
            cell = datetime.combine(date.min, cell) - datetime.min
        elif isinstance(cell, date) and cell.year == 1900:
            # Excel treats 1900 as a leap year.
            epoch = datetime(1899, 12, 31 if cell.month < 3 else 30)
            cell = datetime.fromisoformat(cell.isoformat()) - epoch
        return cell / timedelta(days=1) if isinstance(cell, timedelta) else cell

    return [*map(convert_to_days, cells)]


class WorkbookSource:
    """The first visible sheet of a workbook that has the expected columns."""

    separator = None

    def __init__(self, path: PathLike, spec: FormatSpec, options: ReadOptions) -> None:
        with require_extra("excel"):
            from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        self.path = path
        with Path(path).open("rb") as file, _report_corruption(path, CalamineError):
            book = CalamineWorkbook.from_filelike(file)

            def read_rows(sheet: str, max_rows: int | None = None) -> Sequence[Sequence[object]]:
                cells = book.get_sheet_by_name(sheet, load_merged_cells=False)
                return cells.to_python(skip_empty_area=False, nrows=max_rows, preserve_errors=True)

            sheets = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            samples = {sheet: read_rows(sheet, SAMPLE_ROWS) for sheet in sheets or book.sheet_names}
            headers = {
                sheet: spec.find_header([[*map(_format_cell, row)] for row in rows], options.header)
                for sheet, rows in samples.items()
            }

            def score_sheet(sheet: str) -> tuple[int, int, bool]:
                # A sheet that documents the columns has their names too, but no numbers below.
                start, names, score, _ = headers[sheet]
                cells = (cell for row in samples[sheet][start:] for cell in row)
                name_count = len(names) - names.count("")
                return score, min(name_count, 2), any(type(cell) in (int, float) for cell in cells)

            start, header, *_ = headers[sheet := max(headers, key=score_sheet)]
            rows = read_rows(sheet)[start:]
        text_rows = ([*map(_format_cell, row)] for row in rows)
        nonempty = {i: row for i, row in enumerate(text_rows) if any(row)}
        indices = [i for i, row in nonempty.items() if not is_comment(row, len(header))]
        if len(indices) < len(nonempty):
            warn_about_comments(path, start + 1 + min(nonempty.keys() - indices))
        body = [nonempty[i] for i in indices]
        if options.header is None:
            reject_data_as_header(path, headers[sheet], body[:SAMPLE_ROWS])
        columns = []
        for name, column in build_column_index(path, header, body).items():
            cells = _convert_durations([rows[i][column] for i in indices])
            if all(type(cell) in (int, float) for cell in cells):
                columns.append(pl.Series(name, cells, pl.Float64, strict=False))
            else:
                columns.append(pl.Series(name, [*map(_format_cell, cells)], pl.String))
        self._chunk = TableChunk(np.array(indices, np.int64) + start + 1, pl.DataFrame(columns))
        self.names = self._chunk.cells.columns

    def read_chunks(self, text_names: Collection[str]) -> Iterator[TableChunk]:
        yield self._chunk


def open_source(
    path: PathLike, spec: FormatSpec, options: ReadOptions, expands_vectors: bool = False
) -> TableSource:
    kind, suffix = detect_binary_kind(path), Path(path).suffix.lower()
    if kind == "Parquet" or suffix == ".parquet":
        return ParquetSource(path, options, expands_vectors)
    if kind == "workbook":
        return WorkbookSource(path, spec, options)
    if suffix == ".zip":
        raise DataError(f"{path} is a zip archive. Extract it; only gzip is read directly.")
    if kind:
        description = "an archive" if kind == "other" else f"a {kind} file"
        raise DataError(f"{path} is {description}, not a table.")
    if detect_file_kind(path) == "CoNLL-U":
        return ConlluSource(path, options)
    return DelimitedSource(path, spec, options)
