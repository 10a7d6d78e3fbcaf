"""Assigns rows to folds. Every split in the package is made here.

Each row has a key, and rows with equal keys are never separated. A fold is a range of keys: of row
indices for contiguous folds, of times for later rows, or of random numbers for random folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..core.arguments import validate_integer, validate_number
from ..core.errors import DataError
from ..core.types import Bools, Csr, Floats, Ints, Matrix
from .patterns import Patterns
from .row_groups import find_row_groups
from .row_order import find_blocks, get_column, infer_row_order

_SORTED_STRATA = 10  # each fold of a sorted table takes a contiguous part of each tenth


class Fold(NamedTuple):
    train: Ints
    test: Ints


def _compute_positions(keys: Ints | Floats, strata: Ints | None = None) -> Floats:
    """Return each row's relative position in its stratum, ordered by `keys`. Ties are averaged."""
    _, first_rows, inverse, sizes = np.unique_all(keys)
    if strata is None:
        return np.asarray((sizes.cumsum() - sizes / 2) / len(keys))[inverse]
    stratum_of_key = strata[first_rows]
    order, totals = np.argsort(stratum_of_key, kind="stable"), np.bincount(stratum_of_key, sizes)
    midpoints = np.empty(len(sizes))
    midpoints[order] = sizes[order].cumsum() - sizes[order] / 2
    positions = (midpoints - (totals.cumsum() - totals)[stratum_of_key]) / totals[stratum_of_key]
    # A stratum with one key would otherwise always be in the middle fold.
    is_singleton = np.bincount(stratum_of_key)[stratum_of_key] == 1
    return np.where(is_singleton, midpoints / len(keys), positions)[inverse]


def create_folds(keys: Ints | Floats, fold_count: int, strata: Ints | None = None) -> list[Fold]:
    """Return `fold_count` folds that are contiguous within each stratum. Some may be empty."""
    indices = (_compute_positions(keys, strata) * fold_count).astype(int)
    test_masks = (indices == index for index in range(fold_count))
    return [Fold(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in test_masks]


def create_forward_folds(times: Ints | Floats, fold_count: int) -> list[Fold]:
    """Return folds that each train on earlier rows only. The earliest part is never tested."""
    parts = [fold.test for fold in create_folds(times, fold_count + 1) if len(fold.test)]
    return [Fold(np.sort(np.concatenate(parts[:i])), parts[i]) for i in range(1, len(parts))]


def get_sorted_strata(row_count: int) -> Ints:
    return np.arange(row_count) * min(_SORTED_STRATA, row_count // 10 or 1) // row_count


def draw_keys(groups: Ints, seed: int) -> Ints:
    """Return a random rank for each row's group."""
    _, inverse = np.unique_inverse(groups)
    # A separate stream, because rows that were shuffled with `seed` would be sorted again.
    (rng,) = np.random.default_rng(validate_integer("`seed`", seed, 0)).spawn(1)
    return rng.permutation(inverse.max() + 1)[inverse]


def _count_test_rows(size: float, row_count: int) -> int:
    size = validate_number("The size of the test set", size)
    if not 0 < (test_count := round(size * row_count if size < 1 else size)) < row_count:
        raise DataError(f"Test size {size:g} for {row_count:,} rows leaves one subset empty.")
    return test_count


def select_test_rows(keys: Ints | Floats, size: float) -> Bools:
    """Return a mask of the rows with the lowest `keys`. `size` is a fraction or a row count."""
    test_count, positions = _count_test_rows(size, len(keys)), _compute_positions(keys)
    if positions.min() == positions.max():
        raise DataError("No rows can be held out: all rows share one group or one time value.")
    limit = max(test_count / len(keys), float(positions.min()))
    return (positions <= limit) & (positions < positions.max())


def select_covered_test_rows(keys: Ints, size: float, features: Csr) -> Bools:
    """Select test rows such that each column of `features` keeps an entry in a training row."""
    test_count, is_test = _count_test_rows(size, len(keys)), np.zeros(len(keys), bool)
    order = np.argsort(keys, kind="stable")
    bounds = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1)).tolist()
    rows, selected_count = features[order], 0
    training_counts = np.bincount(rows.indices, minlength=rows.shape[1])
    for start, stop in pairwise(bounds):
        columns = rows.indices[rows.indptr[start] : rows.indptr[stop]]
        np.subtract.at(training_counts, columns, 1)
        if not training_counts[columns].all():
            np.add.at(training_counts, columns, 1)
            continue
        is_test[order[start:stop]] = True
        if (selected_count := selected_count + stop - start) >= test_count:
            return is_test
    raise DataError(
        f"Only {selected_count:,} of {len(keys):,} rows could be held out, not {test_count:,}: "
        "all test cues and features must also occur in the training rows. Reduce the test size."
    )


def get_group_times(groups: Ints, times: Floats) -> Floats:
    """Return each row's group start time, or `times` if too few start times are distinct."""
    start_times = np.full(len(groups), np.inf)
    np.minimum.at(start_times, groups, times)
    start_times = start_times[groups]
    max_count = min(len(np.unique(times)), len(np.unique(groups)))
    return start_times if 2 * len(np.unique(start_times)) > max_count else times


@dataclass(frozen=True, kw_only=True)
class FoldPlan:
    """The structure of the rows, which determines the folds for choosing penalties."""

    groups: Ints | None = None
    times: Floats | None = None
    date_columns: Sequence[int] = ()
    fold_count: int | None = None
    custom_folds: list[Fold] | None = None
    # Inferred from the inputs:
    keys: Ints | Floats | None = None
    is_sorted: bool = False
    blocks: Ints | None = None  # levels of a label input that every fold must train on

    def take(self, rows: Ints, row_count: int) -> "FoldPlan":
        """Return the plan for `rows`, a subset of the `row_count` rows."""
        indices = np.full(row_count, -1)
        indices[rows] = np.arange(len(rows))
        folds = self.custom_folds and [
            Fold(*(indices[part][indices[part] >= 0] for part in fold))
            for fold in self.custom_folds
        ]
        arrays = {name: getattr(self, name) for name in ("groups", "times", "keys", "blocks")}
        subsets = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, custom_folds=folds, **subsets)

    def drop_unweighted_rows(self, patterns: Patterns) -> tuple[Patterns, "FoldPlan"]:
        """Remove the rows of weight 0, which must not affect the folds."""
        if patterns.sample_weight is None or patterns.sample_weight.all():
            return patterns, self
        rows = np.flatnonzero(patterns.sample_weight)
        return patterns.take(rows), self.take(rows, patterns.shape[0])

    def infer_structure(self, x: Matrix) -> "FoldPlan":
        """Infer `keys`, `is_sorted` and `blocks` from `x` only, so no target affects the folds."""
        if self.custom_folds is not None or self.keys is not None:
            return self
        groups, times, is_sorted = find_row_groups(x, self.groups), self.times, False
        if times is None:
            first_rows = np.flatnonzero(groups == np.arange(len(groups)))
            order = infer_row_order(x, first_rows, self.date_columns)
            times = None if order.date_column is None else get_column(x, order.date_column)
            is_sorted = order.kind == "sorted"
        if times is None:
            return replace(self, keys=groups, is_sorted=is_sorted, blocks=find_blocks(x))
        ranks = np.argsort(np.argsort(times, kind="stable")).astype(float)
        return replace(self, keys=get_group_times(groups, ranks))

    def create_folds(self, default_count: int, strata: Ints | None = None) -> list[Fold]:
        if self.custom_folds is not None:
            return self.custom_folds
        assert self.keys is not None
        parts = self.blocks
        if parts is None and self.is_sorted:
            parts = get_sorted_strata(len(self.keys))
        if parts is not None:
            strata = parts if strata is None else strata * (parts.max() + 1) + parts
        return create_folds(self.keys, self.fold_count or default_count, strata)
