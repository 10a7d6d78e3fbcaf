"""The discriminative lexicon, on English words with spaCy's vectors."""

import sys
import tracemalloc
from importlib.util import find_spec
from itertools import chain

import datasets
import numpy as np
import polars as pl
import scipy.sparse
from scipy.sparse.linalg import splu
from timing import (
    Row,
    check_relative_error,
    compare_with_peers,
    measure_best_time,
    measure_flop_rate,
)

import associator as asc

# JudiLing 1.0.1's times on these words, in units of a 3,000 × 3,000 matrix product timed with it.
JUDILING_TIMES = {("produce", 5000): 94, ("produce", 20_000): 690, ("measures", 5000): 158}


def _solve_lexicon(word_count):
    return asc.Lexicon(*datasets.load_english_words(word_count)[:2]).solve()


def _compare_with_judiling(matmul_seconds):
    for word_count in (5000, 20_000):
        lexicon = _solve_lexicon(word_count)
        for name, threshold in (("threshold 0.01", 0.01), ("beam", None)):
            seconds, forms = measure_best_time(
                lambda x=lexicon, t=threshold: x.produce(threshold=t)
            )
            top_forms = forms.filter(rank=1)
            is_correct = top_forms["form"] == pl.Series(lexicon.words).gather(top_forms["row"])
            label = f"`produce`, {word_count:,} words, {name}"
            peer_seconds = JUDILING_TIMES["produce", word_count] * matmul_seconds
            note = f"{is_correct.sum() / word_count:.1%} correct"
            yield Row(label, seconds, "JudiLing, derived", peer_seconds, 50, note=note)
    seconds = measure_best_time(_solve_lexicon(5000).measures)[0]
    peer_seconds = JUDILING_TIMES["measures", 5000] * matmul_seconds
    yield Row("All measures, 5,000 words", seconds, "JudiLing, derived", peer_seconds, 30)


def _compare_with_python_peer():
    if not find_spec("discriminative_lexicon_model"):
        print(
            "Skipped the comparison with discriminative-lexicon-model, which is not installed. "
            "Run: pip install --ignore-requires-python discriminative-lexicon-model",
            file=sys.stderr,
        )
        return
    from discriminative_lexicon_model import mapping, performance

    words, meanings, _ = datasets.load_english_words(5000)

    def run_associator():
        lexicon = asc.Lexicon(words, meanings).solve(ridge=0)
        return lexicon.measures(only=["correct"])["correct"].mean()

    def run_peer():
        cues = mapping.gen_cmat(words, count=False).astype(float)  # integers would bypass BLAS
        axes = {"word": words, "semantics": range(300)}
        targets = mapping.xr.DataArray(meanings, dims=list(axes), coords=axes)
        mapping.gen_gmat(cues, targets)
        predicted = mapping.gen_shat(cmat=cues, fmat=mapping.gen_fmat(cues, targets))
        return performance.accuracy(pred=predicted, gold=targets)

    label = "Both mappings and accuracy, 5,000 words"
    yield compare_with_peers(label, run_associator, {"discriminative-lexicon-model": run_peer}, 2)


def _simulate_in_numpy(lexicon, rows, eta):
    F, G = (network.weights.T.copy() for network in (lexicon.comprehension, lexicon.production))
    S, C = lexicon.meanings, asc.Events.from_words(lexicon.words).matrices().X
    unit_meanings = S - S.mean(axis=1, keepdims=True)
    unit_meanings /= np.linalg.norm(unit_meanings, axis=1, keepdims=True)
    for row in rows:
        cues, cue_vector = C.indices[C.indptr[row] : C.indptr[row + 1]], np.zeros(len(F))
        cue_vector[cues], meaning, form = 1, F[cues].sum(axis=0), S[row] @ G
        centered = meaning - meaning.mean()
        density = np.partition(unit_meanings @ centered, -8)[-8:].mean() / np.linalg.norm(centered)
        yield density, np.corrcoef(form, cue_vector)[0, 1]
        F[cues] += eta * (S[row] - meaning)
        G += np.outer(eta * S[row], cue_vector - form)


def english_lexicon():
    flop_rate = measure_flop_rate()
    matmul_seconds = 2 * 3000**3 / flop_rate
    yield Row("One 3,000 × 3,000 matrix product", matmul_seconds, "", 0)
    yield from _compare_with_judiling(matmul_seconds)
    yield from _compare_with_python_peer()

    lexicon = _solve_lexicon(20_000)
    seconds, table = measure_best_time(lexicon.leave_one_out)
    measures_seconds = measure_best_time(lambda: lexicon.measures(only=table.columns))[0]
    label = "`leave_one_out`, 20,000 words"
    note = f"{(seconds - measures_seconds) / matmul_seconds:.1f} products more"
    limit_seconds = measures_seconds + 8 * matmul_seconds
    yield Row(label, seconds, "`measures` and 8 products", limit_seconds, 1, note=note)

    rows = np.random.default_rng(0).integers(20_000, size=28_000)
    trials = pl.DataFrame({"word": pl.Series(lexicon.words).gather(rows)})
    measure_names = ["density", "form_precision"]
    yield compare_with_peers(
        "`simulate`, 28,000 trials on 20,000 words",
        lambda: lexicon.simulate(trials, 1e-4, only=measure_names)[:, 2:].to_numpy(),
        {"NumPy loop": lambda: [*_simulate_in_numpy(lexicon, rows, 1e-4)]},
        15,
    )

    lexicon = _solve_lexicon(50_000)
    tracemalloc.start()
    seconds = measure_best_time(lexicon.measures, 1)[0]
    note = f"{tracemalloc.get_traced_memory()[1] / 1e9:.1f} GB beyond the inputs"
    tracemalloc.stop()
    yield Row("All measures, 50,000 words", seconds, "", 0, note=note)

    tokens = [word for _, (word,) in asc.Events.from_text(datasets.load_text("bible"))]
    words, order = np.unique(tokens, return_inverse=True)
    vectors = datasets.generate_vectors(words.tolist())
    seconds, lexicon = measure_best_time(
        lambda: asc.Lexicon(words, vectors).learn(order, production_eta=1e-4)
    )
    sample = asc.Lexicon(words, vectors).learn(order[:2000], production_eta=1e-4).production.weights
    C, G = asc.Events.from_words(words).matrices().X, np.zeros(sample.shape)
    for row in order[:2000]:
        G += np.outer(C[[row]].toarray() - G @ lexicon.meanings[row], 1e-4 * lexicon.meanings[row])
    label = "Both mappings, token by token over the Bible"
    limit_seconds = 4 * len(order) * G.size / flop_rate
    yield Row(
        label, seconds, "matrix-product limit", limit_seconds, 0.6, check_relative_error(sample, G)
    )


def lexicon_training():
    words, meanings, per_million = datasets.load_english_words(20_000)
    seconds = measure_best_time(lambda: asc.Lexicon(words[:5000], meanings[:5000]).solve(), 5)[0]
    yield Row("Cues and both mappings, 5,000 words", seconds, "", 0)
    counts = np.ceil(100 * per_million[:2000])
    wide_lexicon = asc.Lexicon(words[:2000], meanings[:2000], frequency=counts)
    seconds = measure_best_time(lambda: wide_lexicon.solve(weighted=True), 5)[0]
    label = f"Weighted `solve`, 2,000 words with {len(wide_lexicon.cues):,} cues"
    yield Row(label, seconds, "unweighted", measure_best_time(wide_lexicon.solve, 5)[0], 0.5)

    def create_lexicon():
        return asc.Lexicon(words, meanings, frequency=np.ceil(2 * per_million))

    token_count = int(create_lexicon().frequency.sum())
    seconds = measure_best_time(lambda: create_lexicon().expect(token_count))[0]
    learn_seconds = measure_best_time(lambda: create_lexicon().learn())[0]
    label = f"`expect`, 20,000 words and {token_count:,} tokens"
    yield Row(label, seconds, "`learn`", learn_seconds, 2)


def _correlate_rows(X, Y):
    X, Y = (matrix - matrix.mean(axis=1, keepdims=True) for matrix in (X, Y))
    return np.vecdot(X, Y) / np.sqrt(np.vecdot(X, X) * np.vecdot(Y, Y))


def _compare_with_products(label, task, matmul_task, rtol=1e-9, peer="its matrix products"):
    """Time `task`, with a target of at most twice the time of `matmul_task`."""
    seconds, result = measure_best_time(task)
    matmul_seconds, expected = measure_best_time(matmul_task)
    error = rtol and check_relative_error(np.asarray(result), expected, rtol)
    del result, expected
    tracemalloc.start()
    task()
    note = f"{tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB"
    tracemalloc.stop()
    return Row(label, seconds, peer, matmul_seconds, 0.5, error, note)


def lexicon_studies():
    lexicon = _solve_lexicon(20_000)
    words, S, C = lexicon.words, lexicon.meanings, asc.Events.from_words(lexicon.words).matrices().X
    F, G = (np.ascontiguousarray(n.weights.T) for n in (lexicon.comprehension, lexicon.production))
    C = C.astype(float)
    order = np.random.default_rng(0).permutation(len(words))
    shuffled_words = [words[row] for row in order]
    yield _compare_with_products("`predict_meanings`", lexicon.predict_meanings, lambda: C @ F)
    yield _compare_with_products(
        "`predict_meanings`, by word",
        lambda: lexicon.predict_meanings(shuffled_words),
        lambda: C[order] @ F,
    )
    yield _compare_with_products("`predict_cues`", lexicon.predict_cues, lambda: S @ G)
    yield _compare_with_products(
        "`compare_words`",
        lambda: lexicon.compare_words(words, shuffled_words)["correlation"],
        lambda: _correlate_rows(C @ F, S[order]),
        peer="its product and row correlations",
    )
    pseudowords = [
        word[:-1] + other[-2:] for word, other in zip(words, shuffled_words, strict=True)
    ]
    pseudoword_cues = _encode_cues(pseudowords, lexicon.cues)
    yield _compare_with_products(
        "`form_precision` of pseudowords",
        lambda: lexicon.measures(pseudowords, only="form_precision", route="form"),
        lambda: pseudoword_cues @ F @ G,
        rtol=None,
    )
    yield _compare_with_products(
        "`simulate` on the form route, learning nonwords",
        lambda: lexicon.simulate(
            pl.DataFrame({"word": [*chain(*zip(words[::2], pseudowords[::2], strict=True))]}),
            1e-4,
            only="form_precision",
            route="form",
            learn_nonwords=True,
        ),
        lambda: (C @ F @ G, S.T @ (S @ G)),
        rtol=None,
    )
    features = pl.DataFrame({"stem": [w[:5] for w in words], "ending": [w[-2:] for w in words]})
    L = asc.Events.from_words(words, features).matrices().Y.astype(float)
    identity = scipy.sparse.eye_array(L.shape[1])
    yield _compare_with_products(
        f"`estimate_feature_vectors`, {L.shape[1]:,} features",
        lambda: lexicon.estimate_feature_vectors(features),
        lambda: splu((L.T @ L + 1e-6 * identity).tocsc(), "MMD_AT_PLUS_A").solve(L.T @ S),
        rtol=None,
        peer="its products and a sparse LU",
    )
    X = np.random.default_rng(0).normal(size=(len(words), 1000))
    dense_lexicon = asc.Lexicon(words, S, cues=X)
    yield _compare_with_products(
        "`solve` with 1,000 dense cues",
        lambda: dense_lexicon.solve().comprehension.weights.T,
        lambda: (
            np.linalg.solve(S.T @ S + 0.02 * np.eye(300), S.T @ X),
            np.linalg.solve(X.T @ X + 0.02 * np.eye(1000), X.T @ S),
        )[1],
    )
    weights = dense_lexicon.comprehension.weights
    yield _compare_with_products(
        "`rank` with 1,000 dense cues",
        lambda: dense_lexicon.measures(only="rank"),
        lambda: [
            (X[start : start + 1000] @ weights.T @ S.T).shape for start in range(0, len(X), 1000)
        ],
        rtol=None,
    )


def _encode_cues(words, cues):
    index = {cue: column for column, cue in enumerate(cues)}
    entries = {
        (row, index[cue])
        for row, word in enumerate(words)
        for start in range(len(word))
        if (cue := f"#{word}#"[start : start + 3]) in index
    }
    return scipy.sparse.csr_array(
        (np.ones(len(entries)), tuple(zip(*entries, strict=True))), (len(words), len(cues))
    )
