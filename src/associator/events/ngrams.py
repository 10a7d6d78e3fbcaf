"""Extraction of n-gram cues from words, and validation of the `Spelling` that defines them."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.arguments import validate_integer
from ..core.errors import DataError, format_list, truncate_repr
from ..data.names import RaggedCodes, to_nfc
from ..model.coding import Spelling

_MAX_NGRAM_SIZE = 1000
_MAX_WORD_LENGTH = 10_000


def parse_spelling(
    n: int | Sequence[int] | None,
    separator: str = "",
    boundary: str = "#",
    has_repeats: bool = False,
) -> Spelling:
    """Validate the n-gram arguments and return them as a `Spelling`."""
    if n is None:
        return Spelling(())
    sizes = n if isinstance(n, Sequence) and not isinstance(n, str) else [n]
    if not (sizes and isinstance(separator, str) and isinstance(boundary, str)):
        raise DataError(f"Expected non-empty {n=}, and strings for {separator=} and {boundary=}.")
    unique_sizes = {validate_integer("`n`", size, 1, _MAX_NGRAM_SIZE) for size in sizes}
    return Spelling(tuple(sorted(unique_sizes)), to_nfc(separator), to_nfc(boundary), has_repeats)


def require_word_lengths(words: Sequence[str]) -> None:
    if len(longest_word := max(words, key=len)) > _MAX_WORD_LENGTH:
        word_repr = truncate_repr(longest_word, 30)
        raise DataError(f"The word {word_repr} exceeds the limit of {_MAX_WORD_LENGTH:,} letters.")


def require_separator(words: Sequence[str], spelling: Spelling) -> None:
    """Raise DataError if `spelling` has a separator that none of the training `words` contains."""
    if spelling.separator and not any(spelling.separator in word for word in words):
        examples = format_list(words, 3)
        raise DataError(
            f"`separator` is {spelling.separator!r}, but no word contains it: {examples}.",
            "Each word would be one token.",
            "Pass the separator that the words use, or omit it to split them into letters.",
        )


def require_no_boundary(words: Sequence[str], spelling: Spelling) -> None:
    """Reject a word that has the boundary as a token, since its cues would be ambiguous."""
    separator, boundary = spelling.separator, spelling.boundary
    if not (spelling.sizes and boundary):
        return
    matches = (word for word in words if boundary in word)
    if invalid_words := [x for x in matches if not separator or boundary in x.split(separator)]:
        raise DataError(
            f"The word boundary marker {boundary!r} occurs in {format_list(invalid_words)}.",
            "Set `boundary=` to a character that no word contains.",
        )


def extract_ngrams(word: str, spelling: Spelling) -> list[str]:
    """Return the n-grams of `word` in order. A word shorter than n is its own cue."""
    separator, boundary, sizes = spelling.separator, spelling.boundary, spelling.sizes
    if not sizes:
        return [word]
    if separator or len(boundary) > 1:
        tokens = [*filter(None, word.split(separator))] or [word] if separator else list(word)
        tokens = [boundary, *tokens, boundary] if boundary else tokens
        runs = (tokens[i : i + n] for n in sizes for i in range(max(1, len(tokens) - n + 1)))
        ngrams = [*map(separator.join, runs)]
    else:
        text = boundary + word + boundary
        ngrams = [text[i : i + n] for n in sizes for i in range(max(1, len(text) - n + 1))]
    return ngrams if spelling.has_repeats else [*dict.fromkeys(ngrams)]


def build_cue_rows(words: Sequence[str], spelling: Spelling) -> RaggedCodes:
    """Return a row of n-grams for each word. The words must be in NFC."""
    tokens = RaggedCodes.from_rows([words])  # a corpus repeats its words
    require_no_boundary(tokens.names, spelling)
    rows = RaggedCodes.from_rows([extract_ngrams(word, spelling) for word in tokens.names])
    rows = rows.take(tokens.codes) if len(rows) < len(words) else rows
    return rows.replace_names([to_nfc(name) for name in rows.names])


def matches_spelling(spelling: Spelling, cues: list[str]) -> bool:
    """Return whether some cue starts with the boundary and at least half have a valid size."""
    separator, sizes = spelling.separator, spelling.sizes
    if not sizes or len(spelling.boundary) > 1:
        return True
    lengths = (len(cue.split(separator) if separator else cue) for cue in cues)
    has_initial_cue = any(cue.startswith(spelling.boundary) for cue in cues)
    return has_initial_cue and 2 * sum(length in sizes for length in lengths) >= len(cues)


def require_same_spelling(new: Spelling | None, old: Spelling | None, old_source: str) -> None:
    if new is None or old is None or new == old:
        return
    # A small set of events may lack some n-gram sizes.
    if new.is_inferred and replace(new, sizes=old.sizes) == old and {*new.sizes} <= {*old.sizes}:
        return
    raise DataError(
        f"The cues of these events are {new}, but the cues of {old_source} are {old}.",
        "Create both with the same n-gram settings.",
    )


def infer_spelling(cues: list[str]) -> Spelling | None:
    """Return the `Spelling` of `cues` if they are letter n-grams with boundary "#", else None."""
    initial_cues = [cue for cue in cues if cue[0] == "#" and len(cue) > 1]
    if not initial_cues:
        return None
    # A cue such as "#a#" may be a complete word that is shorter than n.
    sizes = {len(cue) for cue in cues if not (cue[0] == cue[-1] == "#" and len(cue) > 2)}
    second_characters = {cue[1] for cue in initial_cues}
    if not sizes or (len(second_characters) == 1 and not second_characters.pop().isalnum()):
        return None  # tokens, such as "#-vo"
    if 1 in sizes and "#" not in cues:
        return None
    if len(sizes) > 1:
        # Token n-grams also vary in length. A letter n-gram overlaps another of the same size.
        suffixes = {cue[1:] for cue in cues}
        if not all(cue[0] == "#" or cue[:-1] in suffixes for cue in cues):
            return None
    return Spelling(tuple(sorted(sizes)), is_inferred=True)
