"""Windows over a text, compared with reference loops and with pyndl."""

from pathlib import Path

import numpy as np
import pytest
from support import reference
from support.problems import generate_text, generate_vectors
from support.running import needs_pyndl, run_python

import associator as asc
from associator import Events
from associator.backends.cpu.events import sliding
from associator.data.windows import Windows
from associator.events.collection import to_sequence

TEXT = generate_text(700)


def iterate_reference_windows(n, window=None, around=None):
    def extract_cues(words):
        if n is None or not words:
            return words
        phrase = "#".join(words)
        by_size = (
            reference.extract_ngrams(phrase, size) or [f"#{phrase}#"] for size in np.ravel(n)
        )
        return [ngram for ngrams in by_size for ngram in ngrams]

    for words in map(str.split, TEXT.splitlines()):
        if around:
            for i, word in enumerate(words):
                sides = words[max(0, i - around[0]) : i], words[i + 1 : i + 1 + around[1]]
                if extract_cues(sides[0]) or extract_cues(sides[1]):
                    yield extract_cues(sides[0]) + extract_cues(sides[1]), [word]
        elif window == "line":
            yield extract_cues(words), words
        else:
            width = min(window, len(words))
            for i in range(1 - width, len(words)):
                yield extract_cues(words[max(0, i) : i + width]), words[max(0, i) : i + width]


WINDOW_OPTIONS = [
    {"window": 2},
    {"window": 5},
    {"window": "line"},
    {"around": (2, 2)},
    {"around": (0, 3)},
]


@pytest.mark.parametrize("options", WINDOW_OPTIONS)
@pytest.mark.parametrize("n", [None, 1, 2, 3, 4, 7, 1000, [1, 3, 6, 12]])
@pytest.mark.parametrize("unique", [True, False])
def test_windows_match_reference(options, n, unique):
    def sort_names(events):
        return [[sorted(set(names) if unique else names) for names in event] for event in events]

    events = Events.from_text(TEXT, n, context="line", remove_duplicates=unique, **options)
    assert [[*map(sorted, event)] for event in events] == sort_names(
        iterate_reference_windows(n, **options)
    )


def test_adjacent_words_have_one_boundary_between_them():
    events = Events.from_text("ab c", n=1, window="line", remove_duplicates=False)
    assert events[0][0] == list("#ab#c#")


def test_a_window_shorter_than_n_is_its_own_cue():
    assert Events.from_text("a\nabc", n=4, window="line").cues == ["#a#", "#abc", "abc#"]


@pytest.mark.parametrize("options", WINDOW_OPTIONS)
@pytest.mark.parametrize("unique", [True, False])
def test_training_on_short_windows_matches_reference(options, unique):
    events = Events.from_text(TEXT, [1, 6], context="line", remove_duplicates=unique, **options)
    settings = {"alpha": 0.01, "betas": (0.1, 0.1)}
    network = asc.rescorla_wagner(events, remove_duplicates=unique, **settings)
    pairs = iterate_reference_windows([1, 6], **options)
    expected = reference.compute_final_weights(pairs, network, unique=unique, **settings)
    np.testing.assert_allclose(network.weights, expected, atol=1e-12)


@pytest.mark.parametrize(("n", "max_layer_count"), [(20, 5), (1000, 3)])
def test_layers_are_bounded_by_the_window_not_by_n(n, max_layer_count):
    text = "abcdefgh ijklmnop qrstuvwx yz " * 9
    assert len(to_sequence(Events.from_text(text, n, window=3)).cues.tokens) <= max_layer_count


def test_texts_with_different_layers_are_concatenated_as_windows():
    texts = "abcdefg\nhijklmn", "a b c d\ne", "abcdef ghijkl"
    parts = [Events.from_text(text, 6, window=3, context="line") for text in texts]
    joined = parts[0] + parts[1] + parts[2]
    assert isinstance(to_sequence(joined).cues, Windows)
    assert list(joined) == [event for part in parts for event in part]


def test_windows_accept_a_custom_boundary():
    events = Events.from_text("#a b", 4, window="line", pattern=r"\S+", boundary="|")
    assert sorted(events.cues) == ["#a|b", "a|b|", "|#a|"]


@pytest.mark.parametrize("options", WINDOW_OPTIONS[1:4])
@pytest.mark.parametrize(
    ("engine", "betas"), [("sliding", (0.1, 0.03)), ("sliding_backwards", (0.1, 0.1))]
)
@pytest.mark.parametrize(("unique", "cache_size"), [(True, 0), (False, 2**24)])
def test_sliding_engines_match_reference(monkeypatch, options, engine, betas, unique, cache_size):
    monkeypatch.setattr(sliding, "SEGMENT_SIZE", sliding.BLOCK_SIZE)
    monkeypatch.setattr(sliding, "_MAX_CACHED_ENTRIES", cache_size)
    events = Events.from_text(TEXT, context="line", remove_duplicates=unique, **options)
    alpha = {cue: 0.05 + len(set(cue)) / 30 for cue in events.cues}
    settings = {"alpha": alpha, "betas": betas, "lambda_": 2.0}
    start = (
        asc.rescorla_wagner(events[:20], remove_duplicates=unique, **settings)
        if cache_size
        else None
    )
    network = asc.rescorla_wagner(
        events[20 * bool(cache_size) :],
        remove_duplicates=unique,
        start=start,
        engine=engine,
        **settings,
    )
    expected = reference.compute_final_weights(
        iterate_reference_windows(3, **options), network, unique=unique, **settings
    )
    np.testing.assert_allclose(network.weights, expected, atol=1e-12)


@pytest.mark.parametrize("engine", ["sliding", "sliding_backwards"])
def test_windows_with_vectors_in_a_store_match_reference(engine):
    events = Events.from_text(TEXT, window=3, context="line")
    vectors, pairs = generate_vectors(events.outcomes, 7), list(iterate_reference_windows(3, 3))
    network = asc.widrow_hoff(events, 0.02, None, vectors, store="w.zarr", engine=engine)
    X = reference.encode_rows([cues for cues, _ in pairs], network.inputs)
    Y = reference.encode_rows([outcomes for _, outcomes in pairs], None, vectors)
    expected = reference.train_arrays(X, Y, learning_rate=0.01)[0]
    np.testing.assert_allclose(network.weights, expected, atol=1e-12)


def test_windows_can_diverge_and_be_traced_and_solved():
    events = Events.from_text(TEXT, window=5)
    with pytest.raises(asc.DivergenceError):
        asc.widrow_hoff(events, 0.3)
    for method in (asc.equilibrium, lambda e: asc.widrow_hoff(e, trace=True)):
        reference.assert_same_network(method(events), method(list(events)))


@needs_pyndl
@pytest.mark.parametrize(
    ("options", "pyndl_options"),
    [
        ({"window": 3}, ("consecutive_words", (3,), "trigrams_to_word")),
        ({"window": 4, "n": 2}, ("consecutive_words", (4,), "bigrams_to_word")),
        ({"around": (2, 1), "n": None}, ("word_to_word", (2, 1), "word_to_word")),
        ({"window": "line"}, ("line", (), "trigrams_to_word")),
    ],
)
@pytest.mark.parametrize("context", ["line", "document"])
def test_events_match_pyndl(options, pyndl_options, context):
    Path("text.txt").write_text(TEXT + "\n---END.OF.DOCUMENT---\nab cd\n" * (context == "document"))
    run_python(f"""
        from pyndl.preprocess import create_event_file
        structure, options, cues = {pyndl_options}
        create_event_file(
            "text.txt", "pyndl.tab.gz", context_structure={context!r}, event_structure=structure,
            event_options=options, cue_structure=cues, remove_duplicates=True,
        )
    """)
    options = {"window": context} if pyndl_options[0] == "line" else options
    events = Events.from_text(Path("text.txt"), context=context, **options)
    results = (
        [[*map(set, event)] for event in e] for e in (events, asc.read_events("pyndl.tab.gz"))
    )
    assert next(results) == next(results)


@pytest.mark.parametrize("has_alpha_by_cue", [False, True])
def test_blocks_without_a_target_in_the_tile_match_reference(has_alpha_by_cue):
    # Each line has its own words and two frequent ones, so most blocks have no target in a tile.
    lines = [[f"w{i}", "a", f"v{i}", "b"] for i in range(300)]
    text = "\n".join(map(" ".join, lines))
    events = Events.from_text(text, None, around=(2, 1), context="line", pattern=r"\w+")
    alpha = {cue: 0.1 + len(cue) / 20 for cue in events.cues} if has_alpha_by_cue else 0.2
    settings = {"alpha": alpha, "betas": (0.2, 0.01)}
    network = asc.rescorla_wagner(events, engine="sliding", **settings)
    pairs = [
        (words[max(0, i - 2) : i] + words[i + 1 : i + 2], [words[i]])
        for words in lines
        for i in range(4)
    ]
    expected = reference.compute_final_weights(pairs, network, **settings)
    np.testing.assert_allclose(network.weights, expected, atol=1e-13)


@pytest.mark.parametrize("options", WINDOW_OPTIONS)
@pytest.mark.parametrize("n", [None, 1, 3, [2, 7]])
def test_max_length_is_an_upper_bound(options, n):
    events = Events.from_text(TEXT, n, context="line", remove_duplicates=False, **options)
    assert to_sequence(events).cues.max_length >= max(len(cues) for cues, _ in events)
