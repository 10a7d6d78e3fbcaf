"""Training that reads and updates every cue of each event. Fastest if events overlap little."""

import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, override

import numpy as np

from ....core.matrices import CHUNK_ELEMENTS, get_row_size
from ....core.parallel import raise_if_cancelled, split_range
from ....core.rule import IDENTITY, LEARNING_RATE_PER_ETA, compute_delta
from ....core.types import Csr, Floats, Ints
from ....engines.event_problem import EventMatrix, EventProblem
from ..simd.compiler import WidthTag, allocate_aligned, as_readonly, create_width_tag, kernel
from ..simd.lanes import create_zeros
from ..sparse import rows
from ..sparse.rows import MAX_TILE_WIDTH, SEGMENT_ENTRIES, SparseRows, Targets, gather_sum
from ..sparse.tiles import Steps, Tile, TileTrace, train_tile
from .merging import Schedule, create_merged_schedule
from .tiling import InputTile, OutputTile, TiledBackwardRun, TiledForwardRun

_MAX_SMALL_ENTRY_COUNT = 32  # with so few entries, creating a SciPy matrix would dominate the time


def _to_sparse_rows(matrix: EventMatrix) -> SparseRows:
    table = matrix.rows.table
    if len(table.codes) <= _MAX_SMALL_ENTRY_COUNT:
        codes, offsets = table.codes.tolist(), table.offsets.tolist()
        if all(codes[i:j] == sorted({*codes[i:j]}) for i, j in pairwise(offsets)):
            arrays = np.array(offsets, np.uint64), np.array(codes, np.uint32), np.ones(len(codes))
            return SparseRows._make(as_readonly(array) for array in arrays)
    return SparseRows.from_csr(matrix.matrix)


class _UniqueEvents(NamedTuple):
    x: SparseRows
    scaled_values: Floats  # of α ∘ x
    y: SparseRows

    @classmethod
    def from_problem(cls, problem: EventProblem) -> "_UniqueEvents":
        x, alpha = _to_sparse_rows(problem.cues), problem.alpha
        scaled_values = x.values if alpha is None else as_readonly(x.values * alpha[x.columns])
        return cls(x, scaled_values, _to_sparse_rows(problem.outcomes))


@kernel
def _train_forward(
    events: _UniqueEvents, targets: Targets, schedule: Schedule, tile: Floats, width_tag: WidthTag
) -> None:
    zero, x, (order, present_rates, absent_rates) = (
        create_zeros(tile, width_tag),
        events.x,
        schedule,
    )
    for t in range(len(order)):
        row = order[t]
        rows.prefetch_patterns(x, targets, order, t, zero)
        net_input = gather_sum(tile, x, x.values, row, zero)
        update = compute_delta(IDENTITY, net_input, zero) * (
            LEARNING_RATE_PER_ETA * absent_rates[t]
        )
        if rows.has_target(targets, row, row):
            target = rows.sum_targets(targets, row, zero)
            rate = absent_rates[t] + (present_rates[t] - absent_rates[t]) * target
            delta = compute_delta(IDENTITY, net_input, target * targets.asymptote)
            update = delta * (LEARNING_RATE_PER_ETA * rate)
        rows.scatter_add(tile, x, events.scaled_values, row, update)


@kernel
def _train_backward(
    events: _UniqueEvents, schedule: Schedule, tile: InputTile, width_tag: WidthTag
) -> None:
    (x, scaled_values, y), order, zero = (
        events,
        schedule.order,
        create_zeros(tile.weights, width_tag),
    )
    for t in range(len(order) - 1, -1, -1):
        row, next_row = order[t], rows.get_clamped_row(order, t - rows.TILE_PREFETCH_DISTANCE)
        rows.prefetch_rows(x, order, t, -1)
        rows.prefetch_rows(y, order, t, -1)
        rows.prefetch_tile_row(tile.weights, y, next_row, 0, zero)
        q = gather_sum(tile.suffix_product, x, scaled_values, row, zero) * schedule.absent_rates[t]
        rows.scatter_add(tile.suffix_product, x, x.values, row, -q)
        rows.scatter_add(tile.weights, y, y.values, row, q)


def _find_extreme_steps(matrix: Csr, order: Ints, reduction: np.ufunc, default: int) -> Ints:
    """Return the first (np.minimum) or last (np.maximum) step in which each column occurs."""
    row_steps, column_steps = np.full(matrix.shape[0], default), np.full(matrix.shape[1], default)
    reduction.at(row_steps, order, np.arange(len(order)))
    reduction.at(column_steps, matrix.indices, np.repeat(row_steps, np.diff(matrix.indptr)))
    return column_steps


class _BaseForwardRun(TiledForwardRun):
    def __init__(self, problem: EventProblem) -> None:
        super().__init__(problem, rows.choose_tile_width(problem.outcomes.size))
        self.events = _UniqueEvents.from_problem(problem)

    def _create_targets(self, tile: OutputTile) -> Targets:
        targets = Targets.from_rows(self.events.y, self.problem.outcomes.vectors, *tile)
        return targets._replace(asymptote=self.problem.asymptote)

    def _split_steps(self, order: Ints, start: int) -> Iterator[tuple[slice, _UniqueEvents, Ints]]:
        """Yield the segments of order[start:] as (steps, unique events, indices into those)."""
        cues, outcomes = self.problem.cues, self.problem.outcomes
        sparse_size = SEGMENT_ENTRIES // max(1, len(self.events.x.columns) // len(cues.rows))
        segment_size = sparse_size if cues.vectors is None else 4 * CHUNK_ELEMENTS // cues.size
        for segment in split_range(len(order) - start, segment_size):
            raise_if_cancelled()
            steps = slice(start + segment.start, start + segment.stop)
            if cues.vectors is None:
                yield steps, self.events, order[steps]
                continue
            event_indices, inverse = np.unique(order[steps], return_inverse=True)
            x = SparseRows.from_dense(cues.matrix[event_indices] @ cues.vectors)
            y = SparseRows.from_csr(outcomes.matrix[event_indices])
            yield steps, _UniqueEvents(x, x.values, y), inverse.astype(np.uint32)


class ForwardRun(_BaseForwardRun):
    def __init__(self, problem: EventProblem) -> None:
        super().__init__(problem)
        if problem.cues.vectors is None:
            self.schedule = create_merged_schedule(problem, self.events.x)
        else:
            self.schedule = Schedule.from_problem(problem)
        self.starts: Ints = np.zeros(self.shape[1], int)
        if problem.start is None and problem.outcomes.vectors is None:
            # An output's weights are zero until its first occurrence.
            y, order = problem.outcomes.matrix, self.schedule.order
            self.starts = _find_extreme_steps(y, order, np.minimum, len(order))

    @override
    def train_tiles(self, tiles: list[OutputTile]) -> None:
        (tile,), width_tag = tiles, create_width_tag(self.width)
        targets, start = self._create_targets(tile), int(self.starts[tile.outputs].min())
        for steps, events, order in self._split_steps(self.schedule.order, start):
            schedule = self.schedule.take_steps(steps)._replace(order=order)
            targets = targets._replace(rows=events.y)
            _train_forward(events, targets, schedule, tile.weights, width_tag)


class TracedRun(_BaseForwardRun):
    """Computes every step without merging, and fills the problem's trace."""

    def __init__(self, problem: EventProblem) -> None:
        super().__init__(problem)
        self.order, self.lock = problem.order.astype(np.uint32, copy=False), threading.Lock()

    @override
    def train_tiles(self, tiles: list[OutputTile]) -> None:
        ((outputs, weights),), trace = tiles, self.problem.trace
        assert trace is not None
        targets, output_count = self._create_targets(tiles[0]), outputs.stop - outputs.start
        buffer = allocate_aligned(3, self.width)  # two rows of rates, and the pending update
        for row, beta in enumerate(self.problem.betas[::-1]):
            eta = beta[outputs] if isinstance(beta, np.ndarray) else beta
            buffer[row, :output_count] = LEARNING_RATE_PER_ETA * eta
        tile = Tile(IDENTITY, weights, buffer[:0], buffer[:2], buffer[2:])
        watched_outputs = trace.watched_indices[:, 1]
        is_watched = (outputs.start <= watched_outputs) & (watched_outputs < outputs.stop)
        watched_indices = trace.watched_indices[is_watched] - (0, outputs.start)
        columns = slice(*trace.traced_outputs.searchsorted((outputs.start, outputs.stop)))
        traced_lanes = trace.traced_outputs[columns] - outputs.start
        for segment, events, order in self._split_steps(self.order, 0):
            responses = np.empty((len(order) if len(traced_lanes) else 0, output_count))
            trials = np.zeros(trace.trials[segment].shape)
            paths = np.empty((len(order), len(watched_indices)))
            targets = targets._replace(rows=events.y)
            steps = Steps(events.x, events.scaled_values, targets, order, np.ones(len(order)))
            tile_trace = TileTrace(responses, trials, watched_indices, paths)
            train_tile(steps, tile, tile_trace, create_width_tag(self.width))
            trace.paths[segment, is_watched] = paths
            if len(traced_lanes):
                lanes = slice(None) if len(traced_lanes) == output_count else traced_lanes
                trace.responses[segment, columns] = responses[:, lanes]
            with self.lock:
                trace.trials[segment] += trials


class BackwardRun(TiledBackwardRun):
    def __init__(self, problem: EventProblem) -> None:
        super().__init__(problem, MAX_TILE_WIDTH)
        self.events = _UniqueEvents.from_problem(problem)
        self.schedule = create_merged_schedule(problem, self.events.x)
        last_steps = _find_extreme_steps(problem.cues.matrix, self.schedule.order, np.maximum, -1)
        self.stops = last_steps + 1

    @override
    def train_tiles(self, tiles: list[InputTile]) -> None:
        (tile,), width_tag = tiles, create_width_tag(self.width)
        segment_size = SEGMENT_ENTRIES // get_row_size(self.problem.cues.matrix)
        for steps in reversed(split_range(int(self.stops[tile.inputs].max()), segment_size)):
            raise_if_cancelled()
            _train_backward(self.events, self.schedule.take_steps(steps), tile, width_tag)
