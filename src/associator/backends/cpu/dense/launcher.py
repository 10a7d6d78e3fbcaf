"""Launching dense kernels: outputs are partitioned over threads, and steps split into segments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....core import parallel
from ....core.matrices import CHUNK_ELEMENTS, find_memory_map, release_pages, to_dense
from ....core.parallel import MIN_PARALLEL_WORK, map_parallel, split_range
from ....core.types import Floats, FloatType, Ints, Matrix
from ....data.patterns import Patterns
from ....engines.interface import EpochPlan
from ....model.layer import Layer
from ..simd.compiler import as_readonly, inline_function

_MIN_SEGMENT_SIZE = 64  # rows
_MAX_SEGMENT_SIZE = 2**17  # rows; a kernel may store several values for each
_MAX_SEGMENT_COST = 2**32  # multiply-adds, which Ctrl-C cannot interrupt
_MAX_SEGMENT_TARGETS = 2**22  # each group of outputs reads the rows of Y again
_NO_SAMPLE_WEIGHTS = np.zeros(0)
_NO_RESPONSES = {np.dtype(dtype): np.zeros((0, 0, 0), dtype) for dtype in (np.float32, np.float64)}


class Segment(NamedTuple):
    """The steps of one kernel call. `x_rows`, `y_rows` and `orders` are (1 or epochs, steps)."""

    x: Floats
    x_rows: Ints  # the row of `x` for each step
    y: Floats
    y_rows: Ints
    orders: Ints  # each step's index into `sample_weight` and `responses`
    sample_weight: Floats  # empty if there are none
    responses: Floats  # (epochs, patterns, outputs): an output buffer, or empty
    rates: Floats
    batch_size: int
    weight_decay: float


class Partition(NamedTuple):
    """A layer, the range of its outputs that one thread trains, and that thread's buffers."""

    rule: int
    weights: Floats
    bias: Floats
    has_bias: bool
    start: int
    stop: int
    losses: Floats  # accumulates the loss of each epoch
    scratch: Floats


@inline_function
def get_sample_weight(segment: Segment, pattern: int) -> float:
    return segment.sample_weight[pattern] if len(segment.sample_weight) else 1.0


@inline_function
def get_response_offset(segment: Segment, epoch: int, pattern: int, output: int) -> int:
    return (epoch * len(segment.responses[0]) + pattern) * len(segment.responses[0, 0]) + output


def _is_contiguous(matrix: Matrix, dtype: FloatType) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype == dtype and matrix.flags.c_contiguous


def _is_fortran(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray) and np.isfortran(matrix)


def _to_contiguous(matrix: Matrix, orders: Ints, dtype: FloatType) -> tuple[Floats, Ints]:
    """Return a C-ordered array that contains the rows in `orders`, and their indices in it."""
    if isinstance(matrix, np.ndarray) and _is_contiguous(matrix, dtype):
        return as_readonly(matrix), orders
    rows, is_fortran = np.sort(orders[0]), _is_fortran(matrix)
    result = np.empty((len(rows), matrix.shape[1]), dtype)

    def convert_chunk(chunk: slice) -> None:
        if not (is_fortran and isinstance(matrix, np.ndarray)):
            result[chunk] = to_dense(matrix[rows[chunk]])
        elif rows[-1] - rows[0] < len(rows):  # the rows are consecutive
            result[:, chunk] = matrix[rows[0] : rows[-1] + 1, chunk]
        else:
            result[:, chunk] = matrix.T[chunk].take(rows, axis=1).T

    length = result.shape[is_fortran]
    chunk_size = max(16, length * (CHUNK_ELEMENTS // 2) // result.size)
    map_parallel(convert_chunk, split_range(length, chunk_size))
    return as_readonly(result), np.searchsorted(rows, orders)


def _choose_segment_size(patterns: Patterns) -> int:
    _, input_count, output_count = patterns.shape
    size = min(_MAX_SEGMENT_SIZE, _MAX_SEGMENT_COST // ((input_count + 32) * (output_count + 8)))
    size = min(size, _MAX_SEGMENT_TARGETS // output_count)
    for matrix in (patterns.x, patterns.y):
        if not _is_contiguous(matrix, patterns.dtype):
            # In Fortran order, gathering a few rows takes about as long as gathering many.
            capacity = min(16 * CHUNK_ELEMENTS, matrix.size // 4) if _is_fortran(matrix) else 0
            size = min(size, max(capacity, 4 * CHUNK_ELEMENTS) // matrix.shape[1])
        elif find_memory_map(matrix):
            size = min(size, 64 * CHUNK_ELEMENTS // matrix.shape[1])
    return max(size, _MIN_SEGMENT_SIZE)


@dataclass(frozen=True)
class KernelLauncher:
    """Trains a layer with C-ordered weights, using a dense kernel."""

    train_partition: Callable[[Segment, Partition], None]
    get_scratch_size: Callable[[Segment, slice], int]  # for a slice of the outputs
    min_partition_bytes: int = 1  # of one input's weights; a narrower partition is no faster

    def __call__(self, layer: Layer, patterns: Patterns, epochs: EpochPlan) -> Floats:
        row_count, batch_size = epochs.orders.shape[1], epochs.batch_size
        if row_count <= _MIN_SEGMENT_SIZE or row_count <= (size := _choose_segment_size(patterns)):
            return self._train_segment(layer, patterns, epochs)
        losses = np.zeros(len(epochs.rates))
        for epoch in range(len(losses)):
            index, order = slice(epoch, epoch + 1), epochs.orders[epoch % len(epochs.orders)]
            rates, decay = epochs.rates[index], epochs.weight_decay
            responses = None if epochs.responses is None else epochs.responses[index]
            for steps in split_range(row_count, -(-size // batch_size) * batch_size):
                plan = EpochPlan(rates, order[None, steps], batch_size, decay, responses)
                losses[index] += self._train_segment(layer, patterns, plan)
                release_pages(patterns.x)
                release_pages(patterns.y)
        return losses

    def _train_segment(self, layer: Layer, patterns: Patterns, epochs: EpochPlan) -> Floats:
        dtype, sample_weight = patterns.dtype, patterns.sample_weight
        segment = Segment(
            *_to_contiguous(patterns.x, epochs.orders, dtype),
            *_to_contiguous(patterns.y, epochs.orders, dtype),
            orders=epochs.orders,
            sample_weight=_NO_SAMPLE_WEIGHTS if sample_weight is None else sample_weight,
            responses=_NO_RESPONSES[dtype] if epochs.responses is None else epochs.responses,
            rates=epochs.rates,
            batch_size=epochs.batch_size,
            weight_decay=epochs.weight_decay,
        )
        rule, weights, has_bias = layer.rule, layer.weights, layer.bias is not None
        output_count, input_count = weights.shape

        def train_outputs(outputs: slice) -> Floats:
            bias = np.zeros(output_count, dtype) if layer.bias is None else layer.bias
            start, stop, losses = outputs.start, outputs.stop, np.zeros(len(epochs.rates))
            scratch = np.empty(self.get_scratch_size(segment, outputs), dtype)
            partition = Partition(rule, weights, bias, has_bias, start, stop, losses, scratch)
            self.train_partition(segment, partition)
            return losses

        step_count = epochs.orders.shape[1] * len(epochs.rates)
        if step_count * (input_count + 32) * output_count < MIN_PARALLEL_WORK:
            return train_outputs(slice(0, output_count))
        size = -(-output_count // parallel.get_thread_count())
        partitions = split_range(
            output_count, max(size, self.min_partition_bytes // dtype.itemsize)
        )
        return np.asarray(np.sum(map_parallel(train_outputs, partitions), axis=0))
