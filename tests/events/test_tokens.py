"""Tokenization of running text."""

import warnings
from pathlib import Path

import pytest
from support import ROOT

import associator as asc
from associator import DataWarning, Events

CASES = ROOT / "tests" / "data" / "cases"


def list_words(text, **options):
    return [outcomes[0] for _, outcomes in Events.from_text(text, None, **options)]


def list_windows(text, window="line", **options):
    events = Events.from_text(text, None, window=window, running_text=True, **options)
    return [outcomes for _, outcomes in events]


@pytest.mark.parametrize("pattern", [r"[^,\n]+", "[^,]+", r"(?s)\w[^,]*"])
def test_a_pattern_matches_within_a_line(pattern):
    baskets = [["milk", "rye bread"], ["tea", "milk"], ["rye bread", "jam"]]
    assert list_windows(CASES / "baskets.txt", pattern=pattern) == baskets
    for window in ("paragraph", "document"):
        windows = list_windows([CASES / "baskets.txt"] * 2, window, pattern=pattern)
        assert windows == [["milk", "rye bread", "tea", "jam"]] * 2


def test_anchors_refer_to_each_line():
    assert list_words("a b\r\nc d\n", pattern=r"^\w|\w$") == ["a", "b", "c", "d"]


def test_a_control_character_ends_no_context():
    assert list_windows("a\x1eb") == [["a", "b"]]


def test_matches_are_trimmed_and_blank_matches_are_dropped():
    events = Events.from_text(CASES / "phrases.txt", None, window="line", pattern="[a-z ]+")
    assert events.counts().rows() == [("ice cream", 2), ("rye bread", 1)]
    text = " , a\N{NO-BREAK SPACE} b ,\n \n,c, \na b"
    assert list_windows(text, pattern="[^,]*") == [["a b"], ["c"], ["a b"]]


@pytest.mark.parametrize("chunk_size", [3, 8, 2**20])
@pytest.mark.parametrize("final_newline", ["", "\n"])
def test_chunks_of_a_file_do_not_split_a_match(monkeypatch, chunk_size, final_newline):
    monkeypatch.setattr("associator.events.tokens._CHUNK_SIZE", chunk_size)
    Path("text").write_text(f"ice cream,rye bread\n\ngreen tea,plum jam{final_newline}")
    expected = [["ice cream", "rye bread"], ["green tea", "plum jam"]]
    for window in ("line", "paragraph"):
        assert list_windows(Path("text"), window, pattern="[^,]+") == expected


def test_apostrophes_between_letters_belong_to_the_word():
    counts = dict(Events.from_text(CASES / "apostrophes.txt").counts().rows())
    assert counts == {"don't": 2, "it's": 1, "i": 1, "know": 1, "you": 1, "care": 1, "late": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("don’t don't", "don't don't"),
        ("'tis the dogs' ‘rock'n'roll’ a''b", "tis the dogs rock'n'roll a b"),
        ("l’été м'ята col·lecció", "l'été м'ята col·lecció"),
        ('צה"ל a"b', 'צה"ל a b'),
        ("re-use end.start", "re use end start"),
    ],
)
def test_word_internal_punctuation_is_kept(text, expected):
    assert list_words(text) == expected.split()


@pytest.mark.parametrize("text", [CASES / "turkish-capital-i.txt", "KIRMIZI BİR"])
def test_capital_i_in_turkish_text_is_reported(text):
    with pytest.warns(DataWarning, match="ambiguous.*language=tr"):
        Events.from_text(text)


@pytest.mark.parametrize("pattern", [None, "[a-zı]+", r"[\p{Lu}\p{Ll}]+"])
def test_language_determines_the_lowercase_of_i(pattern):
    text = "KIR kır İki"
    with warnings.catch_warnings(action="error"):
        assert list_words(text, pattern=pattern, language="tr-TR") == ["kır", "kır", "iki"]
        assert list_words(text, pattern=pattern, language="en") == ["kir", "kır", "iki"]
        assert list_words("It kir", pattern=pattern) == ["it", "kir"]
        assert list_words(text, lower_case=False) == text.split()


@pytest.mark.parametrize("version", [1, 2])
def test_networks_of_earlier_versions_learn_words_with_apostrophes(version):
    start = asc.load(ROOT / "tests" / "data" / f"version{version}-events.npz")
    network = asc.rescorla_wagner(
        Events.from_text("don't", start.coding.spelling.sizes), start=start
    )
    assert network.outputs == [*start.outputs, "don't"]


@pytest.mark.parametrize("chunk_size", [3, 8, 13])
@pytest.mark.parametrize("form", ["text", "lines", "file"])
def test_trailing_spaces_stay_in_their_line_across_chunks(monkeypatch, chunk_size, form):
    monkeypatch.setattr("associator.events.tokens._CHUNK_SIZE", chunk_size)
    text = "aa bb \r\ncc dd \n" * 5
    Path("text").write_bytes(text.encode())
    source = {"text": text, "lines": text.splitlines(), "file": Path("text")}[form]
    assert list_windows(source, pattern=r"\w+ ") == [["aa", "bb"], ["cc", "dd"]] * 5


def test_a_line_with_only_a_soft_hyphen_ends_a_paragraph_across_chunks(monkeypatch):
    monkeypatch.setattr("associator.events.tokens._CHUNK_SIZE", 3)
    assert list_windows("aa\n\N{SOFT HYPHEN}\n" * 6, "paragraph") == [["aa"]] * 6
