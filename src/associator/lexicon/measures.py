"""The measures that depend on one word's predictions only.

A value that does not apply is NaN here, and null in the table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ..core.matrices import matmul, to_dense, to_numpy
from ..core.parallel import split_range
from ..core.types import Floats, Matrix
from ..evaluation.candidates import center_rows
from .items import compute_squared_norms
from .predictions import Direction, Predictions
from .production import ProducedForms, Producer
from .training_set import Query


def compute_entropy(values: Floats) -> Floats:
    """Return the entropy in bits of each row's normalized positive values; NaN without any."""
    positive_values = np.where(values > 0, values, 0)
    p = positive_values / positive_values.sum(axis=1, keepdims=True)
    return np.asarray(0.0 - np.sum(p * np.log2(np.where(p > 0, p, 1)), axis=1))


def compute_uncertainty(cosines: Floats) -> Floats:
    """Sort each row, scale it to [0, 1], and sum each value times its index."""
    cosines, indices = np.sort(cosines, axis=1), np.arange(cosines.shape[1], dtype=float)
    ranges = cosines[:, -1] - cosines[:, 0]
    return to_dense((cosines @ indices - cosines[:, 0] * indices.sum()) / ranges)


def correlate_rows(x: Floats, y: Floats) -> Floats:
    """Return the Pearson correlation of each row of `x` with the same row of `y`."""
    x, y = center_rows(x), center_rows(y)
    return to_dense(np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y)))


@dataclass
class ChunkMeasures:
    """Computes measures for a chunk of words, and caches their intermediate values."""

    predictions: Predictions
    query: Query
    get_candidate_cues: Callable[[], Matrix]  # with rows of unit norm
    optional_producer: Producer | None

    def __post_init__(self) -> None:
        self.items = self.predictions.items

    @property
    def producer(self) -> Producer:
        assert self.optional_producer is not None
        return self.optional_producer

    def sum_over_paths(self, values: Floats) -> Floats:
        return np.add.reduceat(to_numpy(values), self.items.paths.offsets[:-1])

    def compute_path_length(self, direction: Direction) -> Floats:
        """Return the length of the polyline from the origin through each path's cue weights."""
        vectors = self.predictions.get_cue_weights(direction)
        starts = self.items.paths.offsets[:-1]
        steps = vectors.copy()
        steps[1:] -= vectors[:-1]
        steps[starts] = vectors[starts]
        return self.sum_over_paths(np.linalg.norm(steps, axis=1))

    def compute_form_precision(self) -> Floats:
        """Correlate ĉ with the word's cues. A cue that the lexicon lacks has ĉ = 0."""
        forms, items = self.predictions.forms, self.items
        column_count, form_sums = self.predictions.count_form_columns(), forms.sum(axis=1)
        cue_sums, cue_squares = items.all_cues.sum(axis=1), compute_squared_norms(items.all_cues)
        covariance = self.predictions.cue_products - form_sums * cue_sums / column_count
        variances = np.vecdot(forms, forms) - form_sums**2 / column_count
        variances = variances * (cue_squares - cue_sums**2 / column_count)
        return np.where(variances > 0, covariance / np.sqrt(variances), np.nan)

    def compute_production_uncertainty(self) -> Floats:
        forms, candidates = self.predictions.forms, self.get_candidate_cues()
        chunk_rows = max(16, self.predictions.backend.chunk_size // candidates.shape[0])
        values = np.empty(len(forms))
        for rows in split_range(len(forms), chunk_rows):
            cosines = to_dense(matmul(forms[rows], candidates.T)).astype(float, "C", copy=False)
            values[rows] = to_numpy(compute_uncertainty(cosines))
        return values

    @cached_property
    def produced(self) -> ProducedForms:
        meanings = to_numpy(self.predictions.production_inputs)
        return self.producer.produce(meanings, len(self.query.items))

    @cached_property
    def lengths(self) -> Floats:
        """The number of cues in the best form. NaN if there is none."""
        cue_counts = (self.produced.cues[:, 0] >= 0).sum(axis=1)
        return np.where(self.produced.is_found[:, 0], cue_counts, np.nan)

    @cached_property
    def form_supports(self) -> Floats:
        """The values of ĉ on each produced path, with the shape of `ProducedForms.supports`."""
        cues, rows = self.produced.cues, np.arange(len(self.items))[:, None, None]
        return np.where(cues >= 0, to_numpy(self.predictions.forms[rows, cues]), 0)

    def sum_best_path(self, supports: Floats) -> Floats:
        return np.asarray(supports[:, 0].sum(axis=1) + 0 * self.lengths)

    def compute_weakest_link_ratio(self, supports: Floats) -> Floats:
        is_cue = self.produced.cues[:, 0] >= 0
        return np.asarray(self.lengths / supports[:, 0].min(axis=1, where=is_cue, initial=np.inf))

    def sum_target_path(self) -> Floats:
        paths = self.producer.get_paths(self.items)
        nodes = self.producer.find_nodes(paths)
        supports = self.produced.all_supports[paths.row_indices, nodes] * (nodes >= 0)
        return np.add.reduceat(supports, paths.offsets[:-1])

    def compute_candidate_distance(self) -> Floats:
        forms, is_found = self.items.forms, self.produced.is_found
        distances = self.producer.compute_edit_distances(forms, self.produced)
        return np.asarray(distances.sum(axis=1, where=is_found) / is_found.sum(axis=1))

    def get_best_form(self) -> pl.Series:
        return self.producer.join_forms(self.produced.cues[:, 0]).replace("", None)

    def score_best_form(self) -> Floats:
        """Score the top-ranked produced form. Words with no meaning require the form route."""
        is_correct = (self.get_best_form() == pl.Series(self.items.forms)).fill_null(False)
        is_scored = self.items.has_meaning | (self.predictions.route == "form")
        return np.where(is_scored, is_correct.to_numpy(), np.nan)

    def count_candidates(self) -> Floats:
        has_input = self.items.has_meaning | self.predictions.uses_prediction
        return np.where(has_input, self.produced.is_found.sum(axis=1), np.nan)

    def compute_form_support(self) -> Floats:
        """Sum ĉ along the path. A repeated cue counts each time."""
        if self.items.cue_values is not None:
            return self.predictions.cue_products
        return self.sum_over_paths(self.predictions.supports)


type Column = Floats | pl.Series
type Measure = Callable[[ChunkMeasures], Column]

CUES: dict[str, Measure] = {"unseen_cues": lambda m: 1.0 * m.predictions.unseen_counts}
COMPREHENSION: dict[str, Measure] = {
    "meaning_l1_norm": lambda m: np.abs(m.predictions.meanings).sum(axis=1),
    "meaning_l2_norm": lambda m: np.linalg.norm(m.predictions.meanings, axis=1),
    "comprehension_distance": lambda m: m.compute_path_length("comprehension"),
    "target_correlation": lambda m: correlate_rows(m.predictions.meanings, m.items.meanings),
}
PRODUCTION: dict[str, Measure] = {
    "form_l1_norm": lambda m: np.abs(m.predictions.forms).sum(axis=1),
    "form_precision": ChunkMeasures.compute_form_precision,
    "form_support": ChunkMeasures.compute_form_support,
    "last_cue_support": lambda m: m.predictions.supports[m.items.paths.offsets[1:] - 1],
    "production_uncertainty": ChunkMeasures.compute_production_uncertainty,
    "production_distance": lambda m: m.compute_path_length("production"),
}
PATHS: dict[str, Measure] = {
    "target_path_sum": ChunkMeasures.sum_target_path,
    "produced": ChunkMeasures.get_best_form,
    "produced_correct": ChunkMeasures.score_best_form,
    "produced_similarity": lambda m: m.produced.similarities[:, 0],
    "path_sum": lambda m: m.sum_best_path(m.produced.supports),
    "path_mean": lambda m: m.sum_best_path(m.produced.supports) / m.lengths,
    "path_weakest_link_ratio": lambda m: m.compute_weakest_link_ratio(m.produced.supports),
    "path_entropy": lambda m: compute_entropy(m.produced.supports[:, 0]),
    "path_form_sum": lambda m: m.sum_best_path(m.form_supports),
    "path_form_mean": lambda m: m.sum_best_path(m.form_supports) / m.lengths,
    "path_form_weakest_link_ratio": lambda m: m.compute_weakest_link_ratio(m.form_supports),
    "candidates": ChunkMeasures.count_candidates,
    "candidate_distance": ChunkMeasures.compute_candidate_distance,
    "candidate_entropy": lambda m: compute_entropy(m.produced.similarities),
    "candidate_form_entropy": lambda m: compute_entropy(m.form_supports.sum(axis=2)),
}
CHUNK_MEASURES = CUES | COMPREHENSION | PRODUCTION | PATHS
# These depend on the order of a word's cues, which only n-grams have.
ORDER_DEPENDENT = "comprehension_distance", "last_cue_support", "production_distance"
