import numpy as np
import pytest
from support import reference
from support.problems import generate_vectors, generate_words

import associator as asc
from associator.linalg import matrix_function


@pytest.mark.parametrize("vector_size", [None, 40])
@pytest.mark.parametrize(
    ("token_count", "eta", "is_series"),
    [(0, 0.1, True), (1, 0.1, True), (3000, 0.05, True), (301, 2.0, True), (10**12, 0.1, False)],
)
@pytest.mark.filterwarnings("ignore::associator.DataWarning")
def test_expected_weights_equal_repeated_batch_steps(
    monkeypatch, token_count, eta, is_series, vector_size
):
    monkeypatch.setattr(matrix_function, "_TERM_COST", 1e-3)
    if is_series:
        monkeypatch.delattr(matrix_function.Eigenbasis, "decompose")
    words = list(dict.fromkeys(generate_words(400, "abcdefgh")))
    frequency, vectors = 500 // np.arange(1, len(words) + 1), generate_vectors(words, 40)
    vectors = vectors if vector_size else None
    events, fractions = asc.Events.from_words(words, frequency=frequency), []
    network = asc.expected(events, token_count, eta, vectors, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    X = reference.encode_rows([reference.extract_ngrams(word, 3) for word in words], network.inputs)
    Y = reference.encode_rows([[word] for word in words], network.outputs, vectors)
    roots = np.sqrt(frequency / frequency.sum())[:, None]
    A, B = roots * X, roots * Y
    remaining = np.linalg.matrix_power(np.eye(len(A)) - eta * A @ A.T, min(token_count, 10**8))
    expected = np.linalg.pinv(A) @ (B - remaining @ B)
    np.testing.assert_allclose(network.weights.T, expected, atol=1e-10 if is_series else 1e-6)
