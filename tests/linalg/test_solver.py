from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

from associator import DataError, Network
from associator.linalg import solver


def solve_with_lstsq(X, Y, ridge=0.0, frequency=None, bias=False):
    frequency = np.ones(len(X)) if frequency is None else frequency
    means = [np.average(matrix, axis=0, weights=frequency) * bias for matrix in (X, Y)]
    roots = np.sqrt(frequency)[:, None]
    X, Y = roots * (X - means[0]), roots * (Y - means[1])
    if ridge:
        X = np.vstack([X, np.sqrt(ridge) * np.eye(X.shape[1])])
        Y = np.vstack([Y, np.zeros((X.shape[1], Y.shape[1]))])
    weights = np.linalg.lstsq(X, Y, rcond=1e-11)[0].T
    return weights, means[1] - weights @ means[0]


@pytest.mark.parametrize("shape", [(50, 8), (8, 50), (12, 12), (1, 3), (5000, 3)])
@pytest.mark.parametrize("ridge", [0.0, 1e-13, 0.5])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("is_singular", [False, True])
@pytest.mark.parametrize("to_matrix", [np.asarray, scipy.sparse.csr_array])
def test_solve_returns_minimum_norm_solution(shape, ridge, bias, is_singular, to_matrix):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape) + 2, rng.normal(size=(shape[0], 3))
    frequency = rng.integers(1, 50, len(X)).astype(float)
    if is_singular:
        X[:, 1], X[:, 2], X[-1] = 3 * X[:, 0], 0.1, X[0]
        X[-1], frequency[1:2] = X[0], 0
    network = Network(bias=bias).solve(to_matrix(X), Y, ridge, frequency)
    weights, offset = solve_with_lstsq(X, Y, ridge * (ridge > 1e-9), frequency, bias)
    np.testing.assert_allclose(network.weights, weights, atol=1e-8)
    np.testing.assert_allclose(network.predict(X), X @ weights.T + offset, atol=1e-7)


@pytest.mark.parametrize("bias", [False, True])
def test_wide_solve_matches_lstsq_with_column_chunks(monkeypatch, bias):
    monkeypatch.setattr("associator.backends.CPU.chunk_size", 16)
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(9, 75)) + 100, rng.normal(size=(9, 2))
    X[8], frequency = X[0], np.arange(1.0, 10)
    network = Network(bias=bias).solve(X, Y, frequency=frequency)
    weights, offset = solve_with_lstsq(X, Y, 0.0, frequency, bias)
    np.testing.assert_allclose(network.weights, weights, atol=1e-9)
    np.testing.assert_allclose(network.predict(X), X @ weights.T + offset, atol=1e-8)


def solve_exactly(X, y, ridge, bias):
    """Return the weights for wide data, computed in rational arithmetic."""
    X, y = (np.vectorize(Fraction)(array.astype(float)) for array in (X, y))
    if bias:
        X, y = X - X.sum(axis=0) / len(X), y - y.sum() / len(y)
    diagonal = np.eye(len(X), dtype=object) * (Fraction(ridge) or Fraction(1, 10**40))
    rows = np.column_stack([X @ X.T + diagonal, y])
    for i in range(len(X)):
        pivot = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return (X.T @ rows[:, -1]).astype(float)


@pytest.mark.parametrize("scales", [[1e4], [1e9], [1e15, 1e6], np.geomspace(1e2, 1e7, 12)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("ridge", "bias"), [(0, False), (0, True), (1, False), (1, True)])
@pytest.mark.parametrize("to_matrix", [np.asarray, scipy.sparse.csr_array])
def test_wide_solve_is_exact_with_large_scale_columns(
    monkeypatch, scales, dtype, ridge, bias, to_matrix
):
    if len(scales) < 3:  # a few large columns must not need the dense SVD
        monkeypatch.delattr(solver, "_solve_svd")
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 30)).astype(dtype), rng.normal(size=10).astype(dtype)
    X[:, -len(scales) :] = rng.random((10, len(scales))) * scales
    X[9] = X[0]
    X[:, 0] = X[:, -len(scales)]
    weights = Network(bias=bias).solve(to_matrix(X), y, ridge).weights[0]
    errors = np.abs(X).max(axis=0) * (weights - solve_exactly(X, y, ridge, bias))
    assert np.abs(errors).max() < (1e-5 if dtype == np.float32 else 1e-8)


@pytest.mark.parametrize(("ridge", "bias"), [(0, False), (1, True)])
@pytest.mark.parametrize("coefficients", [(3, 0), (1, -2)])
def test_wide_solve_is_exact_with_large_dependent_columns(ridge, bias, coefficients):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 30)), rng.normal(size=10)
    X[:, :2] = rng.integers(2**31, size=(10, 2))
    X[:, 2] = X[:, :2] @ coefficients
    weights = Network(bias=bias).solve(X, y, ridge).weights[0]
    assert np.abs(np.abs(X).max(axis=0) * (weights - solve_exactly(X, y, ridge, bias))).max() < 1e-8


def test_wide_lexicon_with_large_frequencies_needs_no_dense_matrix(monkeypatch):
    monkeypatch.delattr(solver, "_solve_svd")
    rng = np.random.default_rng(0)
    X = np.zeros((14, 20))
    np.put_along_axis(X, rng.integers(20, size=(14, 4)), 1, axis=1)
    X[1], X[2] = X[0], X[3] + X[4]
    y, roots = rng.integers(-9, 9, 14), 3000 // np.arange(1, 15)
    weights = Network().solve(scipy.sparse.csr_array(X), y, 1 / 64, roots**2).weights[0]
    expected = solve_exactly(X * roots[:, None], y * roots, 1 / 64, False)
    np.testing.assert_allclose(weights, expected, atol=2e-7)


@pytest.mark.parametrize("degree", [5, 8, 11])
def test_solve_is_accurate_with_nearly_collinear_columns(degree):
    X = np.vander(np.linspace(0, 1, 200), degree + 1)
    network = Network().solve(X, X.sum(axis=1))
    np.testing.assert_allclose(network.weights, 1, atol=1e-6)


def test_solve_is_accurate_with_mixed_column_scales_and_offsets():
    base = np.random.default_rng(0).normal(size=(100, 3))
    X, y = base * [1e-9, 1, 1e9] + [0, 1e7, 0], base.sum(axis=1)
    np.testing.assert_allclose(Network(bias=True).solve(X, y).weights, [[1e9, 1, 1e-9]], rtol=1e-7)


def test_float32_rounding_error_does_not_increase_rank():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    X[:, 2], Y = X[:, 0] + X[:, 1], rng.normal(size=(200, 1))
    network = Network().solve(X.astype(np.float32), Y)
    assert network.weights.dtype == np.float32
    np.testing.assert_allclose(network.weights, solve_with_lstsq(X, Y)[0], atol=1e-5)


@pytest.mark.parametrize("ridge", [0.0, 0.02])
def test_sparse_elimination_matches_lstsq(ridge):
    rng = np.random.default_rng(0)
    columns = (rng.random((900, 3)) ** 3 * 700).astype(int)
    X = np.zeros((900, 700))
    np.put_along_axis(X, columns, 1, axis=1)
    Y, frequency = rng.normal(size=(900, 4)), 1000 // np.arange(1.0, 901)
    network = Network().solve(scipy.sparse.csr_array(X), Y, ridge, frequency)
    np.testing.assert_allclose(
        network.weights, solve_with_lstsq(X, Y, ridge, frequency)[0], atol=1e-8
    )


def test_zero_inputs_give_zero_weights():
    assert not Network().solve(np.zeros((4, 2)), np.ones(4)).weights.any()


def test_solve_rejects_nonlinear_activation():
    with pytest.raises(DataError, match="identity"):
        Network("sigmoid").solve([[1.0]], [[1.0]])


@pytest.mark.parametrize("shape", [(20, 200), (30, 31), (50, 5)])
def test_sparse_solve_is_accurate_with_large_offset(shape):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape) + 1e6, rng.normal(size=(shape[0], 1))
    network = Network(bias=True).solve(scipy.sparse.csr_array(X), Y)
    np.testing.assert_allclose(
        network.weights, solve_with_lstsq(X - 1e6, Y, bias=True)[0], atol=1e-8
    )


@pytest.mark.parametrize("to_matrix", [np.asarray, scipy.sparse.csr_array])
def test_iterative_refinement_matches_lstsq_for_many_outputs(to_matrix):
    X = np.vander(np.linspace(0, 1, 50), 7)
    Y = X @ np.random.default_rng(0).normal(size=(7, 600))
    np.testing.assert_allclose(
        Network().solve(X, to_matrix(Y)).weights, solve_with_lstsq(X, Y)[0], atol=1e-9
    )


@pytest.mark.parametrize("density", [0.03, 0.4])
@pytest.mark.parametrize("is_x_sparse", [True, False])
def test_weighted_solve_with_one_sparse_operand_matches_lstsq(density, is_x_sparse):
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((5000, 30), density=density, format="csr", rng=rng)
    dense, weights = rng.normal(size=(5000, 8)), rng.random(5000)
    X, Y = (sparse, dense) if is_x_sparse else (dense, sparse)
    A, B = (np.sqrt(weights)[:, None] * scipy.sparse.csr_array(m).toarray() for m in (X, Y))
    network = Network().solve(X, Y, frequency=weights)
    np.testing.assert_allclose(network.weights.T, np.linalg.lstsq(A, B)[0], atol=1e-12)
