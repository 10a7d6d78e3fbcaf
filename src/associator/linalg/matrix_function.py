"""The mean weights after many online steps, which are g(XᵀfX) XᵀfY for a scalar function g.

A full eigendecomposition costs the cube of the input count. For sparse X and a moderate number of
steps, a Chebyshev series of g is cheaper: each term costs one product with the sparse XᵀfX.
"""

__lazy_modules__ = ["scipy.fft", "scipy.sparse", "scipy.sparse.linalg"]

import math
from collections.abc import Callable

import numpy as np
from scipy.fft import dct
from scipy.sparse import eye_array
from scipy.sparse.linalg import eigsh

from ..core.matrices import is_sparse, to_dense
from ..core.parallel import raise_if_cancelled, split_range
from ..core.types import Csr, Floats, Progress
from ..data.patterns import Patterns
from ..model.layer import Layer
from .eigenbasis import Eigenbasis
from .moments import compute_moments
from .solver import to_layer

type Function = Callable[[Floats], Floats]

_MIN_SPARSE_SIZE = 256  # below this, the decomposition takes milliseconds
_TERM_COST = 2  # of one sparse multiply-add, where a decomposition costs the cube of its size
_MAX_DEGREE = 2**15
_TOLERANCE = 2e-15  # relative to the largest value of g
_COLUMNS_PER_TASK = 32  # per task, so that its three terms stay in cache


def _fit_series(function: Function, upper_bound: float, max_degree: int) -> Floats | None:
    """Return Chebyshev coefficients on [0, upper_bound], or None above the degree limit."""
    node_count = 2 * max_degree + 16
    angles = np.pi * (np.arange(node_count) + 0.5) / node_count
    values = function(upper_bound * np.cos(angles / 2) ** 2)
    coefficients = np.asarray(dct(values)) / node_count
    coefficients[0] /= 2
    is_significant = np.abs(coefficients) > _TOLERANCE * np.abs(values).max()
    degree = np.flatnonzero(is_significant).max(initial=1)
    # The nodes miss a function that is concentrated between 0 and the first of them.
    is_resolved = values[-1] >= 0.9 * function(np.zeros(1))[0]
    return coefficients[: degree + 1] if degree <= max_degree and is_resolved else None


class GramFunction:
    def __init__(self, patterns: Patterns) -> None:
        self.patterns, self.size = patterns, min(patterns.shape[:2])
        self.basis: Eigenbasis | None = None
        if patterns.is_sparse and patterns.backend.is_host and self.size >= _MIN_SPARSE_SIZE:
            gram, self.cross = compute_moments(patterns, None, None)
            assert is_sparse(gram)
            self.gram: Csr = gram.tocsr()
            self.trace = float(self.gram.trace())
            v0 = np.random.default_rng(0).random(gram.shape[0])
            self.max_value = float(eigsh(self.gram, 1, v0=v0, return_eigenvectors=False)[0])
        else:
            self.basis = Eigenbasis.decompose(patterns, False)
            self.trace, self.max_value = float(self.basis.values.sum()), self.basis.max_value

    def apply(self, function: Function, progress: Progress = None) -> Layer:
        """Return the layer for g = `function`, which must have its maximum at 0."""
        if self.basis is None:
            term_cost = _TERM_COST * (self.gram.nnz + 8 * self.gram.shape[0]) * self.cross.shape[1]
            max_degree = min(_MAX_DEGREE, math.ceil(self.size**3 / term_cost))
            upper_bound = self.max_value * (1 + 1e-9)
            if (coefficients := _fit_series(function, upper_bound, max_degree)) is not None:
                return self._sum_series(coefficients, upper_bound, progress)
        basis = self.basis or Eigenbasis.decompose(self.patterns, False)
        layer = basis.create_layer(function(basis.values)[:, None])
        if progress:
            progress(1.0)
        return layer

    def _sum_series(self, coefficients: Floats, upper_bound: float, progress: Progress) -> Layer:
        # Twice the matrix whose eigenvalues are mapped to [−1, 1].
        recurrence = (4 / upper_bound * self.gram - 2 * eye_array(self.gram.shape[0])).tocsr()
        solution = np.empty(self.cross.shape)

        def sum_columns(columns: slice) -> None:
            previous_term: Floats = np.ascontiguousarray(to_dense(self.cross[:, columns]))
            term: Floats = recurrence @ previous_term / 2
            series_sum = coefficients[0] * previous_term + coefficients[1] * term
            for coefficient in coefficients[2:]:
                raise_if_cancelled()
                next_term = recurrence @ term
                next_term -= previous_term
                series_sum += np.multiply(next_term, coefficient, out=previous_term)
                previous_term, term = term, next_term
            solution[:, columns] = series_sum

        backend, output_count = self.patterns.backend, solution.shape[1]
        width = min(_COLUMNS_PER_TASK, -(-output_count // backend.get_thread_count()))
        backend.map(sum_columns, split_range(output_count, width), progress)
        return to_layer(solution, None)
