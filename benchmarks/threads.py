"""The speedup on all cores over two threads, or over one thread on a two-core machine."""

import os

import datasets
from timing import Row, measure_best_time

import associator as asc
from associator.estimators import DeltaClassifier


def _list_tasks():
    text = datasets.load_text("bible")
    for title, options in (
        ("windows of 3", {"window": 3}),
        ("`around=(2, 2)`", {"n": None, "around": (2, 2)}),
    ):
        events = asc.Events.from_text(text, **options)
        yield (
            f"Bible, {title}: learning",
            lambda e=events: asc.rescorla_wagner(e, 0.1, (0.01, 0.01)),
        )
        yield (
            f"Bible, {title}: `Events.from_text`",
            lambda o=options: asc.Events.from_text(text, **o),
        )
    yield (
        "Fashion-MNIST: `DeltaClassifier`",
        lambda: DeltaClassifier().fit(*datasets.load_fashion_mnist()),
    )
    X, Y = datasets.load_fashion_patterns()
    yield (
        "Fashion-MNIST: batches of 256, 5 epochs",
        lambda: asc.Network("sigmoid").learn(X, Y, 0.1, 5, 256),
    )
    lexicon = asc.Lexicon(*datasets.load_english_words(20_000)[:2])
    yield "20,000 words: `solve`", lexicon.solve
    yield "20,000 words: `measures`", lexicon.measures


def thread_scaling():
    core_count = len(os.sched_getaffinity(0))
    base_count, base_name = (2, "2 threads") if core_count > 2 else (1, "1 thread")
    for label, task in _list_tasks():
        seconds = measure_best_time(task)[0]
        with asc.limit_threads(base_count):
            base_seconds = measure_best_time(task, 2)[0]
        yield Row(f"{label}, {core_count} threads", seconds, base_name, base_seconds)
