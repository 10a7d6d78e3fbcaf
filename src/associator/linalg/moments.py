"""XᵀX and XᵀY: the sufficient statistics for least squares and linear batch descent."""

__lazy_modules__ = ["scipy.sparse"]

from functools import partial, reduce

import numpy as np
import scipy.sparse

from ..core.backend import Backend
from ..core.matrices import is_sparse, matmul, to_dense
from ..core.parallel import split_range
from ..core.types import Csr, Floats, Ints, Matrix
from ..data.patterns import Patterns, RowSource
from ..model.layer import Layer

_MIN_CHUNK_ROWS = 2048  # amortizes the cost of adding a chunk's product to the sum
_MIN_DENSITY = 0.1  # from which the Gram matrix of a sparse matrix is faster by dense products


def subtract_center(x: Csr, center: Floats) -> Csr:
    """Return x − center. Only columns with a non-zero center become dense."""
    if not center.any():
        return x
    columns, row_count = np.flatnonzero(center), x.shape[0]
    offsets = np.arange(row_count + 1) * len(columns)
    entries = np.tile(center[columns], row_count), np.tile(columns, row_count), offsets
    return x - type(x)(entries, x.shape)


def add_to_diagonal(gram: Matrix, diagonal: Floats | float) -> Matrix:
    """Return `gram` + diag(`diagonal`). A dense `gram` is modified in place."""
    if is_sparse(gram):
        values = np.broadcast_to(diagonal, gram.shape[0])
        return scipy.sparse.csr_array(gram + scipy.sparse.diags_array(values))
    gram[np.diag_indices(len(gram))] += diagonal
    return gram


def build_design_matrix(chunk: Patterns, center: Floats | None) -> Matrix:
    """Return √(sample weight) · X in float64. With `center`, X becomes [X − center, 1]."""
    if center is None:
        return chunk.apply_weights(chunk.x.astype(np.float64, copy=False), 0.5)
    if is_sparse(chunk.x):
        ones = scipy.sparse.csr_array(np.ones((chunk.x.shape[0], 1)))
        design = scipy.sparse.hstack([subtract_center(chunk.x, center), ones], format="csr")
        return chunk.apply_weights(design, 0.5)
    is_fortran = isinstance(chunk.x, np.ndarray) and np.isfortran(chunk.x)
    result = chunk.backend.empty((len(chunk.x), len(center) + 1), order="F" if is_fortran else "C")
    np.subtract(chunk.x, center, out=result[:, :-1])
    result[:, -1] = 1
    return chunk.apply_weights(result, 0.5)


def compute_residual(chunk: Patterns, layer: Layer | None) -> Matrix:
    """Return √(sample weight) · (Y − the net inputs of `layer`) in float64."""
    y = chunk.y.astype(np.float64, copy=False)
    if chunk.vectors is not None:
        return matmul(chunk.apply_weights(y, 0.5), chunk.vectors)
    if layer is not None:
        y = to_dense(y) - layer.compute_net_input(chunk.x.astype(np.float64, copy=False))
    return chunk.apply_weights(y, 0.5)


def _compute_gram(a: Matrix) -> Matrix:
    if not is_sparse(a) or a.nnz < _MIN_DENSITY * a.shape[0] * a.shape[1]:
        return matmul(a.T, a)
    blocks = (to_dense(a[rows]) for rows in split_range(a.shape[0], _MIN_CHUNK_ROWS))
    return scipy.sparse.csr_array(reduce(np.add, (block.T @ block for block in blocks)))


def _compute_chunk_moments(
    center: Floats | None, layer: Layer | None, chunk: Patterns
) -> tuple[Matrix, Matrix]:
    a = build_design_matrix(chunk, center)
    if chunk.vectors is None:
        return _compute_gram(a), matmul(a.T, compute_residual(chunk, layer))
    # This order never materializes the targets, and reads the vectors sequentially.
    cross = matmul(a.T, chunk.apply_weights(chunk.y, 0.5))
    return _compute_gram(a), matmul(cross.tocsc() if is_sparse(cross) else cross, chunk.vectors)


def _compute_chunk_gram(chunk: Patterns) -> Matrix:
    return _compute_gram(build_design_matrix(chunk, None))


def _multiply_mixed(patterns: Patterns) -> Floats | None:
    """Return XᵀfY if one operand is sparse and the other needs no conversion. Otherwise None.

    One such product is faster than many on threads, whose dense results must be added.
    """
    sparse, dense = (patterns.x, patterns.y) if patterns.is_sparse else (patterns.y, patterns.x)
    is_ready = type(dense) is np.ndarray and dense.dtype == float and dense.flags.c_contiguous
    if not (is_ready and is_sparse(sparse) and patterns.vectors is None):
        return None
    weighted: Matrix = sparse.astype(np.float64, copy=False)
    weighted = patterns.apply_weights(weighted)
    product = to_dense(matmul(weighted.T, dense))
    return product if patterns.is_sparse else product.T


def get_min_chunk_rows(rows: RowSource) -> int:
    """Return the minimum chunk size. Adding sparse sums is slow, so each thread gets one chunk."""
    row_count, input_count, _ = rows.shape
    rows_per_thread = -(-row_count // rows.backend.get_thread_count())
    return max(rows_per_thread if rows.is_sparse else 2 * input_count, _MIN_CHUNK_ROWS)


def compute_moments(
    rows: RowSource, center: Floats | None, layer: Layer | None, indices: Ints | None = None
) -> tuple[Matrix, Matrix]:
    """Return AᵀA and AᵀB for the design matrix A and residual B. Sparse data gives sparse sums."""
    if not rows.is_sparse:
        require_gram_memory(rows.shape[1], rows.backend)
    is_plain = center is None and layer is None and indices is None
    if is_plain and isinstance(rows, Patterns) and (cross := _multiply_mixed(rows)) is not None:
        return rows.map_reduce(_compute_chunk_gram, get_min_chunk_rows(rows)), cross
    reduce_chunk = partial(_compute_chunk_moments, center, layer)
    return rows.map_reduce(reduce_chunk, get_min_chunk_rows(rows), rows=indices)


def require_gram_memory(column_count: int, backend: Backend) -> None:
    """Reject a Gram matrix that would not fit in memory together with its factors."""
    hint = "Train online or in mini-batches, which stores only the weights."
    backend.require_memory(24 * column_count**2, f"A Gram matrix of {column_count:,} columns", hint)


def compute_equivalent_rate(rate: float, curvature: Floats, step_count: Floats | float) -> Floats:
    """Return the rate of one step that equals `step_count` linear steps along one direction."""
    gain = rate * curvature
    stable_gain = -np.expm1(step_count * np.log1p(-gain))
    total_gain = np.where(gain < 1, stable_gain, 1 - (1 - gain) ** step_count)
    return np.where((step_count == 1) | (gain == 0), rate * step_count, total_gain / curvature)
