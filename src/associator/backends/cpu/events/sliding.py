"""Training whose cost is the number of event deltas. Fastest for overlapping windows.

Let D be the sum of all updates so far. A cue that stays present receives every update, so its
weights are stored as V = W − α x D, which is constant until x changes. The net input is updated
incrementally: a delta Δx adds Δx·W to it, and an update δ adds δ Σ α x². In the backward direction,
the rows of P and the outcomes' weights are stored in the same way.
"""

from collections.abc import Iterator
from typing import NamedTuple, override

import numpy as np

from ....core.parallel import map_parallel, raise_if_cancelled, split_range
from ....core.rule import IDENTITY, LEARNING_RATE_PER_ETA, compute_delta
from ....core.types import Floats, Ints
from ....engines.event_problem import EventProblem, EventWorkload
from ..simd import compiler
from ..simd.compiler import WidthTag, allocate_aligned, create_width_tag, inline_function, kernel
from ..simd.lanes import Vector, create_zeros, get_width, load_vector, prefetch_vector, store_vector
from ..sparse import rows
from ..sparse.rows import SparseRows, Targets, get_entries
from .event_deltas import (
    BLOCK_SIZE,
    PREFETCH_DISTANCE,
    SEGMENT_SIZE,
    EventDeltas,
    NameStatistics,
    compute_deltas,
)
from .tiling import InputTile, OutputTile, TiledBackwardRun, TiledForwardRun

# The net input and D must both fit in registers.
MAX_TILE_WIDTH = 64 if compiler.HAS_WIDE_REGISTERS else 16
_MAX_CACHED_ENTRIES = 2**24  # the deltas of a longer text are recomputed for each group of tiles
_GROUP_LANE_COUNT = 768  # enough to amortize the recomputation


class _Segment(NamedTuple):
    x: EventDeltas
    y: SparseRows


class _Parameters(NamedTuple):
    present_rate: float
    absent_rate: float
    start_block: int  # earlier blocks do not change the tile


@inline_function
def _apply_cue_deltas(
    tile: Floats,
    deltas: EventDeltas,
    alpha: Floats | None,
    row: int,
    state: tuple[Vector, Vector],
    is_backward: bool,
) -> Vector:
    """Apply one row of deltas to `state`, which is (net input, D). Return the new net input."""
    x, (net_input, update_sum) = deltas.rows, state
    net_input += update_sum * deltas.overlaps[row]
    for entry in get_entries(x, row):
        next_cue = x.columns[entry + np.uint64(PREFETCH_DISTANCE)]
        prefetch_vector(tile, next_cue * get_width(net_input), net_input)
        offset, delta = x.columns[entry] * get_width(net_input), x.values[entry]
        scaled_delta = delta if alpha is None else delta * alpha[x.columns[entry]]
        weights = load_vector(tile, offset, net_input)
        net_input += weights * (scaled_delta if is_backward else delta)
        store_vector(tile, offset, weights - update_sum * (delta if is_backward else scaled_delta))
    return net_input


@kernel
def _train_forward(
    segment: _Segment,
    alpha: Floats | None,
    targets: Targets,
    parameters: _Parameters,
    tile: Floats,
    target: Floats,
    width_tag: WidthTag,
) -> None:
    zero, x, row_count = create_zeros(tile, width_tag), segment.x, len(segment.x.norms)
    absent_rate = LEARNING_RATE_PER_ETA * parameters.absent_rate
    rate_difference = LEARNING_RATE_PER_ETA * (parameters.present_rate - parameters.absent_rate)
    for start in range(parameters.start_block * (BLOCK_SIZE + 1), row_count, BLOCK_SIZE + 1):
        stop = min(start + BLOCK_SIZE + 1, row_count)
        block = range(np.uint64(start), np.uint64(stop))
        net_input = update_sum = zero
        if not rows.has_target(targets, start, stop - 1):  # the usual case for rare outcomes
            for row in block:
                net_input = _apply_cue_deltas(tile, x, alpha, row, (net_input, update_sum), False)
                update_sum -= net_input * parameters.absent_rate
                net_input = net_input * (1 - parameters.absent_rate * x.norms[row])
            continue
        store_vector(target, 0, zero)
        for row in block:
            net_input = _apply_cue_deltas(tile, x, alpha, row, (net_input, update_sum), False)
            if rows.has_target(targets, row, row):
                y = load_vector(target, 0, zero) + rows.sum_targets(targets, row, zero)
                store_vector(target, 0, y)
            y = load_vector(target, 0, zero)
            update = compute_delta(IDENTITY, net_input, y * targets.asymptote)
            update = update * (absent_rate + rate_difference * y)
            update_sum += update
            net_input += update * x.norms[row]


@kernel
def _train_backward(
    segment: _Segment,
    alpha: Floats | None,
    parameters: _Parameters,
    tile: InputTile,
    width_tag: WidthTag,
) -> None:
    product, (x, y), row_count = tile.suffix_product, segment, len(segment.x.norms)
    zero, distance = create_zeros(product, width_tag), np.uint64(PREFETCH_DISTANCE // 2)
    for start in range(parameters.start_block * (BLOCK_SIZE + 1), row_count, BLOCK_SIZE + 1):
        net_input = update_sum = zero
        for row in range(np.uint64(start), np.uint64(min(start + BLOCK_SIZE + 1, row_count))):
            net_input = _apply_cue_deltas(product, x, alpha, row, (net_input, update_sum), True)
            for entry in get_entries(y, row):
                prefetch_vector(tile.weights, y.columns[entry + distance] * get_width(zero), zero)
            rows.scatter_add(tile.weights, y, y.values, row, update_sum)
            update_sum -= net_input * parameters.absent_rate  # the update is −q
            net_input = net_input * (1 - parameters.absent_rate * x.norms[row])


def _fits_in_cache(workload: EventWorkload) -> bool:
    entry_count = workload.step_count * (workload.deltas_per_event + 4)
    return entry_count < _MAX_CACHED_ENTRIES or not workload.has_windows


class _DeltaSource:
    """The deltas of the events in `order`. They are cached unless there are too many."""

    def __init__(self, problem: EventProblem, order: Ints) -> None:
        self.problem, self.order = problem, order
        self.slices = split_range(len(order), SEGMENT_SIZE)
        is_cached = len(self.slices) == 1 or _fits_in_cache(problem.get_workload())
        self.cache = map_parallel(self._compute_segment, self.slices) if is_cached else []

    def _compute_segment(self, steps: slice) -> _Segment:
        problem, order = self.problem, self.order[steps]
        x = compute_deltas(problem.cues, order, problem.alpha)
        return _Segment(x, compute_deltas(problem.outcomes, order).rows)

    def iterate_segments(self, start_event: int = 0) -> Iterator[tuple[int, _Segment]]:
        """Yield the segments from `start_event` on, each with the index of its first event."""
        for i in range(start_event // SEGMENT_SIZE, len(self.slices)):
            raise_if_cancelled()
            steps = self.slices[i]
            yield steps.start, self.cache[i] if self.cache else self._compute_segment(steps)

    def find_first_events(self, for_cues: bool) -> Ints:
        """Return the index of the first event of each cue if `for_cues`, else of each outcome."""
        names = (self.problem.cues if for_cues else self.problem.outcomes).rows.names
        deltas = (item.x.rows if for_cues else item.y for _, item in self.iterate_segments())
        return NameStatistics.from_deltas(deltas, len(names)).first_events

    def get_parameters(self, start_event: int) -> _Parameters:
        present_rate, absent_rate = map(float, self.problem.betas)
        return _Parameters(present_rate, absent_rate, max(start_event, 0) // BLOCK_SIZE)

    def get_group_size(self, width: int) -> int:
        return 1 if self.cache else max(1, _GROUP_LANE_COUNT // width)


class ForwardRun(TiledForwardRun):
    def __init__(self, problem: EventProblem) -> None:
        self.source = _DeltaSource(problem, problem.order)
        width = rows.choose_tile_width(problem.outcomes.size, MAX_TILE_WIDTH)
        super().__init__(problem, width, self.source.get_group_size(width))
        self.starts: Ints = np.zeros(self.shape[1], int)
        if problem.start is None and problem.outcomes.vectors is None:
            self.starts = self.source.find_first_events(for_cues=False)

    @override
    def train_tiles(self, tiles: list[OutputTile]) -> None:
        starts = [int(self.starts[tile.outputs].min()) for tile in tiles]
        target, width_tag = allocate_aligned(1, self.width), create_width_tag(self.width)
        tables: list[Targets] = []
        alpha, vectors = self.problem.alpha, self.problem.outcomes.vectors
        for offset, segment in self.source.iterate_segments(min(starts)):
            tables = tables or [Targets.from_rows(segment.y, vectors, *tile) for tile in tiles]
            for start, tile, table in zip(starts, tiles, tables, strict=True):
                targets = table._replace(rows=segment.y, asymptote=self.problem.asymptote)
                parameters = self.source.get_parameters(start - offset)
                _train_forward(segment, alpha, targets, parameters, tile.weights, target, width_tag)


class BackwardRun(TiledBackwardRun):
    def __init__(self, problem: EventProblem) -> None:
        self.source = _DeltaSource(problem, problem.order[::-1])
        super().__init__(problem, MAX_TILE_WIDTH, self.source.get_group_size(MAX_TILE_WIDTH))
        self.stops = len(problem.order) - self.source.find_first_events(for_cues=True)

    @override
    def train_tiles(self, tiles: list[InputTile]) -> None:
        starts = [len(self.problem.order) - int(self.stops[tile.inputs].max()) for tile in tiles]
        width_tag = create_width_tag(self.width)
        for offset, segment in self.source.iterate_segments(min(starts)):
            for start, tile in zip(starts, tiles, strict=True):
                parameters = self.source.get_parameters(start - offset)
                _train_backward(segment, self.problem.alpha, parameters, tile, width_tag)
