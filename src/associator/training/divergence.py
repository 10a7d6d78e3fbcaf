"""Divergence detection, for the runs whose steps can overshoot their minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import override

import numpy as np

from ..core import rule
from ..core.matrices import get_row_size, to_dense, to_numpy
from ..core.parallel import split_range
from ..core.rule import CROSS_ENTROPY, IDENTITY, TANH
from ..core.types import Floats, Ints, Weights
from ..data.patterns import Patterns
from ..data.windows import Windows
from ..engines.event_problem import EventProblem
from ..engines.interface import ArrayProblem, EpochRun
from ..linalg.products import compute_mean_loss, compute_pattern_losses
from ..model.layer import Layer
from ..model.settings import History
from . import rates

# Step sizes, as multiples of the distance to the step's minimum:
_MAX_SAFE_LINEAR_STEP = 1 + 1e-9  # a larger step can increase the loss of other patterns
_MAX_SAFE_BOUNDED_STEP = 1.9  # up to this, a bounded activation is stable in any pattern order
MAX_STABLE_STEP = 2  # batch descent diverges above this

# Multiples of the baseline loss, which is the loss without training:
_MAX_LOSS_RATIO = 2.0  # noise from steps that do not overshoot stays below this
_MAX_ERROR_RATIO = 25.0  # for cross-entropy, and for one pattern's error (the root of its loss)
_MAX_EPOCH_LOSS_RATIO = 1e6  # a larger epoch loss ends the run

_MAX_INITIAL_LOSS_RATIO = 1e4  # noise cannot increase the loss of a good fit by more
_SMALL_SLOPE_INPUT, _ZERO_SLOPE_INPUT = 10.0, 1000.0  # net inputs that saturate the activation
_SAMPLE_SIZE = 256  # patterns
_SAMPLE_MARGIN = 0.75  # of the threshold; a lower sample loss skips the full evaluation
_ROUNDING_FACTOR = 1e4  # times the machine epsilon; a smaller error is an exact fit
_MIN_TARGET_VARIANCE = 0.1  # with nearly constant targets, any network would seem to have failed


def _sample_patterns(patterns: Patterns) -> Patterns:
    """Return an evenly spaced sample of the patterns. Wider rows give a smaller sample."""
    stride = patterns.shape[0] // min(_SAMPLE_SIZE, max(8, 2**18 // get_row_size(patterns.x)))
    return patterns if stride < 2 else patterns.take(np.arange(0, patterns.shape[0], stride))


def compute_baseline_loss(problem: ArrayProblem) -> float:
    """Return the loss of zero weights, or of the first call's initial weights if that is larger."""
    assert problem.norms is not None
    layer, loss = problem.start, problem.norms.untrained_loss
    if layer.rule == IDENTITY and not problem.statistics.pattern_count and not layer.is_zero():
        return max(loss, compute_mean_loss(layer, _sample_patterns(problem.patterns)))
    return loss


def create_check(problem: ArrayProblem, run: EpochRun, rate: float) -> "_Check | None":
    """Return the divergence check for `run`, or None if it cannot diverge."""
    if run.max_eigenvalue is not None:
        return _FullBatchCheck(problem, run) if rate * run.max_eigenvalue > 1 else None
    max_step = rates.compute_max_step(problem, rate)
    if problem.start.rule == IDENTITY:
        return _LinearCheck(problem, run) if max_step > _MAX_SAFE_LINEAR_STEP else None
    is_safe = problem.settings.learning_rate == "auto" or max_step <= _MAX_SAFE_BOUNDED_STEP
    return None if is_safe else _BoundedCheck(problem, run)


@dataclass(kw_only=True)
class _LinearResult:
    """The result of a linear run. A row is a pattern or a unique event."""

    norms: Floats  # for each row
    frequency: Floats
    get_initial_losses: Callable[[Ints], Floats]
    get_final_losses: Callable[[Ints], Floats]
    baseline_loss: float  # the mean loss of zero weights
    threshold: float  # a mean loss above both this and the initial one is divergence

    def has_diverged(self) -> bool:
        row_count, mean_norm, frequency = len(self.norms), self.norms.mean(), self.frequency
        # A few rows with large norms can diverge among many stable ones, so check them separately.
        excess_norms = (self.norms - mean_norm) * frequency
        outliers = np.argpartition(-excess_norms, min(_SAMPLE_SIZE, row_count - 1))[:_SAMPLE_SIZE]
        losses = self.get_final_losses(outliers)
        if not np.isfinite(losses).all():
            return True
        max_loss = (losses * (mean_norm / np.maximum(self.norms[outliers], mean_norm))).max()
        is_large = max_loss > _MAX_ERROR_RATIO**2 * self.baseline_loss
        if is_large and max_loss > _MAX_ERROR_RATIO * self.get_initial_losses(outliers).max():
            return True
        total_frequency = frequency.sum()
        if row_count > _SAMPLE_SIZE:
            quantiles = (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE
            sample = np.searchsorted(np.cumsum(frequency) / total_frequency, quantiles)
            outlier_loss = losses @ frequency[outliers] / total_frequency
            estimated_loss = self.get_final_losses(sample).mean() + outlier_loss
            if estimated_loss <= _SAMPLE_MARGIN * self.threshold:
                return False
        loss_limit, final_loss, initial_loss = self.threshold * total_frequency, 0.0, None
        chunks = [np.arange(s.start, s.stop) for s in split_range(row_count, 16 * _SAMPLE_SIZE)]
        for rows in chunks:
            final_loss += float(self.get_final_losses(rows) @ frequency[rows])
            if not final_loss <= loss_limit and initial_loss is None:
                initial_loss = sum(self.get_initial_losses(i) @ frequency[i] for i in chunks)
            if not final_loss <= max(loss_limit, initial_loss or 0):
                return True
        return False


def can_events_overshoot(problem: EventProblem) -> bool:
    cues = problem.cues
    if cues.is_binary and cues.vectors is None:
        max_alpha = 1.0 if problem.alpha is None else float(problem.alpha.max())
        if problem.max_beta * max_alpha * cues.rows.max_length <= _MAX_SAFE_LINEAR_STEP:
            return False  # this upper bound avoids computing the norms
    return problem.max_beta * rates.compute_max_event_norm(problem) > _MAX_SAFE_LINEAR_STEP


def have_events_diverged(problem: EventProblem, weights: Weights) -> bool:
    if isinstance(problem.cues.rows, Windows):  # each window counts as a unique event
        indices, frequency = problem.order, np.ones(len(problem.order))
    else:
        indices = np.arange(len(problem.cues.rows))
        frequency = np.bincount(problem.order, problem.counts, len(indices)).astype(float)
    chunks = split_range(len(indices), 2**12)
    losses = np.concatenate([problem.compute_losses(None, indices[chunk]) for chunk in chunks])
    # An event with no outcome has zero baseline loss, so it is assigned the mean of the others.
    # Otherwise a short acquisition after many such events would be classified as divergence.
    default_loss = losses[losses > 0].mean() if losses.any() else problem.asymptote**2 or 1.0
    baseline_loss = float(np.average(np.where(losses > 0, losses, default_loss), weights=frequency))
    return _LinearResult(
        norms=np.concatenate([*rates.iterate_event_norms(problem)]),
        frequency=frequency,
        get_initial_losses=lambda rows: problem.compute_losses(problem.start, indices[rows]),
        get_final_losses=lambda rows: problem.compute_losses(weights, indices[rows]),
        baseline_loss=baseline_loss,
        threshold=_MAX_LOSS_RATIO * baseline_loss,
    ).has_diverged()


@dataclass
class _FullBatchCheck:
    """Detects an increasing loss, which linear batch descent has at a rate above 1/λmax."""

    problem: ArrayProblem
    run: EpochRun

    @cached_property
    def initial_loss(self) -> float:
        layer, norms, rows = self.problem.start, self.problem.norms, self.run.rows
        return norms.untrained_loss if norms and layer.is_zero() else compute_mean_loss(layer, rows)

    @property
    def max_loss(self) -> float:
        """The epoch loss above which training stops."""
        baseline_loss = self.problem.statistics.untrained_loss
        return _MAX_EPOCH_LOSS_RATIO * max(baseline_loss, self.initial_loss)

    def has_diverged(self, history: History) -> bool:
        return not history.loss.max() <= self.max_loss or self._is_loss_rising(history)

    def _is_loss_rising(self, history: History) -> bool:
        run, patterns = self.run, self.problem.patterns
        final_loss = compute_mean_loss(run.layer, run.rows)
        if final_loss <= history.loss.min() * (1 + 1e-9):
            return False
        # A decaying rate may have fallen below the bound, and the loss may have recovered.
        epoch = history.epochs - 1 if final_loss <= history.loss[0] else 0
        rate = self.problem.settings.compute_rates(history.learning_rate, epoch, 1)[0]
        has_bias = run.layer.bias is not None
        eigenvalue = run.max_eigenvalue or rates.estimate_max_eigenvalue(patterns, has_bias)
        return bool(rate * eigenvalue > 1)


class _LinearCheck(_FullBatchCheck):
    """Detects divergence of linear descent by an engine that computes every step."""

    @override
    def has_diverged(self, history: History) -> bool:
        problem, patterns, settings = self.problem, self.problem.patterns, self.problem.settings
        assert problem.norms is not None
        row_count, baseline_loss = patterns.shape[0], problem.statistics.untrained_loss
        if not history.loss.max() <= self.max_loss or _is_decay_unstable(problem, history):
            return True
        is_full_batch = settings.get_batch_size(row_count) == row_count
        if is_full_batch and row_count * settings.epochs > 1 and self._is_loss_rising(history):
            return True
        threshold = _MAX_LOSS_RATIO * baseline_loss
        if row_count >= rates.MIN_PATTERN_COUNT and not settings.weight_decay:
            epsilon = float(np.finfo(patterns.dtype).eps)
            initial_loss = max(self.initial_loss, (_ROUNDING_FACTOR * epsilon) ** 2 * baseline_loss)
            threshold = min(threshold, _MAX_INITIAL_LOSS_RATIO * initial_loss)
        return _LinearResult(
            norms=problem.norms.per_pattern,
            frequency=np.ones(row_count),
            get_initial_losses=partial(compute_pattern_losses, problem.start, patterns),
            get_final_losses=partial(compute_pattern_losses, self.run.layer, patterns),
            baseline_loss=baseline_loss,
            threshold=threshold,
        ).has_diverged()


@dataclass
class _BoundedCheck:
    """Detects divergence from the net inputs, because a bounded activation bounds the loss."""

    problem: ArrayProblem
    run: EpochRun
    max_loss = math.inf

    def has_diverged(self, history: History) -> bool:
        if np.isnan(history.loss).any() or _is_decay_unstable(self.problem, history):
            return True
        initial_layer, sample = self.problem.start, _sample_patterns(self.problem.patterns)
        return _is_saturated(self.run.layer, sample) and not _is_saturated(initial_layer, sample)


type _Check = _FullBatchCheck | _BoundedCheck


def _is_decay_unstable(problem: ArrayProblem, history: History) -> bool:
    return history.learning_rate * problem.settings.weight_decay >= MAX_STABLE_STEP


def _is_saturated(layer: Layer, patterns: Patterns) -> bool:
    x = to_numpy(patterns.x).astype(patterns.dtype, copy=False)
    net_input, y = to_numpy(layer.compute_net_input(x)), to_dense(to_numpy(patterns.y), np.float64)
    response = rule.apply_activation(layer.rule, net_input)
    magnitude = np.median(np.abs(net_input)) * (2 if layer.rule == TANH else 1)
    if not magnitude < _ZERO_SLOPE_INPUT:
        return True
    if layer.rule == CROSS_ENTROPY:  # its gradient has no slope factor, so it does not vanish
        loss = rule.compute_loss(layer.rule, net_input, response, y).mean()
        return bool(loss > _MAX_ERROR_RATIO * math.log(2))
    variance = max(float(y.var(axis=0).sum()), _MIN_TARGET_VARIANCE)
    return bool(((y - response) ** 2).sum() / len(y) >= variance and magnitude > _SMALL_SLOPE_INPUT)
