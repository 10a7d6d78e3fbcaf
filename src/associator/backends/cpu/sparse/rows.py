"""Sparse rows inside kernels, and their products with a tile of weights.

A tile stores the weights of several outputs contiguously for each input. A pattern then accesses a
few short rows, and the tile stays in cache for all patterns.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ....core.parallel import get_thread_count
from ....core.types import Csr, Floats, Ints
from ..simd.compiler import HAS_WIDE_REGISTERS, allocate_aligned, as_readonly, inline_function
from ..simd.lanes import Vector, create_zeros, get_width, load_vector, prefetch_vector, store_vector

MAX_TILE_WIDTH = 64 if HAS_WIDE_REGISTERS else 32  # lanes; two such vectors fill the registers
SEGMENT_ENTRIES = 2**22  # of X in one kernel call, which Ctrl-C cannot interrupt
_NARROW_TILE_WIDTH = 16
# In steps. A row's offset gives the address of its entries, and those give the row of the tile.
_OFFSET_PREFETCH_DISTANCE, _ENTRY_PREFETCH_DISTANCE, TILE_PREFETCH_DISTANCE = 12, 7, 3


class SparseRows(NamedTuple):
    """A CSR matrix for kernels. Unsigned indices avoid Numba's check for negative ones."""

    offsets: Ints
    columns: Ints
    values: Floats

    @classmethod
    def from_csr(cls, matrix: Csr, dtype: DTypeLike = float) -> "SparseRows":
        offsets, values = matrix.indptr.astype(np.uint64), np.ascontiguousarray(matrix.data, dtype)
        columns = np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32)
        return cls(as_readonly(offsets), as_readonly(columns), as_readonly(values))

    @classmethod
    def from_dense(cls, array: Floats) -> "SparseRows":
        offsets = np.arange(0, array.size + 1, array.shape[1], dtype=np.uint64)
        columns = np.tile(np.arange(array.shape[1], dtype=np.uint32), len(array))
        return cls(as_readonly(offsets), as_readonly(columns), as_readonly(array.ravel()))


class Targets(NamedTuple):
    """The targets of a tile: `asymptote` times a sparse sum of rows of `table`.

    Column c of `rows` selects table[c − start], or zero if that index is out of bounds.
    """

    rows: SparseRows
    table: Floats
    start: int
    output_count: int  # the tile's other lanes are padding
    asymptote: float

    @classmethod
    def from_rows(
        cls, rows: SparseRows, vectors: Floats | None, outputs: slice, tile: Floats
    ) -> "Targets":
        """Select the columns `outputs` of rows @ vectors, or of `rows` if `vectors` is None."""
        output_count = outputs.stop - outputs.start
        if vectors is not None:
            return cls(rows, pad_columns(vectors[:, outputs], tile), 0, output_count, 1.0)
        table = _get_identity(tile.shape[1], tile.dtype)[:output_count]
        return cls(rows, table, outputs.start, output_count, 1.0)


@cache
def _get_identity(width: int, dtype: DTypeLike) -> Floats:
    table = allocate_aligned(width, width, dtype)
    np.fill_diagonal(table, 1)
    return table


def choose_tile_width(output_count: int, max_width: int | None = None) -> int:
    """Return the lane count of a tile, reduced if each thread gets at most one tile."""
    # Each width compiles a separate kernel.
    if output_count <= _NARROW_TILE_WIDTH * get_thread_count():
        return 1 if output_count == 1 else _NARROW_TILE_WIDTH
    return max_width or MAX_TILE_WIDTH


def pad_columns(matrix: Floats, like: Floats) -> Floats:
    """Copy `matrix` into a zero-padded tile with the width and dtype of `like`."""
    tile = allocate_aligned(len(matrix), like.shape[1], like.dtype)
    tile[:, : matrix.shape[1]] = matrix
    return tile


@inline_function
def get_entries(matrix: SparseRows, row: int) -> range:
    return range(matrix.offsets[row], matrix.offsets[row + np.uint32(1)])


@inline_function
def gather_sum(tile: Floats, matrix: SparseRows, values: Floats, row: int, zero: Vector) -> Vector:
    """Return the weighted sum of the rows of `tile` that the sparse `row` selects."""
    result = other_sum = zero
    for entry in get_entries(matrix, row):
        result += load_vector(tile, matrix.columns[entry] * get_width(zero), zero) * values[entry]
        if get_width(zero) == 1:  # two alternating accumulators hide the latency of the addition
            result, other_sum = other_sum, result
    return result + other_sum if get_width(zero) == 1 else result


@inline_function
def scatter_add(tile: Floats, matrix: SparseRows, values: Floats, row: int, update: Vector) -> None:
    """Add a multiple of `update` to each row of `tile` that the sparse `row` selects."""
    for entry in get_entries(matrix, row):
        offset = matrix.columns[entry] * get_width(update)
        store_vector(tile, offset, load_vector(tile, offset, update) + update * values[entry])


@inline_function
def get_clamped_row(order: Ints, t: int) -> int:
    row: int = order[np.uint64(min(max(t, 0), len(order) - 1))]
    return row


@inline_function
def prefetch_rows(matrix: SparseRows, order: Ints, t: int, direction: int) -> None:
    """Prefetch the sparse rows of the steps that follow step `t` in `direction`."""
    scalar = create_zeros(matrix.values, (0,))
    row = get_clamped_row(order, t + _OFFSET_PREFETCH_DISTANCE * direction)
    prefetch_vector(matrix.offsets, row, scalar)
    entry = matrix.offsets[get_clamped_row(order, t + _ENTRY_PREFETCH_DISTANCE * direction)]
    prefetch_vector(matrix.columns, entry, scalar)
    prefetch_vector(matrix.values, entry, scalar)


@inline_function
def prefetch_tile_row(tile: Floats, matrix: SparseRows, row: int, start: int, zero: Vector) -> None:
    """Prefetch the row of `tile` that the first entry of the sparse `row` selects."""
    entry = matrix.offsets[row]
    index = matrix.columns[entry] - start if entry < len(matrix.columns) else -1
    if 0 <= index < len(tile):
        prefetch_vector(tile, index * get_width(zero), zero)


@inline_function
def prefetch_patterns(x: SparseRows, targets: Targets, order: Ints, t: int, zero: Vector) -> None:
    prefetch_rows(x, order, t, 1)
    prefetch_rows(targets.rows, order, t, 1)
    if len(targets.table) > get_width(zero):
        next_row = get_clamped_row(order, t + TILE_PREFETCH_DISTANCE)
        prefetch_tile_row(targets.table, targets.rows, next_row, targets.start, zero)


@inline_function
def has_target(targets: Targets, first_row: int, last_row: int) -> bool:
    """Return whether a row in [first_row, last_row] has a target in this tile."""
    result, offsets = False, targets.rows.offsets
    for entry in range(offsets[first_row], offsets[last_row + np.uint32(1)]):
        index = np.uint32(targets.rows.columns[entry] - targets.start)  # 32 bits vectorize better
        result |= bool(index < np.uint32(len(targets.table)))
    return result


@inline_function
def load_target(targets: Targets, entry: int, zero: Vector) -> Vector:
    index = targets.rows.columns[entry] - targets.start
    is_in_bounds = 0 <= index < len(targets.table)
    return load_vector(targets.table, index * get_width(zero), zero) if is_in_bounds else zero


@inline_function
def sum_targets(targets: Targets, row: int, zero: Vector) -> Vector:
    target = zero
    for entry in get_entries(targets.rows, row):
        target += load_target(targets, entry, zero) * targets.rows.values[entry]
    return target
