"""Operations that accept dense, sparse, memory-mapped and device arrays, and stores."""

import mmap
import operator
import sys
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
from numpy.typing import DTypeLike

from .parallel import map_parallel, split_range
from .types import Bools, Csr, Floats, Index, Ints, Matrix, Shaped, Weights

if TYPE_CHECKING:
    from typing_extensions import TypeIs

CHUNK_ELEMENTS = 2**18  # array elements processed at a time; a chunk fits in cache
_MIN_MAP_SIZE = 2**26  # bytes; a smaller memory-mapped file stays resident
_ROWS_PER_READ = 32  # the kernel may map megabytes around each row that is read


class DeviceArray:
    """An array in GPU memory, which NumPy functions accept."""

    def to_numpy(self) -> Floats:
        raise NotImplementedError


def to_numpy[Array](array: Array) -> Array:
    """Copy a device array to the host. Return anything else unchanged."""
    return cast(Array, array.to_numpy()) if isinstance(array, DeviceArray) else array


def is_sparse(matrix: object) -> "TypeIs[Csr]":
    # Dense training does not import SciPy, to reduce startup time.
    if isinstance(matrix, np.ndarray) or "scipy.sparse" not in sys.modules:
        return False
    return bool(sys.modules["scipy.sparse"].issparse(matrix))


def to_dense(matrix: Shaped, dtype: DTypeLike | None = None) -> Floats:
    if isinstance(matrix, DeviceArray):
        array = cast(Floats, matrix)
        return array if dtype is None else array.astype(dtype, copy=False)
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, dtype)


def to_dense_numpy(matrix: Shaped, dtype: DTypeLike | None = None) -> Floats:
    return to_numpy(to_dense(matrix, dtype))


def create_zeros_view(row_count: int, column_count: int) -> Floats:
    """Return a read-only matrix of zeros that allocates no memory."""
    return np.ndarray((row_count, column_count), np.float32, bytes(4), strides=(0, 0))


def matmul(left: Shaped, right: Shaped) -> Matrix:
    """Return `left @ right`: sparse only if both operands are, and on the device if either is."""
    if isinstance(right, DeviceArray):  # SciPy would try to convert it to a NumPy array
        return cast(Matrix, cast(Floats, right).__rmatmul__(cast(Floats, left)))
    return cast(Matrix, operator.matmul(left, right))


def to_order(array: Floats, order: Literal["C", "F"]) -> Floats:
    """Return `array` as float64 in `order`. Transposing in blocks is several times faster."""
    if array.size < CHUNK_ELEMENTS or array.flags[order]:
        return np.asarray(array, float, order)
    result = np.empty(array.shape, order=order)
    blocks = split_range(len(array), max(64, CHUNK_ELEMENTS // 4 // array.shape[1]))
    map_parallel(lambda rows: np.copyto(result[rows], array[rows]), blocks)
    return result


def has_nonzero(matrix: Matrix, axis: Literal[0, 1]) -> Bools:
    """Return whether each column (axis 0) or row (axis 1) has a non-zero value."""
    return np.asarray(matrix.count_nonzero(axis) > 0 if is_sparse(matrix) else matrix.any(axis))


def get_row_size(matrix: Matrix) -> int:
    """Return the mean number of stored entries per row, and at least 1."""
    return int(max(1, matrix.nnz // matrix.shape[0] if is_sparse(matrix) else matrix.shape[1]))


def get_submatrix(weights: Weights, outputs: Index, input_indices: Ints) -> Floats:
    if not isinstance(weights, np.ndarray):
        return weights[outputs, input_indices]
    key = (input_indices, outputs) if isinstance(outputs, slice) else np.ix_(input_indices, outputs)
    return weights.T[key].T


def split_outputs(weights: Weights, output_count: int, block_size: int) -> list[slice]:
    """Return slices of about `block_size` outputs, aligned to the chunks of a store."""
    alignment = 1 if isinstance(weights, np.ndarray) else weights.outputs_per_chunk
    return split_range(output_count, -(-max(block_size, 1) // alignment) * alignment)


def find_memory_map(matrix: Matrix) -> mmap.mmap | None:
    """Return the memory map that backs `matrix`, unless it is small or copy-on-write."""
    while isinstance(base := getattr(matrix, "base", None), np.ndarray):
        matrix = base
    is_shared = isinstance(matrix, np.memmap) and matrix.mode != "c"
    return base if is_shared and isinstance(base, mmap.mmap) and len(base) > _MIN_MAP_SIZE else None


def release_pages(matrix: Matrix) -> None:
    """Drop the resident pages of a memory-mapped `matrix`. They are reloaded on demand."""
    if sys.platform != "win32" and (memory_map := find_memory_map(matrix)):
        memory_map.madvise(mmap.MADV_DONTNEED)


def take_rows(matrix: Matrix, rows: Index) -> Matrix:
    if isinstance(rows, slice) or is_sparse(matrix) or not find_memory_map(matrix):
        return matrix[rows]
    chunks = []
    for batch in split_range(len(rows), _ROWS_PER_READ):
        chunks.append(matrix[rows[batch]])
        release_pages(matrix)
    return np.concatenate(chunks)


def sample_columns(matrix: Matrix, max_count: int = 64) -> Floats:
    """Return evenly spaced columns as a dense float64 array on the host."""
    columns = slice(None, None, -(-matrix.shape[1] // max_count))
    if not find_memory_map(matrix):
        return to_dense_numpy(matrix[:, columns], float)
    chunks = []
    for rows in split_range(matrix.shape[0], 8 * CHUNK_ELEMENTS // matrix.shape[1]):
        chunks.append(np.array(matrix[rows, columns], float))
        release_pages(matrix)
    return np.concatenate(chunks)


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate range(start, start + length) for each of `starts` and `lengths`."""
    stops = np.cumsum(lengths, dtype=np.int64)
    shifts = np.repeat(starts - stops + lengths, lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


def compute_offsets(lengths: Ints | Bools) -> Ints:
    """Return the cumulative sums of `lengths`, with a leading zero."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
