"""Construction of events from text and word lists, and operations on them."""

import gzip
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from support.problems import generate_text

from associator import (
    DataError,
    DataWarning,
    Events,
    Lexicon,
    measures,
    read_events,
    rescorla_wagner,
)
from associator.data.windows import Windows
from associator.events.collection import to_sequence


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_letter_ngrams_support_any_script(n):
    words = ["banana", "a", "οδός", "ёж", "हिन्दी", "café", "a"]
    events = Events.from_text("Banana, a ΟΔΌΣ—Ёж 42 हिन्दी cafe\u0301_A!", n)
    padded = [f"#{word}#" for word in words]
    ngrams = [[*dict.fromkeys(p[i : i + n] for i in range(max(1, len(p) - n + 1)))] for p in padded]
    assert list(events) == [(cues, [word]) for cues, word in zip(ngrams, words, strict=True)]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_word_list_supports_tokens_and_features(frame):
    features = frame({"person": ["1", "2"], "class": ["2", None], "mood": ["ind", "sub"]})
    events = Events.from_words(["vo-coo", "es"], features, [2, 1], n=2, separator="-")
    first = (["#-vo", "vo-coo", "coo-#"], ["person=1", "class=2", "mood=ind"])
    assert list(events) == [first, first, (["#-es", "es-#"], ["person=2", "mood=sub"])]


def test_shuffled_expands_frequencies():
    events = Events.from_words(["a", "b", "c"], frequency=[50, 0, 20])
    words = [outcomes[0] for _, outcomes in events.shuffled(1)]
    assert Counter(words) == {"a": 50, "c": 20}
    assert words != sorted(words)
    assert list(events.shuffled(1)) == list(events.shuffled(1)) != list(events.shuffled(2))


def list_outcomes(*arguments, **settings):
    return [outcomes for _, outcomes in Events.from_text(*arguments, **settings)]


def test_pattern_defines_words():
    text = "Don't re-use 42 İyi"
    assert list_outcomes(text) == [["don't"], ["re"], ["use"], ["iyi"]]
    assert list_outcomes(text, pattern=r"[\w'-]+", lower_case=False) == [
        [word] for word in text.split()
    ]
    assert Events.from_text("ab", n=[1, 3])[0][0] == ["#", "a", "b", "#ab", "ab#"]


@pytest.mark.parametrize("chunk_size", [4, 5, 7, 2**20])
@pytest.mark.parametrize("form", ["text", "lines", "file"])
@pytest.mark.parametrize(
    ("unit", "expected"), [("line", "ab c d e"), ("paragraph", "abc d e"), ("document", "abcd e")]
)
def test_windows_end_at_context_boundaries(monkeypatch, chunk_size, form, unit, expected):
    monkeypatch.setattr(
        "associator.events.tokens._CHUNK_SIZE", 7 * chunk_size if form == "file" else chunk_size
    )
    text = "a b\r\nc\n \nd\n---END.OF.DOCUMENT---\ne"
    Path("text.txt").write_bytes(text.encode())
    source = {"text": text, "lines": text.splitlines(), "file": Path("text.txt")}[form]
    assert ["".join(event) for event in list_outcomes(source, window=unit)] == expected.split()


def test_directory_is_read_in_natural_order_with_one_document_per_file():
    Path("texts").mkdir()
    Path("texts/10.txt").write_text("c")
    Path("texts/2.txt.gz").write_bytes(gzip.compress(b"a b"))
    Path("texts/.hidden").write_text("z")
    assert list_outcomes(Path("texts"), window="document") == [["a", "b"], ["c"]]
    assert list_outcomes([Path("texts/10.txt")] * 2, window="document") == [["c"], ["c"]]


@pytest.mark.parametrize("window", [1, 3])
def test_counts_keep_slices_and_concatenation_match_lists(window):
    events = Events.from_text(generate_text(), window=window, context="line")
    pairs = list(events)
    for side, name in enumerate(("cues", "outcomes")):
        counts = Counter(name for pair in pairs for name in pair[side])
        assert events.counts(name).rows() == counts.most_common()
        assert getattr(events, name) == list(counts)
    cues, outcomes = (set(events.counts(side)[:5, 0]) for side in ("cues", "outcomes"))
    kept = [([c for c in a if c in cues], [o for o in b if o in outcomes]) for a, b in pairs]
    assert list(events.keep(5, outcomes)) == [pair for pair in kept if pair[0]]
    assert list(events[7:90:2]) == pairs[7:90:2]
    assert list(events[:50] + events[50:]) == pairs == list(Events.from_frame(events.to_frame()))
    assert list(events[-3:] + Events([("#ab", "x")])) == [*pairs[-3:], (["#ab"], ["x"])]
    X, Y, cues, outcomes = events.matrices()
    assert [{cues[i] for i in X[[9]].indices}, {outcomes[i] for i in Y[[9]].indices}] == [
        *map(set, pairs[9])
    ]


def test_frequencies_apply_to_slices_counts_and_concatenation():
    events = Events([("a", "x"), ("b", "y")], [2, 3])
    assert list(events[1:3]) == [(["a"], ["x"]), (["b"], ["y"])]
    assert (events + Events([("a", "x")] * 2)).counts().rows() == [("x", 4), ("y", 3)]
    assert repr(events) == "<Events: 5 events, 2 cues, 2 outcomes>"
    assert Events([("a", "x")], [0.5]).counts().rows() == [("x", 0.5)]


def test_integer_features_with_missing_values_keep_their_names():
    events = Events.from_words(["a", "b"], pd.DataFrame({"person": [1, None]}))
    assert [outcomes for _, outcomes in events] == [["1"], []]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Events.from_words(["cats"], {"cats": "CAT"}), "For a dictionary"),
        (lambda: Events.from_words({"cats": 3}), "not a dict"),
        (lambda: Events.from_words(["a", None]), "Word 1 is None"),
        (lambda: Events.from_words(["a", "b"], ["x"]), "2 rows of .*, got 1"),
        (lambda: Events.from_text("a", n=10**9), "from 1 to 1,000"),
        (lambda: Events.from_text("a", window=2, around=(1, 1)), "not both"),
        (lambda: Events.from_text("a b", around=(0, 0)), "sum of around"),
        (lambda: Events.from_text("a", pattern="("), "expression: unclosed group"),
        (lambda: Events.from_text("a").keep(outcomes=["A"]), "outcomes are absent"),
        (lambda: Events.from_text("42"), "no words"),
        (lambda: Events.from_text(__file__), "appears to be a path"),
        (lambda: Events.from_text("a" * 10_001), "10,000 letters"),
        (lambda: Events.from_words(["a" * 10_001]), "10,000 letters"),
        (lambda: Lexicon(["a" * 10_001, "b"], [[0, 1], [1, 0]]), "10,000 letters"),
        (lambda: Events.from_words(["k-a-t", "d-o-g"], separator="."), "no word contains it"),
        (lambda: Events.from_words(["k#t"]), "'k#t'. Set boundary="),
        (lambda: Events.from_words(["k-#-t"], separator="-"), "Set boundary="),
        (lambda: Events.from_words(["k<>t"], boundary="<>"), "Set boundary="),
        (lambda: Events.from_text("a #b", pattern=r"\S+"), "Set boundary="),
        (lambda: Events.from_text("a #b", pattern=r"\S+", window=2), "Set boundary="),
        (lambda: Events.from_text("a b", window=2, boundary=""), "one character"),
        (lambda: Events.from_text("a", language="Turkish"), "two-letter code"),
        (lambda: Events.from_text("ab", 2) + Events.from_text("ab", 3), "same n-gram settings"),
        (lambda: Events([("a", "x"), ("b", "y")]).split(1, covered=True), "Only 0 of 2"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_pandas_columns_are_aligned_by_word_index():
    outcomes, counts = pd.Series({"dog": "DOG", "cat": "CAT"}), pd.Series({"dog": 1, "cat": 2})
    for source in (outcomes, outcomes.to_frame("meaning")):
        events = Events.from_words(["cat", "dog"], source, counts, n=None)
        assert [*events] == [(["cat"], ["CAT"])] * 2 + [(["dog"], ["DOG"])]
    with pytest.raises(DataError, match="no row for 'rat'"):
        Events.from_words(["cat", "dog", "rat"], frequency=counts)
    assert Events.from_words(["a", "b"], outcomes).outcomes == ["DOG", "CAT"]


def test_paragraph_window_does_not_cross_a_line_context():
    events = Events.from_text("a b\nc d", None, window="paragraph", context="line")
    assert [outcomes for _, outcomes in events] == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [("[A-Z][a-z]+", "hello"), (r"\p{Lu}\w+", "hello abc"), (r"[a-z]\S*", "hello abc und")],
)
def test_a_pattern_ignores_case_unless_it_has_capitals(pattern, words):
    assert Events.from_text("Hello ABC und", pattern=pattern).outcomes == words.split()


@pytest.mark.parametrize("text", ["corpus.txt", "texts/en/novel", "directory", ["directory"]])
def test_file_name_is_rejected_as_text(text):
    Path("directory").mkdir()
    with pytest.raises(DataError, match="Pass Path"):
        Events.from_text(text)


def test_indexing_accepts_integer_lists_and_masks():
    events = Events.from_text("one two three")
    assert events[[2, 0]].outcomes == ["three", "one"]
    assert events[[False, True, True]].outcomes == ["two", "three"]


def test_counts_ignore_duplicates_within_an_event():
    counts = Events([(["a", "a"], "x"), ("a", "x")]).counts("cues")
    assert (counts.schema, counts.rows()) == ({"cue": pl.String, "count": pl.Int64}, [("a", 2)])


def test_save_preserves_empty_events_and_frequencies():
    for events in (Events([("a", "x"), ([], [])]), Events([("a", "x")], [3])):
        events.save("e.tab")
        assert [*read_events("e.tab")] == [*events]
    Events([("a", [])]).save("e.tab")
    assert "frequency" not in Path("e.tab").read_text()


def test_shuffle_is_reproducible_with_a_seed():
    events = Events.from_text(generate_text())
    assert [*events.shuffled(1)] == [*events.shuffled(1)] != [*events.shuffled(2)]


def test_keeping_outcomes_drops_no_event():
    assert len(Events([([], "x"), ("a", "y")]).keep(outcomes={"x": 1})) == 2


def test_fractional_frequency_is_ignored_once_its_record_is_dropped():
    events = Events([("a", "x"), ("b", "x"), ("c", "x")], [3, 0.5, 1])
    assert len(events.keep(cues=["a", "c"])) == 4
    with pytest.raises(DataError, match="must be an integer"):
        len(events.keep(cues=["a", "b"]))


def test_concatenated_windows_are_not_materialized():
    joined = Events.from_text("a b c", window=2) + Events.from_text("c d", window=2)
    assert isinstance(to_sequence(joined).cues, Windows)
    assert to_sequence(joined).frequency is None


@pytest.mark.parametrize("separator", ["\r\r", "\r\n\r\n", "\n" + " " * 100 + "\n", "\n" * 100])
def test_paragraph_ends_do_not_depend_on_chunk_boundaries(separator, monkeypatch):
    monkeypatch.setattr("associator.events.tokens._CHUNK_SIZE", 16)
    text = f"one two three four five{separator}six seven"
    Path("text").write_text(text, newline="")
    for source in (Path("text"), text, text.splitlines(keepends=True)):
        events = Events.from_text(source, None, window="paragraph")
        assert [len(outcomes) for _, outcomes in events] == [5, 2]


@pytest.mark.parametrize(
    ("text", "is_table"),
    [
        ("12 cat\n5 dog\n3 rat\n", True),
        ("a,b\nc,d\ne,f\n", True),
        ("Yes, my lord\nNo, my lady\nWell, then\n", False),
        ("it is I\nshe came\nhe went\nthey stay\n", False),
        ("CHAPTER ONE\nTHE END\nOF IT\n", False),
        ("1 in the beginning was the word\n2 and the word was with him\n", False),
    ],
)
def test_tables_are_distinguished_from_prose(text, is_table):
    Path("text").write_text(text)
    with pytest.raises(DataError, match="be a table") if is_table else nullcontext():
        assert len(Events.from_text(Path("text"))) > 5


def test_mask_selects_records_or_events():
    events = Events.from_words(["hand", "land"], frequency=[2, 3])
    assert len(events[[False, True]]) == 3
    assert events[[False, True, False, False, False]].outcomes == ["hand"]
    with pytest.raises(DataError, match="per record or per event, not 3"):
        events[[True] * 3]


def test_keep_warns_of_unknown_names():
    with pytest.warns(DataWarning, match="absent from the events: 'Cat'"):
        assert Events.from_text("the Cat").keep(outcomes=["the", "Cat"]).outcomes == ["the"]


def test_pandas_columns_in_different_orders_are_rejected():
    frame = pd.DataFrame({"word": ["hand", "land"], "count": [3, 2]})
    with pytest.raises(DataError, match="different orders"):
        Events.from_words(frame["word"], frequency=frame["count"].sort_values())


def test_words_may_contain_the_boundary_if_no_cue_is_ambiguous():
    assert Events.from_words(["c#"], n=None).cues == ["c#"]
    assert Events.from_words(["c#"], n=3, boundary="|").cues == ["|c#", "c#|"]
    assert Events.from_words(["c#-d"], n=2, separator="-").cues == ["#-c#", "c#-d", "d-#"]


def test_a_query_may_lack_the_separator():
    forms = ["a", "a-b", "b-a"]
    network = rescorla_wagner(Events.from_words(forms, n=2, separator="-"))
    assert measures(network, ["a"])["unseen_cues"].to_list() == [0]
    lexicon = Lexicon(forms, [[1, 0, 0], [0, 1, 0], [0, 0, 1]], n=2, separator="-").solve()
    assert lexicon.measures(["a"], only=["correct"])["correct"].to_list() == [True]


@pytest.mark.parametrize(
    "features",
    [
        pl.DataFrame({"lexeme": ["go", "see"], "tense": ["past", "Past"]}),
        [["go", "past"], ["see", "Past"]],
    ],
)
def test_features_that_differ_only_in_case_are_reported(features):
    for create in (Lexicon.from_features, Events.from_words):
        with pytest.warns(DataWarning, match="near-duplicates.*past', '.*Past'"):
            create(["went", "saw"], features)
