"""Validates the X and y of an estimator, and encodes them as patterns."""

from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ..backends import get_backend
from ..core.errors import DataError, format_count, warn
from ..core.matrices import DeviceArray, is_sparse
from ..core.types import FLOAT32, FLOAT64, Bools, Data, Floats, Ints, Matrix, Names
from ..data import frames
from ..data.conversion import convert_tensor, to_numeric_array, validate_sample_weight
from ..data.patterns import Patterns
from ..model.layer import Layer
from ..network import validate_network_data
from ..tabular import streaming
from ..tabular.fit_config import FitConfig, FitResult
from ..tabular.frames import FrameInputs, convert_tensor_cells, has_text
from ..tabular.moment_stream import MAX_SQUARED_NORM, MomentStream
from ..tabular.stream_moments import TargetKind
from ..tabular.streaming import AnyStream

type Labels = NDArray[np.generic]
type Stage = Literal["all", "first", "later"]  # which rows of the training data a call has


def _convert_inputs(X: Data, vector_size: int = 0) -> Data:
    """Convert tensors and a series of vectors. `vector_size` is for a series of only nulls."""
    if (series := frames.to_narwhals_series(X := convert_tensor_cells(X))) is None:
        return convert_tensor(X)
    if vector_size and series.is_null().all():
        return np.full((len(series), vector_size), np.nan)
    return frames.stack_vectors(X)


def _has_safe_norm(x: Floats) -> bool:
    # One long dot product would wake BLAS threads, whose busy-waiting slows the training threads.
    is_long = x.size > 10_000 and x.ndim == 2
    return float(np.einsum("ij,ij->", x, x) if is_long else np.vdot(x, x)) < MAX_SQUARED_NORM


class BatchValidator(BaseEstimator):  # type: ignore[misc]
    """Validates and encodes batches. Training batches update attributes, so callers use a copy."""

    device: str
    _state: FitResult | AnyStream
    _frame: FrameInputs | None  # the encoding of a frame's columns; None for a plain array
    _target_names: Names  # the columns of y, if it was a frame
    _series_name: str | None  # the name of y, if it was a series

    def _encode_plain_batch(self, X: object, is_training: bool) -> Matrix | None:
        """Encode `X` by the fast path, or return None if it requires full validation."""
        if self._frame is not None:
            x = self._frame.encode_numbers(X, not is_training)
            return x if x is not None and _has_safe_norm(x) else None
        if type(X) is np.ndarray:
            values = X
        elif is_sparse(X) and X.format == "csr" and X.ndim == 2:
            X = to_numeric_array(X, "X")[0]
            values = cast(Floats, X.data)
        else:
            return None
        is_plain = (
            values.dtype in (FLOAT64, FLOAT32)
            and X.shape[1:] == (self.n_features_in_,)
            and X.shape[0]
            and _has_safe_norm(values)
        )
        return X if is_plain else None

    def _validate_array(self, X: Data, reset: bool) -> Matrix:
        X = _convert_inputs(X, 0 if reset else self.n_features_in_)
        is_mapped = isinstance(X, np.memmap)  # its values are checked later, in chunks
        nan_policy = False if is_mapped else "allow-nan"
        x = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=nan_policy)
        return cast(Matrix, x)

    def _encode_first_batch(
        self, X: Data, rows: Bools | None, sample_weight: Floats | None, is_stream: bool
    ) -> Matrix:
        X, self._frame = convert_tensor_cells(X), None
        X = X if frames.to_narwhals_series(X) is None else frames.stack_vectors(X)
        array = cast(Floats, convert_tensor(X, get_backend(self.device)))
        if isinstance(array, DeviceArray) and array.ndim == 2 and np.isfinite(array.sum()):
            validate_data(self, X, skip_check_array=True)
            return array if rows is None else array[rows]
        if frames.to_narwhals_frame(X, "X") is None and not has_text(X):
            X = self._validate_array(X, reset=True)
            if is_sparse(X) or isinstance(X.base, np.memmap) or not np.isnan(X.sum()):
                return X if rows is None else X[np.flatnonzero(rows)]
        else:
            validate_data(self, X, skip_check_array=True)
        self._frame, x = FrameInputs.fit(X, rows, sample_weight, is_stream)
        return x

    def _get_fill_means(self) -> Floats | None:
        fitted = self._state.to_fitted()
        return fitted.scaling.mean if fitted.scaling and fitted.fills_with_mean else None

    def _encode_for_prediction(self, X: Data) -> Matrix:
        if self._frame is not None:
            is_numeric_array = self._frame.is_array and not has_text(X)
            X = self._validate_array(X, reset=False) if is_numeric_array else _convert_inputs(X)
            return self._frame.encode_rows(X, None, self._get_fill_means)
        x = self._validate_array(X, reset=False)
        if not is_sparse(x) and np.isnan(x.sum()) and (scaling := self._state.to_fitted().scaling):
            missing_count = np.isnan(x).sum()
            warn(f"Filled {format_count(missing_count, 'missing value')} from the training rows.")
            x = np.where(np.isnan(x), scaling.mean, x)
        return x

    def _encode_later_batch(self, X: Data, rows: Bools | None, config: FitConfig) -> Matrix:
        """Encode X and resume the stream, adding inputs for new levels and missing values."""
        if self._frame is None:
            X = x = self._validate_array(X, reset=False)
            has_nan = not is_sparse(x) and np.isnan(x.sum())
            if not (has_nan and (scaling := self._state.to_fitted().scaling)):
                self._resume_stream(config, self._state.shape[1])
                return x if rows is None else x[np.flatnonzero(rows)]
            self._frame = FrameInputs.create_for_array(scaling.mean)
        elif self._frame.is_array and not has_text(X):
            X = self._validate_array(X, reset=False)
        frame = self._frame.add_new_inputs(X := _convert_inputs(X), rows)
        old_state, stream = self._state, self._resume_stream(config, len(frame.names))
        if isinstance(old_state, FitResult | MomentStream) and not streaming.has_moments(stream):
            fitted = old_state.to_fitted()
            if fitted.scaling and fitted.fills_with_mean:  # descent never updates the fills
                frame = self._frame.replace_fill_values(fitted.scaling.mean).add_new_inputs(X, rows)
        if len(frame.names) > len(self._frame.names):
            old_indices, values = frame.map_old_inputs(self._frame)
            marked_inputs = frame.get_inputs_with_indicator()
            self._state = stream.insert_inputs(old_indices, values, marked_inputs)
        self._frame = frame
        return frame.encode_rows(X, rows)

    def _resume_stream(self, config: FitConfig, input_count: int) -> AnyStream:
        backend = get_backend(self.device)
        self._state = streaming.resume_stream(self._state, config, backend, input_count)
        return self._state

    def _validate_targets(self, y: Data, is_first: bool) -> tuple[Labels, Bools | None]:
        """Return the targets that are not missing, and a mask of their rows (None for all)."""
        if y is None:
            class_name = type(self).__name__
            raise ValueError(f"{class_name} requires y to be passed, but the target y is None")
        name = getattr(y, "name", None)
        y = frames.stack_vectors(convert_tensor(convert_tensor_cells(y)))
        frame = frames.to_narwhals_frame(y, "y")
        if is_first:
            self._target_names = None if frame is None else frames.get_column_names(frame, "y")
            self._series_name = name if isinstance(name, str) and name else None
        y, has_target = frames.drop_missing_targets(self._reorder_targets(y))
        if has_target is not None:
            warn(f"Skipped {format_count(int((~has_target).sum()), 'row')} with a missing target.")
        dtype = None if isinstance(self, ClassifierMixin) else "numeric"
        labels = check_array(y, accept_sparse="csr", ensure_2d=False, dtype=dtype, input_name="y")
        return labels, has_target

    def _reorder_targets(self, y: Data) -> Data:
        if self._target_names is None or (frame := frames.to_narwhals_frame(y, "y")) is None:
            return y
        names = frames.get_column_names(frame, "y")
        indices = frames.get_column_indices(names, self._target_names, "y")
        return cast(Data, frame[:, indices].to_native())

    def _encode_targets(self, y: Labels, is_first: bool, classes: ArrayLike | None) -> Matrix:
        raise NotImplementedError

    def _encode_plain_targets(self, y: object, classes: ArrayLike | None) -> Floats | None:
        """Return the targets of a later batch, or None if they need validation."""
        raise NotImplementedError

    def _weight_classes(self, patterns: Patterns, is_stream: bool) -> Patterns:
        return patterns

    def _get_level_counts(self) -> list[int]:
        return []

    def _get_target_kind(self) -> TargetKind:
        return "numbers"

    def _get_output_names(self) -> Names:
        return self._target_names

    def _get_inputs_with_indicator(self) -> Ints:
        return self._frame.get_inputs_with_indicator() if self._frame else np.zeros(0, int)

    def _validate_batch(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None,
        config: FitConfig,
        stage: Stage,
        classes: ArrayLike | None = None,
    ) -> tuple[Layer, Patterns, Bools | None]:
        """Return an untrained layer, the rows that have a target, and a mask of those rows."""
        is_later = stage == "later"
        known_names = self._target_names if is_later else None
        if known_names and (frame := frames.to_narwhals_frame(y, "y")) is not None:
            frames.require_known_columns(frames.get_column_names(frame, "y"), known_names, "y")
        labels, rows = self._validate_targets(y, not is_later)
        row_count = labels.shape[0] if rows is None else len(rows)
        if hasattr(X, "shape") and X.shape and X.shape[0] != row_count:
            raise DataError(
                f"X has {X.shape[0]} rows and y has {row_count}: inconsistent numbers of samples."
            )
        weights = validate_sample_weight(sample_weight, "sample_weight", row_count)
        weights = weights if weights is None or rows is None else weights[rows]
        if is_later:
            x = self._encode_later_batch(X, rows, config)
        else:
            x = self._encode_first_batch(X, rows, weights, stage == "first")
        targets = self._encode_targets(labels, not is_later, classes)
        if is_later and targets.shape[1] != self._state.shape[0]:
            output_count = self._state.shape[0]
            raise DataError(f"y has {targets.shape[1]} targets, but the model has {output_count}.")
        input_names = self._frame.names if self._frame else None
        network = config.create_network(input_names, self._get_output_names())
        layer, data = validate_network_data(network, x, targets, weights, get_backend(self.device))
        return layer, data.patterns, rows
