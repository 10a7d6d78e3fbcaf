"""Training on sliding windows of text, compared with pyndl's preprocessing and training."""

import re
from itertools import batched

import datasets
from peers import time_pyndl_preprocessing, time_pyndl_training
from timing import Row, check_relative_error, measure_best_time, run_script, touch_memory

import associator as asc

RATES = {"alpha": 0.1, "betas": (0.01, 0.01)}


def _write_words_file(name, max_characters=None):
    """Write lower-case words with one context per line, so that both tools tokenize alike."""
    path = datasets.DATA_DIRECTORY / f"{name}-words.txt"
    text = datasets.load_text(name)[:max_characters].lower()
    lines = (" ".join(re.findall(r"[^\W\d_]+", line)) for line in text.splitlines())
    path.write_text("".join(f"{line}\n" for line in lines if line))
    return path


def _train_from_text(text, **text_options):
    return asc.rescorla_wagner(asc.Events.from_text(text, context="line", **text_options), **RATES)


def _compare_from_file_and_text(label, text, text_options, pyndl_options, targets):
    events_path = datasets.DATA_DIRECTORY / "pyndl-events.tab.gz"
    preprocessing_seconds = time_pyndl_preprocessing(text, events_path, *pyndl_options)
    training_seconds, weights = time_pyndl_training(events_path, "ndl", **RATES)
    weights = weights.drop_sel(cues="", errors="ignore")
    tasks = {
        "pyndl's file": lambda: asc.rescorla_wagner(events_path, **RATES),
        "the text": lambda: _train_from_text(text, **text_options),
    }
    peer_times = training_seconds, preprocessing_seconds + training_seconds
    for (source, task), peer_seconds, target in zip(
        tasks.items(), peer_times, targets, strict=True
    ):
        seconds, network = measure_best_time(task)
        error = check_relative_error(
            network.to_xarray().reindex_like(weights).values, weights, 1e-10
        )
        yield Row(f"{label}, from {source}", seconds, "pyndl", peer_seconds, target, error)


def bible_windows():
    text = _write_words_file("bible")
    yield from _compare_from_file_and_text(
        "Trigrams of 3 words → those words",
        text,
        {"window": 3},
        ("consecutive_words", (3,), "trigrams_to_word"),
        (25, 30),
    )
    yield from _compare_from_file_and_text(
        "Two words on each side → the word",
        text,
        {"n": None, "around": (2, 2)},
        ("word_to_word", (2, 2), "word_to_word"),
        (20, 25),
    )
    verses_path = datasets.DATA_DIRECTORY / "verses.tab.gz"
    asc.Events.from_text(text, None, window="line").save(verses_path)
    seconds, network = measure_best_time(lambda: asc.rescorla_wagner(verses_path, **RATES))
    peer_seconds, weights = time_pyndl_training(verses_path, "ndl", **RATES)
    error = check_relative_error(network.to_xarray().reindex_like(weights).values, weights, 1e-10)
    label = "Each verse's words → the same, from the file"
    yield Row(label, seconds, "pyndl", peer_seconds, 25, error)
    times = {
        size: measure_best_time(lambda w=size: _train_from_text(text, window=w))[0]
        for size in (3, 10)
    }
    yield Row("Trigrams of 10 words → those words", times[10], "3 words", times[3], 1 / 1.5)


def other_windows():
    yield from _compare_from_file_and_text(
        "German sayings, bigrams of 5 words → those words",
        _write_words_file("german", 1_000_000),
        {"n": 2, "window": 5},
        ("consecutive_words", (5,), "bigrams_to_word"),
        (25, 30),
    )


def short_windows():
    words = _write_words_file("german").read_text().split()[:8000]
    text = datasets.DATA_DIRECTORY / "german-8000.txt"
    text.write_text("".join(" ".join(line) + "\n" for line in batched(words, 23, strict=False)))
    yield from _compare_from_file_and_text(
        "8,000 German words, trigrams of 4 words → those words",
        text,
        {"window": 4},
        ("consecutive_words", (4,), "trigrams_to_word"),
        (None, 50),
    )
    yield from _compare_from_file_and_text(
        "8,000 German words, three before and one after → the word",
        text,
        {"n": None, "around": (3, 1)},
        ("word_to_word", (3, 1), "word_to_word"),
        (None, 40),
    )


_LONG_TEXT_SCRIPT = """
import pathlib, sys, time, associator
def train_network(paths):
    events = associator.Events.from_text(paths, window=3, context="paragraph")
    return associator.rescorla_wagner(events.keep(outcomes=20_000), 0.1, (0.01, 0.01))
train_network("a few words, so that the kernels are loaded")
start = time.perf_counter()
network = train_network([pathlib.Path(sys.argv[1])] * int(sys.argv[2]))
print(time.perf_counter() - start, network.weights.nbytes)
"""


def long_windows():
    path = datasets.DATA_DIRECTORY / "gcide.txt"
    path.write_text(datasets.load_text("gcide"))
    token_count, runs = len(asc.Events.from_text(path)), []
    for copy_count in (1, 3):
        touch_memory(5e9)
        (seconds, weight_bytes), peak_bytes = run_script(_LONG_TEXT_SCRIPT, path, copy_count)
        runs.append((float(seconds), peak_bytes - int(weight_bytes)))
    (single_seconds, single_bytes), (repeated_seconds, repeated_bytes) = runs
    label = "GCIDE, trigrams of 3 words → the 20,000 most frequent"
    note = f"{token_count:,} tokens; {single_bytes / 1e6:.0f} MB beyond the weights"
    yield Row(label, single_seconds, "", 0, note=note)
    note = f"{repeated_bytes / (3 * token_count):.0f} bytes per token beyond the weights; "
    note += f"{(repeated_bytes - single_bytes) / (2 * token_count):.0f} per additional token"
    label = "The same repeated 3 times"
    yield Row(label, repeated_seconds, "3 × one copy", 3 * single_seconds, 0.9, note=note)
