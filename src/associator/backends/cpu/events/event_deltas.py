"""Event deltas: the names that are added or removed between consecutive events.

Deltas are grouped in blocks. A block starts from the empty event, has a row for each of its
events, and ends with one more row that removes all names.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....core.parallel import map_with_prefetch, raise_if_cancelled, split_range
from ....core.types import Floats, Ints
from ....data.names import TokenRuns
from ....engines.event_problem import EventMatrix
from ..simd.compiler import as_readonly, inline_function, kernel
from ..sparse.rows import SparseRows, get_entries

BLOCK_SIZE = 256  # events; restarting this often keeps the rounding error near 1e-14
SEGMENT_SIZE = 128 * BLOCK_SIZE  # events whose deltas are computed at a time
PREFETCH_DISTANCE = 12  # entries; `columns` has this much padding, so that kernels can read ahead
_NO_VALUES = as_readonly(np.zeros(0))


class EventDeltas(NamedTuple):
    rows: SparseRows  # Δx
    norms: Floats  # Σ α x² after each row
    overlaps: Floats  # Σ α Δx x for each row, with the x before that row


class _NameState(NamedTuple):
    """The state of each cue or outcome in the current event."""

    counts: Ints  # of occurrences
    values: Ints  # x = min(counts, max_value)
    alpha: Floats
    max_value: int


@inline_function
def _add_names(
    table: SparseRows, tokens: Ints, sign: int, state: _NameState, names: Ints, size: int
) -> int:
    """Add `sign` to the count of each token's names, append them to `names`, and return `size`."""
    for token in tokens:
        if not len(names):
            size += len(get_entries(table, token))
            continue
        for entry in get_entries(table, token):
            state.counts[table.columns[entry]] += sign
            names[size] = table.columns[entry]
            size += 1
    return size


@inline_function
def _get_bounds(runs: TokenRuns, run: int, event: int) -> tuple[int, int]:
    return (runs.starts[run, event], runs.stops[run, event]) if event >= 0 else (0, 0)


@kernel
def _fill_deltas(table: SparseRows, runs: TokenRuns, state: _NameState, deltas: EventDeltas) -> int:
    """Fill `deltas` and return its entry count. An empty `deltas` gives the required capacity."""
    (offsets, names, values), event_count = deltas.rows, runs.starts.shape[1]
    size, previous_event, next_event, norm = 0, -1, 0, 0.0
    for row in range(len(deltas.norms)):
        ends_block = previous_event >= 0 and (
            next_event % BLOCK_SIZE == 0 or next_event == event_count
        )
        event, row_start = -1 if ends_block else next_event, size
        for run in range(len(runs.starts)):
            tokens = runs.tokens[run % len(runs.tokens)]
            old, old_stop = _get_bounds(runs, run, previous_event)
            new, new_stop = _get_bounds(runs, run, event)
            size = _add_names(table, tokens[old : min(old_stop, new)], -1, state, names, size)
            size = _add_names(table, tokens[max(old, new_stop) : old_stop], -1, state, names, size)
            size = _add_names(table, tokens[new : min(new_stop, old)], 1, state, names, size)
            size = _add_names(table, tokens[max(new, old_stop) : new_stop], 1, state, names, size)
        previous_event, next_event = event, next_event + (not ends_block)
        if not len(names):
            continue
        # Compact the row, so that it has each name whose value changed exactly once.
        entries, size, overlap = range(np.uint64(row_start), np.uint64(size)), row_start, 0.0
        for entry in entries:
            name = names[entry]
            old_value, new_value = state.values[name], min(state.counts[name], state.max_value)
            state.values[name], delta = new_value, new_value - old_value
            names[np.uint64(size)], values[np.uint64(size)] = name, delta
            overlap += state.alpha[name] * (delta * old_value)
            norm += state.alpha[name] * (delta * (new_value + old_value))
            size += new_value != old_value
        norm = 0.0 if ends_block else norm
        offsets[row + 1], deltas.norms[row], deltas.overlaps[row] = size, norm, overlap
    return size


def compute_deltas(matrix: EventMatrix, order: Ints, alpha: Floats | None = None) -> EventDeltas:
    raise_if_cancelled()
    name_count, runs = len(matrix.rows.names), matrix.rows.get_runs(order)
    arrays = matrix.rows.table.offsets.view(np.uint64), matrix.rows.table.codes.view(np.uint32)
    table = SparseRows(as_readonly(arrays[0]), as_readonly(arrays[1]), _NO_VALUES)
    alpha = np.ones(name_count) if alpha is None else alpha
    counts, values = np.zeros((2, name_count), np.int32)
    state = _NameState(counts, values, alpha, 1 if matrix.is_binary else 2**31 - 1)
    row_count = len(order) + -(-len(order) // BLOCK_SIZE)
    norms, overlaps = np.empty((2, row_count))
    offsets = np.zeros(row_count + 1, np.uint64)

    def allocate_deltas(capacity: int) -> EventDeltas:
        rows = SparseRows(offsets, np.empty(capacity, np.uint32), np.empty(capacity, np.float32))
        return EventDeltas(rows, norms, overlaps)

    deltas = allocate_deltas(
        _fill_deltas(table, runs, state, allocate_deltas(0)) + PREFETCH_DISTANCE
    )
    size = _fill_deltas(table, runs, state, deltas)
    columns = deltas.rows.columns[: size + PREFETCH_DISTANCE].copy()
    return deltas._replace(
        rows=SparseRows(offsets, columns, deltas.rows.values[:size].astype(float))
    )


def iterate_norms(matrix: EventMatrix, order: Ints, alpha: Floats | None) -> Iterator[Floats]:
    """Yield Σ α x² for each event in `order`, one segment at a time."""

    def compute_norms(steps: slice) -> Floats:
        norms = compute_deltas(matrix, order[steps], alpha).norms[:-1]
        return np.delete(norms, slice(BLOCK_SIZE, None, BLOCK_SIZE + 1))

    return map_with_prefetch(compute_norms, iter(split_range(len(order), SEGMENT_SIZE)))


@kernel
def _update_statistics(deltas: SparseRows, start_event: int, start_entry: int, table: Ints) -> None:
    first_events, first_entries, counts = table[0], table[1], table[2]
    for row in range(len(deltas.offsets) - 1):
        event = start_event + row - row // (BLOCK_SIZE + 1)
        for entry in get_entries(deltas, row):
            name = deltas.columns[entry]
            counts[name] -= np.int64(deltas.values[entry]) * event
            if first_events[name] < 0:
                first_events[name], first_entries[name] = event, start_entry + np.int64(entry)


class NameStatistics(NamedTuple):
    first_events: Ints  # the first event that has each name, or the event count if none has it
    occurrence_order: Ints  # the names that occur, in order of first occurrence
    counts: Ints  # the sum of each name's x over all events

    @classmethod
    def from_deltas(cls, segments: Iterator[SparseRows], name_count: int) -> "NameStatistics":
        table, event_count, entry_count = np.zeros((3, name_count), np.int64), 0, 0
        first_events, first_entries, counts = table
        first_events[:] = -1
        for deltas in segments:
            _update_statistics(deltas, event_count, entry_count, table)
            row_count = len(deltas.offsets) - 1
            event_count += row_count - -(-row_count // (BLOCK_SIZE + 1))
            entry_count += len(deltas.columns)
        names = np.flatnonzero(first_events >= 0)
        first_events[first_events < 0] = event_count
        return cls(first_events, names[np.argsort(first_entries[names])], counts)


def compute_name_statistics(matrix: EventMatrix, order: Ints) -> NameStatistics:
    slices = iter(split_range(len(order), SEGMENT_SIZE))
    segments = map_with_prefetch(lambda steps: compute_deltas(matrix, order[steps]).rows, slices)
    return NameStatistics.from_deltas(segments, len(matrix.rows.names))
