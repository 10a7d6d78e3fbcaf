"""Training on events in independent tiles, forward or backward.

The forward direction is the plain loop, for one tile of outputs at a time.

The backward direction requires a single β. A step is W ← W (I − β x pᵀ) + β y pᵀ, where p = α ∘ x.
Let P be the suffix product: that of the factors (I − β x pᵀ) of all later steps. A step then adds
y q to the final weights, where q = β pᵀP, and the previous step's P is P − x q. The columns of P
are independent, so a tile is a set of inputs, and the cost does not grow with the outcome count.
"""

from abc import abstractmethod
from typing import NamedTuple, override

import numpy as np

from ....core.parallel import get_thread_count, map_parallel, partition_range, split_range
from ....core.types import Floats, Ints, Progress
from ....engines.event_problem import EventProblem
from ....engines.interface import ShardRun
from ..simd import lanes as simd
from ..simd.compiler import WidthTag, allocate_aligned, create_width_tag, kernel

_TRANSPOSE_BLOCK_SIZE = 64  # rows, so that the source and the destination both stay in cache
_COPY_PREFETCH_DISTANCE = 12  # rows
_PAGE_ELEMENTS, _TOUCH_ELEMENTS = 2**9, 2**21


class OutputTile(NamedTuple):
    outputs: slice
    weights: Floats  # (inputs, lanes)


class InputTile(NamedTuple):
    inputs: Ints
    suffix_product: Floats  # (inputs, lanes): the columns of P for `inputs`
    weights: Floats  # (outcomes, lanes)


class _TiledRun[Tile](ShardRun):
    def __init__(self, problem: EventProblem, width: int, group_size: int = 1) -> None:
        """Use tiles of `width` lanes, and train `group_size` tiles in each pass over the events."""
        self.problem, self.shape = problem, problem.shape
        self.width, self.group_size = width, group_size

    @abstractmethod
    def train_tiles(self, tiles: list[Tile]) -> None: ...

    def _group_tiles(self, lane_count: int) -> list[list[slice]]:
        tiles, worker_count = split_range(lane_count, self.width), get_thread_count()
        groups_per_worker = -(-len(tiles) // (worker_count * self.group_size))
        groups = partition_range(len(tiles), worker_count * groups_per_worker)
        return [tiles[group] for group in groups]


class TiledForwardRun(_TiledRun[OutputTile]):
    axis = 1

    @override
    def train_shard(self, shard: slice, progress: Progress = None) -> Floats:
        result = _allocate_result(self.shape[0], shard.stop - shard.start)

        def train_group(group: list[slice]) -> None:
            tiles = [self._create_tile(shard.start, columns) for columns in group]
            self.train_tiles(tiles)
            for columns, tile in zip(group, tiles, strict=True):
                width_tag = create_width_tag(self.width)
                _copy_tile(result, columns.start, columns.stop, tile.weights, width_tag)

        map_parallel(train_group, self._group_tiles(result.shape[1]), progress)
        return result

    def _create_tile(self, offset: int, columns: slice) -> OutputTile:
        outputs = slice(offset + columns.start, offset + columns.stop)
        weights, initial_weights = allocate_aligned(self.shape[0], self.width), self.problem.start
        if initial_weights is not None and outputs.start < initial_weights.shape[0]:
            tile_weights = initial_weights[outputs, :]
            weights[: tile_weights.shape[1], : len(tile_weights)] = tile_weights.T
        return OutputTile(outputs, weights)


class TiledBackwardRun(_TiledRun[InputTile]):
    axis = 0
    stops: Ints  # each input's last step + 1; later steps do not change its column of P

    @override
    def train_shard(self, shard: slice, progress: Progress = None) -> Floats:
        result = _allocate_result(shard.stop - shard.start, self.shape[1])
        rows = np.argsort(-self.stops[shard], kind="stable")  # a tile's inputs have similar stops

        def train_group(group: list[slice]) -> None:
            tiles = [self._create_tile(shard.start + rows[lanes]) for lanes in group]
            self.train_tiles(tiles)
            for lanes, tile in zip(group, tiles, strict=True):
                _transpose_tile(result, rows[lanes], *self._compute_final_weights(tile))

        map_parallel(train_group, self._group_tiles(len(result)), progress)
        return result

    def _create_tile(self, inputs: Ints) -> InputTile:
        suffix_product = allocate_aligned(self.shape[0], self.width)
        suffix_product[inputs, np.arange(len(inputs))] = 1
        weights = allocate_aligned(len(self.problem.outcomes.rows.names), self.width)
        return InputTile(inputs, suffix_product, weights)

    def _compute_final_weights(self, tile: InputTile) -> tuple[Floats, float]:
        """Return weights of shape (outputs, lanes), and a factor that the caller must apply."""
        problem, weights = self.problem, tile.weights
        if problem.outcomes.vectors is not None:
            weights = problem.outcomes.vectors.T @ weights
        if problem.start is None:
            return weights, problem.asymptote
        output_count, input_count = problem.start.shape
        weights *= problem.asymptote
        weights[:output_count] += np.asarray(problem.start) @ tile.suffix_product[:input_count]
        return weights, 1.0


def _allocate_result(row_count: int, column_count: int) -> Floats:
    """Return zeros whose pages are mapped, so that tiles do not all wait for the same faults."""
    flat = np.zeros(row_count * column_count)
    parts = split_range(len(flat), _TOUCH_ELEMENTS)
    map_parallel(lambda part: flat[part][::_PAGE_ELEMENTS].fill(0), parts)
    return flat.reshape(row_count, column_count)


@kernel
def _copy_tile(result: Floats, start: int, stop: int, tile: Floats, width_tag: WidthTag) -> None:
    """Set result[:, start:stop] to the leading lanes of `tile`."""
    zero, stride = simd.create_zeros(tile, width_tag), result.shape[1]
    width, scalar = simd.get_width(zero), simd.create_zeros(tile, (0,))
    for row in range(len(tile)):
        next_offset = (row + _COPY_PREFETCH_DISTANCE) * stride + start
        simd.prefetch_vector(result, next_offset, zero)
        simd.prefetch_vector(result, next_offset + width - 1, scalar)  # rows are not aligned
        weights = simd.load_vector(tile, row * width, zero)
        if stop - start == width:
            simd.store_vector(result, row * stride + start, weights)
        else:
            simd.store_masked(result, row * stride + start, weights, stop - start)


@kernel
def _transpose_tile(result: Floats, rows: Ints, tile: Floats, factor: float) -> None:
    """Set result[rows] = factor · tileᵀ."""
    for start in range(0, len(tile), _TRANSPOSE_BLOCK_SIZE):
        stop = min(start + _TRANSPOSE_BLOCK_SIZE, len(tile))
        for lane in range(len(rows)):
            row = np.uint64(rows[lane])
            for output in range(np.uint64(start), np.uint64(stop)):
                result[row, output] = tile[output, lane] * factor
