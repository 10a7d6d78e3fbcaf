"""`Network` on arrays: the main workloads, then shapes that were not used for tuning."""

import tracemalloc
from functools import partial
from itertools import product

import datasets
import numpy as np
import scipy.sparse
from datasets import generate_patterns
from peers import create_jax_task, train_numpy_batches
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from timing import (
    Row,
    check_relative_error,
    compare_with_peers,
    measure_best_time,
    measure_flop_rate,
)

import associator
from associator import Network


def create_task(activation, X, Y, *arguments, initial_weights=None, **settings):
    def train_network():
        network = Network(activation, weights=initial_weights)
        network.learn(X, Y, *arguments, **settings)
        return network.weights

    return train_network


def create_sgd_task(X, Y, rate, epochs):
    """Return a task that trains SGDRegressor by the linear rule, once per output."""
    settings = {"learning_rate": "constant", "eta0": 2 * rate, "max_iter": epochs, "tol": None}
    model = SGDRegressor(penalty=None, fit_intercept=False, shuffle=False, **settings)
    return lambda: np.array([model.fit(X, y).coef_ for y in Y.T])


def headlines():
    X, Y = datasets.load_fashion_patterns()
    label = "Fashion-MNIST, sigmoid, online, 5 epochs"
    task = create_task("sigmoid", X, Y, 0.01, 5)
    yield compare_with_peers(label, task, {"JAX scan": create_jax_task(X, Y, 0.01, 5)}, 2)
    model = SGDClassifier("log_loss", penalty=None, max_iter=5, tol=None, shuffle=False, n_jobs=-1)
    labels = Y.argmax(axis=1)
    yield compare_with_peers(label, task, {"SGDClassifier": lambda: model.fit(X, labels)}, 7, None)
    yield compare_with_peers(
        "Fashion-MNIST, linear, 1,000 batch epochs",
        create_task("identity", X, Y, 0.005, 1000, "all"),
        {"NumPy loop": lambda: train_numpy_batches(X, Y, 0.005, 1000, len(X))},
        100,
    )
    yield compare_with_peers(
        "Fashion-MNIST, solve",
        lambda: Network(bias=True).solve(X, Y, ridge=1.0).weights,
        {"Ridge": lambda: Ridge(1.0).fit(X, Y).coef_},
        1,
    )

    X, Y = generate_patterns(20_000, 1024, 1000)
    label = "20,000 × 1,024 → 1,000, sigmoid, online"
    task = create_task("sigmoid", X, Y, 0.1)
    yield compare_with_peers(label, task, {"JAX scan": create_jax_task(X, Y, 0.1)}, 3)
    tracemalloc.start()
    weights = task()
    note = f"peak memory {tracemalloc.get_traced_memory()[1] / weights.nbytes:.1f}x the weights"
    tracemalloc.stop()
    matmul_seconds = 4 * X.size * Y.shape[1] / measure_flop_rate()
    yield Row(
        label, measure_best_time(task, 5)[0], "matrix-product limit", matmul_seconds, 0.6, note=note
    )

    X, Y = generate_patterns(10_000, 100, 50)

    def train_per_pattern():
        network = Network()
        for x, y in zip(X[:, None], Y[:, None], strict=True):
            network.learn(x, y, 0.01)
        return network.weights

    def train_in_numpy():
        W = np.zeros((50, 100))
        for x, y in zip(X, Y, strict=True):
            W += 0.02 * np.outer(y - W @ x, x)
        return W

    label = "One pattern per call, 100 → 50, 10,000 calls"
    yield compare_with_peers(label, train_per_pattern, {"plain NumPy": train_in_numpy}, 1 / 3)


def shapes():
    for shape, epochs in [
        ((4, 3, 2), 10_000),
        ((2000, 30, 5), 10),
        ((300_000, 50, 1), 2),
        ((500, 100_000, 4), 2),
        ((300, 3000, 60), 5),
        ((200_000, 300, 100), 1),
    ]:
        X, Y = generate_patterns(*shape)
        peers = {"JAX scan": create_jax_task(X, Y, 0.05, epochs, sigmoid=False)}
        peers |= {"SGDRegressor": create_sgd_task(X, Y, 0.05, epochs)} if shape[2] < 10 else {}
        label = "{:,} × {:,} → {}, linear, online, {:,} epochs".format(*shape, epochs)
        yield compare_with_peers(label, create_task("identity", X, Y, 0.05, epochs), peers, 1)

    X, Y = generate_patterns(40_960, 500, 20)
    prefix = "40,960 × 500 → 20, sigmoid, 3 epochs"
    float32_arrays = X.astype(np.float32), Y.astype(np.float32)
    task = create_task("sigmoid", *float32_arrays, 0.1, 3)
    peers = {"JAX scan": create_jax_task(*float32_arrays, 0.1, 3)}
    yield compare_with_peers(f"{prefix}, float32", task, peers, 1, 1e-4)
    for (order, x), seed in product((("C", X), ("Fortran", np.asfortranarray(X))), (None, 0)):
        task = create_task("sigmoid", x, Y, 0.1, 3, 1, seed == 0, seed)
        peers = {"JAX scan": lambda x=x, seed=seed: create_jax_task(x, Y, 0.1, 3, seed=seed)()}
        yield compare_with_peers(
            f"{prefix}, {order} order{', shuffled' * (seed == 0)}", task, peers, 1
        )
    matmul_seconds = 3 * 4 * X.size * Y.shape[1] / measure_flop_rate()
    for batch_size in (8, 256, len(X)):
        task = create_task("sigmoid", X, Y, 0.1, 3, batch_size)
        peers = {
            "JAX scan": create_jax_task(X, Y, 0.1, 3, batch_size),
            "NumPy loop": partial(train_numpy_batches, X, Y, 0.1, 3, batch_size, sigmoid=True),
        }
        row = compare_with_peers(f"{prefix}, batches of {batch_size:,}", task, peers, 2)
        row.note = f"{matmul_seconds / row.seconds:.0%} of the matrix-product limit"
        yield row
    X[:, 100:], W = 0, np.full((20, 500), 1e-300)
    task = create_task("sigmoid", X, Y, 0.1, 3, initial_weights=W, weight_decay=0.004)
    peer_task = create_jax_task(X, Y, 0.1, 3, initial_weights=W, decay_factor=1 - 0.1 * 0.004)
    yield compare_with_peers(f"{prefix}, most weights subnormal", task, {"JAX scan": peer_task}, 1)

    for output_count in (1, 30):
        X = scipy.sparse.random_array((100_000, 100_000), density=4e-4, format="csr", rng=0)
        Y = np.random.default_rng(0).random((100_000, output_count))
        label = f"Sparse 100,000 × 100,000 → {output_count}, online, 3 epochs"
        peers = {"SGDRegressor": create_sgd_task(X, Y, 0.01, 3)}
        yield compare_with_peers(label, create_task("identity", X, Y, 0.01, 3), peers, 1)


def around_training():
    for shape, dtype in [
        ((500, 20, 1), np.float64),
        ((1000, 20_000, 50), np.float64),
        ((30_000, 300, 1000), np.float64),
        ((100_000, 400, 5), np.float32),
    ]:
        X, Y = (array.astype(dtype) for array in generate_patterns(*shape))
        description = "{:,} × {:,} → {:,}, {}".format(*shape, X.dtype)
        rtol = np.finfo(dtype).eps ** 0.4
        model, network = Ridge(0.1), Network(bias=True)
        peers = {"Ridge": lambda X=X, Y=Y, model=model: model.fit(X, Y).coef_}
        yield compare_with_peers(
            f"solve, {description}",
            lambda X=X, Y=Y, n=network: n.solve(X, Y, 0.1).weights,
            peers,
            1,
            rtol,
        )
        peers = {"Ridge": lambda X=X, Y=Y, model=model: model.predict(X).reshape(Y.shape)}
        yield compare_with_peers(
            f"predict, {description}", partial(network.predict, X), peers, 1, rtol
        )

    network, path = (
        Network(weights=generate_patterns(5000, 10_000, 1)[0]),
        datasets.DATA_DIRECTORY / "m.npz",
    )
    peers = {"numpy.savez": lambda: np.savez(datasets.DATA_DIRECTORY / "n.npz", network.weights)}
    yield compare_with_peers(
        "save 400 MB, synced to disk", lambda: network.save(path), peers, None, None
    )
    peers = {"numpy.load": lambda: np.load(datasets.DATA_DIRECTORY / "n.npz")["arr_0"]}
    yield compare_with_peers("load 400 MB", lambda: associator.load(path).weights, peers)


def engine_choice():
    """Yield the shapes on which the selected engine is slowest relative to the fastest one."""
    rows = []
    cases = [
        (1, 1, ("loop", "blocks")),
        (100, 1, ("blocks", "products")),
        (700, 1, ("blocks", "products")),
    ]
    cases += [("all", epochs, ("products", "spectrum")) for epochs in (3, 10, 40)]
    sizes = [*product((20, 300, 3000), (3, 40, 90, 400))]
    for (batch_size, epochs, engines), (input_count, output_count) in product(cases, sizes):
        row_count = min(100_000, 10**9 // ((input_count + 50) * (output_count + 30)))
        X, Y = generate_patterns(row_count, input_count, output_count)
        selected = Network().learn(X, Y, 0.01, epochs, batch_size).engine
        times, results = {}, []
        for engine in {selected, *engines}:
            task = create_task("identity", X, Y, 0.01, epochs, batch_size, engine=engine)
            times[engine], result = measure_best_time(task)
            results.append(result)
        shape = f"{row_count:,} × {input_count:,} → {output_count}"
        label, note = f"{shape}, batch {batch_size}, {epochs} epochs", f"selected {selected}"
        fastest, error = min(times, key=times.get), check_relative_error(*results[:2])
        rows.append(Row(label, times[selected], fastest, times[fastest], 1 / 1.3, error, note))
    for rank, row in enumerate(sorted(rows, key=lambda row: row.peer_seconds / row.seconds)):
        if rank < 2 or row.peer_seconds / row.seconds < row.target:
            row.note += f"; rank {rank + 1} by slowdown among {len(rows)} shapes"
            yield row
