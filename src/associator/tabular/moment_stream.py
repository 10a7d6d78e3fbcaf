"""`MomentStream`: the exact solution for all accumulated rows, computed lazily."""

__lazy_modules__ = [
    "associator.backends.cpu.dense.recursive",
    "associator.linalg.cholesky",
    "associator.tabular.stream_penalties",
]

import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ..backends.cpu.dense.recursive import ColumnStatistics, RecursiveSolver, store_row
from ..core.arguments import format_ridge, is_keyword
from ..core.backend import Backend
from ..core.errors import DataError
from ..core.matrices import to_dense, to_numpy
from ..core.parallel import use_one_blas_thread
from ..core.rule import IDENTITY
from ..core.types import FLOAT32, FLOAT64, Floats, FloatType, Ints, Json
from ..data.patterns import Patterns
from ..linalg.cholesky import CholeskyFactor
from ..linalg.discriminant import RidgeSolution, create_class_layer, create_label_layer
from ..linalg.eigenbasis import center_moments, decompose_gram
from ..linalg.moments import add_to_diagonal
from ..model.layer import Layer
from ..network import ignore_float_errors
from .fit_config import DISCRIMINANT, FitConfig, FitResult
from .scaling import scatter_columns
from .stream_moments import Selection, StreamMoments
from .stream_penalties import select_stream_penalties

MAX_VALUE = 1e100  # so that no sum of squares overflows
MAX_SQUARED_NORM = MAX_VALUE**2
_MAX_BUFFER_ROWS, _MAX_BUFFER_ELEMENTS = 8192, 2**20
_MAX_SERIAL_INPUTS = 384  # up to this, starting BLAS threads costs more than it saves
_MAX_FACTORIZATIONS = 8  # with more distinct penalties, one eigendecomposition is faster
_MAX_RECURSIVE_WORK = 64  # rows × (outputs + 3); beyond this, a new factorization is faster


class MomentStream:
    """A stream that accumulates moments. Small batches are buffered, and then added together.

    If predictions follow every few rows, recursive solvers update the solution from the buffer.
    """

    def __init__(self, moments: StreamMoments, config: FitConfig, backend: Backend) -> None:
        self._moments = moments.set_step_tracking(config.forgetting < 1)
        self.config, self.backend = config, backend
        output_count, input_count = len(moments.y_origin), len(moments.assigner.column_ids)
        self.shape = output_count, input_count
        self._target_count = 1 if moments.kind == "classes" else output_count
        config.get_penalty(1, self._target_count)  # rejects an invalid value now
        self._is_auto = is_keyword(config.ridge, "auto") and config.weight_decay is None
        width = input_count + output_count + 1
        capacity = max(1, min(_MAX_BUFFER_ROWS, _MAX_BUFFER_ELEMENTS // width))
        self._buffer, self._capacity = np.ones((capacity, width)), capacity
        self._x, self._y = self._buffer[:, :input_count], self._buffer[:, input_count:-1]
        self._row_count, self._dtype = 0, FLOAT64  # of the buffer
        self._unsolved_count = capacity + _MAX_RECURSIVE_WORK
        self._max_recursive_rows = max(1, _MAX_RECURSIVE_WORK // (output_count + 3))
        self._solvers: list[RecursiveSolver] = []
        self._lock = threading.Lock()  # predictions may come from several threads

    def add_rows(self, x: Floats, y: Floats, dtype: FloatType) -> None:
        """Add dense host rows, each with sample weight 1."""
        start, row_count = self._row_count, len(x)
        if start + row_count > self._capacity:
            self._flush_buffer()
            if row_count > self._capacity:
                return self._add_batch(Patterns(x, y, None, dtype, self.backend))
            start = 0
        self._x[start : start + row_count], self._y[start : start + row_count] = x, y
        self._row_count = start + row_count
        self._unsolved_count += row_count
        if dtype is FLOAT32:
            self._dtype = dtype

    @cached_property
    def _store_row(self) -> Callable[[int, Floats, float], float]:
        return partial(store_row, self._buffer)

    def add_row(self, x: Floats, y: object) -> bool:
        """Add one row with one numeric target, or return False if it requires validation."""
        index = self._row_count
        if type(y) is np.ndarray:
            y = y.item() if y.shape == (1,) else None
        elif type(y) is list:
            y = y[0] if len(y) == 1 else None
        else:
            return False
        if not isinstance(y, float) or index == self._capacity:
            return False
        if not self._store_row(index, x, y) < MAX_SQUARED_NORM:
            return False
        self._row_count = index + 1
        self._unsolved_count += 1
        return True

    def learn(self, patterns: Patterns) -> "MomentStream":
        """Add a validated batch, in place."""
        row_count, weights = patterns.shape[0], patterns.sample_weight
        for name, values in (("X", patterns.x), ("y", patterns.y)):
            if max(-float(values.min()), float(values.max())) > MAX_VALUE:
                raise DataError(f"{name} has magnitudes above {MAX_VALUE:g}. Rescale it.")
        if row_count > self._capacity:
            self._flush_buffer()
            self._add_batch(patterns)
            return self
        x, y = to_numpy(to_dense(patterns.x)), to_numpy(to_dense(patterns.y))
        self.add_rows(x, y, patterns.dtype)
        if weights is not None:
            self._buffer[self._row_count - row_count : self._row_count, -1] = weights
        return self

    def _limit_threads(self) -> AbstractContextManager[None]:
        return use_one_blas_thread() if self.shape[1] <= _MAX_SERIAL_INPUTS else nullcontext()

    @ignore_float_errors
    def _add_batch(self, patterns: Patterns) -> None:
        with self._limit_threads():
            self._moments = self._moments.add_batch(patterns, self.config.forgetting, self._is_auto)
        self._unsolved_count += patterns.shape[0]
        self._solvers = []

    def _flush_buffer(self) -> None:
        if row_count := self._row_count:
            weights, unsolved_count = self._buffer[:row_count, -1], self._unsolved_count
            sample_weight = None if (weights == 1).all() else weights
            x, y = self._x[:row_count], self._y[:row_count]
            self._add_batch(Patterns(x, y, sample_weight, self._dtype, self.backend))
            self._row_count, self._unsolved_count, weights[:] = 0, unsolved_count, 1

    def get_moments(self) -> StreamMoments:
        with self._lock:
            self._flush_buffer()
            return self._moments

    def insert_inputs(
        self, old_indices: Ints, values: Floats, marked_inputs: Ints
    ) -> "MomentStream":
        moments = self.get_moments().insert_inputs(old_indices, values, marked_inputs)
        return MomentStream(moments, self.config, self.backend)

    def insert_classes(self, old_indices: Ints, class_count: int) -> "MomentStream":
        moments = self.get_moments().insert_classes(old_indices, class_count)
        return MomentStream(moments, self.config, self.backend)

    @property
    def layer(self) -> Layer:
        """The layer for raw columns. Subsequent updates may modify its arrays in place."""
        if self._unsolved_count:
            with self._lock:
                if self._unsolved_count and not self._update_solvers():
                    self._refactorize_moments()
                self._unsolved_count = 0
        return self._layer

    def predict_row(self, x: Floats) -> float:
        """Predict one numeric target. The result is not finite if `x` is not."""
        with self._lock:
            if self._can_update():
                stop, row_count = self._row_count, self._unsolved_count
                response = self._solvers[0].predict_row(self._buffer, stop - row_count, stop, x)
                if math.isfinite(response):
                    self._unsolved_count = 0
                    return response
                self._refactorize_moments()
        with np.errstate(all="ignore"):
            return float(self.layer.compute_net_input(x)[0, 0])

    def to_fitted(self) -> FitResult:
        with self._lock:
            if self._unsolved_count or self._row_count:  # a recursive solution is less precise
                self._refactorize_moments()
            layer, moments = self._layer, self._moments
        method = "solve" if moments.kind == "numbers" else DISCRIMINANT
        ridge = format_ridge(self._selection.penalties)
        settings: dict[str, Json] = {"method": method, "ridge": ridge, "standardised": True}
        layer = Layer(layer.rule, layer.weights.copy(), np.array(layer.bias))
        fitted = FitResult(layer, settings, None, moments.totals.scaling, moments.weight_unit)
        row_count = int(moments.row_count)
        return replace(fitted, row_count=row_count, moments=moments, fills_with_mean=True)

    def _get_selection(self) -> Selection:
        moments, ones = self._moments, np.ones(self._target_count)
        penalty = self.config.get_penalty(moments.totals.moments.weight, self._target_count)
        if penalty is not None:
            return Selection(penalty * ones, ones)
        if isinstance(moments.checkpoint, Selection):
            return moments.checkpoint
        selection = select_stream_penalties(moments.checkpoint or moments, self.backend)
        self._moments = replace(moments, checkpoint=selection)
        return selection

    @ignore_float_errors
    def _refactorize_moments(self) -> None:
        self._flush_buffer()
        with self._limit_threads():
            self._solve_moments()

    def _solve_moments(self) -> None:
        (total_moments, scaling, _, factors), asarray = self._moments.totals, self.backend.asarray
        y_origin, self._weight = self._moments.y_origin, total_moments.weight
        self._selection = self._get_selection()
        penalties = np.broadcast_to(self._selection.penalties, len(y_origin))
        used_inputs = np.flatnonzero(factors)
        gram, cross, _, y_mean = center_moments(*total_moments.standardize(factors))
        weights: Floats = np.zeros(cross.shape)
        is_definite = True
        distinct_penalties = np.unique(penalties).tolist() if len(used_inputs) else []
        if len(distinct_penalties) > _MAX_FACTORIZATIONS:
            values, vectors = decompose_gram(asarray(gram))
            weights = to_numpy(vectors @ (vectors.T @ cross / (values[:, None] + penalties)))
            distinct_penalties = []
        for penalty in distinct_penalties:
            outputs = np.flatnonzero(penalties == penalty)
            factor = CholeskyFactor(add_to_diagonal(gram.copy(), penalty), self.backend, penalty)
            solution = factor.remove_null_space_component(factor.solve(cross[:, outputs]))
            weights[:, outputs] = to_numpy(solution)
            is_definite &= not len(factor.dependent)
        scales, input_count = 1 / factors[used_inputs], len(factors)
        weights = scatter_columns(weights.T / scales, used_inputs, input_count)
        cross = scatter_columns(cross.T * scales, used_inputs, input_count)
        y_mean = y_mean + y_origin
        self._solution = RidgeSolution(weights, y_mean - weights @ scaling.mean, cross, y_mean)
        self._layer, self._solvers = self._create_layer(), []
        is_frequent = self._unsolved_count <= self._max_recursive_rows
        has_indicators = len(self._moments.marked_inputs) > 0
        if distinct_penalties and is_frequent and is_definite and not has_indicators:
            self._start_solvers(gram, penalties)
        self._unsolved_count = 0

    def _create_layer(self) -> Layer:
        solution, retentions = self._solution, self._selection.retentions
        is_balanced = self.config.is_balanced
        if self._moments.kind == "classes":
            return create_class_layer(solution, self._weight, retentions[0], is_balanced)
        if self._moments.kind == "labels":
            return create_label_layer(solution, self._weight, retentions, is_balanced)
        return Layer(IDENTITY, solution.weights, solution.bias)

    def _start_solvers(self, gram: Floats, penalties: Floats) -> None:
        moments, config = self._moments, self.config
        scaling = moments.totals.scaling.scale_weights(moments.weight_unit)
        factors = moments.totals.factors
        used_inputs = np.flatnonzero(factors)
        statistics = ColumnStatistics(
            weight=self._weight,
            row_count=moments.row_count,
            rounding=scaling.rounding,
            mean=scaling.mean,
            squares=scaling.squares,
            nonzero_counts=scaling.nonzero_counts,
            low=scaling.low,
            high=scaling.high,
            scales=scatter_columns(1 / factors[used_inputs], used_inputs, len(factors)),
            x_steps=moments.x_steps,
        )
        for penalty in np.unique(penalties).tolist():
            outputs = np.flatnonzero(penalties == penalty)
            ridge = (penalty, 0) if config.weight_decay is None else (0, config.weight_decay / 2)
            self._solvers.append(
                RecursiveSolver(statistics, gram, outputs, self._solution, ridge, config.forgetting)
            )
        self._checkpoint_row_count = self._capacity + 1
        if self._is_auto:
            self._checkpoint_row_count = moments.schedule.count_remaining_rows(config.forgetting)
        self._is_view = moments.kind == "numbers" and len(self._solvers) == 1
        if self._is_view:
            self._layer = Layer(IDENTITY, *self._solvers[0].solution[:2])

    def _can_update(self) -> bool:
        is_frequent = self._unsolved_count <= self._max_recursive_rows
        return bool(self._solvers) and is_frequent and self._row_count < self._checkpoint_row_count

    def _update_solvers(self) -> bool:
        """Update the layer recursively, or return False if it requires a new factorization."""
        row_count, stop = self._unsolved_count, self._row_count
        if not self._can_update():
            return False
        if self._is_view:
            return self._solvers[0].update(self._buffer, stop - row_count, stop)
        if self._is_auto and self._moments.kind == "classes":
            limits = self._moments.schedule.get_stratum_limits()
            if (np.ones(stop) @ self._y[:stop] >= limits).any():
                return False
        for solver in self._solvers:
            if not solver.update(self._buffer, stop - row_count, stop):
                return False
            for array, part in zip(self._solution, solver.solution, strict=True):
                array[solver.outputs] = part
            self._weight = solver.weight
        self._layer = self._create_layer()
        return True
