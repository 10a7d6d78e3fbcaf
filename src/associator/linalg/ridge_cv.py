"""Ridge regression with a penalty for each target, chosen by cross-validation.

In the eigenbasis of a training set, the weights are f ∘ b, with fₐ = 1 / (sₐ + penalty). On test
rows with moments H and c, they reduce the squared error by 2 Σ fₐ bₐ cₐ − Σ fₐ fₑ bₐ Hₐₑ bₑ.
Since fₐ fₑ = (fₐ − fₑ) / (sₑ − sₐ), the double sum is linear in f. So one matrix product serves
all penalties, and the test rows are needed only through their moments.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ..core.matrices import to_numpy
from ..core.parallel import raise_if_cancelled, split_range
from ..core.rule import IDENTITY
from ..core.types import Floats, Ints
from ..data.folds import Fold, FoldPlan
from ..data.patterns import Patterns, RowSource
from ..model.layer import Layer
from . import solver
from .eigenbasis import Eigenbasis, WideData, decompose_gram
from .moments import compute_moments, require_gram_memory

FOLD_COUNT = 5
_CANDIDATES_PER_DECADE = 4
_MIN_SEPARATION = 1e-5  # closer eigenvalues count as equal; either way the error is about 1e-11
_TIE_FRACTION = 1e-10  # of the gain
_MAX_CONDITION = 1e6  # beyond this, the solver's iterative refinement is more accurate
_MAX_SEPARATE_SOLVES = 8  # with more distinct penalties, one eigendecomposition is faster
_SMALL_ROW_COUNT = 1000
_PARALLEL_SIZES = range(80, 1000)


class FoldMoments(NamedTuple):
    """The moments of one fold, in the eigenbasis of its training rows."""

    values: Floats
    targets: Floats  # b: (directions, outputs)
    test_gram: Floats  # H
    test_cross: Floats  # c

    @classmethod
    def from_eigenbasis(cls, basis: Eigenbasis, test_gram: Floats, test_cross: Floats) -> Self:
        vectors = basis.vectors
        if basis.means is not None:
            vectors = np.vstack([vectors, -basis.means[0] @ vectors])
            test_cross = test_cross - test_gram[:, -1:] * basis.means[1]
        test_moments = vectors.T @ test_gram @ vectors, vectors.T @ test_cross
        return cls(basis.values, basis.targets, *test_moments)

    def compute_gains(self, penalties: Floats, chunk_size: int) -> Floats:
        """Return the reduction of the test error, with shape (penalties, outputs)."""
        differences = self.values - self.values[:, None]
        is_close = np.abs(differences) <= _MIN_SEPARATION * (self.values + self.values[:, None]) / 2
        distant_gram = self.test_gram * (~is_close / np.where(is_close, 1, differences))
        has_ties = np.count_nonzero(is_close) > len(is_close)
        close_gram = self.test_gram * is_close if has_ties else self.test_gram.diagonal()[:, None]
        factors = 1 / (penalties[:, None] + self.values)
        gains = np.empty((len(penalties), self.targets.shape[1]))
        for outputs in split_range(gains.shape[1], max(256, chunk_size // (len(self.values) + 1))):
            raise_if_cancelled()
            b = self.targets[:, outputs]
            linear_term = 2 * b * (self.test_cross[:, outputs] - distant_gram @ b)
            quadratic_term = b * (close_gram @ b if has_ties else close_gram * b)
            gains[:, outputs] = to_numpy(factors @ linear_term - factors**2 @ quadratic_term)
        return gains


def list_candidates(values: Floats) -> Floats:
    """Return ascending candidate penalties, from negligible to near-total weight shrinkage."""
    if not len(values):
        return np.zeros(1)
    decades = np.log10(values[-1] / values[0]) + 6
    exponents = 3 - np.arange(int(decades * _CANDIDATES_PER_DECADE) + 2) / _CANDIDATES_PER_DECADE
    return np.asarray(values[-1] * 10 ** np.append(exponents, exponents[-1] - [3, 8])[::-1])


def select_penalties(candidates: Floats, gains: Floats, row_count: int) -> Floats:
    """Return each output's smallest optimal penalty. `gains` is (folds, candidates, outputs)."""
    total_gains = gains.sum(axis=0)
    max_gains = total_gains.max(axis=0)
    indices = (total_gains >= max_gains - _TIE_FRACTION * np.abs(max_gains)).argmax(axis=0)
    if len(gains) > 2 and row_count < _SMALL_ROW_COUNT:
        # A candidate can outperform the mean by chance, yet be far worse on new rows. So a gain
        # below two standard errors is reduced by one, and a gain below one selects the mean.
        means, errors = gains.mean(axis=0), gains.std(axis=0, ddof=1) / len(gains) ** 0.5
        mean, error = (values[indices, np.arange(len(indices))] for values in (means, errors))
        indices = np.where(mean < 2 * error, (means - errors).argmax(axis=0), indices)
        indices[mean < error] = -1
    return candidates[indices]


class _TallFolds:
    """Folds whose training moments are those of all rows, minus those of the test rows."""

    def __init__(self, rows: RowSource, center: Floats | None, folds: list[Fold]) -> None:
        row_count, input_count, _ = rows.shape
        require_gram_memory(input_count, rows.backend)
        self.rows, self.center = rows, center
        self.cache: dict[int, list[Floats]] = {}
        tests = [fold.test for fold in folds]
        # If the moments of all folds are smaller than the data, it is read only once.
        if 0 < 2 * len(folds) * input_count <= row_count == sum(map(len, tests)) and (
            np.bincount(np.concatenate(tests)).max() == 1
        ):
            self.cache = {id(test): self._compute_moments(test) for test in tests}
            fold_moments = zip(*self.cache.values(), strict=True)
            self.moments = [sum(parts[1:], parts[0]) for parts in fold_moments]
        else:
            self.moments = self._compute_moments(None)
        self.basis = Eigenbasis.from_moments(self.moments[0], self.moments[1], center)

    def _compute_moments(self, indices: Ints | None) -> list[Floats]:
        moments = compute_moments(self.rows, self.center, None, indices)
        return [*map(self.rows.backend.asarray, moments)]

    def rotate_fold(self, fold: Fold) -> FoldMoments:
        test = self.cache.get(id(fold.test)) or self._compute_moments(fold.test)
        counts = np.bincount(np.concatenate(fold))
        if len(counts) == self.rows.shape[0] and (counts == 1).all():
            gram, cross = (total - part for total, part in zip(self.moments, test, strict=True))
        else:
            gram, cross = self._compute_moments(fold.train)
        basis = Eigenbasis.from_moments(gram, cross, self.center, self.basis.max_value)
        return FoldMoments.from_eigenbasis(basis, *test)


class _WideFolds:
    def __init__(self, patterns: Patterns, center: Floats | None) -> None:
        self.data = WideData(patterns, center)
        self.basis = self.data.decompose()

    def rotate_fold(self, fold: Fold) -> FoldMoments:
        kernel, y = self.data.center_rows(fold.train, fold.train)
        values, vectors = decompose_gram(kernel, self.basis.max_value)
        test_kernel, test_y = self.data.center_rows(fold.test, fold.train)
        test_x = test_kernel @ vectors / np.sqrt(values)
        targets = np.sqrt(values)[:, None] * (vectors.T @ y)
        return FoldMoments(values, targets, test_x.T @ test_x, test_x.T @ test_y)


def _drop_empty_folds(folds: list[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def solve_cross_validated(
    rows: RowSource, with_bias: bool, plan: FoldPlan, sorted_outputs: list[int]
) -> tuple[Layer, Floats]:
    """Return the layer and its penalties. Each of `sorted_outputs` is monotonic along the rows."""
    center = solver.compute_center(rows) if with_bias else None
    folds = _drop_empty_folds(plan.create_folds(FOLD_COUNT))
    if rows.shape[1] > rows.shape[0] and isinstance(rows, Patterns):
        data: _WideFolds | _TallFolds = _WideFolds(rows, center)
    else:
        data = _TallFolds(rows, center, folds)
    candidates, chunk_size = list_candidates(data.basis.values), rows.backend.chunk_size

    # LAPACK gains little from threads on a small matrix, so small folds are decomposed together.
    is_parallel = isinstance(rows, Patterns) and min(rows.shape[:2]) in _PARALLEL_SIZES
    is_parallel &= math.prod(rows.shape[:2]) + math.prod(rows.shape[::2]) < 16 * chunk_size

    def compute_gains(fold: Fold) -> Floats:
        return data.rotate_fold(fold).compute_gains(candidates, chunk_size)

    def choose_penalties(folds: list[Fold]) -> Floats:
        gains = (
            rows.backend.map(compute_gains, folds) if is_parallel else [*map(compute_gains, folds)]
        )
        gain_array = np.reshape(gains, (-1, len(candidates), rows.shape[2]))
        return select_penalties(candidates, gain_array, rows.shape[0])

    penalties = choose_penalties(folds)
    if sorted_outputs and plan.custom_folds is None and not plan.is_sorted:
        sorted_folds = _drop_empty_folds(replace(plan, is_sorted=True).create_folds(FOLD_COUNT))
        penalties[sorted_outputs] = choose_penalties(sorted_folds)[sorted_outputs]
    return solve_ridge(rows, with_bias, penalties, data.basis), penalties


def solve_ridge(
    rows: RowSource, with_bias: bool, penalties: Floats, basis: Eigenbasis | None = None
) -> Layer:
    """Return the ridge solution. `penalties` has one value for each output."""
    if basis is None and len(np.unique(penalties)) > _MAX_SEPARATE_SOLVES:
        basis = Eigenbasis.decompose(rows, with_bias)
    _, input_count, output_count = rows.shape
    is_pending = np.ones(output_count, bool)
    if basis is not None and len(basis.values):
        layer = basis.create_layer(1 / (basis.values[:, None] + penalties))
        conditions = basis.values[-1] / (basis.values[0] + penalties)
        is_pending = (penalties == 0) | (conditions > _MAX_CONDITION)
    else:
        bias = np.empty(output_count) if with_bias else None
        layer = Layer(IDENTITY, np.empty((output_count, input_count)), bias)
    for penalty in np.unique(penalties[is_pending]).tolist():
        outputs = np.flatnonzero(is_pending & (penalties == penalty))
        if isinstance(rows, Patterns):
            solution = solver.solve_least_squares(rows.select_outputs(outputs), with_bias, penalty)
        else:
            solution = solver.solve_least_squares(rows, with_bias, penalty).select_outputs(outputs)
        layer.weights[outputs] = solution.weights
        if layer.bias is not None:
            layer.bias[outputs] = solution.bias
    return solver.cast_layer(layer, rows.dtype)
