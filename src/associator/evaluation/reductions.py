"""Reductions over the scores of all predictions and candidates, computed in one pass.

Scores are computed block by block, so the full predictions × candidates matrix is never stored.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, override

import numpy as np

from ..core.matrices import CHUNK_ELEMENTS, is_sparse, matmul, to_dense, to_numpy
from ..core.parallel import raise_if_cancelled, split_range
from ..core.types import Floats, Ints, Progress
from .candidates import OutputCandidates

type RowFunction = Callable[[Ints, Floats], Floats]

_TIE_TOLERANCE = 1e-11  # relative; smaller differences between scores are rounding errors
_MIN_FAST_PATH_WORK = 2**24  # multiply-adds
_MIN_CHUNK_ROWS = 128  # with fewer rows, a matrix product is limited by memory bandwidth
_MAX_SHORTLIST_RATIO = 4  # in multiples of k; exceeded only if many candidates tie


class Reduction(ABC):
    """Accumulates a statistic of each row's scores."""

    needs_full_rows = False  # whether `add_scores` requires all candidates in one call

    @abstractmethod
    def add_scores(self, rows: Ints, block: slice, scores: Floats) -> None:
        """Add the scores of `rows` for a block of candidates. Threads pass disjoint rows."""

    def add_counts(self, count_above: Callable[[Floats], Ints]) -> Ints | None:
        """Update the statistic from a block's threshold counts, without computing its scores.

        `count_above` maps one threshold per row to the number of candidates that score above it.
        Return the rows that still need `add_scores`, or None for all rows.
        """
        return None


class CountAbove(Reduction):
    """Counts the candidates that score above each row's threshold."""

    def __init__(self, thresholds: Floats) -> None:
        self.thresholds, self.counts = thresholds, np.zeros(len(thresholds), np.int64)

    @classmethod
    def from_scores(cls, scores: Floats, count_ties: bool = False) -> Self:
        """Count the candidates above `scores`. With `count_ties`, also count those that tie."""
        margin = np.nan_to_num(np.abs(scores), posinf=0) * _TIE_TOLERANCE
        return cls(np.nextafter(scores - margin, -np.inf) if count_ties else scores + margin)

    @override
    def add_scores(self, rows: Ints, block: slice, scores: Floats) -> None:
        is_above = scores > self.thresholds[rows, None]
        self.counts[rows] += to_numpy(np.count_nonzero(is_above, axis=1))

    @override
    def add_counts(self, count_above: Callable[[Floats], Ints]) -> Ints:
        self.counts += count_above(self.thresholds)
        return np.zeros(0, np.int64)


class _RoundedWeights:
    """Fused weights with a scaled float32 copy, whose products are twice as fast."""

    def __init__(self, weights: Floats) -> None:
        self.exact, self.transposed = weights, np.ascontiguousarray(weights.T)
        self.scale = float(np.linalg.norm(self.transposed, axis=1).max()) or 1.0
        self.rounded = (weights / self.scale).astype(np.float32)


class TopK(Reduction):
    """Keeps each row's k highest scores and their candidates. Ties keep the candidates' order."""

    def __init__(self, row_count: int, k: int) -> None:
        self.scores = np.full((row_count, k), -np.inf)
        self.candidates = np.zeros((row_count, k), np.int64)

    @override
    def add_scores(self, rows: Ints, block: slice, scores: Floats) -> None:
        row, column = self._find_shortlist(rows, scores, 0.0)
        self._merge_scores(rows, row, block.start + column, to_numpy(scores[row, column]))

    def add_product(self, rows: Ints, block: slice, x: Floats, weights: _RoundedWeights) -> None:
        """Add the scores x @ weights, estimated in float32 and recomputed if near the top k."""
        norms = np.linalg.norm(x, axis=1)
        unit_rows = (x / np.where(norms > 0, norms, 1)[:, None]).astype(np.float32)
        error = (x.shape[1] + 2) * float(np.finfo(np.float32).eps)  # of a product of unit vectors
        estimates = unit_rows @ weights.rounded
        row, column = self._find_shortlist(rows, estimates, error, norms * weights.scale)
        if len(row) > _MAX_SHORTLIST_RATIO * self.scores[rows].size:
            self.add_scores(rows, block, x @ weights.exact)
        else:
            scores = np.vecdot(x[row], weights.transposed[column])
            self._merge_scores(rows, row, block.start + column, scores)

    def _find_shortlist(
        self, rows: Ints, scores: Floats, error: float, scale: Floats | float = 1.0
    ) -> tuple[Ints, Ints]:
        """Return the indices of the scores that may be in the top k, allowing for `error`."""
        k = self.scores.shape[1]
        # The k-th highest group maximum is a cheap lower bound on the k-th highest score.
        width = max(1, scores.shape[1] // (8 * k))
        groups = scores[:, : scores.shape[1] // width * width].reshape(len(rows), -1, width)
        bounds = to_numpy(np.sort(groups.max(axis=2))[:, -k]) if groups.shape[1] >= k else -np.inf
        with np.errstate(over="ignore"):
            kth_scores = np.nextafter(self.scores[rows, -1], np.inf) / np.where(scale > 0, scale, 1)
            bounds = (np.maximum(bounds, kth_scores) - 2 * error).astype(scores.dtype)
        return np.divmod(to_numpy(np.flatnonzero(scores >= bounds[:, None])), scores.shape[1])

    def _merge_scores(self, rows: Ints, row: Ints, candidates: Ints, scores: Floats) -> None:
        k = self.scores.shape[1]
        row_indices = np.append(np.arange(len(rows)).repeat(k), row)
        all_scores = np.append(self.scores[rows], scores)
        order = np.lexsort((-all_scores, row_indices))
        starts = np.searchsorted(row_indices[order], np.arange(len(rows)))
        top_indices = order[starts[:, None] + np.arange(k)]
        self.scores[rows] = all_scores[top_indices]
        self.candidates[rows] = np.append(self.candidates[rows], candidates)[top_indices]

    @override
    def add_counts(self, count_above: Callable[[Floats], Ints]) -> Ints:
        return np.flatnonzero(count_above(self.scores[:, -1].copy()))


class RowSum(Reduction):
    """Applies a row-wise function to each block of scores, and sums the results per row."""

    def __init__(
        self, row_count: int, function: RowFunction, needs_full_rows: bool = False
    ) -> None:
        self.values, self.function = np.zeros(row_count), function
        self.needs_full_rows = needs_full_rows

    @override
    def add_scores(self, rows: Ints, block: slice, scores: Floats) -> None:
        # On the host, the function's temporary arrays should stay in cache.
        size = (
            CHUNK_ELEMENTS // 2 // scores.shape[1] if isinstance(scores, np.ndarray) else len(rows)
        )
        for chunk in split_range(len(rows), size):
            self.values[rows[chunk]] += to_numpy(self.function(rows[chunk], scores[chunk]))


def reduce_scores(
    candidates: OutputCandidates, reductions: Sequence[Reduction], progress: Progress = None
) -> None:
    """Compute all scores and pass them to each reduction."""
    readout, candidate_count = candidates.readout, candidates.candidate_count
    x, backend = readout.x, readout.backend
    is_one_block = any(reduction.needs_full_rows for reduction in reductions)
    blocks = [slice(0, candidate_count)] if is_one_block else readout.split_blocks(candidate_count)
    is_large = (x.nnz if is_sparse(x) else x.size) * candidate_count >= _MIN_FAST_PATH_WORK
    counter = backend.create_counter(x) if is_sparse(x) and is_large else None
    is_top_k = [type(reduction) for reduction in reductions] == [TopK]
    is_rounded = is_top_k and is_large and backend.is_host and not is_sparse(x)

    def reduce_chunk(group: Sequence[Reduction], block: slice, weights: Floats, rows: Ints) -> None:
        raise_if_cancelled()
        if rounded and isinstance(top_k := group[0], TopK) and isinstance(x, np.ndarray):
            return top_k.add_product(rows, block, x[rows], rounded)
        scores = to_dense(matmul(x[rows], weights))
        for reduction in group:
            reduction.add_scores(rows, block, scores)

    for block in blocks if reductions else ():
        weights = candidates.fuse_weights(block).astype(float, "C", copy=False)
        rounded = _RoundedWeights(weights) if is_rounded else None
        tasks, unscreened = [], []
        for reduction in reductions:
            if counter and (rows := reduction.add_counts(partial(counter, weights))) is not None:
                tasks.append(([reduction], rows))
            else:
                unscreened.append(reduction)
        for group, rows in tasks + [(unscreened, np.arange(x.shape[0]))] * bool(unscreened):
            chunk_rows = max(_MIN_CHUNK_ROWS, backend.chunk_size // weights.shape[1])
            chunks = split_range(len(rows), chunk_rows)
            task = partial(reduce_chunk, group, block, weights)
            backend.map(task, [rows[chunk] for chunk in chunks], progress if is_one_block else None)
        if progress:
            progress(block.stop / candidate_count)
