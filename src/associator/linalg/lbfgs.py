"""Minimization of a penalized loss by L-BFGS.

The objective is Σ f · loss + penalty · ‖W‖², for the linear rule or for cross-entropy. Each output
is a separate problem with its own steps, and they share only the products with X. A target is one
output or the outputs of one label. It has its own penalty and its own convergence test.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core import rule
from ..core.matrices import matmul, to_dense, to_dense_numpy, to_numpy
from ..core.parallel import use_one_blas_thread
from ..core.types import FLOAT32, FLOAT64, Floats, Ints
from ..data.patterns import Patterns
from ..model.layer import Layer
from .eigenbasis import Eigenbasis

_MAX_DECOMPOSED_SIZE = 1200  # of the smaller dimension of X; above it, precondition diagonally
_SAMPLE_ROWS_PER_INPUT = 8  # sufficient to estimate XᵀX
_HISTORY_SIZE = 12
_MIN_ITERATIONS, _MAX_ITERATIONS = 2, 2000  # the first estimates of the gain can be far too low
_MIN_CHUNK_ROWS = 768  # amortizes the call overhead of the matrix products
# A run ends when a Newton step would reduce the objective by less than this fraction:
COARSE_TOLERANCE = 5e-4
_TOLERANCES = {FLOAT32: 1e-4, FLOAT64: 1e-8}


class Preconditioner:
    """An approximate inverse Hessian, which assumes that all rows have the same curvature."""

    def __init__(self, patterns: Patterns) -> None:
        (row_count, input_count, _), dtype = patterns.shape, patterns.dtype
        stride = max(1, row_count // (_SAMPLE_ROWS_PER_INPUT * max(input_count, 512)))
        sample = patterns.take(slice(None, None, stride))
        sample_size = sample.shape[0]
        self.mean = patterns.backend.asarray(sample.x.mean(axis=0)).astype(dtype)
        # The variance of a direction that is absent from the sample.
        self.min_variance = 1 / sample_size if sample_size < row_count else 0.0
        self.vectors: Floats | None = None
        if min(sample_size, input_count) <= _MAX_DECOMPOSED_SIZE:
            inputs = Patterns(sample.x, np.zeros((sample_size, 1)), None, dtype, sample.backend)
            basis = Eigenbasis.decompose(inputs, True)
            self.vectors, variances = basis.vectors.astype(dtype), basis.values / sample_size
        else:
            variances = (sample.x * sample.x).sum(axis=0) / sample_size - self.mean**2
        self.variances = patterns.backend.asarray(np.asarray(to_numpy(variances), dtype).clip(0))

    def __call__(self, gradient: Floats, curvature: Floats, penalty_curvature: Floats) -> Floats:
        """Precondition `gradient`, which has a row for each output and the bias column last."""
        residual = gradient[:, :-1] - gradient[:, -1:] * self.mean
        damping = curvature * self.min_variance + penalty_curvature
        if self.vectors is None:
            step = residual / (curvature * self.variances + damping)
        else:
            coordinates = residual @ self.vectors
            step = coordinates / (curvature * self.variances + damping) @ self.vectors.T
            if self.min_variance and self.vectors.shape[1] < len(self.vectors):
                step += (residual - coordinates @ self.vectors.T) / damping
        return np.column_stack([step, gradient[:, -1] / curvature[:, 0] - step @ self.mean])


def _sum_derivatives(rule_id: int, weights: Floats, chunk: Patterns) -> tuple[Floats, Floats]:
    """Return the negative gradient, which ignores NaN targets, and the summed curvature."""
    y = to_dense(chunk.y, chunk.dtype)
    net_input = to_dense(matmul(chunk.x, weights[:, :-1].T))
    net_input += weights[:, -1]
    response = rule.apply_activation(rule_id, net_input)
    delta = chunk.apply_weights(rule.compute_delta(rule_id, response, y))
    delta[np.isnan(delta)] = 0
    curvature = np.full_like(delta, 2) if rule_id == rule.IDENTITY else response * (1 - response)
    ones = np.ones(len(y), chunk.dtype)
    return np.column_stack([delta.T @ chunk.x, ones @ delta]), ones @ chunk.apply_weights(curvature)


@dataclass
class Objective:
    patterns: Patterns
    target_indices: Ints  # the target of each output
    preconditioner: Preconditioner

    def sum_by_target(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.target_indices, to_numpy(values)), float)

    def estimate_values(self, layer: Layer, penalties: Floats) -> Floats:
        """Return each target's objective, from a sample of the rows."""
        row_count = self.patterns.shape[0]
        sample = self.patterns.take(slice(None, None, 1 + row_count // 2000))
        net_input = to_numpy(layer.compute_net_input(sample.x))
        response, y = rule.apply_activation(layer.rule, net_input), to_dense_numpy(sample.y, float)
        losses = sample.apply_weights(rule.compute_loss(layer.rule, net_input, response, y))
        squares = self.sum_by_target(np.vecdot(layer.weights, layer.weights))
        return row_count * self.sum_by_target(losses.mean(axis=0)) + penalties * squares


def run_lbfgs(objective: Objective, layer: Layer, penalties: Floats, min_gains: Floats) -> Layer:
    """Iterate until each target's predicted decrease in the objective is below `min_gains`."""
    patterns, targets = objective.patterns, objective.target_indices
    precondition, to_device = objective.preconditioner, patterns.backend.asarray
    initial_weights = np.column_stack([layer.weights, np.asarray(layer.bias)])
    min_curvatures = (1e-6 * min_gains / np.bincount(targets))[targets, None]
    weights = to_device(initial_weights.astype(patterns.dtype))
    penalty_curvature = to_device((2 * penalties[targets, None]).astype(patterns.dtype))

    def compute_derivatives(weights: Floats) -> tuple[Floats, Floats]:
        reduce_chunk = partial(_sum_derivatives, layer.rule, weights)
        negative_gradient, curvature = patterns.map_reduce(reduce_chunk, _MIN_CHUNK_ROWS)
        negative_gradient[:, :-1] -= penalty_curvature * weights[:, :-1]
        return negative_gradient, curvature[:, None] + 1e-3

    negative_gradient, curvature = compute_derivatives(weights)
    history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_HISTORY_SIZE)
    scale = step_size = np.full_like(penalty_curvature, 1)
    is_active = np.ones(len(penalties), bool)
    for iteration in range(_MAX_ITERATIONS):
        direction, alphas = negative_gradient.copy(), []
        for step, gradient_change, rho in reversed(history):
            alphas.append(rho * _dot_rows(step, direction))
            direction -= alphas[-1] * gradient_change
        direction = scale * precondition(direction, curvature, penalty_curvature)
        for step, gradient_change, rho in history:
            direction += (alphas.pop() - rho * _dot_rows(gradient_change, direction)) * step
        slope = _dot_rows(negative_gradient, direction)
        if iteration >= _MIN_ITERATIONS:
            is_active &= objective.sum_by_target(slope[:, 0]) > 2 * min_gains
            if not is_active.any():
                break
        step = step_size * is_active[targets, None] * direction
        next_negative_gradient, next_curvature = compute_derivatives(weights + step)
        gradient_change = negative_gradient - next_negative_gradient
        step_curvature = _dot_rows(step, gradient_change)
        is_curved = step_curvature > min_curvatures
        history.append((step, gradient_change, is_curved / np.where(is_curved, step_curvature, 1)))
        scaled_change = precondition(gradient_change, curvature, penalty_curvature)
        squared_norm = _dot_rows(gradient_change, scaled_change)
        scale = np.where(is_curved, step_curvature / np.where(is_curved, squared_norm, 1), scale)
        # The objective is convex, so it has decreased unless its slope has almost reversed.
        is_accepted = _dot_rows(next_negative_gradient, direction) > -0.9 * slope
        weights += step * is_accepted
        negative_gradient = np.where(is_accepted, next_negative_gradient, negative_gradient)
        curvature = np.where(is_accepted, next_curvature, curvature)
        step_size = np.where(is_accepted, 1, step_size / 2).astype(patterns.dtype)
    return Layer(layer.rule, weights[:, :-1], weights[:, -1]).to_numpy()


def _dot_rows(left: Floats, right: Floats) -> Floats:
    return to_dense(np.vecdot(left, right)[:, None])


def fit_constant(rule_id: int, patterns: Patterns) -> Layer:
    row_count, input_count, output_count = patterns.shape
    frequency = np.ones(row_count) if patterns.sample_weight is None else patterns.sample_weight
    sums, weight_sum = to_dense_numpy(frequency @ patterns.y), frequency.sum()
    is_linear = rule_id == rule.IDENTITY
    bias = sums / weight_sum if is_linear else np.log((sums + 0.5) / (weight_sum - sums + 0.5))
    return Layer(rule_id, np.zeros((output_count, input_count)), bias)


def minimize(
    rule_id: int,
    patterns: Patterns,
    target_indices: Ints,
    penalties: Floats,
    tolerance: float | None = None,
    start: Layer | None = None,
) -> Layer:
    objective = Objective(patterns, target_indices, Preconditioner(patterns))
    layer = start or fit_constant(rule_id, patterns)
    final_tolerance = _TOLERANCES[patterns.dtype] if tolerance is None else tolerance
    with use_one_blas_thread():
        for fraction in [COARSE_TOLERANCE] * (start is None) + [final_tolerance]:
            min_gains = fraction * objective.estimate_values(layer, penalties)
            layer = run_lbfgs(objective, layer, penalties, min_gains)
    return Layer(rule_id, layer.weights.astype(float), np.asarray(layer.bias, float))
