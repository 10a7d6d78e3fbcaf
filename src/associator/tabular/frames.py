"""Encodes a data frame's columns as inputs, by the same rules as a file's columns."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from ..core.errors import (
    ColumnDroppedWarning,
    ColumnTypeError,
    ColumnTypeWarning,
    DataError,
    format_list,
    warn,
)
from ..core.matrices import compute_offsets, to_dense
from ..core.types import Bools, Data, Floats, Ints, Matrix
from ..data.conversion import convert_tensor
from ..data.frames import get_column_indices, is_missing, require_known_columns, to_narwhals_frame
from ..io.columns import to_polars_frame
from ..io.tables import Table
from ..io.tables.sources import FrameSource
from .encoding import Encoder
from .layout import MISSING_LEVEL, Column, Layout
from .schema_inference import (
    CODE_PATTERN,
    MIN_ROWS_PER_CODE,
    ColumnOverrides,
    infer_schema,
    refit_layout,
    sort_levels,
)

type MeansGetter = Callable[[], Floats | None] | None


@contextmanager
def _convert_hints() -> Iterator[None]:
    """Re-raise a `DataError` with hints for data frames instead of CLI column options."""
    try:
        yield
    except DataError as error:
        hints = ["Or drop the column, or cast to category."] * isinstance(error, ColumnTypeError)
        raise DataError(error.render_plain_text(), *hints) from None


def has_text(X: Data) -> bool:
    """Return whether X is an array or a nested list with text that is not a number."""
    is_array_like = isinstance(X, np.ndarray | list | tuple)
    if not is_array_like or np.asarray(convert_tensor(X)).dtype.kind not in "OUT":
        return False
    cells = np.asarray(X, object)
    try:
        np.array([cell for cell in cells.flat if isinstance(cell, str)], float)
    except ValueError:
        return cells.ndim == 2
    return False


def convert_tensor_cells(data: Data) -> Data:
    """Convert the tensors in the cells of a pandas frame or series. Return other data unchanged."""
    torch, pd = sys.modules.get("torch"), sys.modules.get("pandas")
    if torch is None or pd is None:
        return data
    if isinstance(data, pd.Series) and data.dtype == object:
        if any(isinstance(cell, torch.Tensor) for cell in data):
            cells = [convert_tensor(c).tolist() if torch.is_tensor(c) else c for c in data]
            return cast(Data, pd.Series(cells, data.index, name=data.name))
    elif isinstance(data, pd.DataFrame) and np.dtype(object) in set(data.dtypes):
        columns = [convert_tensor_cells(column) for _, column in data.items()]
        return cast(Data, pd.concat(columns, axis=1))
    return data


def _convert_to_polars(X: Data, rows: Bools | None, names: list[str] | None) -> pl.DataFrame:
    """Return `rows` of X. An array's columns get `names`, or else x0, x1 and so on."""
    if (source_frame := to_narwhals_frame(X, "X")) is None:
        array = np.asarray(X, object if isinstance(X, list | tuple) else None)
        if array.ndim != 2 or (names and array.shape[1] != len(names)):
            shape = f"the {len(names)} columns {format_list(names)}" if names else "two dimensions"
            raise DataError(f"X has shape {array.shape}, but must have {shape}.")
        column_names = names or [f"x{i}" for i in range(array.shape[1])]
        columns = (
            column if array.dtype.kind in "fiub" else [None if is_missing(c) else c for c in column]
            for column in array.T
        )
        series = [pl.Series(n, c, strict=False) for n, c in zip(column_names, columns, strict=True)]
        frame = pl.DataFrame(series)
    else:
        frame = to_polars_frame(source_frame, "X")
    if 0 in frame.shape:
        raise DataError(f"X has shape {frame.shape}, but must have at least one row and column.")
    frame = frame if rows is None else frame.filter(rows)
    list_columns = (frame[name] for name, dtype in frame.schema.items() if dtype == pl.List)
    return _set_null(frame, {c.name: pl.String() for c in list_columns if _is_empty(c)})


def _set_null(frame: pl.DataFrame, dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
    """Replace the named columns by nulls of the specified types."""
    nulls = [pl.lit(None, dtype).alias(name) for name, dtype in dtypes.items()]
    return frame.with_columns(nulls) if nulls else frame


def _is_category(column: pl.Series) -> bool:
    """Return whether `column` is categorical. Repeated digit strings count as categorical."""
    if column.dtype != pl.String:
        return column.dtype in (pl.Categorical, pl.Enum)
    if not any(re.match(CODE_PATTERN, cell) for cell in column.drop_nulls()[:1]):
        return False
    are_digits = bool(column.str.contains(CODE_PATTERN).all())
    return are_digits and MIN_ROWS_PER_CODE * column.n_unique() <= len(column)


def _infer_layout(frame: pl.DataFrame, keeps_all_columns: bool, is_stream: bool) -> Layout:
    # In a stream, a column without values is a label until its first values show its type.
    empty_columns = filter(_is_empty, frame) if is_stream else ()
    untyped_names = {column.name for column in empty_columns if not column.dtype.is_nested()}
    dtypes = {name: dtype for name, dtype in frame.schema.items() if name not in untyped_names}
    numeric_names = [name for name, dtype in dtypes.items() if dtype.is_numeric()]
    other_columns = (frame[name] for name, dtype in dtypes.items() if not dtype.is_numeric())
    label_names = untyped_names | {c.name for c in other_columns if _is_category(c)}
    overrides = ColumnOverrides(
        use=frame.columns if keeps_all_columns else (),
        labels=[name for name in frame.columns if name in label_names],
        numbers=numeric_names if keeps_all_columns else [],
    )
    frame = _set_null(frame, dict.fromkeys(untyped_names, pl.String()))
    return infer_schema(Table(FrameSource("X", frame, expands_vectors=True)), [], overrides)


def _is_empty(column: pl.Series) -> bool:
    return not (column.drop_nans() if column.dtype.is_float() else column).count()


def _replace_untyped_columns(layout: Layout, inferred_layout: Layout) -> Layout:
    """Replace the all-null columns by the corresponding columns of `inferred_layout`."""
    replacements: dict[str, list[Column]] = {}
    for column in inferred_layout.inputs:
        if column.levels is None:
            name = inferred_layout.get_source_column(column)
            replacements.setdefault(name, []).append(replace(column, has_missing_indicator=True))
    inputs = [new for old in layout.inputs for new in replacements.get(old.name, [old])]
    vector_sizes = layout.vector_sizes | inferred_layout.vector_sizes
    return replace(layout, inputs=inputs, vector_sizes=vector_sizes)


def _merge_columns(old_column: Column, new_column: Column) -> Column:
    if old_column.levels is None:
        has_indicator = old_column.has_missing_indicator or new_column.has_missing_indicator
        return replace(old_column, has_missing_indicator=has_indicator)
    levels = {*old_column.levels, *(new_column.levels or ())}
    has_new_levels = len(levels) != len(old_column.levels)
    return replace(old_column, levels=sort_levels(levels)) if has_new_levels else old_column


@dataclass(frozen=True)
class FrameInputs:
    layout: Layout
    columns: list[str]  # of the training frame, including dropped ones
    is_array: bool  # whether it was an array, whose columns are matched by position
    has_all_columns: bool = True  # False if `columns` lacks those that training did not use

    @classmethod
    @_convert_hints()
    def fit(
        cls, X: Data, rows: Bools | None, sample_weight: Floats | None, is_stream: bool
    ) -> tuple["FrameInputs", Matrix]:
        """Infer the encoding of X, and encode `rows`. A stream drops no column as an identifier."""
        frame, is_array = _convert_to_polars(X, rows, None), to_narwhals_frame(X, "X") is None
        layout = _infer_layout(frame, is_stream or is_array, is_stream)
        for warning in layout.notes:
            if isinstance(warning, ColumnDroppedWarning | ColumnTypeWarning):
                warn(type(warning)(warning.render_plain_text()))
        inputs = cls(layout, frame.columns, is_array)
        if sample_weight is not None and len(sample_weight) == len(frame) and sample_weight.any():
            inputs = inputs._weight_fill_values(frame, sample_weight / sample_weight.sum())
        return inputs, inputs._encode_frame(frame, None)

    def _weight_fill_values(self, frame: pl.DataFrame, weights: Floats) -> "FrameInputs":
        """Set each column's fill value to its weighted mean. `weights` must sum to 1."""
        encoder = Encoder(self._create_table(frame, self.layout), self.layout)
        ((x, _, _),) = encoder.encode_chunks(targets=False)
        fills, marked_inputs = self.get_fill_values(), self.get_inputs_with_indicator()
        shifts = weights @ x - fills
        present_weights = weights @ (1 - to_dense(x[:, marked_inputs + 1]))
        shifts[marked_inputs] /= np.where(present_weights > 0, present_weights, np.inf)
        return self.replace_fill_values(fills + shifts)

    @classmethod
    def create_for_array(cls, means: Floats) -> "FrameInputs":
        columns = [Column(f"x{i}", fill_value=mean) for i, mean in enumerate(means.tolist())]
        return cls(Layout(columns, []), [column.name for column in columns], True)

    def _to_polars(self, X: Data, rows: Bools | None) -> pl.DataFrame:
        frame = _convert_to_polars(X, rows, self.columns)
        if self.is_array:
            frame = frame.rename(dict(zip(frame.columns, self.columns, strict=True)))
        get_column_indices(frame.columns, self._used_columns, "X")
        sizes = self.layout.vector_sizes
        empty_names = (name for name in sizes if _is_empty(frame[name]))
        return _set_null(frame, {name: pl.Array(pl.Float64, sizes[name]) for name in empty_names})

    @staticmethod
    def _create_table(frame: pl.DataFrame, layout: Layout) -> Table:
        labels = (frame[column.name] for column in layout.inputs if column.levels is not None)
        float_columns = [column.fill_nan(None) for column in labels if column.dtype.is_float()]
        frame = frame.with_columns(float_columns) if float_columns else frame
        return Table(FrameSource("X", frame, expands_vectors=True), None, layout.has_decimal_points)

    def _encode_frame(self, frame: pl.DataFrame, get_means: MeansGetter) -> Matrix:
        encoder = Encoder(self._create_table(frame, self.layout), self.layout)
        ((x, _, _),) = encoder.encode_chunks(targets=False)
        if encoder.missing_counts and get_means and (means := get_means()) is not None:
            return self.replace_fill_values(means)._encode_frame(frame, None)
        encoder.emit_warnings()
        return x

    @_convert_hints()
    def encode_rows(
        self, X: Data, rows: Bools | None = None, get_means: MeansGetter = None
    ) -> Matrix:
        """Encode `rows` of X. If `get_means` returns means, they are used as fill values."""
        frame = self._to_polars(X, rows)
        new_vectors = [name for name in self._untyped_columns if frame[name].dtype.is_nested()]
        frame = _set_null(frame, dict.fromkeys(new_vectors, pl.String()))
        return self._encode_frame(frame, get_means)

    def encode_numbers(self, X: object, allows_other_columns: bool) -> Floats | None:
        """Encode `X` by a fast path without polars, or return None unless it is all finite."""
        if not self._is_numeric or len(getattr(X, "shape", ())) != 2:
            return None
        if self.is_array and type(X) is np.ndarray:
            names, values = self.columns, X
        elif not self.is_array and hasattr(X, "columns") and hasattr(X, "to_numpy"):
            names = [*map(str, X.columns if isinstance(X.columns, list) else X.columns.tolist())]
            values = X.to_numpy()
        else:
            return None
        if values.dtype.kind not in "fiu" or values.shape[1:] != (len(names),) or not len(values):
            return None
        if names != self._used_columns:
            indices = {name: index for index, name in enumerate(names)}
            if len(indices) < len(names) or not indices.keys() >= {*self._used_columns}:
                return None
            if not (allows_other_columns or indices.keys() <= {*self.columns}):
                return None
            values = values[:, [indices[name] for name in self._used_columns]]
        if not np.isfinite(values).all():
            return None
        x = np.zeros((len(values), len(self.names)))
        x[:, self._offsets] = values
        return x

    @_convert_hints()
    def add_new_inputs(self, X: Data, rows: Bools | None) -> "FrameInputs":
        """Add inputs for previously unseen levels and for new missing-value indicators."""
        frame, layout = self._to_polars(X, rows), self.layout
        if self.has_all_columns:
            require_known_columns(frame.columns, self.columns, "X")
        elif ignored_names := sorted({*frame.columns} - {*self.columns}):
            message = f"Ignored {format_list(ignored_names)}: not an input of the model."
            warn(ColumnDroppedWarning(message))
        if names := [name for name in self._untyped_columns if not _is_empty(frame[name])]:
            layout = _replace_untyped_columns(layout, _infer_layout(frame[names], True, True))
        batch_layout = refit_layout(self._create_table(frame, layout), layout)
        inputs = [*map(_merge_columns, layout.inputs, batch_layout.inputs)]
        return replace(self, layout=replace(layout, inputs=inputs))

    def map_old_inputs(self, old: "FrameInputs") -> tuple[Ints, Floats]:
        """Return the new indices of the inputs of `old`, and the added inputs' earlier values."""
        indices = {name: index for index, name in enumerate(self.names)}
        values = self.get_fill_values()
        for column in self.layout.inputs:
            source = self.layout.get_source_column(column)
            if source != column.name and source in old._untyped_columns:  # all vectors were null
                values[marker := indices[column.unit_names[1]]] = 1
                indices.setdefault(Column(source, [MISSING_LEVEL]).unit_names[0], marker)
        return np.array([indices[name] for name in old.names]), values

    def replace_fill_values(self, means: Floats) -> "FrameInputs":
        inputs = [
            column if column.levels is not None else replace(column, fill_value=mean)
            for column, mean in zip(self.layout.inputs, means[self._offsets].tolist(), strict=True)
        ]
        return replace(self, layout=replace(self.layout, inputs=inputs))

    def get_fill_values(self) -> Floats:
        """Return each input's value when all numbers are imputed and all indicators are zero."""
        fills = np.zeros(len(self.names))
        fills[self._offsets] = [column.fill_value or 0 for column in self.layout.inputs]
        return fills

    def get_inputs_with_indicator(self) -> Ints:
        return self._offsets[[column.has_missing_indicator for column in self.layout.inputs]]

    @cached_property
    def names(self) -> list[str]:
        return self.layout.input_names

    @cached_property
    def _offsets(self) -> Ints:
        """The index of each column's first input."""
        widths = np.array([len(column.unit_names) for column in self.layout.inputs])
        return compute_offsets(widths)[:-1]

    @cached_property
    def _used_columns(self) -> list[str]:
        return self.layout.get_input_columns()

    @cached_property
    def _untyped_columns(self) -> list[str]:
        """The columns whose type is unknown, because all their values were missing."""
        return [column.name for column in self.layout.inputs if column.levels == [MISSING_LEVEL]]

    @cached_property
    def _is_numeric(self) -> bool:
        is_numeric = all(column.kind == "numbers" for column in self.layout.inputs)
        return is_numeric and not self.layout.vector_sizes
