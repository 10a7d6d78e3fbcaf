"""Finds duplicate and near-duplicate rows, which a split must not separate."""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..core.matrices import CHUNK_ELEMENTS, is_sparse, release_pages, sample_columns, to_dense_numpy
from ..core.parallel import split_range
from ..core.types import Floats, Ints, Matrix

MIN_GROUP_COUNT = 20  # with fewer, holding out groups removes entire conditions from training
_MIN_NEAR_INPUTS = 32  # in fewer dimensions, independent rows are often near each other
_MAX_NEAR_ROWS = 100_000  # the search compares all pairs
_NEIGHBOR_RANK = 32  # the neighbor that gives the reference distance; more copies are not found
_NEAR_FRACTION = 0.3  # of the squared reference distance
_QUERY_COUNT = 64
_MIN_DISTINCT_FRACTION = 0.15  # of the values of a column that counts as continuous


def create_hash_keys(column_count: int) -> Ints:
    """Return an odd hash multiplier for each column, which depends only on the column index."""
    keys = np.random.default_rng(0).integers(2**64, size=(column_count,), dtype=np.uint64)
    return keys | np.uint64(1)


def hash_rows(rows: Matrix, keys: Ints | None = None) -> Ints:
    """Hash the nonzero entries, so that dense and sparse rows have the same hash."""
    values = np.add(rows.data if is_sparse(rows) else rows, 0, dtype=float)  # turns -0 into 0
    bits = values.view(np.uint64)
    bits ^= bits >> np.uint64(32)  # round numbers have no low bits, and would often collide
    keys = create_hash_keys(rows.shape[1]) if keys is None else keys
    if not is_sparse(rows):
        return np.asarray(np.einsum("ij,j->i", bits, keys))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(bits * keys[rows.indices])])
    return np.diff(sums[rows.indptr])


def _find_first_rows(keys: Ints) -> Ints:
    """Return for each row the index of the first row with the same key."""
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows[inverse]


def _link_rows(groups: Ints, rows: Ints, other_rows: Ints) -> Ints:
    """Merge the group of each of `rows` with that of the corresponding entry of `other_rows`."""
    edges = np.ones(len(rows), bool), (groups[rows], groups[other_rows])
    labels = connected_components(coo_array(edges, (len(groups),) * 2), directed=False)[1]
    return _find_first_rows(labels[groups])


def _find_near_duplicates(sample: Floats) -> tuple[Ints, Ints] | None:
    """Return the index pairs of rows in `sample` whose distance is an outlier among all pairs."""
    # Rows that share a rare level of a label are near each other without being copies.
    sorted_rows = np.sort(sample[:: -(-len(sample) // _QUERY_COUNT)], axis=0)
    sample = sample[:, (np.diff(sorted_rows, axis=0) != 0).mean(axis=0) > _MIN_DISTINCT_FRACTION]
    if sample.shape[1] < _MIN_NEAR_INPUTS // 2:
        return None
    deviations = sample.std(axis=0)
    points = ((sample - sample.mean(axis=0)) / np.where(deviations, deviations, 1)).astype("f4")
    norms = np.vecdot(points, points)

    def compute_distances(rows: slice, stop: int) -> Floats:
        distances: Floats = (-2 * points[rows]) @ points[:stop].T
        distances += norms[:stop]
        distances += norms[rows, None]
        return distances

    queries = compute_distances(slice(None, None, -(-len(points) // _QUERY_COUNT)), len(points))
    rank = min(_NEIGHBOR_RANK, len(points) // 4)
    min_distances = np.partition(queries, rank)[:, : rank + 1]
    threshold = _NEAR_FRACTION * np.median(min_distances[:, rank])
    near_count = int(np.sum(min_distances < threshold)) - len(queries)  # each query finds itself
    distant_count = int(np.sum((threshold <= min_distances) & (min_distances < 2 * threshold)))
    # With copies, the distances are bimodal. Without, larger distances have more pairs.
    if near_count <= max(len(queries) // 4, 2 * distant_count):
        return None
    pairs = []
    for rows in split_range(len(points), 4 * CHUNK_ELEMENTS // len(points)):
        pairs.append(rows.start + np.arange(rows.stop - rows.start))
        pairs.append((compute_distances(rows, rows.stop) < threshold).argmax(axis=1))
    return np.concatenate(pairs[::2]), np.concatenate(pairs[1::2])


def _is_factorial_design(x: Matrix, first_rows: Ints) -> bool:
    """Return whether equal rows are replicates of conditions, and not copies of one sample."""
    if 2 * len(first_rows) > x.shape[0] or x.shape[1] > len(first_rows):
        return False
    if len(first_rows) < MIN_GROUP_COUNT:
        return True
    # If every input is a label, the levels of a condition that is held out may all be unseen.
    queries = to_dense_numpy(x[first_rows[:_QUERY_COUNT]])
    label_counts = queries.sum(axis=1)
    return bool(np.isin(queries, (0, 1)).all() and label_counts.min() == label_counts.max())


def _drop_identifiers(sample: Floats) -> Floats:
    """Remove integer columns with no repeated value, if real-valued columns identify the rows."""
    is_integer = (sample[:_QUERY_COUNT] % 1 == 0).all(axis=0)
    if np.count_nonzero(~is_integer) < 2:
        return sample
    candidates = np.flatnonzero(is_integer).tolist()
    identifiers = [i for i in candidates if np.diff(np.sort(sample[:, i])).all()]
    return np.delete(sample, identifiers, axis=1) if identifiers else sample


def find_row_groups(x: Matrix, labels: Ints | None = None) -> Ints:
    """Return for each row the first row of its group.

    A group has all rows with equal inputs, with nearly equal inputs, or with equal `labels`.
    """
    row_count, input_count = x.shape
    sample = x if is_sparse(x) else sample_columns(x)
    is_complete = sample.shape[1] == input_count
    if is_complete and not is_sparse(sample):
        sample = _drop_identifiers(sample)
    hashes = hash_rows(sample)
    groups = _find_first_rows(hashes)
    if not is_complete:
        duplicates = np.flatnonzero(np.bincount(groups)[groups] > 1)
        for chunk in split_range(len(duplicates), CHUNK_ELEMENTS // input_count):
            hashes[duplicates[chunk]] = hash_rows(to_dense_numpy(x[duplicates[chunk]]))
            release_pages(x)
        groups = _find_first_rows(hashes) if len(duplicates) else groups
    first_rows = np.flatnonzero(groups == np.arange(row_count))
    if _is_factorial_design(x, first_rows):
        groups = np.arange(row_count)
    elif (
        not is_sparse(sample)
        and input_count >= _MIN_NEAR_INPUTS
        and 2 * MIN_GROUP_COUNT <= len(first_rows) <= _MAX_NEAR_ROWS
        and (pairs := _find_near_duplicates(sample[first_rows]))
    ):
        new_groups = _link_rows(groups, first_rows[pairs[0]], first_rows[pairs[1]])
        if np.bincount(new_groups).max() * MIN_GROUP_COUNT <= row_count:
            groups = new_groups
    if labels is None:
        return groups
    label_groups = _find_first_rows(labels)
    new_groups = _link_rows(groups, np.arange(row_count), label_groups)
    # In a crossed design, every group has the same inputs, and they are not copies.
    is_crossed = 2 * len(np.unique(new_groups)) <= len(np.unique(label_groups))
    return label_groups if is_crossed else new_groups
