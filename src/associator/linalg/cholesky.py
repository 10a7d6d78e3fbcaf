"""Cholesky factors of a Gram matrix that may be singular, and may be sparse."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ..core.backend import Backend
from ..core.matrices import is_sparse, matmul, to_dense, to_numpy
from ..core.types import Bools, Csr, Floats, FloatType, Ints, Matrix
from .moments import require_gram_memory

_MIN_PIVOT = 1e-11  # on a unit diagonal; a smaller pivot is rounding error
MAX_RELATIVE_ERROR = 1e-10  # of a solution that is accepted without refinement
_MIN_SPARSE_SIZE = 256  # below this, dense factorization is faster than sparse elimination
_MAX_COLUMN_ENTRIES = 64  # eliminating a column with n entries causes up to n² fill-in
_MIN_SPARSITY = 32  # elements per non-zero, from which a sparse product beats a dense one
_MIN_SPARSE_PIVOT = 1e-3  # on a unit diagonal; smaller pivots are left to the dense core


class _Elimination(NamedTuple):
    """One round of sparse elimination."""

    indices: Ints  # of the eliminated rows
    core_rows: Ints
    pivots: Floats
    ratios: Csr


def get_rank_tolerance(dtype: FloatType) -> float:
    """Return the relative threshold below which a singular value is treated as zero."""
    return max(4 * float(np.finfo(dtype).eps), 1e-12)


class CholeskyFactor:
    """Solves G w = b. Columns that depend on the others get weight zero.

    In a lexicon most cues co-occur with few others. Such columns are eliminated while the matrix
    is still sparse, which leaves a much smaller core to factorize densely.
    """

    def __init__(self, gram: Matrix, backend: Backend, ridge: float = 0.0) -> None:
        """Factorize `gram`. `ridge` is a penalty that every diagonal entry already includes."""
        self.gram, self.backend, diagonal = gram, backend, to_numpy(gram.diagonal())
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))[:, None]
        self.rounds: list[_Elimination] = []
        self._null_factor: CholeskyFactor | None = None
        core_rows = np.arange(len(diagonal))
        if is_sparse(gram):
            scaling = scipy.sparse.diags_array(self.scale[:, 0])
            gram = (scaling @ gram @ scaling).tocsr()
            while (is_pivot := _select_sparse_pivots(gram)).any():
                pivots, other_rows = gram.diagonal()[is_pivot], gram[~is_pivot]
                off_diagonal = other_rows[:, is_pivot]
                ratios = off_diagonal @ scipy.sparse.diags_array(1 / pivots)
                gram = other_rows[:, ~is_pivot] - ratios @ off_diagonal.T
                indices, core_rows = core_rows[is_pivot], core_rows[~is_pivot]
                self.rounds.append(_Elimination(indices, core_rows, pivots[:, None], ratios))
            require_gram_memory(len(core_rows), backend)
            core = backend.asarray(gram)
        else:
            core = backend.asarray(gram) * self.scale
            core *= self.scale.T
        is_definite = ridge > 100 * _MIN_PIVOT * diagonal.max()
        lower, order = backend.cholesky(core, 0.0 if is_definite else _MIN_PIVOT)
        rank = lower.shape[1]
        self.lower, self.dependence = lower[:rank].astype(float, "F", copy=False), lower[rank:]
        self.pivoted, self.dependent = core_rows[order[:rank]], core_rows[order[rank:]]

    def _solve_lower_factor(self, right: Floats, transposed: bool) -> Floats:
        return self.backend.solve_triangular(self.lower, right, transposed) if right.size else right

    def _create_zeros(self, column_count: int) -> Floats:
        zeros = self.backend.empty((len(self.scale), column_count))
        zeros[:] = 0
        return zeros

    def _apply_back_substitution(self, result: Floats) -> Floats:
        for indices, core_rows, _, ratios in reversed(self.rounds):
            result[indices] -= to_dense(matmul(ratios.T, result[core_rows]))
        return result

    def _solve_scaled_system(self, right: Floats) -> Floats:
        for indices, core_rows, pivots, ratios in self.rounds:
            pivot_rows = right[indices]
            right[core_rows] -= to_dense(matmul(ratios, pivot_rows))
            right[indices] = pivot_rows / pivots
        forward = self._solve_lower_factor(right[self.pivoted], False)
        right[self.pivoted] = self._solve_lower_factor(forward, True)
        right[self.dependent] = 0
        return self._apply_back_substitution(right)

    def solve(self, right: Matrix) -> Floats:
        return self._solve_scaled_system(self.backend.asarray(right) * self.scale) * self.scale

    def compute_inverse_root(self) -> Floats:
        """Return R such that R Rᵀ is the inverse of G, which must have full rank."""
        root = self._create_zeros(len(self.scale))
        inverse = self.backend.invert_triangular(self.lower)
        root[self.pivoted, : len(inverse)] = inverse.T
        start = len(inverse)
        for indices, _, pivots, _ in self.rounds:
            root[indices, start + np.arange(len(indices))] = pivots[:, 0] ** -0.5
            start += len(indices)
        root = self._apply_back_substitution(root)
        root *= self.scale
        return root

    def estimate_error(self) -> float:
        """Return the relative error in solving for a known random solution."""
        expected = np.random.default_rng(0).normal(size=self.scale.shape) * self.scale
        expected[self.dependent] = 0
        error = (self.solve(to_dense(self.gram @ expected)) - expected) / self.scale
        return float(np.linalg.norm(error) / np.sqrt(len(expected)))

    @cached_property
    def null_basis(self) -> Floats:
        """A basis of the null space of G, one vector per column."""
        basis = self._create_zeros(len(self.dependent))
        basis[self.dependent, np.arange(len(self.dependent))] = 1
        basis[self.pivoted] = -self._solve_lower_factor(self.dependence.T, True)
        basis = self._apply_back_substitution(basis)
        basis[np.abs(basis) < 1e-13] = 0  # a tiny column's scale would magnify this rounding error
        basis *= self.scale
        return basis

    def sample_null_vectors(self) -> Floats:
        """Return two random null vectors, of unit length when G is scaled to a unit diagonal."""
        vectors = self.null_basis @ np.random.default_rng(0).normal(size=(len(self.dependent), 2))
        return to_dense(vectors / np.linalg.norm(vectors / self.scale, axis=0))

    def remove_null_space_component(self, vectors: Floats, row_count: int | None = None) -> Floats:
        """Add the null vectors that minimize the norm of the first `row_count` rows."""
        if not len(self.dependent):
            return vectors
        null_basis: Matrix = self.null_basis
        if self.rounds:  # the null vectors of a sparse matrix are mostly sparse too
            values = to_numpy(self.null_basis)
            if _MIN_SPARSITY * np.count_nonzero(values) < values.size:
                null_basis = scipy.sparse.csr_array(values)
        basis, top_rows = null_basis[:row_count], vectors[:row_count]
        if self._null_factor is None:
            self._null_factor = CholeskyFactor(matmul(basis.T, basis), self.backend)
        coefficients = self._null_factor.solve(matmul(basis.T, top_rows))
        if self._null_factor.estimate_error() > 1e-12:
            residual = top_rows - to_dense(matmul(basis, coefficients))
            coefficients += self._null_factor.solve(matmul(basis.T, residual))
        return vectors - to_dense(matmul(null_basis, coefficients))


def _select_sparse_pivots(gram: Csr) -> Bools:
    """Return a mask of mutually orthogonal pivot columns, or all False if there are too few."""
    size, entry_counts = gram.shape[0], np.diff(gram.indptr)
    is_pivot = np.zeros(size, bool)
    if size < _MIN_SPARSE_SIZE or gram.nnz > size**2 / 8:
        return is_pivot
    is_eligible = (gram.diagonal() > _MIN_SPARSE_PIVOT) & (entry_counts < _MAX_COLUMN_ENTRIES)
    order, offsets = np.argsort(entry_counts, kind="stable"), gram.indptr.tolist()
    for column in order[is_eligible[order]].tolist():
        if is_eligible[column]:
            is_pivot[column] = True
            is_eligible.put(gram.indices[offsets[column] : offsets[column + 1]], False)
    is_pivot[np.argmax(entry_counts)] = False  # so that the core is never empty
    return np.asarray(is_pivot & (is_pivot.sum() > max(8, size // 32)))
